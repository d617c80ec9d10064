"""Scores for pulses in the paths of a face's patches: a movement away, and back again."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jfer.features.face_motion.patches import PLACES
from jfer.features.face_motion.velocities import HEAD_VALUES, solve_positive
from jfer.types import Array

RATE = 30
"""Steps a second, to which every recording is brought."""

REACHES = np.array([4, 6, 8, 11, 16, 23, 32, 45, 64, 90])
"""The time scales: steps from a pulse's peak to the rest on either side."""

SMOOTHING = 0.22
"""The deviation of the Gaussian that smooths a path, as a share of the reach."""

_QUIET_SHARE = 0.4  # of the time, in which a patch is taken to show only noise
_NOISE_GROWTH = 1.25  # at most, from one scale to the next; more is the expressions themselves
_LEAST_NOISE = 6e-4 * np.sqrt(REACHES / 6)  # eye distances; a smaller movement is no expression
_LOPSIDED = 2.0  # how much a difference between the way out and the way back counts against a pulse
# Speech is pulses one after another. So a short pulse must also stand out from its neighbours.
_LONGEST_SYLLABLE, _AROUND = 16, 20  # steps
_RESTLESS = 1.25
# A regression leaves a share of each cause in the skin, which counts as noise while that moves.
_LEFT_OF_HEAD, _LEFT_OF_BLINK = 0.02, 0.25
_LONGEST_BLINK, _BESIDE_EYES = 11, PLACES[:, 1] < 0.4  # steps; patches
_REWEIGHTINGS, _HEAD_SMOOTHING = 4, 2.0

_matmul = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


class Pulses(NamedTuple):
    """What `pulse_scores` finds.

    Attributes:
        paths: the patches' paths, without what the head and blinks explain.
        scores: for each of `REACHES` and each step, a pulse's height in multiples of the noise.
        noise: for each of `REACHES`, each patch's.
    """

    paths: Float[Array, "T P 2"]
    scores: Float[Array, "R T"]
    noise: Float[Array, "R P"]


def _smoothed(paths: Float[Array, "T D"], deviations: np.ndarray) -> Float[jax.Array, "R T D"]:
    """Under Gaussians of those deviations. Less the line between its ends, a path is periodic."""
    steps = len(paths)
    line = jnp.linspace(paths[0], paths[-1], steps)
    cycles: np.ndarray = np.outer(deviations, np.fft.rfftfreq(steps))
    exponents: np.ndarray = -2 * (np.pi * cycles) ** 2
    gains = np.exp(exponents)
    gains = np.where(gains > 1e-9, gains, 0).astype(np.float32)
    spectrum = jnp.fft.rfft((paths - line).T)
    return jnp.fft.irfft(spectrum[None] * gains[:, None], steps).transpose(0, 2, 1) + line[None]


def _quantile(
    values: Float[jax.Array, "... T"], known: Bool[Array, " T"], share: float
) -> Float[jax.Array, "..."]:
    """Of every third known value, since neighbours are alike."""
    known = jnp.broadcast_to(known, values.shape)[..., ::3]
    ordered = jnp.sort(jnp.where(known, values[..., ::3], jnp.inf))
    return ordered[..., (share * known.sum(-1).max()).astype(int)]


def _without_causes(
    paths: Float[Array, "T D"], causes: Float[Array, "T K"], known: Bool[Array, " T"]
) -> Float[jax.Array, "T D"]:
    """Regress the paths' speeds on the causes'. Moments with an expression count little."""
    count = causes.shape[1]
    (smooth,) = _smoothed(jnp.concatenate([causes, paths], axis=1), np.array([_HEAD_SMOOTHING]))
    speeds = jnp.diff(smooth, axis=0, prepend=smooth[:1]) * known[:, None]
    given, observed = speeds[:, :count], speeds[:, count:]
    # A cause that hardly moves shows only what an expression leaks into it, and must explain none.
    ridge = known.sum() * 1e-4**2 * jnp.eye(count)

    def reweighted(_: int, effects: jax.Array) -> jax.Array:
        errors = jnp.square(observed - _matmul(given, effects)).mean(1)
        weights = 1 / jnp.square(1 + errors / (_quantile(errors, known, 0.5) + 1e-14))
        sums = _matmul((given * weights[:, None]).T, speeds)
        return solve_positive(sums[:, :count] + ridge, sums[:, count:])

    effects = jax.lax.fori_loop(0, _REWEIGHTINGS, reweighted, jnp.zeros((count, paths.shape[1])))
    return jnp.subtract(paths, _matmul(causes, effects))


