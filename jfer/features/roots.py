"""A square root that can be differentiated at zero."""

import jax
import jax.numpy as jnp
from jaxtyping import Float


@jax.jit(inline=True)  # a bare `custom_jvp` is slow to call outside `jit`
def safe_sqrt(squares: Float[jax.Array, "..."]) -> Float[jax.Array, "..."]:
    """`jnp.sqrt` with a slope of zero at zero, which is the usual subgradient of a norm.

    >>> jax.vmap(jax.grad(safe_sqrt))(jnp.array([0.0, 4.0])).tolist()
    [0.0, 0.25]
    """
    return _sqrt(squares)


@jax.custom_jvp
def _sqrt(squares: jax.Array) -> jax.Array:
    return jnp.sqrt(squares)


@_sqrt.defjvp
def _sqrt_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (squares,), (change,) = primals, tangents
    roots = _sqrt(squares)
    is_zero = roots == 0
    return roots, change * jnp.where(is_zero, 0, 0.5 / jnp.where(is_zero, 1, roots))
