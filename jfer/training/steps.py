"""What the devices do for one model: initialise it, take training steps, and validate it."""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Bool, Float, Int, UInt32

from jfer.cpu_forms import with_cpu_forms
from jfer.errors import JferError
from jfer.training.feeding import batch_at
from jfer.training.rates import Rates, adam
from jfer.training.variables import Variables, bind, blueprint_of
from jfer.types import Array, Tree


class Trainable(Protocol):
    """What the loop trains. It must be hashable, so that equal ones share compiled code.

    It may also have:

    - `optimizer(rate)`, an Optax transformation in place of Adam;
    - `trainable`, an NNX filter of the parameters that are not frozen;
    - `validation_scores(model, batch)`, each held-out row's loss and score with dropout off;
    - `casts_floats = False`, to get parameters and inputs in their own types. Otherwise floats
      arrive as float32, or as bfloat16 under mixed precision.
    """

    def __hash__(self) -> int: ...

    def build(self, rngs: nnx.Rngs) -> Any:
        """A new model: an NNX module, or any tree of arrays and modules."""

    def loss(self, model: Any, batch: Tree, key: jax.Array) -> Float[jax.Array, ""]: ...


class TrainState(NamedTuple):
    """All that the devices hold of one model.

    Attributes:
        variables: its arrays now.
        optimizer: the state of the Optax transformation.
        best: the `params` and `stats` of its best epoch so far, if rows are held out.
    """

    variables: Variables
    optimizer: optax.OptState
    best: Variables | None

    def kept_variables(self) -> Variables:
        """Those of the best epoch, or else of the last."""
        if self.best is None:
            return self.variables
        return self.best._replace(frozen=self.variables.frozen)


class Stretch(NamedTuple):
    """The steps that one model takes in one call.

    Attributes:
        first_step: the number of steps that it has taken before.
        steps: how many it takes now, one for each slot of the feed from the front.
        rates: its learning rate over the whole of training.
        slot_rates: those rates for each slot, from the host's double precision.
    """

    first_step: Int[Array, "..."]
    steps: Int[Array, "..."]
    rates: Rates
    slot_rates: Float[Array, "... slots"]

    def schedule(self, slot: jax.Array) -> optax.Schedule:
        """`rates.at`. The present step's rate is the host's, so no platform's cosine alters it."""
        now = self.first_step + slot
        return lambda step: jnp.where(step == now, self.slot_rates[slot], self.rates.at(step))


def _keys(job_key: UInt32[jax.Array, "2"]) -> jax.Array:
    """One key for the initial weights and one for the steps."""
    return jax.random.split(jax.random.wrap_key_data(job_key, impl="threefry2x32"))


def _with_start(arrays: Tree, start: Tree) -> Tree:
    """A module's arrays, with those in `start` in place of the ones at their paths."""
    flat = flatten_dict(arrays)
    for path, given in flatten_dict(start).items():
        if path not in flat or given.shape != flat[path].shape:
            wanted = f"shape {flat[path].shape}" if path in flat else "no such array"
            raise JferError(
                f"The starting weights do not fit: {'.'.join(map(str, path))} has shape "
                f"{given.shape}, and this config's network has {wanted}."
            )
        flat[path] = given.astype(flat[path].dtype)
    return unflatten_dict(flat)


