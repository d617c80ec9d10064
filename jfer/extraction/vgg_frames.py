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
from jfer.store.weight_files import Shape, pretrained
from jfer.training.variables import bind
from jfer.types import Array, Tree


def _is_small(shape: Shape) -> bool:
    """Biases and 3×3 kernels. The dense layers, nine tenths of the file, need not be read."""
    return len(shape) == 1 or shape[2:] == (3, 3)


class VggFrames(Extractor):
    """The maps after `blocks` of VGG-16, for every `stride`-th frame and maybe its mirror image."""

    colour: ClassVar[bool] = True
    per_frame: ClassVar[bool] = True
    group_size: ClassVar[int] = 1

    weights: str
    preprocessing: Preprocessing
    blocks: int
    stride: int
    mirror: bool
    fewest_frames: int = 1

    def pick(self, span: Span) -> Sequence[int]:
        """A short clip gets a finer step, or its onset might be all that the network sees."""
        every = range(span.onset, span.offset + 1)
        if len(every[:: self.stride]) >= self.fewest_frames:
            return every[:: self.stride]
        count = min(len(every), self.fewest_frames)
        return np.linspace(span.onset, span.offset, count).round().astype(int).tolist()

    def from_arrays(self, stage: Stage, arrays: np.ndarray) -> np.ndarray:
        raise JferError(f"This method cannot start from '{stage}'. Give it frames or files.")

    def constants(self) -> tuple[Tree]:
        params = pretrained(self.weights, convolution_params, wanted=_is_small, blocks=self.blocks)
        return (params,)

    def build(self, rngs: nnx.Rngs) -> VggConvolutions:
        return VggConvolutions(self.blocks, rngs=rngs)

    def __call__(
        self, faces: Real[Array, "T H W 3"], params: Tree
    ) -> Float[jax.Array, "T views D"]:
        images = preprocess(faces, self.preprocessing)
        mirrored = [images[:, :, ::-1]] if self.mirror else []
        views = jnp.stack([images, *mirrored], axis=1)
        maps = bind(self, params)(views.reshape(-1, *images.shape[1:]))
        # Half precision halves the cache.
        largest = jnp.finfo(jnp.float16).max
        return jnp.minimum(maps, largest).astype(jnp.float16).reshape(*views.shape[:2], -1)
