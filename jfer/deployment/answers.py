"""From the features of some samples to the table that `jfer predict` writes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jfer.deployment.declining.objections import DECLINED, feature_objection
from jfer.deployment.queries import Query, adapted
from jfer.deployment.sources import NOT_NAMED
from jfer.extraction.cache import Extracted
from jfer.methods.saved import SavedModel
from jfer.tasks.task import Task

EMBEDDING = "embedding"

_SCORED_BYTES = 2**26  # of features at once
_MOST_SHOWN, _LEADING = 24, 5  # an image classifier may have a thousand labels
_REMARKS = ("problem", "note")

type Answer = dict[str, Any]
"""One row of the table. It lacks the columns that do not apply to it."""


class Wanted(NamedTuple):
    """What the user asks for, as `Model.predict` takes it."""

    scores: bool
    embeddings: bool
    decline: bool


def task_of(model: SavedModel) -> Task:
    """The kind of target that a model predicts."""
    return model.method.task_type.from_card(model.card)


def leading_columns(task: Task, table: Mapping[str, Any]) -> dict[str, str]:
    """The task's `plotted_columns`. Of very many, those that rise highest in a table or a row."""
    plotted = task.plotted_columns()
    if len(plotted) <= _MOST_SHOWN:
        return plotted
    peaks = {name: np.nan_to_num(table.get(name, 0)).max(initial=0) for name in plotted}
    highest = sorted(plotted, key=lambda name: -peaks[name])[:_LEADING]
    return {name: plotted[name] for name in highest}


def is_adapted(model: SavedModel) -> bool:
    """Whether the model takes features that are centred on each person's own samples."""
    return model.method.protocol.adapt == "person"


def _batches(queries: Iterable[Query]) -> Iterator[list[Query]]:
    """Runs of queries of bounded size, in each of which the same columns are known."""
    batch: list[Query] = []
    size, known = 0, None
    for query in queries:
        if isinstance(query.found, Extracted):
            if size > _SCORED_BYTES or (size and query.known.keys() != known):
                yield batch
                batch, size = [], 0
            size, known = size + query.found.features.nbytes, query.known.keys()
        batch.append(query)
    yield batch


def _scored(
    model: SavedModel, batch: Sequence[Query], wanted: Wanted
) -> Iterator[tuple[Answer, Answer]]:
    """For each query that has features: its answer, and what it gets even if that is declined."""
    usable = [(one.found.features, one.known) for one in batch if isinstance(one.found, Extracted)]
    each_features, each_known = zip(*usable, strict=True)
    method, task, features = model.method, task_of(model), model.pipeline.stack(each_features)
    known = {key: np.concatenate([one[key] for one in each_known]) for key in each_known[0]}
    raw = {}
    if wanted.embeddings:
        outputs, raw[EMBEDDING] = method.outputs(model.state, features, known)
    else:
        outputs = method.score(model.state, features, known)
    if wanted.scores:
        raw |= task.output_columns(outputs)
    answers = {**task.answer_columns(outputs, model.card), **method.annotate(model.state, features)}
    for row in range(len(usable)):
        yield (
            {name: cells[row] for name, cells in answers.items()},
            {name: cells[row] for name, cells in raw.items()},
        )


def _row(
    model: SavedModel, query: Query, scored: Iterator[tuple[Answer, Answer]], wanted: Wanted
) -> Answer:
    if not isinstance(query.found, Extracted):
        reason = str(query.found)
        return {"note" if reason.startswith((NOT_NAMED, DECLINED)) else "problem": reason}
    answers, raw = next(scored)
    objection = ""
    if wanted.decline:
        objection = query.objection or feature_objection(model, query.found.features)
    if objection:  # the method's own columns stay in the table, though they are blank
        answers = {name: "" for name, cell in answers.items() if isinstance(cell, str)}
    return answers | raw | {"note": "; ".join(filter(None, [objection, *query.found.notes]))}


def answer(
    model: SavedModel, queries: Iterable[Query], wanted: Wanted
) -> Iterator[tuple[Answer, Query]]:
    """Each query with its row, in order. They are scored in batches of bounded size."""
    always = {}
    if is_adapted(model):
        queries, always = adapted(model, queries, decline=wanted.decline), {"adapted": "true"}
    for batch in _batches(queries):
        scored = _scored(model, batch, wanted)
        for query in batch:
            yield {**query.place, **_row(model, query, scored, wanted), **always}, query


def _embeddings(rows: Sequence[Answer]) -> np.ndarray:
    """A row for each, of NaN where there is none."""
    width = next((len(row[EMBEDDING]) for row in rows if EMBEDDING in row), 0)
    missing = np.full(width, np.nan)
    vectors = np.array([row.get(EMBEDDING, missing) for row in rows], np.float32)
    return vectors.reshape(len(rows), width)


def as_columns(
    model: SavedModel, rows: Sequence[Answer], places: Sequence[str], wanted: Wanted
) -> dict[str, np.ndarray]:
    """The table of those rows, with NaN for each missing number and blanks for missing text.

    `places` are the columns of numbers that follow `path`.
    """
    task = task_of(model)
    no_outputs = np.zeros((0, len(task.names)))
    answers = task.answer_columns(no_outputs, model.card)
    scores = task.output_columns(no_outputs) if wanted.scores else {}
    numbers = {*places, *scores, *(name for name in answers if answers[name].dtype.kind == "f")}
    first = dict.fromkeys(["path", *places, *answers, *scores])
    others = {name: None for row in rows for name in row if name not in (*_REMARKS, EMBEDDING)}
    missing = np.float32("nan")  # which leaves a column's precision as it is
    columns = {
        name: np.array([row.get(name, missing if name in numbers else "") for row in rows])
        for name in (*(first | others), *_REMARKS)
    }
    return columns | {EMBEDDING: _embeddings(rows)} if wanted.embeddings else columns


def joined(tables: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Tables one below the other. One with no scored row lacks the method's own columns."""
    width = max(one[EMBEDDING].shape[1] if EMBEDDING in one else 0 for one in tables)

    def column(table: Mapping[str, np.ndarray], name: str) -> np.ndarray:
        count = len(table["path"])
        if name == EMBEDDING and not table[name].size:
            return np.full((count, width), np.nan, np.float32)
        return table.get(name, np.full(count, ""))

    return {
        name: np.concatenate([column(one, name) for one in tables]) for name in max(tables, key=len)
    }