def _checked_loss(loss: Any) -> Float[jax.Array, ""]:
    if not isinstance(loss, jax.Array):
        raise JferError(
            f"The loss must be one JAX number, not a {type(loss).__name__}. Return it alone."
        )
    if loss.shape:
        raise JferError(f"The loss must be a scalar, not of shape {loss.shape}. Return its mean.")
    if not jnp.issubdtype(loss.dtype, jnp.floating):
        raise JferError(f"The loss is of type {loss.dtype}, which has no gradient. Return a float.")
    return loss.astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class Learner:
    """A network, with all else that the compiled steps depend on.

    Attributes:
        network: the model and its loss.
        weight_decay: that of Adam, for a network with no optimiser of its own.
        dtype: the type of floats in the forward pass, or None to leave them as they are.
    """

    network: Trainable
    weight_decay: float = 0
    dtype: str | None = None

    def optimizer(self, rate: optax.Schedule) -> optax.GradientTransformationExtraArgs:
        default = functools.partial(adam, weight_decay=self.weight_decay)
        return optax.with_extra_args_support(getattr(self.network, "optimizer", default)(rate))

    def cast(self, tree: Tree) -> Tree:
        """The tree with its floats in the type of the forward pass."""

        def cast(leaf: jax.Array) -> jax.Array:
            return leaf.astype(self.dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

        return jax.tree.map(cast, tree) if self.dtype else tree

    def model(self, variables: Variables) -> Any:
        params, frozen = self.cast((variables.params, variables.frozen))
        arrays = blueprint_of(self.network).join(Variables(params, frozen, variables.stats))
        return bind(self.network, arrays)

    def loss(
        self, params: Tree, variables: Variables, batch: Tree, key: jax.Array
    ) -> tuple[Float[jax.Array, ""], Tree]:
        """The loss with those `params`, and the `stats` as the batch leaves them."""
        blueprint = blueprint_of(self.network)
        model = self.model(variables._replace(params=params))
        loss = _checked_loss(self.network.loss(model, self.cast(batch), key))
        stats = blueprint.split(blueprint.arrays_of(model)).stats
        return loss, optax.tree.cast_like(stats, variables.stats)

    def step(
        self, state: TrainState, batch: Tree, key: jax.Array, rate: optax.Schedule
    ) -> tuple[TrainState, Float[jax.Array, ""]]:
        """One update on one batch, and the loss before it."""
        params = state.variables.params
        loss_of = functools.partial(self.loss, variables=state.variables, batch=batch, key=key)
        (loss, stats), gradient = with_cpu_forms(jax.value_and_grad(loss_of, has_aux=True))(params)
        updates, optimizer_state = self.optimizer(rate).update(
            gradient,
            state.optimizer,
            params,
            # Line searches and schedules that watch the loss ask for these.
            value=loss,
            grad=gradient,
            value_fn=lambda params: loss_of(params)[0],
        )
        variables = Variables(optax.apply_updates(params, updates), state.variables.frozen, stats)
        return TrainState(variables, optimizer_state, state.best), loss


# The mapper reuses its compiled code for equal functions, so these are frozen dataclasses.


@dataclasses.dataclass(frozen=True)
class Initializer:
    """A new model's state. Arrays in `start` take the place of the random ones at their paths."""

    learner: Learner
    keeps_best: bool = False
    runs_once: ClassVar[bool] = True  # so the mapper spends little on compiling it

    def __call__(self, job_key: UInt32[jax.Array, "2"], rates: Rates, start: Tree) -> TrainState:
        network = self.learner.network
        blueprint = blueprint_of(network)
        arrays = blueprint.arrays_of(network.build(nnx.Rngs(_keys(job_key)[0])))
        variables = blueprint.split(_with_start(arrays, start) if start else arrays)
        best = variables._replace(frozen=None) if self.keeps_best else None
        return TrainState(variables, self.learner.optimizer(rates.at).init(variables.params), best)


@dataclasses.dataclass(frozen=True)
class Trainer:
    """A model's state after a `Stretch` of steps, and the loss at each.

    Attributes:
        learner: what takes a step.
        in_lockstep: whether every model takes `most_steps` or none. Under `vmap`, a loop whose
            length differs by model would select between two whole states at every step.
    """

    learner: Learner
    in_lockstep: bool = False
    reuses_memory: ClassVar[bool] = True  # so the mapper orders its work to stay in a CPU's cache

    def __call__(
        self,
        state: TrainState,
        job_key: UInt32[jax.Array, "2"],
        feed: Tree,
        stretch: Stretch,
        data: Tree,
        most_steps: Int[jax.Array, ""],
    ) -> tuple[TrainState, Float[jax.Array, " slots"]]:
        key = _keys(job_key)[1]

        def with_changes(changes: Tree) -> TrainState:
            params, stats, optimizer = changes
            return TrainState(
                Variables(params, state.variables.frozen, stats), optimizer, state.best
            )

        def changes_of(now: TrainState) -> Tree:
            """What a step changes. The loop carries no more, since `vmap` copies all of that."""
            return now.variables.params, now.variables.stats, now.optimizer

        def step(slot: jax.Array, carry: tuple[Tree, jax.Array]) -> tuple[Tree, jax.Array]:
            changes, losses = carry
            step_key = jax.random.fold_in(key, stretch.first_step + slot)
            after, loss = self.learner.step(
                with_changes(changes), batch_at(feed, slot, data), step_key, stretch.schedule(slot)
            )
            return changes_of(after), losses.at[slot].set(loss)

        before = changes_of(state), jnp.zeros(len(stretch.slot_rates), jnp.float32)
        after = jax.lax.fori_loop(
            0, most_steps if self.in_lockstep else stretch.steps, step, before
        )
        if self.in_lockstep:
            after = optax.tree.where(stretch.steps > 0, after, before)
        changes, losses = after
        return with_changes(changes), losses


@dataclasses.dataclass(frozen=True)
class Validator:
    """The loss and the score of each row in the first `count` batches of a feed."""

    learner: Learner

    def __call__(
        self, state: TrainState, feed: Tree, count: Int[jax.Array, ""], data: Tree
    ) -> Float[jax.Array, "slots batch 2"]:
        network: Any = self.learner.network

        def scores(batch: Tree) -> tuple[jax.Array, jax.Array]:
            return network.validation_scores(self.learner.model(state.variables), batch)

        def validate(slot: jax.Array, results: jax.Array) -> jax.Array:
            batch = self.learner.cast(batch_at(feed, slot, data))
            loss_and_score = with_cpu_forms(scores)(batch)
            return results.at[slot].set(jnp.stack(loss_and_score, -1, dtype=jnp.float32))

        slots, batch_size = jax.tree.leaves(feed)[0].shape[:2]
        return jax.lax.fori_loop(0, count, validate, jnp.zeros((slots, batch_size, 2), jnp.float32))


def keep_best(state: TrainState, is_best: Bool[jax.Array, ""]) -> TrainState:
    """The state, with its present variables as the best ones if `is_best`."""
    now = state.variables._replace(frozen=None)
    return state._replace(best=jax.tree.map(functools.partial(jnp.where, is_best), now, state.best))
