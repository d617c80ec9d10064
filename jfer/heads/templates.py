"""The action units of one region, by a vote of the nearest labelled faces."""

from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import Field, PositiveFloat, PositiveInt

from jfer.config import Settings
from jfer.heads.scaling import mean_and_scale, pad_to_power_of_two, squared_distances
from jfer.heads.tuning import Grid
from jfer.tasks.units.detection_scores import mean_unit_score
from jfer.types import Array

_TINY = 1e-6


class TemplateSettings(Settings):
    """The distance between faces, and the grid of the vote."""

    metric: Literal["learned", "cosine"] = "learned"
    """Distance after a ridge regression onto the units, or between standardised features."""
    ridge: Grid[Annotated[PositiveFloat, Field(ge=1e-6)]] = (0.03, 0.1, 0.3, 1.0, 3.0)
    """The grid for that regression's penalty, chosen by held-out squared error."""
    k: Grid[PositiveInt] = (1, 3, 5, 9, 15, 25)
    """The grid for the number of templates that vote."""
    threshold: Grid[Annotated[float, Field(gt=0, le=1)]] = (0.5, 0.4, 0.3, 0.2)
    """The grid for the share of the votes that a unit needs."""
    per_unit: int = Field(0, ge=0)
    """Draw at most this many templates for each unit, and as many with none; 0 keeps all."""
    inner_folds: int = Field(10, ge=2)
    """Subject-wise splits of the training subjects, on which the grids are searched."""


class Templates(NamedTuple):
    """Labelled faces as points, their `places`, and what takes a new face into the same space."""

    mean: Float[Array, " D"]
    scale: Float[Array, " D"]
    projections: tuple[Float[Array, "D U"], ...]  # one for the learned metric, else none
    places: Float[Array, "T E"]
    units: Bool[Array, "T U"]
    used: Int[Array, ""]  # the places after these are padding
    k: Int[Array, ""]
    threshold: Float[Array, ""]
    inner_score: Float[Array, ""]  # `mean_unit_score` on the inner splits


def sample_templates(
    units: Bool[np.ndarray, "N U"], usable: Bool[np.ndarray, " N"], most: int, seed: int
) -> Bool[np.ndarray, " N"]:
    """Up to `most` of the usable faces for each unit, and as many that show none, at random."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(usable))
    kinds = np.column_stack([units, ~units.any(1)])[order]
    chosen = order[(kinds & (kinds.cumsum(0) <= most)).any(1)]
    return np.isin(np.arange(len(units)), chosen)


def _learn_metric(
    directions: Float[np.ndarray, "N D"],
    units: Bool[np.ndarray, "N U"],
    labelled: Bool[np.ndarray, " N"],
    parts: Int[np.ndarray, " N"],
    ridges: tuple[float, ...],
) -> tuple[Float[np.ndarray, "D U"], Float[np.ndarray, "N U"]]:
    """A ridge regression onto the units, and each face's place by one that never saw its part.

    A face that the regression has seen lands on its own label, unlike any new face.
    """
    gram, targets = directions @ directions.T, units - units[labelled].mean(0)

    def duals(rows: np.ndarray, ridge: float) -> np.ndarray:
        return np.linalg.solve(gram[rows][:, rows] + ridge * np.eye(rows.sum()), targets[rows])

    places = np.zeros((len(ridges), *units.shape))
    for part in np.unique(parts):
        rows, held = labelled & (parts != part), parts == part
        places[:, held] = [gram[held][:, rows] @ duals(rows, ridge) for ridge in ridges]
    best = np.square(places - targets)[:, labelled].sum((1, 2)).argmin()
    return directions[labelled].T @ duals(labelled, ridges[best]), places[best]


def _held_out_shares(
    places: Float[np.ndarray, "N E"],
    units: Bool[np.ndarray, "N U"],
    is_template: Bool[np.ndarray, " N"],
    parts: Int[np.ndarray, " N"],
    ks: tuple[int, ...],
) -> Float[np.ndarray, "ks N U"]:
    """For each face, the share of its nearest templates from other parts that show each unit."""
    allowed = parts[:, None] != parts[is_template]
    distances = np.where(allowed, squared_distances(places, places[is_template]), np.inf)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : max(ks)]
    voters = np.take_along_axis(allowed, nearest, axis=1)[..., None]
    votes = units[is_template][nearest] & voters
    return np.stack([votes[:, :k].sum(1) / np.maximum(voters[:, :k].sum(1), 1) for k in ks])


def fit_templates(
    features: Float[np.ndarray, "N D"],
    units: Bool[np.ndarray, "N U"],
    labelled: Bool[np.ndarray, " N"],
    is_template: Bool[np.ndarray, " N"],
    parts: Int[np.ndarray, " N"],
    settings: TemplateSettings,
) -> tuple[Templates, Bool[np.ndarray, "N U"]]:
    """The head, and the units that it finds in each face when that face's part is held out.

    The metric is learned on the `labelled` faces, of which the templates are some. k and the
    threshold are those with the best score on the inner `parts`; of equals, the first listed.
    """
    mean, scale = mean_and_scale(features)
    places = (features - mean) / scale
    places /= np.linalg.norm(places, axis=1, keepdims=True) + _TINY
    projections: tuple[np.ndarray, ...] = ()
    if settings.metric == "learned":
        projection, places = _learn_metric(places, units, labelled, parts, settings.ridge)
        projections = (projection.astype(np.float32),)

    shares = _held_out_shares(places, units, is_template, parts, settings.k)
    found = shares[:, None] >= np.reshape(settings.threshold, (-1, 1, 1)) - _TINY
    grid = mean_unit_score(units[labelled], found[:, :, labelled])
    k, threshold = np.unravel_index(grid.argmax(), grid.shape)

    count = int(is_template.sum())
    head = Templates(
        mean=mean.astype(np.float32),
        scale=scale.astype(np.float32),
        projections=projections,
        places=pad_to_power_of_two(places[is_template].astype(np.float32)),
        units=pad_to_power_of_two(units[is_template]),
        used=np.asarray(count),
        k=np.asarray(min(settings.k[k], count)),
        threshold=np.asarray(settings.threshold[threshold]),
        inner_score=np.asarray(grid.max()),
    )
    return head, found[k, threshold]


def vote_shares(head: Templates, features: Float[Array, " D"]) -> Float[jax.Array, " U"]:
    """The share of the k nearest templates that show each unit."""
    place = (features - head.mean) / head.scale
    place /= jnp.linalg.norm(place) + _TINY
    for projection in head.projections:
        place = jnp.matmul(place, projection, precision="highest")
    ranks = jnp.arange(len(head.places))
    distances = jnp.where(ranks < head.used, jnp.square(head.places - place[None]).sum(1), jnp.inf)
    votes = jnp.asarray(head.units)[jnp.argsort(distances)].sum(0, where=ranks[:, None] < head.k)
    return votes / head.k


def find_units(head: Templates, features: Float[Array, " D"]) -> Bool[jax.Array, " U"]:
    """The units that at least the threshold's share of the k nearest templates show."""
    return vote_shares(head, features) >= head.threshold - _TINY
