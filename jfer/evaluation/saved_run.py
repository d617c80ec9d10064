"""A finished run, read from its folder without its data or its method's code."""

import csv
import dataclasses
import functools
import json
import os
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from jfer.errors import JferError
from jfer.reports.coverage import caveats
from jfer.reports.embeddings import by_tsne
from jfer.reports.figures import figure, is_drawn
from jfer.reports.figures.stored import unpack
from jfer.reports.panels import Embedding, Panel, without_faces
from jfer.reports.run_page import column_plots, summary_html
from jfer.reports.tables import as_written
from jfer.storage import load_arrays
from jfer.store import run_folder
from jfer.store.run_folder import REPORT_DATA, RUN
from jfer.tasks.plots import Plot
from jfer.tasks.registry import DEFAULT_TASK, task_named
from jfer.tasks.task import Task
from jfer.types import Columns

_ALWAYS_IN_METRICS = frozenset({"method", "protocol", "leak_free"})


def read_report_data(folder: Path) -> dict[str, Any]:
    """The content of `report-data.npz`. It is empty for a run from before that file."""
    arrays = load_arrays(folder / REPORT_DATA)
    return unpack(arrays) if arrays else {}


def file_stem(title: str) -> str:
    """A title as part of a file's name that LaTeX takes.

    >>> file_stem("Scores by Caméra_2")
    'scores-by-camera-2'
    """
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", plain.lower()))[:60] or "untitled"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SavedRun:
    """A finished run's folder, as `load_run` opens it.

    Attributes:
        folder: where it lies.
        task: its kind of target.
        metrics: the content of `metrics.json`.
        record: the content of `run.json`.

    Example:
        >>> import jfer, tempfile
        >>> label, subject = np.arange(12) % 2, np.arange(12) // 4
        >>> data = {"features": np.eye(2)[label], "label": label, "subject": subject}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     run = jfer.load_run(jfer.evaluate("fisher-top", data, out=folder).folder)
        ...     run.embeddings()["0"]["embedding"].shape
        (4, 2)
    """

    folder: Path
    task: type[Task]
    metrics: Mapping[str, Any]
    record: Mapping[str, Any]

    @functools.cached_property
    def predictions(self) -> Columns:
        """The columns of `predictions.csv`, as text."""
        with (self.folder / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
            columns = (
                list(map(as_written, cells)) for cells in zip(*csv.reader(file), strict=True)
            )
            return {name: np.array(cells, str) for name, *cells in columns}

    @functools.cached_property
    def report_data(self) -> dict[str, Any]:
        """The content of `report-data.npz`."""
        return read_report_data(self.folder)

    def panels(self, *, faces: bool = True, tsne: bool = False) -> dict[str, Panel | Plot]:
        """The report's figures and tables as data, by the names of their files."""
        stored = self.report_data.get("panels", [])
        panels = [
            *self.task.plots(self.metrics, self.predictions),
            *column_plots(self.task, self.metrics),
            *(stored if faces else without_faces(stored)),
        ]
        if tsne:
            panels += filter(None, (by_tsne(one) for one in stored if isinstance(one, Embedding)))
        named: dict[str, Panel | Plot] = {}
        for panel in panels:
            name = file_stem(panel.title)
            named[f"{name}-{len(named)}" if name in named else name] = panel
        return named

    def figures(self, *, faces: bool = True, tsne: bool = False) -> dict[str, Figure]:
        """Draw the report's figures at the width of a column, to restyle and save.

        Args:
            faces: whether to include those that show people.
            tsne: whether to add the embeddings as t-SNE lays them out, which takes some seconds.

        Returns:
            Matplotlib figures by name, such as `confusion-matrix` and `embeddings`.
        """
        panels, warning = self.panels(faces=faces, tsne=tsne), caveats(self.metrics)
        return {name: figure(one, warning) for name, one in panels.items() if is_drawn(one)}

    def embeddings(self) -> dict[str, dict[str, np.ndarray]]:
        """Read the embeddings of the test samples, each from the model that tested it.

        Each fold has its own model, and so its own space. Do not compare vectors across folds.

        Returns:
            By the name of each fold: `embedding`, with a row for each of its test samples, and
            those rows of `predictions.csv` as text, such as `id`, `subject` and `label`.

        Raises:
            JferError: the folder lacks them.
        """
        found = {}
        for place, (name, file) in enumerate(self.report_data.get("fold files", {}).items()):
            outcome = run_folder.load_outcome(self.folder / "folds" / Path(file).name)
            if outcome and outcome.embeddings:
                rows = self.report_data["fold of row"] == place
                columns = {key: cells[rows] for key, cells in self.predictions.items()}
                found[name] = {**columns, "embedding": np.asarray(outcome.embeddings["test"])}
        if len(found) < len(self.metrics["per_fold"]):
            raise JferError(
                f"{self.folder} lacks the embeddings of its folds, as do runs of earlier releases. "
                "Run its command again with another --out."
            )
        return found

    def _repr_html_(self) -> str:
        return summary_html(self.task, self.metrics)

    def __repr__(self) -> str:
        return f"SavedRun('{self.folder}')"


def load_run(folder: str | os.PathLike[str]) -> SavedRun:
    """Open a finished run, for its figures and embeddings. It needs no data and runs no method.

    Args:
        folder: the run's folder, which may have been moved.

    Returns:
        The run.

    Raises:
        JferError: the folder holds no finished run.

    Example:
        >>> import jfer, tempfile
        >>> label, subject = np.arange(12) % 2, np.arange(12) // 4
        >>> data = {"features": np.eye(2)[label], "label": label, "subject": subject}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = jfer.evaluate("fisher-top", data, out=folder)
        ...     load_run(folder).metrics["samples"]
        12
    """
    path = Path(folder).expanduser()
    if not all((path / name).is_file() for name in (RUN.record, "metrics.json", "predictions.csv")):
        raise JferError(f"{path} is not the folder of a finished run. Give the --out of jfer run.")
    try:
        metrics, record = (
            json.loads((path / n).read_bytes()) for n in ("metrics.json", RUN.record)
        )
        if metrics["format_version"] > run_folder.FORMAT_VERSION:
            raise JferError(f"{path} was written by a newer jfer. Upgrade jfer.")
        task = task_named(record["config"].get("task", DEFAULT_TASK.name))
        if "seed" not in record["config"] or not metrics.keys() >= _ALWAYS_IN_METRICS:
            raise ValueError("some entries are missing")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise JferError(f"The records in {path} are damaged. Run its command again.") from error
    return SavedRun(path, task, metrics, record)
