"""Writing a finished run's results: predictions, metrics, the report and the data behind it."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from jfer.datasets.origins import origins
from jfer.evaluation import finished_run, run_panels
from jfer.evaluation.experiment import Experiment
from jfer.evaluation.finished_run import Request
from jfer.evaluation.result import Result
from jfer.methods.contract import Fold
from jfer.reports.figures.stored import pack
from jfer.reports.panels import Panel, without_faces
from jfer.reports.paper.methods_text import Setup
from jfer.reports.run_page import run_page
from jfer.reports.tables import csv_text, with_blanks
from jfer.store import outputs, run_folder
from jfer.store.run_folder import REPORT_DATA, RUN, Outcome


def _panels(
    experiment: Experiment, outcomes: Mapping[Fold, Outcome], result: Result, *, faces: bool
) -> list[Panel]:
    folds = experiment.folds_by_seed[0]
    details = [outcomes[fold].details for fold in folds]
    panels = [
        *run_panels.mistakes(experiment, result, faces=faces),
        *run_panels.embedding(experiment, outcomes),
        *experiment.method.panels(experiment.samples, folds, details),
    ]
    return panels if faces else without_faces(panels)


def _setup(experiment: Experiment) -> Setup:
    dataset, method = experiment.dataset, experiment.method
    sources = sorted({dataset.layout, *origins(dataset)} - {""})
    changed = run_folder.changed_keys(method)
    return Setup(sources, len(dataset), dataset.stage, method.extractor().yields, changed)


def _folds(experiment: Experiment, result: Result) -> dict[str, Any]:
    """Where each fold's outcome lies, and the fold of each row of the predictions."""
    place_of = {fold.name: place for place, fold in enumerate(experiment.folds)}
    return {
        "fold files": {fold.name: experiment.outcome_path(fold).name for fold in experiment.folds},
        "fold of row": np.array([place_of[name] for name in result.folds.tolist()]),
    }


def write_results(
    experiment: Experiment, outcomes: Mapping[Fold, Outcome], result: Result, request: Request
) -> None:
    """Write the run's files."""
    folder, config = result.folder, run_folder.config_text(experiment.method)
    files = {
        "predictions.csv": csv_text(with_blanks(result.predictions)),
        "metrics.json": json.dumps(result.metrics, indent=2, ensure_ascii=False, allow_nan=False),
    }
    panels = _panels(experiment, outcomes, result, faces=request.faces)
    files["report.html"] = run_page(
        experiment.method.task_type,
        result.metrics,
        result.predictions,
        panels,
        config=config,
        record=json.loads((folder / RUN.record).read_bytes()),
    )
    encoded = {name: text.encode() for name, text in files.items()}
    content = {
        "format_version": run_folder.FORMAT_VERSION,
        "setup": _setup(experiment)._asdict(),
        "panels": panels,
        "finished": finished_run.record(experiment, result, request, encoded),
        **_folds(experiment, result),
    }
    outputs.write_files(folder, RUN, encoded | {REPORT_DATA: pack(content)})
