"""From the features of some samples to the table that `jfer predict` writes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jfer.deployment.sources import NOT_NAMED
from jfer.errors import UnusableSampleError
from jfer.extraction.cache import Extracted
from jfer.methods.saved import SavedModel
from jfer.tasks.task import Task
from jfer.types import Columns

_SCORED_BYTES = 2**26  # of features at once
_REMARKS = ("problem", "note")

type Answer = dict[str, Any]
"""One row of the table. It lacks the columns that do not apply to it."""


class Query(NamedTuple):
    """One sample to answer for.

    Attributes:
        place: its `path`, and in a timeline its times.
        found: its features, or why it has none.
        known: what a method may know of it, as columns of one row.
    """

    place: Answer
    found: Extracted | UnusableSampleError
    known: Columns = frozendict()


def task_of(model: SavedModel) -> Task:
    """The kind of target that a model predicts."""
    return model.method.task_type.from_card(model.card)


def _batches(queries: Iterable[Query]) -> Iterator[list[Query]]:
    batch, size = [], 0
    for query in queries:
        batch.append(query)
        size += query.found.features.nbytes if isinstance(query.found, Extracted) else 0
        if size > _SCORED_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _scored(model: SavedModel, batch: Sequence[Query]) -> Iterator[Answer]:
    """The model's columns for each query that has features."""
    usable = [(one.found.features, one.known) for one in batch if isinstance(one.found, Extracted)]
    each_features, each_known = zip(*usable, strict=True)
    features = model.pipeline.stack(each_features)
    known = {key: np.concatenate([one[key] for one in each_known]) for key in each_known[0]}
    task, outputs = task_of(model), model.method.score(model.state, features, known)
    columns = {
        **task.answer_columns(outputs, model.card),
        **task.output_columns(outputs),
        **model.method.annotate(model.state, features),
    }
    for row in range(len(usable)):
        yield {name: cells[row] for name, cells in columns.items()}


def answer(model: SavedModel, queries: Iterable[Query]) -> Iterator[tuple[Answer, Query]]:
    """Each query with its row, in order. They are scored in batches of bounded size."""
    for batch in _batches(queries):
        scored = _scored(model, batch)
        for query in batch:
            if isinstance(query.found, Extracted):
                yield query.place | next(scored) | {"note": "; ".join(query.found.notes)}, query
            else:
                column = "note" if str(query.found) == NOT_NAMED else "problem"
                yield query.place | {column: str(query.found)}, query


def as_columns(
    model: SavedModel, rows: Sequence[Answer], times: Sequence[str], *, with_scores: bool
) -> dict[str, np.ndarray]:
    """The table of those rows, with NaN for each missing number and blanks for missing text."""
    task = task_of(model)
    no_outputs = np.zeros((0, len(task.names)))
    answers, scores = task.answer_columns(no_outputs, model.card), task.output_columns(no_outputs)
    numbers = {*times, *scores, *(name for name in answers if answers[name].dtype.kind == "f")}
    first = ["path", *times, *answers, *(scores if with_scores else ())]
    in_rows = dict.fromkeys(name for row in rows for name in row)
    annotations = [name for name in in_rows if name not in (*first, *scores, *_REMARKS)]
    return {
        name: np.array([row.get(name, np.nan if name in numbers else "") for row in rows])
        for name in (*first, *annotations, *_REMARKS)
    }
