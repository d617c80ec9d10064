"""The samples that a model is asked about: each one's features, its face and its person."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jfer.datasets.dataset import Dataset
from jfer.deployment.declining.objections import face_objection
from jfer.deployment.remarks import remark_on
from jfer.errors import JferError, UnusableSampleError
from jfer.extraction.adaptation import centre_by_person
from jfer.extraction.cache import Extracted
from jfer.extraction.pipeline import Pipeline
from jfer.faces.reading import Faces
from jfer.methods.contract import known_columns
from jfer.methods.saved import SavedModel
from jfer.types import Columns

_ALONE = (
    "the model is adapted to each person, so it needs several samples of this one, in varied "
    "expressions"
)


class Query(NamedTuple):
    """One sample to answer for.

    Attributes:
        place: its `path`, and in a timeline its face and times.
        found: its features, or why it has none.
        known: what a method may know of it, as columns of one row.
        objection: why the model declines its face; blank if it does not.
        person: its subject or its track; blank if unknown.
        origin: its dataset and its row there, if it has any.
    """

    place: Mapping[str, Any]
    found: Extracted | UnusableSampleError
    known: Columns = frozendict()
    objection: str = ""
    person: str = ""
    origin: tuple[Dataset, int] | None = None


def need_pixels(model: SavedModel) -> None:
    """Refuse a model that cannot start from pictures."""
    if model.card["kind"] == "features":
        raise JferError(
            "The model was trained on ready-made features, so it cannot start from pixels. "
            "Give an .npz file with 'features'."
        )


@dataclasses.dataclass(frozen=True, eq=False)
class _CheckingPipeline(Pipeline):
    """A pipeline that also judges each row's face while it is decoded, and keeps its objection."""

    model: SavedModel
    objections: dict[int, str]

    @property
    def _on_devices(self) -> Any:
        return self.model.pipeline._on_devices

    def read(self, dataset: Dataset, row: int, source: Any = None) -> Faces:
        faces = super().read(dataset, row, source)
        self.objections[row] = face_objection(self.model, faces.pixels)
        return faces


def _from_pixels(
    model: SavedModel, dataset: Dataset
) -> Iterator[tuple[Extracted | UnusableSampleError, str]]:
    need_pixels(model)
    usual = model.pipeline
    pipeline = _CheckingPipeline(usual.extractor, usual.face, usual.constants, model, {})
    for row, found in enumerate(pipeline.each(dataset)):
        yield found, pipeline.objections.pop(row) if isinstance(found, Extracted) else ""


def _from_arrays(model: SavedModel, dataset: Dataset) -> Iterator[tuple[Extracted, str]]:
    arrays = model.pipeline.extractor.from_arrays(dataset.stage, dataset.inputs)
    wanted = model.card["feature_shape"]
    if list(arrays.shape[1:]) != wanted:
        raise JferError(
            f"{dataset.name} has features of shape {list(arrays.shape[1:])}, and the "
            f"model was trained on {wanted}."
        )
    return ((Extracted(features, ()), "") for features in arrays)


def dataset_queries(model: SavedModel, dataset: Dataset) -> Iterator[Query]:
    """A query for each sample, and then for each that the dataset left out."""
    extract = _from_pixels if dataset.has_pixels else _from_arrays
    subjects = dataset.columns.get("subject", np.full(len(dataset), ""))
    for row, (found, objection) in enumerate(extract(model, dataset) if len(dataset) else ()):
        known = known_columns(dataset.columns, slice(row, row + 1))
        remark = remark_on(dataset, row)
        if remark and isinstance(found, Extracted):
            found = found._replace(notes=(remark, *found.notes))
        place = {"path": dataset.ids[row]}
        yield Query(place, found, known, objection, str(subjects[row]), (dataset, row))
    for name, reason in dataset.excluded:
        yield Query({"path": name}, UnusableSampleError(reason))


def adapted(model: SavedModel, queries: Iterable[Query], *, decline: bool) -> list[Query]:
    """The queries with each person's features centred. Those of no known person count as one's.

    A face that the model declines has no part in its person's mean, and gets no scores.
    """
    centred = list(queries)
    by_person: dict[str, dict[int, Extracted]] = collections.defaultdict(dict)
    for index, query in enumerate(centred):
        if decline and query.objection:
            centred[index] = query._replace(found=UnusableSampleError(query.objection))
        elif isinstance(query.found, Extracted):
            by_person[query.person][index] = query.found

    for person, samples in by_person.items():
        features = np.stack([found.features for found in samples.values()])
        features = centre_by_person(model.pipeline.extractor, features, np.zeros(len(samples)))
        whose = " of this person" if person else ", taken as one person's"
        note = f"adapted to {len(samples)} samples{whose}"
        for (index, found), own in zip(samples.items(), features, strict=True):
            result = found._replace(features=own, notes=(note, *found.notes))
            centred[index] = centred[index]._replace(
                found=result if len(samples) > 1 else UnusableSampleError(_ALONE)
            )
    return centred
