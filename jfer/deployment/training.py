"""Fitting a method on everything, as one more fold, and saving it."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jfer.cluster import require_one_process
from jfer.data.loading import DataLike
from jfer.deployment import calibration
from jfer.deployment.card import card_text, describe
from jfer.deployment.model import Model
from jfer.errors import JferError
from jfer.evaluation import run_folder
from jfer.evaluation.experiment import checked_scores
from jfer.evaluation.inputs import Inputs
from jfer.evaluation.protocols import check_labels
from jfer.methods import saved
from jfer.methods.contract import Fold, Samples, Workspace
from jfer.methods.presets import ConfigLike, load_config
from jfer.runtime import fixed_jax_settings
from jfer.storage import write_atomically
from jfer.types import Progress, Tree, no_progress

_PARTS = 5
_ENOUGH_HELD_OUT = 300  # samples, to fit one number
_UNFINISHED = ".training"


def _calibration_folds(samples: Samples, seed: int) -> list[Fold]:
    """Subject-wise folds, as few as hold out enough samples."""
    parts, folds = samples.inner_parts(np.arange(len(samples.ids)), _PARTS, seed), list[Fold]()
    for part in np.unique(parts):
        train = parts != part
        test = ~train & np.isin(samples.labels, samples.labels[train])
        enough = sum(fold.test.sum() for fold in folds) >= _ENOUGH_HELD_OUT
        if not enough and test.any() and len(set(samples.labels[train])) > 1:
            folds.append(Fold(f"calibration {part + 1}", train, test, train, seed))
    return folds


def _fit(
    inputs: Inputs, samples: Samples, held_out: Sequence[Fold], workspace: Workspace
) -> tuple[Tree, dict[str, Any]]:
    """The state on all samples, and what the card says of its calibration."""
    method, everything = inputs.method, np.ones(len(samples.ids), bool)
    first = np.arange(len(everything)) == 0  # its scores show whether they are probabilities
    final = Fold("all samples", everything, first, everything, method.seed)
    folds, scores = [*held_out, final], []
    for fold, state in zip(folds, method.fit(samples, folds, workspace), strict=True):
        scores.append(checked_scores(method, state, samples, fold, samples.features[fold.test]))
        workspace.progress("Fitting", len(scores), len(folds))
    if not held_out:
        return state, {**calibration.uncalibrated(scores[-1])._asdict(), "samples": 0}
    found = np.concatenate(scores[:-1])
    labels = np.concatenate([samples.labels[fold.test] for fold in held_out])
    summary = {"samples": len(labels), "accuracy": float(np.mean(found.argmax(1) == labels))}
    return state, calibration.calibrate(found, labels)._asdict() | summary


@fixed_jax_settings()
def train(
    config: ConfigLike,
    data: DataLike,
    *,
    out: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    calibrate: bool = True,
    progress: Progress = no_progress,
) -> Model:
    """Fit on all of `data` and save the model in `out`, as `jfer train` does. It resumes.

    To `calibrate`, up to five more models are fitted, each without some subjects. The other
    arguments are those of `evaluate`.
    """
    method, folder = load_config(config, overrides), Path(out).expanduser()
    inputs, work = Inputs.read(method, data), folder / _UNFINISHED
    identity = {**inputs.identity, "choice to calibrate": calibrate}
    name = run_folder.folder_name(method, inputs.dataset, identity).rpartition("-")[2]
    require_one_process("Training a final model")
    check_labels(inputs.dataset)
    if (folder / saved.RECORD).exists():
        if saved.read_record(folder)["card"]["training"] != name:
            raise JferError(f"{folder} holds another model. Give another --out, or delete it.")
        return Model(saved.read_model(folder, type(method)))
    if not (work / "run.json").exists():
        run_folder.check_unused(folder, saved.RECORD)
    run_folder.check(work, method, identity)

    dataset, samples = inputs.extract(progress)
    check_labels(dataset)
    held_out = _calibration_folds(samples, method.seed) if calibrate else []
    seen = np.union1d(
        inputs.fingerprints(dataset), inputs.start.seen if inputs.start else np.zeros(0, np.uint64)
    )
    with run_folder.claim(work, method, identity):
        state, calibrated = _fit(inputs, samples, held_out, inputs.workspace(work, progress))
        card = describe(inputs, dataset, samples) | {"calibration": calibrated, "training": name}
        write_atomically(folder / "README.md", card_text(card))
        saved.write_model(folder, saved.SavedModel(method, inputs.pipeline, state, card, seen))
    shutil.rmtree(work)
    return Model(saved.read_model(folder, type(method)))
