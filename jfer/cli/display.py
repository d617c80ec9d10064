"""Progress bars and summaries. Progress goes to standard error, results to standard output."""

import contextlib
import datetime
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import rich.progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jfer.config import PROTOCOL_NAMES
from jfer.runtime import describe_devices
from jfer.types import Progress
lazy from jfer.evaluation.result import Result
lazy from jfer.reports.coverage import caveats, coverage_lines
lazy from jfer.reports.intervals import readable_columns, score_text
lazy from jfer.studies.robustness import Robustness
lazy from jfer.studies.sweep_report import Sweep

_SECONDS_BETWEEN_LINES = 30
_MOST_LINES = 5
_WIDEST_TABLE = 1000


def _console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextlib.contextmanager
def progress_bars(*, in_logs: bool = True, uses_devices: bool = True) -> Iterator[Progress]:
    """A bar per stage in a terminal; in a log, a line now and then."""
    console = _console(stderr=True)
    bars = rich.progress.Progress(
        rich.progress.TextColumn("{task.description:<20}"),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        disable=not console.is_terminal,
        refresh_per_second=2,
        speed_estimate_period=600,  # a large fold can take minutes
    )
    tasks: dict[str, rich.progress.TaskID] = {}
    logged: dict[str, float] = {}
    finished: set[str] = set()

    def log(stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        is_due = stage not in logged or now - logged[stage] >= _SECONDS_BETWEEN_LINES
        has_just_finished = done == total and stage not in finished
        if not (is_due or has_just_finished):
            return
        left = bars.tasks[tasks[stage]].time_remaining
        ending = f", {datetime.timedelta(seconds=left)} left" if left else ""
        console.print(f"{stage}: {done}/{total}{ending}")
        logged[stage] = now
        if done == total:
            finished.add(stage)

    def update(stage: str, done: int, total: int) -> None:
        if in_logs and uses_devices and not tasks:
            console.print(describe_devices())
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total, completed=done)
        elif done < bars.tasks[tasks[stage]].completed:  # the next cell of a sweep
            bars.reset(tasks[stage], total=total, completed=done)
        bars.update(tasks[stage], completed=done, total=total)
        if in_logs and not console.is_terminal:
            log(stage, done, total)

    with bars:
        yield update


def _remarks(
    console: Console, notes: Iterable[str], excluded: Iterable[Iterable[str]], listed_in: str
) -> None:
    for lines in (list(notes), [f"Left out {name}: {reason}." for name, reason in excluded]):
        for line in lines[:_MOST_LINES]:
            console.print(line, style="yellow")
        if len(lines) > _MOST_LINES:
            console.print(f"The {listed_in} lists {len(lines) - _MOST_LINES} more.", style="yellow")


def summary(result: Result) -> None:
    """Print a run's scores, what they cover, and its notes."""
    console, metrics, task = _console(), result.metrics, type(result.task)
    subjects = f" of {metrics['subjects']} subjects" if metrics["subjects"] else ""
    folds = f" in {metrics['folds']} folds" if metrics["folds"] > 1 else ""
    console.print(
        f"{metrics['method']} on {metrics['data']}: {metrics['samples']} samples{subjects}, "
        f"{PROTOCOL_NAMES[metrics['protocol']]}{folds}, "
        f"{caveats(metrics) or 'leak-free'}",
        style="bold",
    )
    coverage = coverage_lines(metrics["coverage"], task)
    for line in coverage:
        console.print(line, style="yellow" if line in metrics["notes"] else None)
    scores = Table("", "Score", "95% interval", task.trivial_title, box=None, pad_edge=False)
    for metric in task.metrics:
        interval = " to ".join(map(score_text, metrics["intervals"][metric.key] or ()))
        trivial = score_text(metrics[task.trivial_key][metric.key])
        scores.add_row(metric.title, score_text(metrics[metric.key]), interval, trivial)
    console.print(scores)
    if metrics["protocol"] == "lodo":
        by_dataset = metrics["per_dataset"].values()
        trivial_scores = [
            score_text(one[task.trivial_key][task.headline.key]) for one in by_dataset
        ]
        table(
            {
                "Dataset": metrics["per_dataset"],
                "Samples": [one["samples"] for one in by_dataset],
                **readable_columns(list(by_dataset), task.pooled_metrics()),
                f"{task.trivial_title}: {task.headline.word}": trivial_scores,
            }
        )
    for column, groups in metrics["per_column"].items():
        samples = [scores["samples"] for scores in groups.values()]
        scored = readable_columns(list(groups.values()), task.pooled_metrics())
        table({column.capitalize(): groups, "Samples": samples, **scored})
    if "per_seed" in metrics:
        deviations = ", ".join(
            f"{metric.title} {score_text(metrics['per_seed'][metric.key]['deviation'])}"
            for metric in task.pooled_metrics()
        )
        seeds = len(result.pooled.by_seed)
        console.print(f"Means of {seeds} seeds. Standard deviations: {deviations}")
    notes = [note for note in metrics["notes"] if note not in coverage]
    _remarks(console, notes, (one.values() for one in metrics["excluded"]), "report")
    console.print(f"Report: {result.folder / 'report.html'}")


def table(columns: Mapping[str, Iterable], notes: Iterable[str] = (), listed_in: str = "") -> None:
    """Print a table and its first notes. `listed_in` names the file that has the rest."""
    console, shown = _console(), Table(box=None, pad_edge=False)
    for name in columns:
        shown.add_column(Text(name))
    for row in zip(*columns.values(), strict=True):
        shown.add_row(*(Text(str(cell)) for cell in row))
    console.width = _WIDEST_TABLE  # a long line is better than a cut number
    console.print(shown)
    _remarks(console, notes, (), listed_in)


def table_summary(study: Sweep | Robustness) -> None:
    """Print a study's table. To fit a screen, it has only the first two metrics."""
    left_out = {metric.title for metric in study.task.study_metrics()[2:]}
    columns = {name: cells for name, cells in study.table().items() if name not in left_out}
    table(columns, study.notes, "Markdown table")
    _console().print(f"Table (.csv, .md, .tex) and plots: {study.folder}")


def paper_summary(files: Iterable[Path], record: Path) -> None:
    """Print what `jfer paper` wrote, with each file's formats on one line."""
    console, folder, facts = _console(), record.parent, json.loads(record.read_bytes())
    formats: dict[str, list[str]] = {}
    for file in files:
        stem = file.relative_to(folder).with_suffix("").as_posix()
        formats.setdefault(stem, []).append(file.suffix)
    console.print(f"Wrote to {folder}:")
    for stem, suffixes in formats.items():
        faces = ", which shows faces; --no-faces leaves it out" * (stem in facts["with_faces"])
        console.print(f"  {stem}{' '.join(suffixes)}{faces}")
    _remarks(console, facts["notes"], (), "record")


def export_summary(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Print what `jfer extract` wrote."""
    console = _console()
    name, values = next(iter(arrays.items()))
    _remarks(console, arrays["notes"], arrays["excluded"], "file")
    console.print(f"Wrote {name} of shape {values.shape} to {path}")
