"""Scores with their intervals, as text, as columns and as points of a plot."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jfer.tasks.task import Metric

type ScoreRecord = Mapping[str, Any]
"""Scores by their keys, and their `intervals`, as in `metrics.json`."""


def resampled_unit(has_subjects: object) -> str:
    """What a bootstrap draws, and a paired test swaps."""
    return "subjects" if has_subjects else "samples"


def interval_note(has_subjects: object) -> str:
    """The sentence below a table that explains its intervals."""
    return f"Brackets are 95% intervals from a bootstrap over {resampled_unit(has_subjects)}."


def score_text(score: float | None) -> str:
    """Three decimals, or a dash for an undefined score."""
    return "–" if score is None else f"{score:.3f}"


def with_interval(scores: ScoreRecord, metric: Metric) -> str:
    """One score as text: `0.740 (0.67–0.80)`."""
    text, interval = score_text(scores[metric.key]), scores["intervals"][metric.key]
    return f"{text} ({interval[0]:.2f}–{interval[1]:.2f})" if interval else text


def with_ends(scores: ScoreRecord, metric: Metric) -> tuple[float, float, float]:
    """One score, and the two ends of its interval. NaN stands for what is undefined."""
    score = scores[metric.key]
    low, high = scores["intervals"][metric.key] or (np.nan, np.nan)
    return np.nan if score is None else score, low, high


def readable_columns(
    rows: Sequence[ScoreRecord], metrics: Sequence[Metric]
) -> dict[str, list[str]]:
    """A column of rounded scores and intervals for each metric, under its title."""
    return {metric.title: [with_interval(row, metric) for row in rows] for metric in metrics}


def exact_columns(rows: Sequence[ScoreRecord], metrics: Sequence[Metric]) -> dict[str, list[Any]]:
    """Three columns for each metric: `KEY`, `KEY_low` and `KEY_high`."""
    return {
        metric.key + suffix: [with_ends(row, metric)[index] for row in rows]
        for metric in metrics
        for index, suffix in enumerate(("", "_low", "_high"))
    }


def difference_columns(rows: Sequence[ScoreRecord]) -> dict[str, list[Any]]:
    """Each row's `difference` from the first, the ends of its interval, and `p`."""
    ends = [row.get("difference_interval") or (None, None) for row in rows]
    return {
        "difference": [row.get("difference") for row in rows],
        "difference_low": [low for low, _ in ends],
        "difference_high": [high for _, high in ends],
        "p": [row.get("p") for row in rows],
    }
