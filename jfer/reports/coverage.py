"""Saying what a score covers, from the `coverage` of `metrics.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

from jfer.reports.intervals import with_interval
from jfer.tasks.task import Task

BETTER_DETECTOR = "face.detector=yunet"

_MOST_NAMED = 12
_LEAK_MARKS = frozendict({True: "", False: "NOT leak-free", None: "training data unknown"})


def caveats(metrics: Mapping[str, Any]) -> str:
    """What every output says beside a score, from the keys `leak_free` and `adapted`.

    >>> caveats({"leak_free": True}), caveats({"leak_free": False, "adapted": True})
    ('', 'NOT leak-free, adapted')
    """
    marks = [_LEAK_MARKS[metrics["leak_free"]], "adapted" if metrics.get("adapted") else ""]
    return ", ".join(filter(None, marks))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _covered_and_missing(
    coverage: Mapping[str, Any], task: type[Task]
) -> tuple[list[str], list[str]]:
    return coverage[task.names_key], coverage[f"missing_{task.names_key}"]


def coverage_lines(coverage: Mapping[str, Any], task: type[Task]) -> list[str]:
    """Sentences to put above the scores."""
    scored, total = coverage["scored"], coverage["test_samples"]
    covered, missing = _covered_and_missing(coverage, task)
    percent = 1000 * scored // total / 10  # rounded down, so that a part never reads as 100%
    samples = f"all {total:,}" if scored == total else f"{scored:,} of {total:,}"
    count = f"{len(covered)} of {len(covered) + len(missing)}" if missing else str(len(covered))
    names = task.names_key.removesuffix("s") if count == "1" else task.names_key
    lines = [
        f"The scores cover {samples} test samples ({percent:g}%) and {count} {names}: "
        f"{_listed(covered)}."
    ]
    if missing:
        lines[0] += f" They cover no sample of {_listed(missing)}."
    if scored < total:
        strict = coverage["unscored_as_errors"]
        listed = (f"{one.word} {with_interval(strict, one)}" for one in task.pooled_metrics())
        lines.append(
            f"With the {total - scored:,} unscored counted as errors: {', '.join(listed)}."
        )
        if coverage["no_face"]:
            lines.append(
                f"No face was found in {coverage['no_face']:,} samples. "
                f"--set {BETTER_DETECTOR} finds more."
            )
    return lines


def brief_coverage(coverage: Mapping[str, Any], task: type[Task]) -> str:
    """A few words for a table's row; none if the scores cover every test sample and name."""
    scored, total = coverage["scored"], coverage["test_samples"]
    covered, missing = _covered_and_missing(coverage, task)
    parts = []
    if scored < total:
        parts.append(f"{scored} of {total} samples")
    if missing:
        parts.append(f"{len(covered)} of {len(covered) + len(missing)} {task.names_key}")
    return f"covers {' and '.join(parts)}" if parts else ""


def coverage_notes(coverage: Mapping[str, Any], task: type[Task]) -> list[str]:
    """The `coverage_lines`, unless the scores cover every test sample and name."""
    return coverage_lines(coverage, task) if brief_coverage(coverage, task) else []
