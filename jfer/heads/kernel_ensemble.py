"""Class-balanced kernel ridge machines, one per view of a sample, joined by a softmax.

A sample comes as variants, itself and its mirror image, and the kernel is a mean over those. That
equals training on both, at the size of one. A ridge machine's outputs on held-out subjects have a
closed form, so a whole grid search takes one eigendecomposition per gamma.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, PositiveFloat
lazy from scipy import optimize, special

from jfer.config import Settings
from jfer.features.kernels import rbf_kernel
from jfer.heads.scaling import mean_and_scale, pad_to_power_of_two, squared_distances
from jfer.heads.tuning import Grid
from jfer.types import Array

_SIZE_PENALTY = 1e-3  # keeps the views' weights finite where they make no mistake
_SPREAD = 0.3  # how far a weight is expected to lie from the mean weight, before any data

type Chosen = Annotated[float, Field(ge=0, le=1)] | Literal["auto"]
"""A number from 0 to 1, or the best of `candidates`."""


def candidates(setting: Chosen) -> tuple[float, ...]:
    """The values that inner splits choose among. Of equally good ones, the earlier is taken."""
    return (0.5, 0.25, 0.75, 0.0, 1.0) if setting == "auto" else (setting,)


class KernelSettings(Settings):
    """The machines' grid, and the power of the classes' shares that weights the result."""

    gamma: Grid[PositiveFloat] = (0.25, 0.5, 1.0)
    """The grid for the RBF kernel's gamma, which is divided by the number of features."""
    ridge: Grid[Annotated[float, Field(ge=1e-6)]] = (0.03, 0.1, 0.3, 1.0, 3.0)
    """The grid for the penalty."""
    prior: Chosen = "auto"
    """Probabilities are weighted by the classes' training shares to this power: 0 favours rare
    classes, and 1 accuracy. With `auto`, inner splits choose it."""
    inner_folds: int = Field(10, ge=2)
    """The subject-wise splits of the training subjects that choose from the grids."""


class Machine(NamedTuple):
    """Kernel ridge regression from one view onto the targets."""

    mean: Float[Array, " D"]
    scale: Float[Array, " D"]
    support: Float[Array, "S D"]  # standardised
    duals: Float[Array, "S C"]
    gamma: Float[Array, ""]  # as in the settings
    ridge: Float[Array, ""]


class KernelEnsemble(NamedTuple):
    """A machine and a weight for each view."""

    machines: tuple[Machine, ...]
    weights: Float[Array, " views"]
    prior: Float[Array, " C"]  # the classes' shares to a power; zero for an unseen class


class _GridPoint(NamedTuple):
    gamma: float
    ridge: float
    duals: Float[np.ndarray, "N C"]
    errors: Float[np.ndarray, "N C"]  # of each row while its part is held out


class StandardView(NamedTuple):
    """One view of the training rows, standardised, and the distances between them."""

    mean: Float[np.ndarray, " D"]
    scale: Float[np.ndarray, " D"]
    rows: Float[np.ndarray, "N D"]
    distances: Float[np.ndarray, "N variants N"]  # squared, over the number of features

    @classmethod
    def of(
        cls,
        variants: Float[np.ndarray, "N variants D"],
        scaled_on: Float[np.ndarray, "M variants D"],
    ) -> StandardView:
        """Those rows, standardised as the rows `scaled_on` are."""
        count, _, size = variants.shape
        mean, scale = mean_and_scale(scaled_on.reshape(-1, size))
        standard = (variants - mean) / scale
        distances = squared_distances(standard.reshape(-1, size), standard[:, 0])
        return cls(mean, scale, standard[:, 0], distances.reshape(count, -1, count) / size)

    def gram(self, gamma: float) -> Float[np.ndarray, "N N"]:
        """The kernel between the rows. Its constant term stands for an intercept."""
        return np.exp(-gamma * self.distances).mean(1) + 1

    def machine(self, duals: Float[np.ndarray, "N C"], gamma: float, ridge: float) -> Machine:
        """The machine with those duals on these rows."""
        return Machine(
            mean=self.mean.astype(np.float32),
            scale=self.scale.astype(np.float32),
            support=pad_to_power_of_two(self.rows).astype(np.float32),
            duals=pad_to_power_of_two(duals).astype(np.float32),
            gamma=np.asarray(gamma),
            ridge=np.asarray(ridge),
        )


def ridge_path(
    gram: Float[np.ndarray, "N N"],
    targets: Float[np.ndarray, "N C"],
    weights: Float[np.ndarray, " N"],
    parts: Int[np.ndarray, " N"],
    ridges: Sequence[float],
) -> tuple[Float[np.ndarray, "ridges N C"], Float[np.ndarray, "ridges N C"]]:
    """For each ridge, the duals, and each row's error while its part is held out."""
    roots = np.sqrt(weights)[:, None]
    values, vectors = np.linalg.eigh(roots * gram * roots.T)
    # The inverse of gram + ridge / weights is left @ right.T, and a part's held-out errors are
    # its duals over its own block of that inverse.
    right = roots * vectors
    left = right / (np.maximum(values, 0) + np.array(ridges)[:, None, None])
    duals = left @ (right.T @ targets)
    errors = np.zeros_like(duals)
    for rows in (parts == part for part in np.unique(parts)):
        errors[:, rows] = np.linalg.solve(left[:, rows] @ right[rows].T, duals[:, rows])
    return duals, errors


