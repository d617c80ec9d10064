"""Fitting a method on everything, as one more fold, and saving it."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jfer.datasets.identity import FrameIndex
from jfer.datasets.loading import DataLike
from jfer.deployment.card import card_text, describe
from jfer.deployment.declining.held_out_limits import fit_limit
from jfer.deployment.model import Model
from jfer.errors import JferError
from jfer.evaluation.inputs import ExperimentInputs
from jfer.evaluation.resuming import settle_features
from jfer.evaluation.runner import Runner, Trial
from jfer.methods import saved
from jfer.methods.contract import Fold, Samples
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
    task, targets = samples.task, samples.labels
    parts = samples.inner_parts(np.arange(len(targets)), _PARTS, seed)
    folds: list[Fold] = []
    for part in np.unique(parts):
        if sum(fold.test.sum() for fold in folds) >= _ENOUGH_HELD_OUT:
            break
        train = ~frames.with_copies(parts == part)
        test = (parts == part) & task.is_learnable(targets, targets[train])
        if test.any() and not task.training_problem(targets[train]):
            folds.append(Fold(f"calibration {part + 1}", train, test, train, seed))
    return folds


def _fit_and_calibrate(runner: Runner, held_out: Sequence[Fold]) -> tuple[Tree, dict[str, Any]]:
    """The state on all samples, and what the card says of its calibration."""
    samples = runner.samples
    everything = np.ones(len(samples.ids), bool)
    first = np.arange(len(everything)) == 0  # its outputs show whether they are probabilities
    final = Fold("all samples", everything, first, everything, runner.method.seed)
    (outcomes,), state = runner.run([*held_out, final], [Trial()], "Fitting")
    if not held_out:
        return state, samples.task.calibrate(outcomes[final].scores, None)
    scores = np.concatenate([outcomes[fold].scores for fold in held_out])
    targets = np.concatenate([samples.labels[fold.test] for fold in held_out])
    return state, samples.task.calibrate(scores, targets)


def _hashes(folder: Path, inputs: ExperimentInputs, calibrate: bool) -> Iterator[dict[str, Any]]:
    choice = {"choice to calibrate": calibrate and inputs.method.task_type.is_calibrated}
    return (hashes | choice for hashes in inputs.data_hashes(folder))


def _training_names(folder: Path, inputs: ExperimentInputs, calibrate: bool) -> Iterator[str]:
    """What a model's card may call this training; first, what it is called today."""
    for hashes in _hashes(folder, inputs, calibrate):
        yield run_folder.folder_name(inputs.method, inputs.dataset, hashes).rpartition("-")[2]


def _is_finished(folder: Path, inputs: ExperimentInputs, calibrate: bool) -> bool:
    if not (folder / model_folder.RECORD).exists():
        return False
    card = model_folder.read_record(folder)["card"]
    has_other_limit = "limit" in card and bool(card["limit"]) != calibrate
    if has_other_limit or card["training"] not in _training_names(folder, inputs, calibrate):
        raise JferError(f"{folder} holds another model. Give another --out, or delete it.")
    return True


def _train(folder: Path, inputs: ExperimentInputs, calibrate: bool, progress: Progress) -> None:
    method, start, work = inputs.method, inputs.start, folder / _UNFINISHED
    run_folder.check(work, method, _hashes(folder, inputs, calibrate))
    found = inputs.extract(progress)
    samples = inputs.samples(found.dataset, found.features)
    frames = FrameIndex.of(samples.identities, samples.groups)
    held_out = []
    if calibrate and samples.task.is_calibrated:
        held_out = _calibration_folds(samples, frames.only_shared(), method.seed)
    seen = [frames.hashes, inputs.fingerprints(found.dataset)]
    if start:
        seen.append(start.seen)
    with run_folder.claim(work, method, _hashes(folder, inputs, calibrate)):
        settle_features(work, inputs, found, is_finished=False)
        runner = Runner(method, samples, inputs.workspace(work, progress))
        state, calibration = _fit_and_calibrate(runner, held_out)
        limit, references = None, dict[str, tuple[np.ndarray, ...]]()
        if calibrate:
            limit, references = fit_limit(inputs, found.dataset, samples, progress)
        card = describe(inputs, found, samples) | {
            "calibration": calibration,
            "limit": limit,
            "training": next(_training_names(folder, inputs, calibrate)),
            "knows_frames": start is None or start.card.get("knows_frames", False),
        }
        model = saved.SavedModel(
            method, inputs.pipeline, state, card, np.unique(np.concatenate(seen)), references
        )
        saved.write_model(folder, model, card_text(card, samples.task))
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

    Args:
        config: as for `evaluate`.
        data: as for `evaluate`. All parts of a split are trained on.
        out: the model's folder.
        overrides: dotted config keys, as `--set` takes them.
        calibrate: calibrate the probabilities on up to five more models, each without some
            subjects, and set the limit beyond which the model declines to answer.
        progress: called with a stage's name, the work done and the work in all.

    Returns:
        The model, as `load_model` would open it.

    Example:
        >>> import tempfile
        >>> label, subject = np.arange(12) % 2, np.arange(12) // 4
        >>> data = {"features": np.eye(2)[label], "label": label, "subject": subject}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model = train("fisher-top", data, out=folder)
        >>> model.predict({"features": np.eye(2)})["predicted"].tolist()
        ['0', '1']
    """
    method, folder = load_config(config, overrides), Path(out).expanduser()
    if not method.learns:
        raise JferError(
            f"{method.method} learns nothing, so there is no model to save. Give the classifier's "
            "name or folder to `jfer predict`."
        )
    if method.task_type.why_no_model:
        raise JferError(method.task_type.why_no_model)
    inputs = ExperimentInputs.read(method, data)
    require_one_process("Training a final model")
    _ = inputs.all_samples  # to refuse unusable targets before any long work
    if not _is_finished(folder, inputs, calibrate):
        is_begun = (folder / _UNFINISHED / run_folder.RUN.record).exists()
        with outputs.hold_folder(folder, model_folder.MODEL._replace(is_exclusive=not is_begun)):
            if not _is_finished(folder, inputs, calibrate):  # by another command, just now
                _train(folder, inputs, calibrate, progress)
    return Model(saved.read_model(folder, type(method)))
