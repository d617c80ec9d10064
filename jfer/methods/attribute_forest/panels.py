"""attribute-forest's part of the report. Each function gives its panel, or none if it is moot."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jfer.datasets.dataset import Dataset
from jfer.features.crops import CROPS, face_crops
from jfer.methods.attribute_forest.groups import ATTRIBUTES, AttributeSettings, only_group
from jfer.methods.attribute_forest.network import Network
from jfer.methods.contract import Samples, known_columns
from jfer.reports.panels import Gallery, Table
from jfer.tasks.scores import confusion_matrix, overall_scores
from jfer.types import Details

_GALLERY_COLUMNS, _GALLERY_SIDE = 8, 96
_NAMED = 2  # examples of the photos left out for one reason
_TITLES = frozendict(gender="Gender", age="Age band", both="Gender and age band")


class Tested(NamedTuple):
    """The test faces of all folds."""

    rows: Int[np.ndarray, " n"]
    predicted: Int[np.ndarray, " n"]
    plain: Int[np.ndarray, " n"]  # predicted with no regard to groups
    weights: Float[np.ndarray, "n crops"]
    estimates: dict[str, Int[np.ndarray, " n"]]


def _columns(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, Sequence[Any]]:
    return dict(zip(header, zip(*rows, strict=True), strict=True))


def crops(network: Network, samples: Samples, tested: Tested) -> Iterator[Gallery]:
    if not (count := tested.weights.shape[1]):
        return
    labels = samples.labels[tested.rows]
    present = np.unique(labels)
    each = max(1, _GALLERY_COLUMNS // len(present))
    shown = np.concatenate([np.flatnonzero(labels == label)[:each] for label in present])
    shown = shown[:_GALLERY_COLUMNS]
    faces = np.stack([network.picture(samples.features[row]) for row in tested.rows[shown]])
    cut = jax.jit(jax.vmap(lambda face: face_crops(face, _GALLERY_SIDE, count=count)))(faces)
    images = np.broadcast_to(np.asarray(cut) / 255, (*cut.shape[:-1], 3)).swapaxes(0, 1)

    names, notes, caption = list(CROPS)[:count], {}, "The first test faces of each class."
    if network.attention:
        names = [
            f"{name}\n{mean:.2f}" for name, mean in zip(names, tested.weights.mean(0), strict=True)
        ]
        weights = tested.weights[shown].T
        notes = {name: [f"{w:.2f}" for w in row] for name, row in zip(names, weights, strict=True)}
        caption += (
            " Under each crop is its attention weight, and under its name the mean over all test "
            "faces. Only the ratios between one face's weights count."
        )
    if network.backbone.shared and count > 1:
        caption += " The network cuts these parts from the whole face's feature map."
    yield Gallery(
        title="Crops and attention" if network.attention else "Crops",
        caption=caption,
        columns=[samples.classes[label] for label in labels[shown]],
        rows=dict(zip(names, images, strict=True)),
        notes=notes,
    )


def attributes(
    settings: AttributeSettings, samples: Samples, tested: Tested, details: Sequence[Details]
) -> Iterator[Table]:
    if not (checked := [fold["checked"] for fold in details if "checked" in fold]):
        return
    possible = settings.possible(known_columns(samples.columns, tested.rows), len(tested.rows))
    tallies = {
        "Test faces": settings.tally(tested.estimates, possible),
        "attributes.data, held back": np.mean(checked, axis=0),
    }
    rows = [
        (source, _TITLES[name], round(count), right / count, commonest / count)
        for source, tally in tallies.items()
        for name, (count, right, commonest) in zip(ATTRIBUTES, tally.tolist(), strict=True)
        if count
    ]
    if rows:
        yield Table(
            title="Attribute accuracy",
            caption="Estimated from the face alone. Photos of attributes.data are held back a "
            "fifth at a time, by subject, from a forest of the other photos.",
            columns=_columns(("Faces", "Attribute", "Count", "Accuracy", "Commonest value"), rows),
        )


def groups(settings: AttributeSettings, samples: Samples, tested: Tested) -> Iterator[Table]:
    possible = settings.possible(known_columns(samples.columns, tested.rows), len(tested.rows))
    labels, classes = samples.labels[tested.rows], len(samples.classes)

    def row(name: str, chosen: np.ndarray, known: np.ndarray) -> tuple[Any, ...]:
        ours, plain = (
            overall_scores(confusion_matrix(labels[chosen], answers[chosen], classes))
            for answers in (tested.predicted, tested.plain)
        )
        scores = map(float, (ours["accuracy"], ours["uar"], plain["accuracy"], plain["uar"]))
        return name, chosen.sum(), np.sum(chosen & ~known), *scores

    rows, all_known = [], np.ones(len(labels), bool)
    for attribute in ("gender", "age"):
        given = only_group(possible, settings.members(attribute))
        values = np.where(given >= 0, given, tested.estimates[attribute])
        all_known &= (given >= 0) | (values < 0)
        rows += [
            row(name, values == index, given >= 0)
            for index, name in enumerate(settings.names(attribute))
            if index in values
        ]
    if not rows:
        return
    header = (
        "Group",
        "Faces",
        "Group estimated",
        "Accuracy",
        "UAR",
        "Pooled accuracy",
        "Pooled UAR",
    )
    columns = _columns(header, [*rows, row("All", np.ones(len(labels), bool), all_known)])
    caption = "Test faces by their given attributes, or else by their estimated ones."
    if (tested.estimates["gender"] >= 0).any() or (tested.estimates["age"] >= 0).any():
        caption += " The pooled scores are those of one forest for everyone, on the same features."
    else:
        caption += " There is one classifier for everyone."
        columns = {name: columns[name] for name in ("Group", "Faces", "Accuracy", "UAR")}
    yield Table(title="Scores by gender and age band", caption=caption, columns=columns)


def left_out(photos: Dataset | None) -> Iterator[Table]:
    if photos is None or not photos.excluded:
        return
    by_reason = collections.defaultdict(list)
    for name, reason in photos.excluded:
        by_reason[reason.partition(" (")[0]].append(name)
    rows = [(reason, len(ids), ", ".join(ids[:_NAMED])) for reason, ids in by_reason.items()]
    yield Table(
        title="Photos of attributes.data that were left out",
        caption=f"{len(photos)} were used. To list the others, run jfer check --all.",
        columns=_columns(("Reason", "Photos", "Such as"), rows),
    )
