"""Progress bars and summaries. Progress goes to standard error, results to standard output."""

import contextlib
import datetime
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import rich.progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jfer.evaluation.result import PROTOCOL_NAMES, SCORE_NAMES, Result
from jfer.runtime import describe_devices
from jfer.types import Progress
lazy from jfer.evaluation.coverage import coverage_lines

_SECONDS_BETWEEN_LINES = 30
_MOST_LINES = 5
_WIDEST_TABLE = 1000


def _console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextlib.contextmanager
def progress_bars(*, in_logs: bool = True) -> Iterator[Progress]:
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

    def update(stage: str, done: int, total: int) -> None:
        if in_logs and not tasks:
            console.print(describe_devices())
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total, completed=done)
        elif done < bars.tasks[tasks[stage]].completed:  # the next cell of a sweep
            bars.reset(tasks[stage], total=total, completed=done)
        bars.update(tasks[stage], completed=done, total=total)
        now = time.monotonic()
        due = now - logged.get(stage, -_SECONDS_BETWEEN_LINES) >= _SECONDS_BETWEEN_LINES
        if (
            in_logs
            and not console.is_terminal
            and (due or (done == total and stage not in finished))
        ):
            left = bars.tasks[tasks[stage]].time_remaining
            ending = f", {datetime.timedelta(seconds=left)} left" if left else ""
            console.print(f"{stage}: {done}/{total}{ending}")
            logged[stage] = now
            finished.update([stage] if done == total else [])

    with bars:
        yield update


def _remarks(
    console: Console, notes: Iterable[str], excluded: Iterable[Iterable[str]], listed_in: str
) -> None:
    for lines in (list(notes), [f"Left out {name}: {reason}." for name, reason in excluded]):
        for line in lines[:_MOST_LINES]:
            console.print(line, style="yellow")
        if more := len(lines[_MOST_LINES:]):
            console.print(f"The {listed_in} lists {more} more.", style="yellow")


def summary(result: Result) -> None:
    console, metrics = _console(), result.metrics
    subjects = f" of {metrics['subjects']} subjects" if metrics["subjects"] else ""
    folds = f" in {metrics['folds']} folds" if metrics["folds"] > 1 else ""
    console.print(
        f"{metrics['method']} on {metrics['data']}: {metrics['samples']} samples{subjects}, "
        f"{PROTOCOL_NAMES[metrics['protocol']]}{folds}, "
        f"{'leak-free' if metrics['leak_free'] else 'NOT leak-free'}",
        style="bold",
    )
    for line in (coverage := coverage_lines(metrics)):
        console.print(line, style="yellow" if line in metrics["notes"] else None)
    scores = Table("", "Score", "95% interval", "Majority class", box=None, pad_edge=False)
    for key, name in SCORE_NAMES.items():
        interval = " to ".join(f"{end:.3f}" for end in metrics["intervals"][key] or ())
        scores.add_row(name, f"{metrics[key]:.3f}", interval, f"{metrics['majority'][key]:.3f}")
    console.print(scores)
    if seeds := metrics.get("per_seed"):
        spread = ", ".join(
            f"{SCORE_NAMES[key]} {one['deviation']:.3f}" for key, one in seeds.items()
        )
        console.print(f"Means of {len(seeds['uf1']['each'])} seeds. Standard deviations: {spread}")
    notes = [note for note in metrics["notes"] if note not in coverage]
    _remarks(console, notes, (one.values() for one in metrics["excluded"]), "report")
    console.print(f"Report: {result.folder / 'report.html'}")


def table(columns: Mapping[str, Iterable], notes: Iterable[str] = (), listed_in: str = "") -> None:
    console, shown = _console(), Table(box=None, pad_edge=False)
    for name in columns:
        shown.add_column(Text(name))
    for row in zip(*columns.values(), strict=True):
        shown.add_row(*(Text(str(cell)) for cell in row))
    console.width = _WIDEST_TABLE  # a long line is better than a cut number
    console.print(shown)
    _remarks(console, notes, (), listed_in)


def table_summary(columns: Mapping[str, Iterable], notes: Iterable[str], folder: Path) -> None:
    table(
        {name: cells for name, cells in columns.items() if name != "UAR"}, notes, "Markdown table"
    )
    _console().print(f"Table (.csv, .md, .tex) and plots: {folder}")


def export_summary(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    console = _console()
    name, values = next(iter(arrays.items()))
    _remarks(console, arrays["notes"], arrays["excluded"], "file")
    console.print(f"Wrote {name} of shape {values.shape} to {path}")
