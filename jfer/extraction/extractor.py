"""What an extractor is: the step from one sample's faces to its features."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Real, UInt8

from jfer.config import Settings
from jfer.datasets.dataset import Stage
from jfer.errors import JferError
from jfer.media.spans import Span
from jfer.types import Array, Tree


class Extractor(Settings, abc.ABC):
    """Step one. It sees one sample and no label, so its results are cached under its fields."""

    yields: ClassVar[Stage] = "features"  # the stage at which its results can enter again
    colour: ClassVar[bool] = False  # whether faces are RGB, with a last axis of three
    per_frame: ClassVar[bool] = False  # if so it treats each face alone, and gives `Sequences`
    group_size: ClassVar[int] = 0  # as `map_samples` takes it

    @abc.abstractmethod
    def pick(self, span: Span) -> Sequence[int]:
        """The positions of the frames that it needs."""

    def gather(self, faces: UInt8[Any, "picked H W"]) -> Real[Any, "T H W"]:
        """Bring those faces, a NumPy or JAX array, to one shape where clips differ in number."""
        return faces

    def constants(self) -> tuple[Tree, ...]:
        """Frozen weights, read once. They are hashed into the cache and saved with a model."""
        return ()

    @abc.abstractmethod
    def __call__(self, faces: Real[Array, "T H W"], *args: Any, **kwargs: Any) -> jax.Array:
        """The features of the gathered faces, given the `constants`, as a pure function."""

    def from_arrays(self, stage: Stage, arrays: np.ndarray) -> np.ndarray:
        """The features of a dataset that enters past the pixels."""
        if stage != "features":
            raise JferError(f"This method cannot start from '{stage}'. Give it frames or files.")
        return arrays.astype(np.float32, copy=False)