def fit_machine(
    variants: Float[np.ndarray, "N variants D"],
    targets: Float[np.ndarray, "N C"],
    weights: Float[np.ndarray, " N"],
    parts: Int[np.ndarray, " N"],
    settings: KernelSettings,
    scaled_on: Float[np.ndarray, "M variants D"],
) -> tuple[Machine, Float[np.ndarray, "N C"]]:
    """The machine with the least held-out squared error, and those held-out outputs."""
    view, roots = StandardView.of(variants, scaled_on), np.sqrt(weights)[:, None]
    grid = []
    for gamma in settings.gamma:
        duals, errors = ridge_path(view.gram(gamma), targets, weights, parts, settings.ridge)
        for ridge, ridge_duals, ridge_errors in zip(settings.ridge, duals, errors, strict=True):
            grid.append(_GridPoint(gamma, ridge, ridge_duals, ridge_errors))
    best = min(grid, key=lambda point: np.square(roots * point.errors).sum())
    return view.machine(best.duals, best.gamma, best.ridge), targets - best.errors


def view_weights(
    outputs: Float[np.ndarray, "views N C"],
    labels: Int[np.ndarray, " N"],
    weights: Float[np.ndarray, " N"],
) -> Float[np.ndarray, " views"]:
    """The mix, none of it negative, whose softmax has the least weighted cross-entropy.

    It is drawn towards equal weights, since a few hundred samples cannot tell similar views apart.
    """
    wanted, shares = np.eye(outputs.shape[2])[labels], weights[:, None] / weights.sum()

    def loss_and_gradient(mix: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(np.tensordot(mix, outputs, 1), axis=1)
        pull = _SIZE_PENALTY * mix + (mix - mix.mean()) / (2 * _SPREAD**2 * len(labels))
        slope = np.tensordot(outputs, shares * (np.exp(logs) - wanted), 2)
        return pull @ mix - (shares * wanted * logs).sum(), 2 * pull + slope

    start, bounds = np.ones(len(outputs)), optimize.Bounds(0, np.inf)
    return optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds).x


def class_prior(
    labels: Int[np.ndarray, " N"], classes: int, power: float
) -> Float[np.ndarray, " C"]:
    """The classes' shares to a power. Balance favours rare classes, and true shares common ones."""
    counts = np.bincount(labels, minlength=classes)
    return ((counts > 0) * (counts / counts.max()) ** power).astype(np.float32)


def fit_kernel_ensemble(
    views: Sequence[Float[np.ndarray, "M variants _D"]],
    train: Int[np.ndarray, " N"],
    learn: Int[np.ndarray, " n"],
    labels: Int[np.ndarray, " N"],
    parts: Int[np.ndarray, " N"],
    classes: int,
    settings: KernelSettings,
) -> tuple[KernelEnsemble, Float[np.ndarray, "N C"]]:
    """Fit on the rows `train`, standardised as the rows `learn` are. All choices use `parts`.

    Returns:
        The head, whose `prior` is still even over the classes that it has seen; and each row's
        `balanced_probabilities` with its part held out.
    """
    counts = np.bincount(labels, minlength=classes)
    weights = len(labels) / np.count_nonzero(counts) / counts[labels]
    targets = np.eye(classes)[labels]
    fitted = [fit_machine(v[train], targets, weights, parts, settings, v[learn]) for v in views]
    outputs = np.stack([held_out for _, held_out in fitted])
    mix = view_weights(outputs, labels, weights)
    head = KernelEnsemble(
        machines=tuple(machine for machine, _ in fitted),
        weights=mix.astype(np.float32),
        prior=class_prior(labels, classes, power=0),
    )
    return head, special.softmax(np.tensordot(mix, outputs, 1), axis=1)


def machine_outputs(
    machine: Machine, variants: Float[Array, "variants D"]
) -> Float[jax.Array, " C"]:
    """One sample's regression output for each class."""
    standard = (variants - machine.mean[None]) / machine.scale[None]
    kernel = rbf_kernel(standard, machine.support, machine.gamma / variants.shape[1]).mean(0) + 1
    return jnp.matmul(kernel, machine.duals, precision="highest")


def balanced_probabilities(
    head: KernelEnsemble, views: Sequence[Float[Array, "variants _D"]]
) -> Float[jax.Array, " C"]:
    """One sample's probabilities if all classes were equally common, so before `prior`."""
    outputs = [machine_outputs(*pair) for pair in zip(head.machines, views, strict=True)]
    return jax.nn.softmax((head.weights[:, None] * jnp.stack(outputs)).sum(0))
