"""Scores of one fit on clean faces, when the test faces are damaged in several ways."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic

from jfer.datasets.loading import DataLike
from jfer.errors import JferError
from jfer.evaluation.checks import check_for_leaks
from jfer.evaluation.coverage import coverage_notes, measure_coverage
from jfer.evaluation.experiment import checked_scores
from jfer.evaluation.inputs import Experiment, Inputs
from jfer.evaluation.result import SCORE_NAMES
from jfer.evaluation.summary import pool
from jfer.extraction.pipeline import extract_features
from jfer.methods.contract import Fold, Method
from jfer.methods.presets import ConfigLike, load_config
from jfer.parallel.cluster import require_one_process
from jfer.reports.figures import draw
from jfer.reports.panels import Gallery, Scores
from jfer.reports.tables import TABLE_FILES, table_files
from jfer.runtime import fixed_jax_settings
from jfer.store import outputs, run_folder
from jfer.store.run_folder import Outcome
from jfer.studies.corruptions import Corruption
from jfer.tasks.metrics import ends, score_columns, score_predictions, with_interval
from jfer.types import Progress, no_progress


class _Kind(NamedTuple):
    levels: tuple[float, ...]  # Liao and Xu's
    axis: str
    clean: float = 0


_KINDS = {
    "occlusion": _Kind((0.2, 0.4, 0.6, 0.8), "Share of the face under a black square"),
    "gaussian": _Kind((0.05, 0.1, 0.15, 0.2), "Gaussian noise: deviation over the grey range"),
    "salt-and-pepper": _Kind((0.05, 0.1, 0.15, 0.2), "Share of pixels turned black or white"),
    "resolution": _Kind((0.5, 0.25), "Share of the aligned face's width that is kept", clean=1),
}
_SCORES = ("accuracy", "uf1", "uar")
_CLEAN = "none"
_CONTENTS = outputs.Contents(
    "robustness test",
    files=(*TABLE_FILES, "metrics.json", "examples.png", *(f"{kind}.png" for kind in _KINDS)),
    record="metrics.json",
    keys=frozenset({"format_version", "rows", "notes"}),
    is_exclusive=False,
)


@dataclasses.dataclass(frozen=True, eq=False)
class Robustness:
    """A finished test of robustness.

    Attributes:
        rows: the `damage` and its `level`, with scores as in `metrics.json`. The first has none.
        notes: what a reader of the scores should know.
        folder: where the tables and plots lie.
    """

    rows: Sequence[Mapping[str, Any]]
    notes: Sequence[str]
    folder: Path

    def table(self) -> dict[str, list[str]]:
        """Scores rounded, with their 95% intervals in brackets."""
        return {
            "Damage": [row["damage"] for row in self.rows],
            "Level": [f"{row['level']:g}" if row["level"] else "" for row in self.rows],
            **{SCORE_NAMES[key]: [with_interval(row, key) for row in self.rows] for key in _SCORES},
        }


def _corruptions(
    levels: Mapping[str, Sequence[float] | float] | None, seed: int
) -> list[Corruption]:
    corruptions = []
    for kind, values in (levels or {name: one.levels for name, one in _KINDS.items()}).items():
        if kind not in _KINDS:
            raise JferError(f"'{kind}' is no kind of damage. The kinds are: {', '.join(_KINDS)}.")
        try:
            corruptions += [
                Corruption.model_validate({"kind": kind, "level": level, "seed": seed})
                for level in (values if isinstance(values, list | tuple) and values else [values])
            ]
        except pydantic.ValidationError as error:
            raise JferError(
                f"The levels of {kind} must be numbers above 0 and up to 1, not {values!r}."
            ) from error
    return list(dict.fromkeys(corruptions))


def _inputs(method: Method, data: DataLike) -> Inputs:
    if method.seeds > 1:
        raise JferError("Robustness is tested with one seed. Set seeds=1.")
    inputs = Inputs.read(method, data)
    require_one_process("A test of robustness")
    if not inputs.dataset.has_pixels:
        raise JferError(
            f"{inputs.dataset.name} enters the method as {inputs.dataset.stage}, and damage is "
            "done to pixels. Give pictures or clips, and a method that starts from them."
        )
    return inputs


def _notes(clean: Experiment) -> Iterator[str]:
    if excluded := clean.dataset.excluded:
        name, reason = excluded[0]
        yield f"{len(excluded)} samples were left out, such as {name}: {reason}."
    yield from (*clean.plan.notes, *clean.dataset.notes)


def _test_features(clean: Experiment, fold: Fold, damage: Corruption | None) -> Any:
    if damage is None:
        return clean.samples.features[fold.test]
    inputs = clean.inputs
    tested = clean.dataset.without(dict.fromkeys(np.flatnonzero(~fold.test).tolist(), ""))
    return extract_features(
        inputs.method, tested, inputs.digests, alter=damage, pipeline=inputs.pipeline
    ).features


def _outcome_path(clean: Experiment, fold: Fold, damage: Corruption | None) -> Path:
    name = f"{damage.kind}-{damage.level}" if damage else _CLEAN
    return clean.outcome_path(fold, f"robustness/scores/{name}")


def _predictions(
    clean: Experiment, damages: Sequence[Corruption | None], progress: Progress
) -> Iterator[np.ndarray]:
    """The pooled predictions under each damage. A fold is fitted only if it lacks some."""
    method, samples, folds = clean.inputs.method, clean.samples, clean.plan.folds
    path = functools.partial(_outcome_path, clean)
    found = {(f, d): run_folder.load_outcome(path(f, d)) for f in folds for d in damages}
    scores = {case: outcome.scores for case, outcome in found.items() if outcome}
    if pending := [f for f in folds if any((f, d) not in scores for d in damages)]:
        states = method.fit(samples, pending, clean.inputs.workspace(clean.folder, progress))
        for fold, state in zip(pending, states, strict=True):
            for damage in (one for one in damages if (fold, one) not in scores):
                progress("Scoring damaged faces", len(scores), len(found))
                features = _test_features(clean, fold, damage)
                scores[fold, damage] = checked_scores(method, state, samples, fold, features)
                run_folder.save_outcome(
                    path(fold, damage), Outcome(scores[fold, damage], {}, {}, 0)
                )
        progress("Scoring damaged faces", len(scores), len(found))
    for damage in damages:
        yield pool(folds, [scores[fold, damage] for fold in folds]).argmax(1)


def _curve(result: Robustness, kind: str) -> Scores:
    at = {row["level"]: row for row in result.rows if row["damage"] == kind}
    at = dict(sorted(({_KINDS[kind].clean: result.rows[0]} | at).items()))
    return Scores(
        position_label=_KINDS[kind].axis,
        score_label="Test score, 95% interval"
        + (not result.rows[0]["leak_free"]) * " (NOT leak-free)",
        positions=list(at),
        series={
            SCORE_NAMES[key]: np.array([ends(row, key) for row in at.values()])
            for key in _SCORES[:2]
        },
        reference=("Accuracy of the majority class", result.rows[0]["majority"]["accuracy"]),
    )


def _examples(clean: Experiment, corruptions: Sequence[Corruption]) -> Gallery:
    """One test face under every damage, as the method was given it."""
    row = int(np.argmax(clean.plan.folds[0].test))
    faces = clean.inputs.pipeline.read(clean.dataset, row).pixels
    name = clean.inputs.digests[clean.dataset.ids[row]]
    by_kind: dict[str, list[tuple[np.ndarray, str]]] = {}
    for damage in corruptions:
        shown = by_kind.setdefault(damage.kind, [(faces[0], "clean")])
        shown.append((damage(faces, name)[0], f"{damage.level:g}"))
    width, blank = max(map(len, by_kind.values())), (np.full_like(faces[0], 255), "")
    cells = {kind: shown + [blank] * (width - len(shown)) for kind, shown in by_kind.items()}
    return Gallery(
        title="",
        caption="",
        columns=[""] * width,
        rows={kind: np.stack([face for face, _ in shown]) / 255 for kind, shown in cells.items()},
        colours="gray",
        notes={kind: [note for _, note in shown] for kind, shown in cells.items()},
    )


def _write(result: Robustness, examples: Gallery) -> None:
    exact = {key: [row[key] for row in result.rows] for key in ("damage", "level", "leak_free")}
    exact |= score_columns(result.rows, _SCORES)
    exact["coverage"] = [row["coverage"]["share"] for row in result.rows]
    record = {
        "format_version": run_folder.FORMAT_VERSION,
        "rows": result.rows,
        "notes": result.notes,
    }
    files: dict[str, str | bytes] = {
        **table_files(exact, result.table(), result.notes),
        "metrics.json": json.dumps(record, indent=2, ensure_ascii=False),
        "examples.png": draw(examples),
        **{f"{kind}.png": draw(_curve(result, kind)) for kind in examples.rows},
    }
    outputs.write_files(result.folder, _CONTENTS, files)


@fixed_jax_settings()
def robustness(
    config: ConfigLike,
    data: DataLike,
    *,
    levels: Mapping[str, Sequence[float] | float] | None = None,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress = no_progress,
) -> Robustness:
    """Fit on clean faces and score on damaged ones, as `jfer robustness` does. It resumes.

    `levels` maps some of `occlusion`, `gaussian`, `salt-and-pepper` and `resolution` to their
    levels; by default all four, at those of Liao and Xu. The other arguments are those of
    `evaluate`, and the results go to `robustness/` in the run's folder.
    """
    method = load_config(config, overrides)
    corruptions = _corruptions(levels, method.seed)
    clean = Experiment.set_up(_inputs(method, data), out, progress)
    samples, damages = clean.samples, [None, *corruptions]
    labels, groups = (column[clean.plan.tested] for column in (samples.labels, samples.groups))
    folder = clean.folder / "robustness"
    outcomes = (_outcome_path(clean, fold, one) for fold in clean.plan.folds for one in damages)
    with clean.claimed(outcomes) as resumed, outputs.hold_folder(folder, _CONTENTS):
        predictions = list(_predictions(clean, damages, progress))
        checks, rows = check_for_leaks(clean, progress), []
        for damage, predicted in zip(damages, predictions, strict=True):
            scores = score_predictions(labels, predicted, groups, samples.classes, method.seed)
            rows.append(
                {
                    "damage": damage.kind if damage else _CLEAN,
                    "level": damage.level if damage else None,
                    "leak_free": not checks.leak,
                    "coverage": measure_coverage(clean, predicted[None], scores),
                    **scores,
                }
            )
        notes = [*checks.notes, *coverage_notes(rows[0]), *resumed, *_notes(clean)]
        result = Robustness(rows, notes, folder)
        _write(result, _examples(clean, corruptions))
    return result
