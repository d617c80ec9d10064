"""The seven instances of a face: the whole, three crops of the eyes and three of the mouth.

They are placed by proportion on an aligned face, whose eyes lie at a third of its height.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

from jfer.features.checks import check_array
from jfer.types import Array

CROPS = frozendict(
    {  # left, top, right, bottom; left and right as in the picture
        "face": (0.0, 0.0, 1.0, 1.0),
        "left eye": (0.14, 0.14, 0.5, 0.5),
        "right eye": (0.5, 0.14, 0.86, 0.5),
        "eyes": (0.12, 0.14, 0.88, 0.5),
        "mouth": (0.26, 0.56, 0.74, 0.9),
        "nose and mouth": (0.22, 0.42, 0.78, 0.94),
        "lower face": (0.1, 0.52, 0.9, 1.0),
    }
)


def _weights(start: float, stop: float, old: int, new: int) -> Float[np.ndarray, "{new} {old}"]:
    """Each pixel's overlap with a window of at least one pixel: bilinear up, averaging down."""
    step = (stop - start) * old / new
    centres = start * old + (np.arange(new)[:, None] + 0.5) * step
    reach = max(step, 1) / 2
    edges = np.arange(old)
    overlap = np.minimum(centres + reach, edges + 1) - np.maximum(centres - reach, edges)
    overlap = overlap.clip(min=0)
    return (overlap / overlap.sum(1, keepdims=True)).astype(np.float32)


def face_crops(
    face: Real[Array, "H W C"], size: int, *, count: int = len(CROPS)
) -> Float[jax.Array, "count {size} {size} C"]:
    """Cut the regions of `CROPS` out of a face, and resize each to a square.

    Args:
        face: an aligned face, or a feature map of one.
        size: the side of each crop.
        count: how many of `CROPS` to cut, from the first.

    Returns:
        The crops, in float32.

    Examples:
        >>> face_crops(jnp.ones((48, 48, 3)), 32).shape
        (7, 32, 32, 3)
    """
    check_array("face", face, "H", "W", "C")
    boxes = list(CROPS.values())[:count]
    rows = np.stack([_weights(top, bottom, face.shape[0], size) for _, top, _, bottom in boxes])
    columns = np.stack([_weights(left, right, face.shape[1], size) for left, _, right, _ in boxes])
    values = jnp.asarray(face, jnp.float32)
    return jnp.einsum("kyh,hwc,kxw->kyxc", rows, values, columns, precision="highest")


def paint_crops(values: Float[Array, " crops"], size: int) -> Float[Array, "{size} {size}"]:
    """Spread one value per crop over a map of the face.

    Args:
        values: one for each of `CROPS`.
        size: the side of the map.

    Returns:
        For each pixel, the mean value of the crops that cover it.

    Examples:
        >>> paint_crops(np.array([1.0, 0, 0, 0, 7, 0, 0]), 10)[7, [0, 1, 2, 3]].round(2).tolist()
        [1.0, 0.5, 0.33, 2.0]
    """
    centres = (np.arange(size) + 0.5) / size
    left, top, right, bottom = np.array(list(CROPS.values())).T[..., None, None]
    rows, columns = centres[:, None], centres[None]
    covers = (top < rows) & (rows < bottom) & (left < columns) & (columns < right)
    return (values[:, None, None] * covers).sum(0) / covers.sum(0)
