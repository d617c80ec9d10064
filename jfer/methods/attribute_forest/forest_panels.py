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
from jfer.tasks.classes import Classes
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


def crop_gallery(network: Network, samples: Samples, tested: Tested) -> Iterator[Gallery]:
    """The crops of a few test faces, with their attention weights."""
    count = tested.weights.shape[1]
    if not count:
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
        shows_faces=True,
    )


def attribute_table(
    settings: AttributeSettings, samples: Samples, tested: Tested, details: Sequence[Details]
) -> Iterator[Table]:
    """How often gender and age are estimated correctly."""
    checked = [fold["checked"] for fold in details if "checked" in fold]
    if not checked:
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
        title = Classes.plain.title  # attributes are classes, whatever the task is
        yield Table(
            title=f"Attribute {title.lower()}",
            caption="Estimated from the face alone. Photos of attributes.data are held back a "
            "fifth at a time, by subject, from a forest of the other photos.",
            columns=_columns(("Faces", "Attribute", "Count", title, "Commonest value"), rows),
        )


def group_table(settings: AttributeSettings, samples: Samples, tested: Tested) -> Iterator[Table]:
    """The scores of each gender and age band, beside those of one forest for everyone."""
    possible = settings.possible(known_columns(samples.columns, tested.rows), len(tested.rows))
    labels = samples.labels[tested.rows]
    faces_of, estimated_in = {}, {}
    is_any_estimated = np.zeros(len(labels), bool)
    for attribute in ("gender", "age"):
        given = only_group(possible, settings.members(attribute))
        values = np.where(given >= 0, given, tested.estimates[attribute])
        is_estimated = (given < 0) & (values >= 0)
        is_any_estimated |= is_estimated
        for index, name in enumerate(settings.names(attribute)):
            if index in values:
                faces_of[name] = values == index
                estimated_in[name] = np.sum(faces_of[name] & is_estimated)
    if not faces_of:
        return
    faces_of["All"], estimated_in["All"] = np.ones(len(labels), bool), is_any_estimated.sum()

    def scores(predicted: np.ndarray) -> dict[str, np.ndarray]:
        pairs = [(labels[faces], predicted[faces]) for faces in faces_of.values()]
        return samples.task.score_table(pairs)

    columns: dict[str, Any] = {
        "Group": list(faces_of),
        "Faces": [faces.sum() for faces in faces_of.values()],
    }
    caption = "Test faces by their given attributes, or else by their estimated ones."
    if (tested.estimates["gender"] >= 0).any() or (tested.estimates["age"] >= 0).any():
        caption += " The pooled scores are those of one forest for everyone, on the same features."
        pooled = {f"{title}, pooled": values for title, values in scores(tested.plain).items()}
        columns["Group estimated"] = list(estimated_in.values())
        columns |= scores(tested.predicted) | pooled
    else:
        caption += " There is one classifier for everyone."
        columns |= scores(tested.predicted)
    yield Table(title="Scores by gender and age band", caption=caption, columns=columns)


def left_out_table(photos: Dataset | None) -> Iterator[Table]:
    """The photos of `attributes.data` that could not be used, by reason."""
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
