"""A score for each fold from its training subjects alone, for methods that give none themselves.

A fresh set of inner fits for each fold would multiply the cost of leave-one-subject-out. Instead
the folds' test subjects are dealt into five parts, and a model is fitted without each pair of
parts. A fold whose test subjects lie in one part is judged on each other part, by the model that
saw neither. So ten fits serve any number of folds.

Four folds give four parts. With fewer, or a fixed split, each fold's training subjects are divided
into four parts. Folds in one part choose alike. Inner fits withhold copies, lie in each cell's
`inner/`, and resume. If a method cannot be fitted on an inner split, the cells stand, and a note
says why there is no nested choice.
"""

import contextlib
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jfer.datasets.identity import FrameIndex
from jfer.errors import JferError
from jfer.evaluation.experiment import Experiment
from jfer.evaluation.inputs import ExperimentInputs
from jfer.evaluation.resuming import INNER
from jfer.evaluation.runner import Trial
from jfer.methods.contract import Fold, Samples
from jfer.storage import write_atomically
from jfer.types import Progress

_PARTS = 5
_FEWEST_FOLDS_TO_SHARE = 4  # with fewer, a model without two parts would see too little
_SPLIT_SEED = 0  # not the config's, so that all cells of a sweep get the same splits

type _Mask = Bool[np.ndarray, " N"]


class NoInnerScoreError(JferError):
    """A method cannot be fitted or scored on inner splits. The message says why."""


class InnerSplit(NamedTuple):
    """The inner model of `fold` is judged on its test samples in `validation`."""

    fold: Fold
    validation: _Mask


def _held_out_parts(samples: Samples, folds: Sequence[Fold]) -> list[list[tuple[_Mask, _Mask]]]:
    """For each fold and each of its inner splits: the fold's own part, and the validation part."""

    def of_people_in(mask: _Mask) -> _Mask:  # one who is tested may be in another dataset too
        return np.isin(samples.groups, samples.groups[mask])

    if len(folds) >= _FEWEST_FOLDS_TO_SHARE:
        count = min(_PARTS, len(folds))
        tests = [np.any([one.test for one in folds[part::count]], axis=0) for part in range(count)]
        parts = [of_people_in(test) for test in tests]
        own_parts = [parts[index % count] for index in range(len(folds))]
        return [[(own, other) for other in parts if other is not own] for own in own_parts]
    held_out = []
    for fold in folds:
        rows, part_of = samples.rows(fold.train), np.full(len(fold.train), -1)
        part_of[rows] = samples.inner_parts(rows, _PARTS - 1, _SPLIT_SEED)
        own = of_people_in(fold.test)
        held_out.append([(own, part_of == part) for part in np.unique(part_of[rows])])
    return held_out


def inner_splits(samples: Samples, folds: Sequence[Fold]) -> dict[Fold, list[InnerSplit]]:
    """Each fold's inner splits, which lie within its training rows and withhold copies.

    Where there are many folds, they share their inner folds.
    """
    frames = FrameIndex.of(samples.identities, samples.groups).only_shared()
    seed, shared = folds[0].seed, dict[bytes, Fold | None]()

    def inner_fold(held_out: _Mask) -> Fold | None:
        train = ~frames.with_copies(held_out)
        if not train.any() or samples.task.training_problem(samples.labels[train]):
            return None
        return Fold(f"inner {len(shared) + 1}", train, held_out, train, seed)

    splits: dict[Fold, list[InnerSplit]] = {fold: [] for fold in folds}
    for fold, pairs in zip(folds, _held_out_parts(samples, folds), strict=True):
        for own, other in pairs:
            key = (own | other).tobytes()
            if key not in shared:
                shared[key] = inner_fold(own | other)
            inner, validation = shared[key], other & fold.train
            if inner and validation.any():
                splits[fold].append(InnerSplit(inner, validation))
    return splits


def _fit_inner_scores(experiment: Experiment, progress: Progress) -> dict[str, float]:
    samples, task = experiment.samples, experiment.samples.task
    splits: dict[Fold, list[InnerSplit]] = {}
    for folds in experiment.folds_by_seed:
        splits |= inner_splits(samples, folds)
    for fold, own in splits.items():
        if not own:
            raise NoInnerScoreError(f"the training samples of '{fold.name}' are too few to split")

    inner_folds = list(dict.fromkeys(split.fold for own in splits.values() for split in own))
    trial = Trial(functools.partial(experiment.outcome_path, below=INNER))
    with experiment.claimed([Trial(experiment.outcome_path)]):
        try:
            (outcomes,), _ = experiment.runner(progress, INNER).run(
                inner_folds, [trial], "Inner fits"
            )
        except (JferError, ArithmeticError, LookupError, ValueError) as error:
            # A method that copes with a fold may not cope with fewer samples. The cells stand.
            cause = str(error).partition("\n")[0].rstrip(".")
            raise NoInnerScoreError(f"a fit on an inner split failed ({cause})") from error

    scores = {}
    for fold, own in splits.items():
        targets = np.concatenate([samples.labels[split.validation] for split in own])
        parts = []
        for inner, validation in own:
            is_validation = validation[inner.test]
            parts.append(outcomes[inner].scores[is_validation])
        outputs = np.concatenate(parts)
        scores[fold.name] = float(task.scores(targets, task.decode(outputs))[task.headline.key])
    return scores


def inner_scores(inputs: ExperimentInputs, folder: Path, progress: Progress) -> dict[str, float]:
    """For each fold's name, the task's headline score of its pooled inner predictions.

    The inner fits and the scores are stored in the run's folder, so the same call resumes.
    """
    file = folder / INNER / "scores.json"
    with contextlib.suppress(FileNotFoundError, ValueError):
        return json.loads(file.read_bytes())
    scores = _fit_inner_scores(Experiment.set_up(inputs, folder, progress), progress)
    write_atomically(file, json.dumps(scores))
    return scores
