import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jfer.parallel.scratch import scratch_bytes

ROWS = jax.ShapeDtypeStruct((1000, 50), np.float32)
ONE_LAYER = 4 * 1000 * 50


def layers(x, count):
    for _ in range(count):
        x = jax.nn.relu(x @ np.eye(50, dtype=np.float32))
    return x.sum()


def in_layers(fn):
    return scratch_bytes(jax.make_jaxpr(fn)(ROWS)) / ONE_LAYER


def test_a_forward_pass_frees_each_layer_and_a_gradient_keeps_them_all():
    assert in_layers(lambda x: layers(x, 3)) == in_layers(lambda x: layers(x, 12)) == 2
    shallow, deep = (in_layers(jax.grad(lambda x, n=n: layers(x, n))) for n in (3, 12))
    assert deep - shallow == 9


def test_what_is_fused_into_a_sum_takes_no_memory():
    assert in_layers(lambda x: jnp.minimum(x[:, None], x[None]).sum((1, 2))) == 1 / 50


def test_a_loop_holds_one_trip_and_its_stacked_results():
    def looped(x):
        return jax.lax.scan(lambda total, _: (total + layers(x, 3), x), 0.0, length=10)

    assert in_layers(looped) == pytest.approx(12, abs=0.01)
