"""Progress bars and summaries. Progress goes to standard error, results to standard output."""

import contextlib
import datetime
import time
from collections.abc import Iterator, Sequence

import rich.progress
from rich.console import Console
from rich.table import Table

from jfer.evaluation.result import PROTOCOL_NAMES, SCORE_NAMES, Result
from jfer.types import Progress

_SECONDS_BETWEEN_LINES = 30
_MOST_LINES = 5


def _console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextlib.contextmanager
def progress_bars() -> Iterator[Progress]:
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
    )
    tasks: dict[str, rich.progress.TaskID] = {}
    logged: dict[str, float] = {}

    def update(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total, completed=done)
        bars.update(tasks[stage], completed=done, total=total)
        now = time.monotonic()
        due = now - logged.get(stage, -_SECONDS_BETWEEN_LINES) >= _SECONDS_BETWEEN_LINES
        if not console.is_terminal and (due or done == total):
            left = bars.tasks[tasks[stage]].time_remaining
            ending = f", {datetime.timedelta(seconds=left)} left" if left else ""
            console.print(f"{stage}: {done}/{total}{ending}")
            logged[stage] = now

    with bars:
        yield update


def _some(console: Console, lines: Sequence[str]) -> None:
    for line in lines[:_MOST_LINES]:
        console.print(line, style="yellow")
    if lines[_MOST_LINES:]:
        console.print(f"The report lists {len(lines) - _MOST_LINES} more.", style="yellow")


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
    table = Table("", "Score", "95% interval", "Majority class", box=None, pad_edge=False)
    for key, name in SCORE_NAMES.items():
        interval = " to ".join(f"{end:.3f}" for end in metrics["intervals"][key] or ())
        table.add_row(name, f"{metrics[key]:.3f}", interval, f"{metrics['majority'][key]:.3f}")
    console.print(table)
    _some(console, metrics["notes"])
    _some(console, [f"Left out {one['id']}: {one['reason']}." for one in metrics["excluded"]])
    console.print(f"Report: {result.folder / 'report.html'}")
