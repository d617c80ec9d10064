"""An honest choice among a sweep's cells: each fold takes its best on its own training subjects."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jfer.evaluation.result import Result
from jfer.studies.by_source import scores_with_sources
from jfer.studies.inner_scores import NoInnerScoreError

type _InnerScores = Mapping[str, float | None]
"""By the name of each fold."""


class NestedChoice(NamedTuple):
    """The scores of the chosen predictions, or None, and a sentence that explains either."""

    scores: dict[str, Any] | None
    note: str


def _no_choice(reason: str) -> NestedChoice:
    return NestedChoice(None, f"There is no nested choice, since {reason}.")


def are_tested_alike(first: Result, second: Result) -> bool:
    """Whether two runs have the same test samples, targets and folds."""
    columns = ["id", *first.task.target_columns(first.pooled.targets)]
    return (
        first.task == second.task
        and np.array_equal(first.folds, second.folds)
        and all(
            np.array_equal(first.predictions[key].astype(str), second.predictions[key].astype(str))
            for key in columns  # as text, in which a masked target equals itself
        )
    )


def _own_inner_scores(result: Result) -> _InnerScores:
    key = result.task.inner_key()
    return {name: fold.get(key) for name, fold in result.metrics["per_fold"].items()}


def _inner_scores(
    candidates: Mapping[int, Result], fit_inner_scores: Callable[[int], _InnerScores]
) -> dict[int, _InnerScores]:
    """The cells' own inner scores if they can be compared, and else the runner's for all cells."""
    own = {cell: _own_inner_scores(result) for cell, result in candidates.items()}
    methods = {result.metrics["method"] for result in candidates.values()}
    are_comparable = len(methods) == 1 and not any(None in one.values() for one in own.values())
    if are_comparable or len(candidates) == 1:
        return own
    return {cell: fit_inner_scores(cell) for cell in candidates}


def choose_nested(
    results: Sequence[Result], fit_inner_scores: Callable[[int], _InnerScores], seed: int
) -> NestedChoice:
    """Pool each fold's predictions from the leak-free cell with its best inner score.

    Args:
        results: each cell's run.
        fit_inner_scores: fits the cell of that index on inner splits. It is called only if needed.
        seed: the bootstrap's.
    """
    candidates = {cell: one for cell, one in enumerate(results) if one.metrics["leak_free"]}
    if not candidates:
        return _no_choice("no cell is leak-free")
    first = next(iter(candidates.values()))
    if not all(are_tested_alike(first, other) for other in candidates.values()):
        return _no_choice("the cells differ in their samples or folds")
    try:
        inner = _inner_scores(candidates, fit_inner_scores)
    except NoInnerScoreError as error:
        return _no_choice(str(error))

    headline, by_seed = first.task.headline, first.pooled.by_seed.copy()
    fold_of_row = first.folds.reshape(by_seed.shape[:2])
    chosen = {}
    for fold in first.metrics["per_fold"]:
        best = headline.best([inner[cell][fold] for cell in candidates])
        chosen[fold] = list(candidates)[best]
        rows = fold_of_row == fold
        by_seed[rows] = candidates[chosen[fold]].pooled.by_seed[rows]
    predictions = first.pooled._replace(by_seed=by_seed)
    sources = first.predictions.get("dataset")  # which are there once for each seed
    sources = None if sources is None else sources[: len(predictions.targets)]
    return NestedChoice(
        {**scores_with_sources(predictions, sources, seed), "chosen_cells": chosen},
        f"In the nested choice, each fold takes the leak-free cell with the best {headline.word} "
        "on inner splits of its training subjects, so that score is a fair one to report.",
    )