def _restlessness(lengths: Float[jax.Array, "R T P"]) -> Float[jax.Array, "R T P"]:
    """At the short scales, the mean of the lengths just before and just after a pulse's own."""
    reaches = REACHES[REACHES <= _LONGEST_SYLLABLE]
    steps, now = lengths.shape[1], np.arange(lengths.shape[1])
    sums = jnp.cumsum(lengths[: len(reaches)], axis=1)
    edges = 2 * reaches[:, None] + np.array([0, _AROUND])
    places = np.clip(now + np.concatenate([-edges, edges], axis=1)[..., None], 0, steps - 1)
    near_before, far_before, near_after, far_after = sums[
        np.arange(len(reaches))[None, :, None], places.transpose(1, 0, 2)
    ]
    means = (near_before - far_before + far_after - near_after) / (2 * _AROUND)
    return jnp.pad(means, ((0, len(REACHES) - len(reaches)), (0, 0), (0, 0)))


def _left_over(causes: Float[jax.Array, "R T 5"]) -> Float[jax.Array, "R T P"]:
    """The variance that pulses of the head and the lids leave in each patch."""
    head = jnp.square(causes[..., :HEAD_VALUES]).sum(-1, keepdims=True)
    lids = jnp.square(jnp.maximum(causes[..., HEAD_VALUES:], 0))  # they rise with the brows
    is_reached = (REACHES <= _LONGEST_BLINK)[:, None, None] & _BESIDE_EYES
    return _LEFT_OF_HEAD**2 * head + _LEFT_OF_BLINK**2 * lids * is_reached


def pulse_scores(
    paths: Float[Array, "T P 2"],
    causes: Float[Array, "T 5"],
    bounds: Int[Array, "T 2"],
    known: Bool[Array, " T"],
) -> Pulses:
    """Score every step, at every time scale, as the peak of a pulse.

    Args:
        paths: where each patch of `PLACES` is at each step, in eye distances.
        causes: the paths of the head's `HEAD_VALUES`, and then of the lids.
        bounds: for each step, the first and the last of its unbroken stretch.
        known: false for the steps at the end that are padding. They repeat the last known one.

    Example:
        >>> paths, steps = np.zeros((256, 20, 2), np.float32), np.arange(256)
        >>> paths[:, 0, 1] = 0.02 * np.exp(-(((steps - 99) / 5) ** 2))
        >>> bounds = np.tile([0, 255], (256, 1))
        >>> found = pulse_scores(paths, np.zeros((256, 5)), bounds, steps >= 0)
        >>> int(found.scores.max(0).argmax())
        99
    """
    steps = len(paths)
    flat = _without_causes(paths.reshape(steps, -1), causes, known)
    smooth = _smoothed(jnp.concatenate([causes, flat], axis=1), SMOOTHING * REACHES)
    scales, now = np.arange(len(REACHES))[:, None], np.arange(steps)[None]
    before = smooth[scales, jnp.maximum(now - REACHES[:, None], bounds[None, :, 0])]
    after = smooth[scales, jnp.minimum(now + REACHES[:, None], bounds[None, :, 1])]

    def squared_lengths(moves: jax.Array) -> jax.Array:
        squares = jnp.square(moves[..., causes.shape[1] :])
        return squares[..., 0::2] + squares[..., 1::2]

    pulses = smooth - (before + after) / 2
    heights, lopsidedness = squared_lengths(pulses), squared_lengths((after - before) / 2)

    measured = jnp.sqrt(_quantile(heights.transpose(0, 2, 1), known, _QUIET_SHARE))
    growth = (_NOISE_GROWTH ** np.arange(len(REACHES), dtype=np.float32))[:, None]
    noise = jnp.hypot(jax.lax.cummin(measured / growth) * growth, _LEAST_NOISE[:, None])

    local_noise = jnp.maximum(noise[:, None], _RESTLESS * _restlessness(jnp.sqrt(heights)))
    variance = jnp.square(local_noise) + _left_over(pulses[..., : causes.shape[1]])

    # This mean is ruled by the few patches that move most.
    evidence = jnp.maximum(heights - _LOPSIDED * lopsidedness, 0) / variance
    scores = jnp.sqrt(jnp.sqrt(jnp.square(evidence).mean(-1))) * known[None]
    return Pulses(flat.reshape(paths.shape), scores, noise)
