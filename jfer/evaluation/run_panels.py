"""The figures that any run has: its surest mistakes, and one fold's embeddings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int, UInt8

from jfer.errors import UnusableSampleError
from jfer.evaluation.experiment import Experiment
from jfer.evaluation.result import Result
from jfer.extraction.extractor import Extractor
from jfer.extraction.face_cache import FaceCache
from jfer.faces.cutting import SIDE
from jfer.media.spans import Span
from jfer.methods.contract import Fold
from jfer.parallel.threads import in_chunks
from jfer.reports.embeddings import embedding_panel
from jfer.reports.panels import Embedding, Mistakes, spread
from jfer.runtime import cache_folder, fixed_jax_settings
from jfer.store.run_folder import Outcome

_MISTAKES = 8
_POINTS_WANTED = 500


def _pictured_fold(experiment: Experiment) -> Fold:
    return max(experiment.folds_by_seed[0], key=lambda fold: fold.test.sum())


def other_rows_to_embed(experiment: Experiment, fold: Fold) -> Int[np.ndarray, " n"]:
    """Training rows to draw beside a fold's test samples, which may all be one subject's."""
    if fold is not _pictured_fold(experiment):
        return np.zeros(0, int)
    rows = experiment.samples.rows(fold.train)
    count = np.clip(_POINTS_WANTED - fold.test.sum(), 0, len(rows))
    return rows[spread(len(rows), count)]


def embedding(experiment: Experiment, outcomes: Mapping[Fold, Outcome]) -> Iterator[Embedding]:
    """The space of one fold's model, since the models of other folds have spaces of their own."""
    fold, dataset, task = _pictured_fold(experiment), experiment.dataset, experiment.samples.task
    kept = outcomes[fold].embeddings
    if not kept or not kept["test"].size:
        return
    rows, vectors = np.flatnonzero(fold.test), kept["test"]
    caption = f"One model's space: the fold '{fold.name}', with its {len(rows):,} test samples."
    if "others" in kept:
        rows, vectors = np.append(rows, kept["other rows"]), np.vstack([vectors, kept["others"]])
        caption += (
            f" The {len(kept['others'])} faint points are samples that it was trained on, which "
            "may lie further apart by class than new ones."
        )
    groupings = {}
    if not task.is_multi_target:
        groupings["class"] = np.array(
            [task.caption(one) for one in experiment.samples.labels[rows]]
        )
    if "subject" in dataset.columns:
        groupings["subject"] = dataset.columns["subject"][rows]
    if groupings:
        yield embedding_panel(
            np.asarray(vectors),
            groupings,
            caption=caption,
            is_test=fold.test[rows],
            ids=dataset.ids[rows],
        )


class _ApexFace(Extractor):
    def pick(self, span: Span) -> Sequence[int]:
        return [span.apex]

    def __call__(self, faces: Any, *args: Any, **kwargs: Any) -> Any:
        return faces[0]


def _faces(experiment: Experiment, rows: Int[np.ndarray, " n"]) -> UInt8[np.ndarray, "n H W"]:
    """Each sample's aligned face at its apex, in grey, as the cache has it."""
    dataset, inputs = experiment.dataset, experiment.inputs
    face = inputs.pipeline.face.model_copy(update={"size": SIDE})  # so nothing is decoded again
    cache = FaceCache.of(cache_folder(), face)

    @fixed_jax_settings()
    def read(index: int) -> np.ndarray:
        row = int(rows[index])
        name = inputs.digests[dataset.ids[row]]
        try:
            return cache.read(dataset, row, dataset.source(row), name, _ApexFace())[0].pixels[0]
        except UnusableSampleError:  # the method may have needed other frames only
            return np.full((SIDE, SIDE), 128, np.uint8)

    return np.stack([one for chunk in in_chunks(read, len(rows)) for one in chunk.values()])


def mistakes(experiment: Experiment, result: Result, *, faces: bool) -> Iterator[Mistakes]:
    """The first seed's surest mistakes."""
    task, targets, by_seed, _ = result.pooled
    sizes = task.error_sizes(result.outputs[: len(targets)], targets)
    worst = np.argsort(-sizes, kind="stable")[: min(_MISTAKES, np.count_nonzero(sizes > 0))]
    if not len(worst):
        return
    rows = np.flatnonzero(experiment.plan.tested)[worst]
    yield Mistakes(
        "Surest mistakes",
        "The test samples on which the outputs were furthest from the truth, the worst first. "
        "Look for wrong labels, faces and crops.",
        experiment.dataset.ids[rows].tolist(),
        [task.caption(target) for target in targets[worst]],
        [task.caption(predicted) for predicted in by_seed[0, worst]],
        _faces(experiment, rows) if faces and experiment.dataset.has_pixels else None,
    )
