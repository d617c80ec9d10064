"""What an experiment yields, and its plain-text files."""

import csv
import dataclasses
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jfer.storage import write_atomically

SCORE_NAMES = {
    "uf1": "UF1",
    "uar": "UAR",
    "accuracy": "Accuracy",
    "mean_subject_accuracy": "Mean per-subject accuracy",
}
PROTOCOL_NAMES = {
    "loso": "leave-one-subject-out",
    "kfold": "subject-wise k-fold",
    "split": "fixed split",
}

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """A finished run.

    Attributes:
        metrics: the content of `metrics.json`.
        predictions: the columns of `predictions.csv`, with rows in dataset order.
        folder: where the run and its `report.html` lie.
    """

    metrics: Mapping[str, Any]
    predictions: Mapping[str, np.ndarray]
    folder: Path

    def __repr__(self) -> str:
        shown = (f"{key}={self.metrics[key]:.3f}" for key in ("uf1", "uar", "accuracy"))
        leak_free = self.metrics["leak_free"]
        return f"Result({', '.join(shown)}, {leak_free=}, folder='{self.folder}')"


def _inert(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def csv_text(columns: Mapping[str, Sequence[Any] | np.ndarray]) -> str:
    text = io.StringIO()
    rows = [columns, *zip(*columns.values(), strict=True)]
    csv.writer(text, lineterminator="\n").writerows([map(_inert, row) for row in rows])
    return text.getvalue()


def write_result(result: Result) -> None:
    write_atomically(result.folder / "predictions.csv", csv_text(result.predictions))
    metrics = json.dumps(result.metrics, indent=2, ensure_ascii=False, allow_nan=False)
    write_atomically(result.folder / "metrics.json", metrics)
