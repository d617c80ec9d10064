"""The kernel ensemble for targets with several columns: each column mixes the views its own way."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
lazy from scipy import optimize

from jfer.heads.kernel_ensemble import (
    KernelSettings,
    Machine,
    StandardView,
    machine_outputs,
    ridge_path,
)
from jfer.heads.solvers import shared_masks
from jfer.tasks.task import Task
from jfer.types import Array

_SPREAD = 0.14  # how far a view's weight is expected to lie from the mean weight, before any data


class RegressionEnsemble(NamedTuple):
    """A machine for each view, which estimates the standardised targets, and their weights."""

    machines: tuple[Machine, ...]
    weights: Float[Array, "views C"]
    target_mean: Float[Array, " C"]
    target_scale: Float[Array, " C"]


def fit_masked_machine(
    view: StandardView,
    targets: Float[np.ndarray, "N C"],
    parts: Int[np.ndarray, " N"],
    settings: KernelSettings,
) -> tuple[Machine, Float[np.ndarray, "N C"]]:
    """The machine with the least held-out squared error, and those held-out outputs.

    Each column has a ridge of its own, since a view may show one target and not another. The
    machine's `ridge` is their median. The outputs are NaN where the targets are.
    """
    shape = len(settings.gamma), len(settings.ridge), *targets.shape
    duals, errors = np.zeros(shape), np.zeros(shape)
    for index, gamma in enumerate(settings.gamma):
        gram = view.gram(gamma)
        for rows, columns in shared_masks(targets):
            down, across = np.ix_(rows, columns)
            duals[index][:, down, across], errors[index][:, down, across] = ridge_path(
                gram[np.ix_(rows, rows)],
                targets[down, across],
                np.ones(rows.sum()),
                parts[rows],
                settings.ridge,
            )
    losses = np.square(errors).sum(axis=2)
    best = losses.min(axis=1).sum(axis=1).argmin()
    ridges, columns = losses[best].argmin(axis=0), np.arange(targets.shape[1])
    ridge = np.median(np.take(settings.ridge, ridges))
    machine = view.machine(duals[best, ridges, :, columns].T, settings.gamma[best], float(ridge))
    chosen_errors = errors[best, ridges, :, columns].T
    held_out = targets - chosen_errors
    return machine, held_out


def mix_views(
    outputs: Float[np.ndarray, "views N"], targets: Float[np.ndarray, " N"]
) -> Float[np.ndarray, " views"]:
    """The weights, none negative, whose sum has the least squared error on one standardised column.

    They are drawn towards their mean, since a few hundred samples cannot tell similar views apart.
    """
    count, known = len(outputs), ~np.isnan(targets)
    penalty = (np.eye(count) - 1 / count) / _SPREAD
    system = np.vstack([outputs.T[known], penalty])
    return optimize.nnls(system, np.append(targets[known], np.zeros(count)))[0]


def fit_regression_ensemble(
    views: Sequence[Float[np.ndarray, "M variants _D"]],
    train: Int[np.ndarray, " N"],
    learn: Int[np.ndarray, " n"],
    targets: Float[np.ndarray, "N C"],
    parts: Int[np.ndarray, " N"],
    task: Task,
    settings: KernelSettings,
) -> tuple[RegressionEnsemble, Float[np.ndarray, "N C"]]:
    """Fit as `fit_kernel_ensemble` does. Also gives each row's estimates with its part held out."""
    mean, scale = task.mean_and_scale(targets)
    standard = (targets - mean) / scale
    fitted = [
        fit_masked_machine(StandardView.of(view[train], view[learn]), standard, parts, settings)
        for view in views
    ]
    outputs = np.stack([held_out for _, held_out in fitted])
    mix = np.column_stack([mix_views(outputs[..., i], one) for i, one in enumerate(standard.T)])
    head = RegressionEnsemble(
        tuple(machine for machine, _ in fitted),
        *(array.astype(np.float32) for array in (mix, mean, scale)),
    )
    return head, (mix[:, None] * outputs).sum(axis=0) * scale + mean


def ensemble_estimates(
    head: RegressionEnsemble, views: Sequence[Float[Array, "variants _D"]]
) -> Float[jax.Array, " C"]:
    """One sample's estimate of each target."""
    outputs = [machine_outputs(*pair) for pair in zip(head.machines, views, strict=True)]
    return (head.weights * jnp.stack(outputs)).sum(0) * head.target_scale + head.target_mean
