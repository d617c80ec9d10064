"""What the devices do for one model: start it, advance it with Adam, and judge it."""

import dataclasses
import functools
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
import optax
from flax import nnx, traverse_util
from jaxtyping import Bool, Float, Int, UInt32

from jfer.errors import JferError
from jfer.training.feeding import batch_at
from jfer.types import Tree

_KINDS = ("params", "frozen", "stats")


class Network(Protocol):
    """What the loop trains. It must be hashable, so that equal networks share compiled code.

    It may also have:

    - `trainable`, an NNX filter of the parameters that are not frozen;
    - `judge(model, batch)`, each row's loss and score with dropout off, for held-out rows.

    Under mixed precision its parameters and float inputs arrive as bfloat16.
    """

    def __hash__(self) -> int: ...

    def build(self, rngs: nnx.Rngs) -> nnx.Module: ...

    def loss(self, model: Any, batch: Tree, key: jax.Array) -> Float[jax.Array, ""]: ...


@functools.lru_cache(maxsize=64)
def _structure(network: Any) -> nnx.GraphDef:
    return nnx.graphdef(nnx.eval_shape(lambda: network.build(nnx.Rngs(0))))


def bind(network: Any, params: Tree) -> Any:
    """The module that a hashable `network` builds, holding `params`."""
    return nnx.merge(_structure(network), params)


def _split(network: Network, model: nnx.Module) -> dict[str, Tree]:
    trainable = nnx.All(nnx.Param, getattr(network, "trainable", True))
    states = nnx.state(model, trainable, nnx.Param, ...)
    return dict(zip(_KINDS, map(nnx.to_pure_dict, states), strict=True))


def variables(state: Tree) -> Tree:
    """All of a model's arrays in one tree, for `bind`."""
    flat = (traverse_util.flatten_dict(state[kind]) for kind in _KINDS)
    return traverse_util.unflatten_dict({path: leaf for one in flat for path, leaf in one.items()})


def _keys(job_key: UInt32[jax.Array, "2"]) -> jax.Array:
    """One key for the initial weights and one for the steps."""
    return jax.random.split(jax.random.wrap_key_data(job_key, impl="threefry2x32"))


def _cast(tree: Tree, dtype: str) -> Tree:
    def cast(leaf: jax.Array) -> jax.Array:
        return leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(cast, tree)


def _model(network: Network, state: Tree, dtype: str) -> Any:
    weights = _cast({kind: state[kind] for kind in ("params", "frozen")}, dtype)
    return bind(network, variables(state | weights))


@dataclasses.dataclass(frozen=True)
class Initializer:
    """A new model's state. Arrays in `start` take the place of the random ones at their paths."""

    network: Network
    keeps_best: bool = False
    runs_once: ClassVar[bool] = True  # so the mapper spends little on compiling it

    def __call__(self, job_key: UInt32[jax.Array, "2"], start: Tree) -> Tree:
        model = self.network.build(nnx.Rngs(_keys(job_key)[0]))
        flat = traverse_util.flatten_dict(nnx.to_pure_dict(nnx.state(model)))
        for path, given in traverse_util.flatten_dict(start).items():
            if path not in flat or given.shape != flat[path].shape:
                wanted = f"shape {flat[path].shape}" if path in flat else "no such array"
                raise JferError(
                    f"The starting weights do not fit: {'.'.join(map(str, path))} has shape "
                    f"{given.shape}, and this config's network has {wanted}."
                )
            flat[path] = given.astype(flat[path].dtype)
        state = _split(self.network, bind(self.network, traverse_util.unflatten_dict(flat)))
        if self.keeps_best:
            state["best"] = {kind: state[kind] for kind in ("params", "stats")}
        return state | {"adam": optax.adam(0.0).init(state["params"])}


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Calling it advances one model; as a value, it lets the mapper reuse compiled code."""

    network: Network
    weight_decay: float
    dtype: str

    def loss(self, params: Tree, state: Tree, batch: Tree, key: jax.Array) -> Tree:
        """The loss, and the statistics as the batch leaves them."""
        model = _model(self.network, state | {"params": params}, self.dtype)
        loss = self.network.loss(model, _cast(batch, self.dtype), key)
        return loss.astype(jnp.float32), _split(self.network, model)["stats"]

    def __call__(
        self,
        state: Tree,
        job_key: UInt32[jax.Array, "2"],
        feed: Tree,
        rates: Float[jax.Array, " slots"],
        steps: Int[jax.Array, ""],
        first_step: Int[jax.Array, ""],
        data: Tree,
    ) -> tuple[Tree, Float[jax.Array, " slots"]]:
        key = _keys(job_key)[1]

        def step(slot: jax.Array, carry: tuple[Tree, jax.Array]) -> tuple[Tree, jax.Array]:
            moving, losses = carry
            params, step_key = moving["params"], jax.random.fold_in(key, first_step + slot)
            (loss, stats), gradient = jax.value_and_grad(self.loss, has_aux=True)(
                params, state | moving, batch_at(feed, slot, data), step_key
            )
            if self.weight_decay:
                gradient = optax.tree.add_scale(gradient, self.weight_decay, params)
            updates, moments = optax.adam(rates[slot]).update(gradient, moving["adam"])
            params = optax.apply_updates(params, updates)
            return {"params": params, "stats": stats, "adam": moments}, losses.at[slot].set(loss)

        moving = {kind: state[kind] for kind in ("params", "stats", "adam")}
        moving, losses = jax.lax.fori_loop(0, steps, step, (moving, jnp.zeros(len(rates))))
        return state | moving, losses


@dataclasses.dataclass(frozen=True)
class Judge:
    """The loss and the score of each row in some batches."""

    network: Any
    dtype: str

    def __call__(
        self, state: Tree, feed: Tree, steps: Int[jax.Array, ""], data: Tree
    ) -> Float[jax.Array, "slots batch 2"]:
        model = _model(self.network, state, self.dtype)

        def judge(slot: jax.Array | int) -> jax.Array:
            batch = _cast(batch_at(feed, slot, data), self.dtype)
            return jnp.stack(self.network.judge(model, batch), -1, dtype=jnp.float32)

        blank = jnp.zeros((*jax.tree.leaves(feed)[0].shape[:2], 2))
        return jax.lax.fori_loop(0, steps, lambda slot, all: all.at[slot].set(judge(slot)), blank)


def keep_best(state: Tree, is_best: Bool[jax.Array, ""]) -> Tree:
    now = {kind: state[kind] for kind in state["best"]}
    return state | {"best": jax.tree.map(functools.partial(jnp.where, is_best), now, state["best"])}
