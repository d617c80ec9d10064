"""The vision transformer, of which ViT and DINOv2 are two sets of weights."""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float, Real

from jfer.features.checks import check_array
from jfer.types import Array, Tree


@dataclasses.dataclass(frozen=True)
class BlockSizes:
    """The sizes of a `Block`.

    Attributes:
        width: the length of a token.
        heads: the number of attention heads.
        hidden: the width of the hidden layer.
        gated: whether the hidden layer is a SwiGLU, as in the largest DINOv2, and not a GELU.
    """

    width: int
    heads: int
    hidden: int
    gated: bool = False

    @classmethod
    def of(cls, params: Tree) -> Self:
        """The sizes that a block's arrays show."""
        first, heads = params["hidden"][0], params["attention_bias"].shape[1]
        units, width = first["narrow"]["kernel"].shape
        gated = len(first["widen"]["bias"]) > units
        return cls(width, heads, units * len(params["hidden"]), gated)


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The sizes of a `VisionTransformer`.

    Attributes:
        block: those of each block.
        depth: the number of blocks.
        patch: the side of a patch, in pixels.
        grid: the number of patches along a side of an image.
    """

    block: BlockSizes
    depth: int
    patch: int
    grid: int

    @classmethod
    def of(cls, params: Tree) -> Self:
        """The sizes that a network's arrays show, so that a saved model needs no other record."""
        return cls(
            block=BlockSizes.of(params["blocks"][0]),
            depth=len(params["blocks"]),
            patch=math.isqrt(len(params["patches"]["kernel"]) // 3),
            grid=math.isqrt(len(params["positions"]) - 1),
        )

    @property
    def width(self) -> int:
        """The length of a token."""
        return self.block.width

    @property
    def side(self) -> int:
        """The side of the images that the network takes, in pixels."""
        return self.grid * self.patch

    def build(self, rngs: nnx.Rngs) -> VisionTransformer:
        """A network of these sizes, with random weights."""
        return VisionTransformer(self, rngs=rngs)


class LayerNorm(nnx.Module):
    """Layer norm whose epsilon is one of its arrays, so that it is saved with them."""

    def __init__(self, width: int) -> None:
        self.scale = nnx.Param(jnp.ones(width))
        self.bias = nnx.Param(jnp.zeros(width))
        self.epsilon = nnx.Variable(jnp.float32(1e-6))

    def __call__(self, tokens: Float[jax.Array, "B T D"]) -> Float[jax.Array, "B T D"]:
        exact = tokens.astype(jnp.float32)
        centred = exact - exact.mean(-1, keepdims=True)
        variance = jnp.square(centred).mean(-1, keepdims=True)
        standard = (centred * jax.lax.rsqrt(variance + self.epsilon[...])).astype(tokens.dtype)
        return standard * self.scale[...][None, None] + self.bias[...][None, None]


def hidden_parts(width: int, hidden: int) -> int:
    """Into how many parts a hidden layer is divided. Small ones stay in a CPU's cache."""
    return 1 if hidden % width else hidden // width


class HiddenPart(nnx.Module):
    """Some units of a hidden layer, from tokens to their share of its output."""

    def __init__(self, width: int, units: int, gated: bool, rngs: nnx.Rngs) -> None:
        self.gated = gated
        self.widen = nnx.Linear(width, 2 * units if gated else units, rngs=rngs)
        self.narrow = nnx.Linear(units, width, use_bias=False, rngs=rngs)

    def __call__(self, tokens: Float[jax.Array, "B T D"]) -> Float[jax.Array, "B T D"]:
        wide = self.widen(tokens)
        if self.gated:
            gates, values = jnp.split(wide, 2, axis=-1)
            return self.narrow(jax.nn.silu(gates) * values)
        # The exact GELU. `jax.nn.gelu` computes it through erfc, which takes longer.
        return self.narrow(wide * (0.5 + 0.5 * jax.lax.erf(wide * 0.5**0.5)))


class Block(nnx.Module):
    """Self-attention and then a hidden layer, each after a norm and added to its input."""

    def __init__(self, sizes: BlockSizes, rngs: nnx.Rngs) -> None:
        width, parts = sizes.width, hidden_parts(sizes.width, sizes.hidden)
        self.attention_norm = LayerNorm(width)
        # Queries, keys and values come from one product.
        self.attention = nnx.Linear(width, 3 * width, use_bias=False, rngs=rngs)
        self.attention_bias = nnx.Param(jnp.zeros((3, sizes.heads, width // sizes.heads)))
        self.merge = nnx.Linear(width, width, rngs=rngs)
        self.attention_gain = nnx.Param(jnp.ones(width))  # DINOv2's layer scale
        self.hidden_norm = LayerNorm(width)
        self.hidden = nnx.List(
            HiddenPart(width, sizes.hidden // parts, sizes.gated, rngs) for _ in range(parts)
        )
        self.hidden_bias = nnx.Param(jnp.zeros(width))
        self.hidden_gain = nnx.Param(jnp.ones(width))

    def _attend(self, tokens: Float[jax.Array, "B T D"]) -> Float[jax.Array, "B T D"]:
        bias = self.attention_bias[...]
        projected = self.attention(tokens).reshape(*tokens.shape[:2], *bias.shape)
        queries, keys, values = (projected + bias[None, None]).transpose(2, 0, 3, 1, 4)
        likeness = (queries * bias.shape[-1] ** -0.5) @ keys.mT
        shares = jax.nn.softmax(likeness.astype(jnp.float32)).astype(tokens.dtype)
        return self.merge((shares @ values).swapaxes(1, 2).reshape(tokens.shape))

    def _transform(self, tokens: Float[jax.Array, "B T D"]) -> Float[jax.Array, "B T D"]:
        return sum((part(tokens) for part in self.hidden), self.hidden_bias[...][None, None])

    def __call__(self, tokens: Float[jax.Array, "B T D"]) -> Float[jax.Array, "B T D"]:
        tokens += self.attention_gain[...][None, None] * self._attend(self.attention_norm(tokens))
        return tokens + self.hidden_gain[...][None, None] * self._transform(
            self.hidden_norm(tokens)
        )


class VisionTransformer(nnx.Module):
    """A ViT or a DINOv2, from pixels to tokens. `jfer.load_transformer` gives a pretrained one.

    The call is `embed`, each of `blocks` in turn, and `norm`. It has no dropout.

    Args:
        sizes: the architecture, which it keeps as `sizes`.
        rngs: draws the first weights.

    Examples:
        >>> sizes = Architecture(BlockSizes(width=8, heads=2, hidden=32), depth=2, patch=4, grid=3)
        >>> def describe(images):
        ...     return VisionTransformer(sizes, rngs=nnx.Rngs(0))(images)
        >>> jax.eval_shape(describe, jnp.zeros((5, 12, 12, 3))).shape
        (5, 10, 8)

    References:
        Dosovitskiy and others, arXiv:2010.11929; Oquab and others, arXiv:2304.07193.
    """

    def __init__(self, sizes: Architecture, *, rngs: nnx.Rngs) -> None:
        self.sizes = sizes
        self.pixel_mean = nnx.Variable(jnp.full(3, 127.5))
        self.pixel_scale = nnx.Variable(jnp.full(3, 127.5))
        self.patches = nnx.Linear(3 * sizes.patch**2, sizes.width, rngs=rngs)
        # The first is the class token, with its position added.
        places = jax.random.normal(rngs(), (1 + sizes.grid**2, sizes.width))
        self.positions = nnx.Param(0.02 * places)
        self.blocks = nnx.List(Block(sizes.block, rngs) for _ in range(sizes.depth))
        self.norm = LayerNorm(sizes.width)

    def embed(self, images: Real[Array, "B H W 3"]) -> Float[jax.Array, "B T D"]:
        """Turn RGB images, with pixels from 0 to 255, into the tokens that the first block sees."""
        grid, patch, positions = self.sizes.grid, self.sizes.patch, self.positions[...]
        check_array("images", images, "B", self.sizes.side, self.sizes.side, 3)
        centred = jnp.asarray(images, jnp.float32) - self.pixel_mean[...][None, None, None]
        standard = (centred / self.pixel_scale[...][None, None, None]).astype(positions.dtype)
        tiles = standard.reshape(len(images), grid, patch, grid, patch, 3).swapaxes(2, 3)
        tokens = self.patches(tiles.reshape(len(images), grid**2, -1))
        return jnp.pad(tokens, [(0, 0), (1, 0), (0, 0)]) + positions[None]

    def __call__(self, images: Real[Array, "B H W 3"]) -> Float[jax.Array, "B T D"]:
        """Give each image's class token, and then a token for each patch, row by row."""
        tokens = self.embed(images)
        for block in self.blocks:
            tokens = block(tokens)
        return self.norm(tokens)
