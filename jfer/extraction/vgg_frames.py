"""VGG-16's frozen convolutions, run once on each frame."""

from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float, Real

from jfer.datasets.dataset import Stage
from jfer.errors import JferError
from jfer.extraction.extractor import Extractor
from jfer.media.spans import Span
from jfer.models.vgg import VggConvolutions
from jfer.models.vgg.weights import Preprocessing, convolution_params, preprocess
from jfer.store.weights import load_weights
from jfer.training.steps import bind
from jfer.types import Array, Tree


class VggFrames(Extractor):
    colour: ClassVar[bool] = True
    per_frame: ClassVar[bool] = True
    group_size: ClassVar[int] = 1

    weights: str
    preprocessing: Preprocessing
    blocks: int
    stride: int
    mirror: bool

    def pick(self, span: Span) -> Sequence[int]:
        return range(span.onset, span.offset + 1, self.stride)

    def from_arrays(self, stage: Stage, arrays: np.ndarray) -> np.ndarray:
        raise JferError(f"This method cannot start from '{stage}'. Give it frames or files.")

    def constants(self) -> tuple[Tree]:
        return (convolution_params(load_weights(self.weights), self.blocks),)

    def build(self, rngs: nnx.Rngs) -> VggConvolutions:
        return VggConvolutions(self.blocks, rngs=rngs)

    def __call__(
        self, faces: Real[Array, "T H W 3"], params: Tree
    ) -> Float[jax.Array, "T views D"]:
        images = preprocess(faces, self.preprocessing)
        views = jnp.stack([images, images[:, :, ::-1]][: 1 + self.mirror], axis=1)
        maps = bind(self, params)(views.reshape(-1, *images.shape[1:]))
        # Half precision halves the cache.
        largest = jnp.finfo(jnp.float16).max
        return jnp.minimum(maps, largest).astype(jnp.float16).reshape(*views.shape[:2], -1)
