"""STSTNet and SSSNet against their plain forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jfer.models import SSSNet, STSTNet
from jfer.models.batch_last import dropout


def conv_relu(maps, layer, padding=0):
    layout = ("NHWC", "HWIO", "NHWC")
    product = jax.lax.conv_general_dilated(
        maps, layer["kernel"], (1, 1), [(padding, padding)] * 2, dimension_numbers=layout
    )
    return jax.nn.relu(product + layer["bias"])


def norm(maps, layer, training, moved):
    mean, var = layer["mean"], layer["var"]
    if training:
        moved += [0.9 * mean + 0.1 * maps.mean((0, 1, 2))]
        moved += [0.9 * var + 0.1 * maps.var((0, 1, 2), ddof=1)]
        mean, var = maps.mean((0, 1, 2)), maps.var((0, 1, 2))
    else:
        moved += [mean, var]
    return (maps - mean) / jnp.sqrt(var + 1e-5) * layer["scale"] + layer["bias"]


def dense(maps, layer):
    return jnp.moveaxis(maps, -1, 1).reshape(len(maps), -1) @ layer["kernel"] + layer["bias"]


def plain_ststnet(p, flows, training, moved):
    maps = norm(conv_relu(flows, p["conv"], 2), p["norm"], training, moved)
    maps = nnx.max_pool(maps, (3, 3), (3, 3), [(1, 1)] * 2)
    return dense(nnx.avg_pool(maps, (2, 2), (2, 2)), p["output"])


def plain_sssnet(p, maps, training, moved):
    for block, side in ((p["first"], 3), (p["second"], 2)):
        maps = nnx.max_pool(conv_relu(maps, block["conv"]), (side, side), (side, side))
        maps = norm(maps, block["norm"], training, moved)
    return dense(jax.nn.relu(dense(maps, p["hidden"])), p["output"])


CASES = {
    "ststnet": (lambda **shared: STSTNet(**shared), plain_ststnet, 28),
    "sssnet": (lambda **shared: SSSNet(side=32, widths=(4, 5, 6), **shared), plain_sssnet, 32),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_outputs_gradients_and_statistics_equal_the_plain_form(rng, name, training):
    build, plain, side = CASES[name]
    graph, state = nnx.split(nnx.eval_shape(lambda: build(classes=3, dropout=0, rngs=nnx.Rngs(0))))
    params = jax.tree.map_with_path(  # some scales are negative
        lambda path, leaf: rng.uniform(0.5 if path[-1].key == "var" else -1, 1, leaf.shape),
        nnx.to_pure_dict(state),
    )
    flows = rng.normal(size=(4, side, side, 3)).astype(np.float32)

    def ours(params):
        model = nnx.merge(graph, params)
        logits = model(flows, jax.random.key(0) if training else None)
        return logits[0].sum(), (logits, jax.tree.leaves(nnx.state(model, nnx.BatchStat)))

    def theirs(params):
        logits = plain(params, flows, training, moved := [])
        return logits[0].sum(), (logits, moved)

    found, expected = (jax.jit(jax.grad(fn, has_aux=True))(params) for fn in (ours, theirs))
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4 * max(1, np.abs(other).max()))


def test_the_networks_have_their_papers_sizes():
    def size(build):
        model = nnx.eval_shape(lambda: build(classes=3, rngs=nnx.Rngs(0)))
        return sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param)))

    assert size(STSTNet) == (27 + 1 + 2) * (3 + 5 + 8) + 401 * 3
    assert size(SSSNet) == (75 + 3) * 32 + (288 + 3) * 64 + (9 * 9 * 64 + 1) * 256 + 257 * 3


def test_dropout_keeps_the_mean_and_can_drop_whole_channels():
    kept = np.array(dropout(jax.random.key(0), jnp.ones((101, 2, 3, 99)), 0.25, shared=(1, 2)))
    assert (kept == kept[:, :1, :1]).all()
    assert (kept == 0).mean() == pytest.approx(0.25, abs=0.015)
    assert kept.mean() == pytest.approx(1, abs=0.02)
