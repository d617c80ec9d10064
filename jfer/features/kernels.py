"""Kernels between two sets of feature vectors."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Float

from jfer.types import Array


def rbf_kernel(
    first: Float[Array, "N D"], second: Float[Array, "M D"], gamma: float | Array
) -> Float[jax.Array, "N M"]:
    """`exp(−gamma |x − y|²)` for each pair of rows."""
    chex.assert_rank([first, second], 2)
    products = jnp.matmul(first, second.T, precision="highest")
    distances = jnp.square(first).sum(1)[:, None] + jnp.square(second).sum(1) - 2 * products
    return jnp.exp(-gamma * jnp.maximum(distances, 0))
