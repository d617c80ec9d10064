"""Nine descriptions of one flow (H, W, 3), on grids that do not depend on its size.

Mirroring the flow only reorders each description and changes some of its signs.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jfer.features.flow import mirror_flow, resize_flow, standardize_flow
from jfer.types import Array

_FINE, _REGIONS = 14, 7
_ANGLES = np.arange(4) * np.pi / 4
_AXES = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)


def _by_region(signed: Float[jax.Array, "H W C"]) -> Float[jax.Array, "7 7 2*C"]:
    """Each sign pooled on its own, so that opposite movements in one region do not cancel."""
    pooled = resize_flow(jax.nn.relu(jnp.dstack([signed, -signed])), _REGIONS)
    return jnp.sqrt(jnp.maximum(pooled, 0) / (pooled.mean() + 1e-6))


def _pixels(flow: jax.Array) -> jax.Array:
    return resize_flow(flow, _FINE)


def _directions(flow: jax.Array) -> jax.Array:
    return _by_region(jnp.matmul(flow[..., :2], _AXES, precision="highest"))


def _deformation(flow: jax.Array) -> jax.Array:
    """Stretching and squeezing: both derivatives of u and of v."""
    return _by_region(jnp.dstack(jnp.gradient(resize_flow(flow[..., :2], 2 * _FINE), axis=(0, 1))))


_DESCRIPTIONS = frozendict(pixels=_pixels, directions=_directions, deformation=_deformation)
# Each half is scaled on its own, so that a blink does not shrink a smile.
_BANDS = frozendict({"face": (0, 1), "upper half": (0, 0.5), "lower half": (0.5, 1)})
VIEW_NAMES = tuple(f"{band}: {name}" for band in _BANDS for name in _DESCRIPTIONS)


def flow_views(flow: Float[Array, "H W 3"]) -> list[Float[jax.Array, "2 _D"]]:
    """Describe a flow in nine ways: its pixels, directions and deformation, in three bands.

    Args:
        flow: u, v and strain.

    Returns:
        For each of `VIEW_NAMES`, two rows of features: of the flow, and of its mirror image.
    """
    views = []
    for top, bottom in _BANDS.values():
        scaled = standardize_flow(flow[round(top * len(flow)) : round(bottom * len(flow))])
        both = jnp.stack([scaled, mirror_flow(scaled)])
        views += [jax.vmap(describe)(both).reshape(2, -1) for describe in _DESCRIPTIONS.values()]
    return views
