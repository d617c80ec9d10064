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
lazy from matplotlib.figure import Figure

from jfer.datasets.loading import DataLike
from jfer.errors import JferError
from jfer.evaluation.experiment import Experiment
from jfer.evaluation.inputs import ExperimentInputs
from jfer.evaluation.leak_check import check_for_leaks
from jfer.evaluation.resuming import DAMAGED
from jfer.evaluation.runner import Trial
from jfer.evaluation.summary import measure_coverage
from jfer.extraction.pipeline import extract_features
from jfer.methods.contract import Fold, Method
from jfer.methods.presets import ConfigLike, load_config
from jfer.parallel.cluster import require_one_process
from jfer.reports.coverage import caveats, coverage_notes
from jfer.reports.figures import draw, figure, figure_files, figure_names
from jfer.reports.intervals import exact_columns, interval_note, readable_columns, with_ends
from jfer.reports.panels import Gallery
from jfer.reports.paper.score_tables import ScoreRow, pooled_table, table_files, table_names
from jfer.reports.run_page import table_html
from jfer.runtime import fixed_jax_settings
from jfer.store import outputs, run_folder
from jfer.studies.corruptions import Corruption
from jfer.tasks.bootstrap import score_predictions
from jfer.tasks.plots import Scores
from jfer.tasks.task import Task
from jfer.types import Progress, no_progress


class _DamageKind(NamedTuple):
    default_levels: tuple[float, ...]  # Liao and Xu's
    axis_label: str
    clean_level: float = 0


_KINDS = {
    "occlusion": _DamageKind((0.2, 0.4, 0.6, 0.8), "Share of the face under a black square"),
    "gaussian": _DamageKind(
        (0.05, 0.1, 0.15, 0.2), "Gaussian noise: deviation over the grey range"
    ),
    "salt-and-pepper": _DamageKind((0.05, 0.1, 0.15, 0.2), "Share of pixels turned black or white"),
    "resolution": _DamageKind(
        (0.5, 0.25), "Share of the aligned face's width that is kept", clean_level=1
    ),
}
_CLEAN = "none"
_CONTENTS = outputs.Contents(
    "robustness test",
    files=(
        *table_names(),
        "metrics.json",
        "examples.png",
        *(*figure_names(kind) for kind in _KINDS),
    ),
    record="metrics.json",
    keys=frozenset({"format_version", "rows", "notes"}),
    is_exclusive=False,
)


@dataclasses.dataclass(frozen=True, eq=False)
class Robustness:
    """A finished test of robustness, as `robustness` returns it.

    Attributes:
        rows: the `damage` and its `level`, with scores as in `metrics.json`. The first has none.
        notes: what a reader of the scores should know.
        folder: where the tables and plots lie.
        task: the kind of target.

    Example:
        >>> import jfer
        >>> from jfer.tasks.classes import Classes
        >>> scores = jfer.bootstrap_scores([0, 1, 1, 1], [0, 1, 1, 0], ["ann"] * 4)
        >>> rows = [{"damage": "occlusion", "level": 0.4, **scores}]
        >>> table = Robustness(rows, [], Path("robustness"), Classes).table()
        >>> table["Level"], table["Accuracy"]
        (['0.4'], ['0.750'])
    """

    rows: Sequence[Mapping[str, Any]]
    notes: Sequence[str]
    folder: Path
    task: type[Task]

    def table(self) -> dict[str, list[str]]:
        """The printed columns: a row per damage with rounded scores and 95% intervals."""
        return {
            "Damage": [row["damage"] for row in self.rows],
            "Level": [f"{row['level']:g}" if row["level"] else "" for row in self.rows],
            **readable_columns(self.rows, self.task.study_metrics()),
        }

    def figures(self) -> dict[str, Figure]:
        """Draw the scores against each kind of damage as matplotlib figures, by its name."""
        kinds = dict.fromkeys(row["damage"] for row in self.rows[1:])
        return {kind: figure(_curve(self, kind), caveats(self.rows[0])) for kind in kinds}

    def _repr_html_(self) -> str:
        return table_html(self.table(), self.notes)


def _corruptions(
    levels: Mapping[str, Sequence[float] | float] | None, seed: int
) -> list[Corruption]:
    corruptions = []
    defaults = {name: kind.default_levels for name, kind in _KINDS.items()}
    for kind, values in (levels or defaults).items():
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


def _read_inputs(method: Method, data: DataLike) -> ExperimentInputs:
    if method.seeds > 1:
        raise JferError("Robustness is tested with one seed. Set seeds=1.")
    inputs = ExperimentInputs.read(method, data)
    require_one_process("A test of robustness")
    if not inputs.dataset.has_pixels:
        raise JferError(
            f"{inputs.dataset.name} enters the method as {inputs.dataset.stage}, and damage is "
            "done to pixels. Give pictures or clips, and a method that starts from them."
        )
    return inputs


def _notes(clean: Experiment) -> Iterator[str]:
    excluded = clean.dataset.excluded
    if excluded:
        name, reason = excluded[0]
        yield f"{len(excluded)} samples were left out, such as {name}: {reason}."
    yield from (*clean.plan.notes, *clean.dataset.notes)


