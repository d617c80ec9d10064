"""What an experiment yields."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
lazy from matplotlib.figure import Figure

from jfer.evaluation.saved_run import load_run
from jfer.reports.intervals import score_text
from jfer.reports.run_page import summary_html
from jfer.tasks.bootstrap import Predictions
from jfer.tasks.task import Task


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """A finished run, as `evaluate` returns it. A notebook shows its scores as a table.

    Its `metrics` have these keys, in which an undefined value is None:

    - each score as a fraction: for classes `uf1`, `uar`, `accuracy` and `mean_subject_accuracy`;
    - `intervals`, with each score's 95% interval, and `majority` (for other tasks `trivial`), with
      the score of an answer that ignores the samples;
    - `samples`, `subjects`, `folds` and `classes`: what was tested;
    - `coverage`: `scored` of `test_samples` and that `share`, the `classes` covered and the
      `missing_classes`, the count `no_face`, and the scores with `unscored_as_errors`;
    - `method`, `data`, `protocol`, `leak_free`, `audited`, `adapted` and `format_version`;
    - `confusion`, whose rows are the true classes in the order of `classes`;
    - `per_class` (or `per_unit`, `per_value`), `per_dataset`, `per_column`, `per_subject`,
      `per_seed`, and `per_fold`, which has what each fold chose;
    - `excluded`, each sample left out with its reason, and `notes`.

    Attributes:
        metrics: the content of `metrics.json`.
        predictions: the columns of `predictions.csv`, with rows in dataset order.
        folder: where the run and its `report.html` lie.
        folds: the name of the fold that tested each row of `predictions`.
        seconds: spent fitting and predicting, with compiling but without extraction.
        outputs: the method's outputs for each row of `predictions`.
        pooled: the predictions and targets as the task's arrays.

    Example:
        >>> import jfer, tempfile
        >>> label, subject = np.arange(12) % 2, np.arange(12) // 4
        >>> data = {"features": np.eye(2)[label], "label": label, "subject": subject}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result = jfer.evaluate("fisher-top", data, out=folder)
        >>> result.metrics["samples"], result.outputs.shape, result.task.names
        (12, (12, 2), ('0', '1'))
        >>> result.predictions["predicted"][:3].tolist(), result.folds[-1].item()
        (['0', '1', '0'], '2')
    """

    metrics: Mapping[str, Any]
    predictions: Mapping[str, np.ndarray]
    folder: Path
    folds: np.ndarray
    seconds: float
    outputs: Float[np.ndarray, "rows C"]
    pooled: Predictions

    @property
    def task(self) -> Task:
        """The run's kind of target, which lists its metrics."""
        return self.pooled.task

    def figures(self, *, faces: bool = True, tsne: bool = False) -> dict[str, Figure]:
        """Draw the report's figures from the run's folder, as `SavedRun.figures` does."""
        return load_run(self.folder).figures(faces=faces, tsne=tsne)

    def embeddings(self) -> dict[str, dict[str, np.ndarray]]:
        """Read each fold's embeddings from the run's folder, as `SavedRun.embeddings` does."""
        return load_run(self.folder).embeddings()

    def _repr_html_(self) -> str:
        return summary_html(type(self.task), self.metrics)

    def __repr__(self) -> str:
        metrics, names_key = self.metrics, self.task.names_key
        shown = (f"{one.key}={score_text(metrics[one.key])}" for one in self.task.pooled_metrics())
        leak_free, coverage = metrics["leak_free"], metrics["coverage"]
        covers = f"{coverage['scored']} of {coverage['test_samples']} samples"
        covers += f", {len(coverage[names_key])} {names_key}"
        return f"Result({', '.join(shown)}, {covers=}, {leak_free=}, folder='{self.folder}')"
