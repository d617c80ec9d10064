"""Image interpolation, with the conventions of OpenCV: pixel centres lie at whole coordinates."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

_CUBIC_SHARPNESS = -0.75


def _bilinear_matrix(old: int, new: int, step: float) -> Float[np.ndarray, "new old"]:
    positions = np.clip((np.arange(new) + 0.5) * step - 0.5, 0, old - 1)
    return np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(old))).astype(np.float32)


def resize_bilinear(
    planes: Float[jax.Array, "C H W"], shape: tuple[int, int], *, step: float | None = None
) -> Float[jax.Array, "C h w"]:
    """Resize without blur. `step` is the distance between samples; by default the size ratio."""
    rows, columns = (
        _bilinear_matrix(old, new, step or old / new)
        for old, new in zip(planes.shape[1:], shape, strict=True)
    )
    return jnp.einsum("yh,chw,xw->cyx", rows, planes, columns, precision="highest")


def _cubic_weights(t: jax.Array) -> list[jax.Array]:
    """Keys' weights of the pixels at −1, 0, 1 and 2 for a point at `t` in [0, 1)."""
    a, s = _CUBIC_SHARPNESS, 1 - t
    return [
        a * t * s * s,
        ((a + 2) * t - (a + 3)) * t * t + 1,
        ((a + 2) * s - (a + 3)) * s * s + 1,
        a * s * t * t,
    ]


def warp_bicubic(
    planes: Float[jax.Array, "C H W"], flow: Float[jax.Array, "2 H W"]
) -> Float[jax.Array, "C H W"]:
    """Sample `planes` at each pixel plus its (x, y) flow. Outside the image lies zero."""
    channels, height, width = planes.shape
    margin = 4
    stride = width + 2 * margin
    padded = jnp.pad(planes, ((0, 0), (margin, margin), (margin, margin)))
    pixels = padded.reshape(channels, -1).T

    grid_y, grid_x = jnp.indices((height, width), dtype=flow.dtype)
    x = jnp.clip(grid_x + flow[0], 1 - margin, width + 1)
    y = jnp.clip(grid_y + flow[1], 1 - margin, height + 1)
    left, top = jnp.floor(x), jnp.floor(y)
    corner = (top.astype(jnp.int32) + margin - 1) * stride + left.astype(jnp.int32) + margin - 1
    across, down = _cubic_weights((x - left)[..., None]), _cubic_weights((y - top)[..., None])

    def tap(row: int, column: int) -> Float[jax.Array, "H W C"]:
        at = pixels.at[corner + (row * stride + column)]
        return at.get(mode="promise_in_bounds", wrap_negative_indices=False)

    def along(row: int) -> jax.Array:
        return jnp.asarray(sum(across[column] * tap(row, column) for column in range(4)))

    warped = sum(down[row] * along(row) for row in range(4))
    # Without the barrier XLA would go plane by plane, and find each pixel's place again for each.
    return jnp.moveaxis(jax.lax.optimization_barrier(warped), -1, 0)