def _damaged_features(clean: Experiment, damage: Corruption, fold: Fold) -> Any:
    inputs = clean.inputs
    others = dict.fromkeys(np.flatnonzero(~fold.test).tolist(), "")
    tested = clean.dataset.without(others, by_choice=True)
    found = extract_features(
        inputs.method, tested, inputs.digests, alter=damage, pipeline=inputs.pipeline
    )
    return inputs.adapted(found.dataset, found.features)


def _trial(clean: Experiment, damage: Corruption | None) -> Trial:
    name = f"{damage.kind}-{damage.level}" if damage else _CLEAN
    return Trial(
        path=functools.partial(clean.outcome_path, below=f"{DAMAGED}/{name}"),
        features=functools.partial(_damaged_features, clean, damage) if damage else None,
    )


def _curve(result: Robustness, kind: str) -> Scores:
    task, clean_row = result.task, result.rows[0]
    by_level = {_KINDS[kind].clean_level: clean_row}
    by_level |= {row["level"]: row for row in result.rows if row["damage"] == kind}
    levels, plotted = sorted(by_level), task.plotted_metrics()
    return Scores(
        position_label=_KINDS[kind].axis_label,
        score_label="Test score, 95% interval",
        positions=levels,
        series={
            metric.title: np.array([with_ends(by_level[level], metric) for level in levels])
            for metric in plotted
        },
        reference=(
            f"{task.trivial_title}: {plotted[0].word}",
            clean_row[task.trivial_key][plotted[0].key],
        ),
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
        shows_faces=True,
    )


def _write(result: Robustness, examples: Gallery, *, has_subjects: bool) -> None:
    keys = ("damage", "level", "leak_free", "adapted")
    exact = {key: [row[key] for row in result.rows] for key in keys}
    exact |= exact_columns(result.rows, result.task.study_metrics())
    exact["coverage"] = [row["coverage"]["share"] for row in result.rows]
    record = {
        "format_version": run_folder.FORMAT_VERSION,
        "rows": result.rows,
        "notes": result.notes,
    }
    shown, warning = result.table(), caveats(result.rows[0])
    rows = [
        ScoreRow({"Damage": damage, "Level": level}, row, competes=False)
        for damage, level, row in zip(shown["Damage"], shown["Level"], result.rows, strict=True)
    ]
    caption = f"Scores on damaged test faces{f' ({warning})' if warning else ''}."
    notes = [interval_note(has_subjects), *result.notes]
    table = pooled_table(caption, rows, result.task.study_metrics(), notes)
    files: dict[str, str | bytes] = {
        **table_files(exact, table, "robustness"),
        "metrics.json": json.dumps(record, indent=2, ensure_ascii=False),
        "examples.png": draw(examples),
    }
    for kind in examples.rows:
        files |= figure_files(kind, _curve(result, kind), warning)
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

    Args:
        config: as for `evaluate`.
        data: as for `evaluate`, but it must hold pictures or clips.
        levels: some of `occlusion`, `gaussian`, `salt-and-pepper` and `resolution`, with their
            levels. By default all four, at those of Liao and Xu: 0.2 to 0.8 in four steps for
            occlusion, 0.05 to 0.2 for both noises, and 0.5 and 0.25 for resolution. Those authors
            do not say whether their noise levels are deviations or variances.
        out: the run's folder. The results go to `robustness/` in it.
        overrides: dotted config keys, as `--set` takes them.
        progress: called with a stage's name, the work done and the work in all.

    Returns:
        The scores on clean faces, and under each damage.

    Example:
        >>> import tempfile
        >>> images = np.random.default_rng(0).integers(256, size=(8, 32, 32), dtype=np.uint8)
        >>> data = {"image": images, "label": [0, 1] * 4, "split": ["train"] * 6 + ["test"] * 2}
        >>> keys = {"features.kind": "hog", "face.size": 32, "forest.trees": 10}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result = robustness(
        ...         "attribute-forest", data, levels={"occlusion": 0.4}, overrides=keys, out=folder
        ...     )
        >>> result.table()["Damage"]
        ['none', 'occlusion']
    """
    method = load_config(config, overrides)
    corruptions = _corruptions(levels, method.seed)
    clean = Experiment.set_up(_read_inputs(method, data), out, progress)
    damages = [None, *corruptions]
    trials = [_trial(clean, damage) for damage in damages]
    folder = clean.folder / "robustness"
    with clean.claimed(trials) as resumed, outputs.hold_folder(folder, _CONTENTS):
        by_damage, _ = clean.runner(progress).run(clean.folds, trials, "Scoring damaged faces")
        check = check_for_leaks(clean, progress)
        rows: list[dict[str, Any]] = []
        for damage, outcomes in zip(damages, by_damage, strict=True):
            predictions = clean.predictions(clean.pool([one.scores for one in outcomes.values()]))
            scores = score_predictions(predictions, method.seed)
            rows.append(
                {
                    "damage": damage.kind if damage else _CLEAN,
                    "level": damage.level if damage else None,
                    "leak_free": check.is_leak_free,
                    "adapted": clean.method.protocol.adapt != "none",
                    "coverage": measure_coverage(clean, predictions, scores),
                    **scores,
                }
            )
        coverage = coverage_notes(rows[0]["coverage"], method.task_type)
        notes = [*check.notes, *coverage, *resumed, *_notes(clean)]
        result = Robustness(rows, notes, folder, method.task_type)
        _write(
            result, _examples(clean, corruptions), has_subjects="subject" in clean.dataset.columns
        )
    return result
