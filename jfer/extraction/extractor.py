"""What an extractor is: the step from one sample's faces to its features."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Float, Real, UInt8

from jfer.config import Settings
from jfer.datasets.dataset import Stage
from jfer.datasets.spilling import as_float32
from jfer.errors import JferError
from jfer.media.spans import Span
from jfer.types import Array, Tree


class Extractor(Settings, abc.ABC):
    """The first step of a method: from one sample's aligned faces to its features.

    It sees one sample and no label, so its results are cached under its class's name, its fields
    and its `constants`. A subclass defines `pick` and `__call__`, and its fields are its settings.

    Attributes:
        yields: the stage at which its results can enter a run again.
        colour: whether faces are RGB, with a last axis of three, and not grey.
        per_frame: whether it treats each face alone, so that clips may differ in length.
        group_size: how many samples a device computes at once, as `map_samples` takes it.
        draws_weights: whether `constants` are drawn from a fixed seed, and not read from a file.
        can_centre: whether its features still mean something once a person's mean is taken off.

    Example:
        >>> class Difference(Extractor):
        ...     def pick(self, span):
        ...         return span.onset, span.apex
        ...
        ...     def __call__(self, faces):
        ...         return (1.0 * faces[1] - faces[0]).ravel()
        >>> Difference()(np.array([[[1, 2]], [[4, 4]]])).tolist()
        [3.0, 2.0]
    """

    yields: ClassVar[Stage] = "features"
    colour: ClassVar[bool] = False
    per_frame: ClassVar[bool] = False
    group_size: ClassVar[int] = 0
    draws_weights: ClassVar[bool] = False
    can_centre: ClassVar[bool] = True

    @abc.abstractmethod
    def pick(self, span: Span) -> Sequence[int]:
        """Choose the frames to decode.

        Args:
            span: the sample's `onset`, `apex` and `offset`, which are all 0 for a picture.

        Returns:
            The positions of the frames that it needs.
        """

    def gather(self, faces: UInt8[Any, "picked H W ..."]) -> Real[Any, "T H W ..."]:
        """Bring the picked faces to one shape, where clips differ in their number.

        Args:
            faces: a NumPy or JAX array.

        Returns:
            What `__call__` gets. By default, the faces as they are.
        """
        return faces

    def constants(self) -> tuple[Tree, ...]:
        """Read frozen weights, which are hashed into the cache's key and saved with a model.

        Returns:
            Trees of arrays, which `__call__` gets after the faces. By default there are none.
        """
        return ()

    @abc.abstractmethod
    def __call__(self, faces: Real[Array, "T H W"], *args: Any, **kwargs: Any) -> jax.Array:
        """Compute one sample's features, as a pure function that JAX can compile.

        Args:
            faces: the gathered faces, with values from 0 to 255.
            *args: the `constants`.

        Returns:
            An array whose shape is the same for every sample, unless `per_frame` is set.
        """

    def from_arrays(self, stage: Stage, arrays: np.ndarray) -> np.ndarray:
        """Take a dataset that enters past the pixels. By default, only ready features are taken.

        Args:
            stage: `"flow"` or `"features"`.
            arrays: a row for each sample.

        Returns:
            Each sample's features.
        """
        if stage != "features":
            raise JferError(f"This method cannot start from '{stage}'. Give it frames or files.")
        return as_float32(arrays)

    def centre(self, features: Float[np.ndarray, "N ..."]) -> Float[np.ndarray, "N ..."]:
        """Take off what one person's samples have in common, for `protocol.adapt=person`.

        Args:
            features: those of each of the person's samples.

        Returns:
            The features in the same shape. By default, each less its mean over the samples.
        """
        return features - features.mean(0, keepdims=True, dtype=float)


class PooledExtractor(Extractor):
    """It describes each face alone, and then pools a sample's faces into features of one shape.

    Samples may so have any number of faces, and those of many samples share one compiled program.
    """

    @abc.abstractmethod
    def describe(self, faces: Real[Array, "T H W ..."], *args: Any, **kwargs: Any) -> jax.Array:
        """A row for each face, as a pure function of the faces and the `constants`."""

    @abc.abstractmethod
    def pool(self, rows: Float[Any, "T ..."]) -> Float[Any, "..."]:
        """A sample's features from its faces' rows, which are a NumPy or a JAX array."""

    def __call__(self, faces: Real[Array, "T H W ..."], *args: Any, **kwargs: Any) -> jax.Array:
        return self.pool(self.describe(faces, *args))
