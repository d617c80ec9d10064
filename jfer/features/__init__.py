"""Pure array functions. Each takes one sample and works under `jax.jit` and `jax.vmap`."""
