"""The seven instances of a face: the whole, three crops of the eyes and three of the mouth.

They are placed by proportion on an aligned face, whose eyes lie at a third of its height.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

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


def _weights(start: float, stop: float, old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Each pixel's overlap with a window of at least one pixel: bilinear up, averaging down."""
    step = (stop - start) * old / new
    centres, reach = start * old + (np.arange(new)[:, None] + 0.5) * step, max(step, 1) / 2
    edges = np.arange(old)
    overlap = np.minimum(centres + reach, edges + 1) - np.maximum(centres - reach, edges)
    overlap = overlap.clip(min=0)
    return (overlap / overlap.sum(1, keepdims=True)).astype(np.float32)


def face_crops(
    face: Real[Array, "H W C"], size: int, *, count: int = len(CROPS)
) -> Float[jax.Array, "count size size C"]:
    """The first `count` of `CROPS`, each resized to a square. `face` may also be a feature map.

    >>> face_crops(jnp.ones((48, 48, 3)), 32).shape
    (7, 32, 32, 3)
    """
    chex.assert_rank(face, 3)
    boxes = list(CROPS.values())[:count]
    rows = np.stack([_weights(top, bottom, face.shape[0], size) for _, top, _, bottom in boxes])
    columns = np.stack([_weights(left, right, face.shape[1], size) for left, _, right, _ in boxes])
    values = jnp.asarray(face, jnp.float32)
    return jnp.einsum("kyh,hwc,kxw->kyxc", rows, values, columns, precision="highest")


def paint_crops(values: Float[Array, " crops"], size: int) -> Float[Array, "size size"]:
    """A map of the face, in which each pixel has the mean value of the crops that cover it.

    >>> paint_crops(np.array([1.0, 0, 0, 0, 7, 0, 0]), 10)[7, [0, 1, 2, 3]].round(2).tolist()
    [1.0, 0.5, 0.33, 2.0]
    """
    centres = (np.arange(size) + 0.5) / size
    left, top, right, bottom = np.array(list(CROPS.values())).T[..., None, None]
    rows, columns = centres[:, None], centres
    covers = (top < rows) & (rows < bottom) & (left < columns) & (columns < right)
    return (values[:, None, None] * covers).sum(0) / covers.sum(0)
