"""Fitting a method on everything, as one more fold, and saving it."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jfer.datasets.identity import FrameIndex
from jfer.datasets.loading import DataLike
from jfer.deployment import calibration
from jfer.deployment.card import card_text, describe
from jfer.deployment.model import Model
from jfer.errors import JferError
from jfer.evaluation.experiment import checked_scores
from jfer.evaluation.inputs import Inputs, as_samples
from jfer.evaluation.protocols import check_labels
from jfer.methods import saved
from jfer.methods.contract import Fold, Samples, Workspace
from jfer.methods.presets import ConfigLike, load_config
from jfer.parallel.cluster import require_one_process
from jfer.runtime import fixed_jax_settings
from jfer.store import model_folder, outputs, run_folder
from jfer.types import Progress, Tree, no_progress

_PARTS = 5
_ENOUGH_HELD_OUT = 300  # samples, to fit one number
_UNFINISHED = ".training"


def _calibration_folds(samples: Samples, frames: FrameIndex, seed: int) -> list[Fold]:
    """Subject-wise folds, as few as hold out enough samples."""
    parts, folds = samples.inner_parts(np.arange(len(samples.ids)), _PARTS, seed), list[Fold]()
    for part in np.unique(parts):
        train = ~frames.with_copies(parts == part)
        test = (parts == part) & np.isin(samples.labels, samples.labels[train])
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


def _hashes(inputs: Inputs, calibrate: bool) -> Iterator[dict[str, Any]]:
    return (hashes | {"choice to calibrate": calibrate} for hashes in inputs.data_hashes())


def _names(inputs: Inputs, calibrate: bool) -> Iterator[str]:
    """What a model's card may call this training; first, what it is called today."""
    for hashes in _hashes(inputs, calibrate):
        yield run_folder.folder_name(inputs.method, inputs.dataset, hashes).rpartition("-")[2]


def _is_finished(folder: Path, inputs: Inputs, calibrate: bool) -> bool:
    if not (folder / model_folder.RECORD).exists():
        return False
    if model_folder.read_record(folder)["card"]["training"] not in _names(inputs, calibrate):
        raise JferError(f"{folder} holds another model. Give another --out, or delete it.")
    return True


def _train(folder: Path, inputs: Inputs, calibrate: bool, progress: Progress) -> None:
    method, start, work = inputs.method, inputs.start, folder / _UNFINISHED
    run_folder.check(work, method, _hashes(inputs, calibrate))
    found = inputs.extract(progress)
    check_labels(found.dataset)
    samples = as_samples(found.dataset, found.features)
    frames = FrameIndex.of(samples.identities, samples.groups)
    held_out = _calibration_folds(samples, frames.only_shared(), method.seed) if calibrate else []
    seen = [frames.hashes, inputs.fingerprints(found.dataset), *([start.seen] if start else [])]
    with run_folder.claim(work, method, _hashes(inputs, calibrate)):
        inputs.settle_features(work, found, is_finished=False)
        state, calibrated = _fit(inputs, samples, held_out, inputs.workspace(work, progress))
        card = describe(inputs, found, samples) | {
            "calibration": calibrated,
            "training": next(_names(inputs, calibrate)),
            "knows_frames": start is None or start.card.get("knows_frames", False),
        }
        model = saved.SavedModel(
            method, inputs.pipeline, state, card, np.unique(np.concatenate(seen))
        )
        saved.write_model(folder, model, card_text(card))
    shutil.rmtree(work)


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
    inputs = Inputs.read(method, data)
    require_one_process("Training a final model")
    check_labels(inputs.dataset)
    if not _is_finished(folder, inputs, calibrate):
        is_begun = (folder / _UNFINISHED / run_folder.RUN.record).exists()
        with outputs.hold_folder(folder, model_folder.MODEL._replace(is_exclusive=not is_begun)):
            if not _is_finished(folder, inputs, calibrate):  # by another command, just now
                _train(folder, inputs, calibrate, progress)
    return Model(saved.read_model(folder, type(method)))
