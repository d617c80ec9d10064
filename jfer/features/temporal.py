"""Linear filters along time. Clips are (T, H, W), with grey values from 0 to 255."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real
lazy from scipy import fft, ndimage

from jfer.features.checks import check_array
from jfer.types import Array


def _interpolation_matrix(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """The weight of each old frame in each new one: the DCT-II series, at evenly spaced times."""
    times = np.linspace(0, old - 1, new)
    frequencies = np.pi * np.arange(old) / old
    terms = np.cos(np.outer(times + 0.5, frequencies)) * np.where(frequencies, 2, 1) / old
    # The inverse DCT by NumPy's FFT, since importing SciPy's takes a third of a second.
    return np.fft.fft(terms * np.exp(-0.5j * frequencies), 2 * old).real[:, :old]


def interpolate_natively(clip: Real[Any, "T H W"], frames: int) -> Float[Any, "{frames} H W"]:
    """`interpolate_time` in the clip's own library. With NumPy, a new length compiles nothing."""
    weights = _interpolation_matrix(len(clip), frames).astype(np.float32)
    changes = clip.reshape(len(clip), -1).astype(np.float32)
    first = changes[:1].copy()
    changes -= first  # through these alone, a still pixel stays exactly as it is
    with jax.default_matmul_precision("highest"):
        return (first + weights @ changes).reshape(frames, *clip.shape[1:])


@jax.jit(static_argnames="frames", inline=True)
def interpolate_time(
    clip: Real[Array, "T H W"], frames: int = 10
) -> Float[jax.Array, "{frames} H W"]:
    """Resample a clip to a fixed length with the temporal interpolation model (TIM).

    TIM embeds the frames on the curve of a path graph's eigenvectors. Those are the DCT-II basis,
    so for a clip of full rank TIM is one matrix product: the cosine series of each pixel, read at
    evenly spaced times.

    Args:
        clip: grey frames.
        frames: the length of the result.

    Returns:
        The new frames, in float32. The first and the last are those of `clip`.

    Examples:
        >>> interpolate_time(jnp.array([[[0]], [[10]]]), 3).ravel().round(3).tolist()
        [0.0, 5.0, 10.0]

    References:
        Zhou, Zhao and Pietikäinen, 2011.
    """
    check_array("clip", clip, "T", "H", "W")
    return interpolate_natively(jnp.asarray(clip), frames)


def magnify_motion(
    clip: Real[Array, "T H W"],
    factor: float = 8.0,
    *,
    band: tuple[float, float] = (0.5, 2.0),
    blur: float = 2.0,
) -> Float[jax.Array, "T H W"]:
    """Enlarge small movements by linear Eulerian motion magnification.

    Adds `factor` times the band-passed change of the blurred clip, so small movements of coarse
    structure grow by about `1 + factor`. The result is not clipped to 0 to 255.

    Args:
        clip: grey frames.
        factor: alpha in the paper; 0 changes nothing.
        band: the frequencies passed, ends included, in cycles per clip.
        blur: the Gaussian's standard deviation in pixels. Finer detail is not magnified.

    Returns:
        The magnified frames, in float32.

    Examples:
        >>> brightening = jnp.array([[[99.0]], [[101.0]]])
        >>> magnify_motion(brightening, factor=4).ravel().round().tolist()
        [95.0, 105.0]

    References:
        Wu and others, 2012.
    """
    check_array("clip", clip, "T", "H", "W")
    frames, height, width = clip.shape
    cycles = np.arange(frames) / 2
    in_band = (band[0] <= cycles) & (cycles <= band[1])
    passed = fft.dct(np.eye(frames), axis=0, norm="ortho")[in_band]
    down, across = (ndimage.gaussian_filter(np.eye(n), (blur, 0)) for n in (height, width))
    grey = jnp.asarray(clip, jnp.float32)
    # The band has few frequencies, so they are blurred in place of the frames.
    waves = jnp.einsum("kt,thw->khw", passed, grey - grey[:1], precision="highest")
    blurred = jnp.einsum("yh,xw,khw->kyx", down, across, waves, precision="highest")
    return grey + factor * jnp.einsum("kt,khw->thw", passed, blurred, precision="highest")
