"""Classic descriptors of one face: HOG, dense SIFT and the geometry of its landmarks.

Images are (H, W), with grey values from 0 to 255.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

from jfer.features.checks import check_array
from jfer.types import Array

_CLIP = 0.2
_EPSILON = 1e-5
_SIFT_BINS, _SIFT_CELLS = 8, 4


def _gradients(image: Real[Array, "H W"]) -> tuple[jax.Array, jax.Array]:
    """The magnitude and direction of differences by [−1 0 1], which are zero across the border."""
    check_array("image", image, "H", "W")
    grey = jnp.asarray(image, jnp.float32)
    down = jnp.pad(grey[2:] - grey[:-2], ((1, 1), (0, 0)))
    across = jnp.pad(grey[:, 2:] - grey[:, :-2], ((0, 0), (1, 1)))
    return jnp.hypot(down, across), jnp.arctan2(down, across)


def _normalised(histograms: Float[jax.Array, "... bins"]) -> Float[jax.Array, "... bins"]:
    """Lowe's: to unit length, clipped at 0.2, and to unit length again."""

    def unit(values: jax.Array) -> jax.Array:
        return values * jax.lax.rsqrt(jnp.square(values).sum(-1, keepdims=True) + _EPSILON**2)

    return unit(jnp.minimum(unit(histograms), _CLIP))


def hog(image: Real[Array, "H W"], *, cell: int = 8, bins: int = 9) -> Float[jax.Array, " D"]:
    """Describe an image by histograms of oriented gradients (HOG), after Dalal and Triggs.

    Args:
        image: grey values from 0 to 255.
        cell: the side of a cell, in pixels. Each cell has one histogram.
        bins: how many bins cover the unsigned directions.

    Returns:
        The histograms of each block of 2×2 cells, normalised together and flattened.

    Examples:
        >>> hog(jnp.zeros((48, 48))).shape
        (900,)
    """
    gradients = _gradients(image)
    rows, columns = (side // cell for side in image.shape)
    magnitude, direction = (part[: rows * cell, : columns * cell] for part in gradients)
    chosen = jnp.floor(direction * (bins / math.pi) + 1e-6).astype(jnp.int32) % bins
    votes = magnitude[..., None] * jax.nn.one_hot(chosen, bins)
    cells = votes.reshape(rows, cell, columns, cell, bins).mean((1, 3))
    corners = [cells[y : y + rows - 1, x : x + columns - 1] for y in (0, 1) for x in (0, 1)]
    return _normalised(jnp.concatenate(corners, axis=-1)).ravel()


def _sift_windows(side: int, points: int) -> Float[np.ndarray, "points cells side"]:
    """Along one axis: a tent for each cell, times a Gaussian over the whole descriptor."""
    step = side / (points + 1)
    centres = np.round(step * np.arange(1, points + 1))
    offsets = (np.arange(side) - centres[:, None, None]) / (2 * step / _SIFT_CELLS)  # in cells
    cells = np.arange(_SIFT_CELLS)[:, None] - (_SIFT_CELLS - 1) / 2
    tents = np.maximum(0, 1 - abs(offsets - cells))
    tents[..., [0, -1]] = 0  # the border has only half a gradient
    return (tents * np.exp(-0.5 * (offsets / (_SIFT_CELLS / 2)) ** 2)).astype(np.float32)


def dense_sift(image: Real[Array, "H W"], *, points: int = 4) -> Float[jax.Array, " D"]:
    """Describe an image by upright SIFT descriptors (Lowe, 2004) on a square grid.

    Args:
        image: grey values from 0 to 255.
        points: the side of the grid. Each descriptor overlaps the next by half.

    Returns:
        The descriptors, flattened from (points, points, 4, 4, 8).

    Examples:
        >>> dense_sift(jnp.zeros((48, 48))).shape
        (2048,)
    """
    magnitude, direction = _gradients(image)
    position = -direction[..., None] * (_SIFT_BINS / (2 * math.pi))  # anticlockwise, as is usual
    apart = (position - np.arange(_SIFT_BINS)[None, None] + _SIFT_BINS / 2) % _SIFT_BINS
    votes = magnitude[..., None] * jnp.maximum(0, 1 - jnp.abs(apart - _SIFT_BINS / 2))
    rows, columns = (_sift_windows(side, points) for side in image.shape)
    pooled = jnp.einsum("pah,hwo,qbw->pqabo", rows, votes, columns, precision="highest")
    return _normalised(pooled.reshape(points * points, -1)).ravel()


def landmark_geometry(points: Real[Array, "P 2"]) -> Float[jax.Array, " D"]:
    """Describe a face's shape by the distances between its landmarks.

    Args:
        points: the x and y of each landmark.

    Returns:
        The distance of each pair over the mean distance, so that turns and scale play no part.

    Examples:
        >>> landmark_geometry(jnp.array([[0, 0], [3, 0], [3, 4]])).tolist()
        [0.75, 1.25, 1.0]
    """
    check_array("points", points, "P", 2)
    first, second = np.triu_indices(len(points), 1)
    places = jnp.asarray(points, jnp.float32)
    distances = jnp.linalg.norm(places[first] - places[second], axis=1)
    return distances / jnp.maximum(distances.mean(), _EPSILON)
