"""`jfer train` and `jfer predict`."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
lazy import numpy as np

import jfer
from jfer.cli.options import data_option, set_option
from jfer.errors import JferError
from jfer.store import outputs
lazy from jfer.cli import display
lazy from jfer.deployment.card import card_lines
lazy from jfer.deployment.pictures import timeline_picture
lazy from jfer.reports.tables import csv_text, rounded, with_blanks
lazy from jfer.tasks.task import Task

_SOME_UNSCORED = 1
_PREDICTIONS = outputs.Contents("prediction")


@click.command()
@click.argument("config")
@data_option
@click.option("--out", type=Path, required=True, metavar="DIR", help="The model's folder.")
@set_option
@click.option(
    "--calibrate/--no-calibrate",
    default=True,
    help="Whether to calibrate probabilities, which takes up to five more fits.",
)
def train(config: str, data: str, out: Path, **options: Any) -> None:
    """Fit a method on all of a dataset, and save the model.

    CONFIG is as for run. The same command resumes.
    """
    with display.progress_bars() as progress:
        model = jfer.train(config, data, out=out, progress=progress, **options)
    click.echo("\n".join([*card_lines(model.card, model.task), f"Model: {out}"]))


def _check_out(table: Path, plot: Path | None) -> None:
    if table.suffix.casefold() != ".csv":
        raise JferError(f"{table} must end in .csv.")
    outputs.check_replaceable(
        table.parent, _PREDICTIONS, [file.name for file in (table, plot) if file]
    )


def _joined(tables: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Tables one below the other. One with no scored row lacks the method's own columns."""
    return {
        key: np.concatenate([one.get(key, np.full(len(one["path"]), "")) for one in tables])
        for key in max(tables, key=len)
    }


def _write(table: Path, plot: Path | None, columns: Mapping[str, Any], task: Task) -> None:
    files: dict[str, bytes | str] = {table.name: csv_text(with_blanks(columns))}
    if plot:
        files[plot.name] = timeline_picture(columns, task)
    written = outputs.write_files(table.parent, _PREDICTIONS, files)
    click.echo(f"Wrote {' and '.join(map(str, written))}")


def _show(columns: Mapping[str, Any], task: Task) -> None:
    short = {key: name for key, name in task.plotted_columns().items() if name not in columns}
    display.table(
        {
            short.get(key, key): [rounded(value) for value in values]
            for key, values in columns.items()
            if values.dtype.kind != "U" or any(values)
        }
    )


@click.command()
@click.argument("model", type=Path)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--out", type=Path, metavar="FILE.csv", help="Write the table instead of showing it.")
@click.option(
    "--pictures", type=Path, metavar="DIR", help="Draw each face, its label and the evidence."
)
@click.option(
    "--timeline",
    type=float,
    metavar="SECONDS",
    help="Score sliding windows of this length. With --out, a plot is saved beside the table.",
)
@click.option(
    "--step", type=float, metavar="SECONDS", help="Between windows. By default, half of one."
)
@click.option("--fps", type=float, help="The frame rate, for a timeline of a folder of frames.")
@click.option("--scores", is_flag=True, help="Add the method's own scores, before calibration.")
@click.option("--method", type=Path, metavar="FILE.py", help="The file of your own method.")
@set_option
def predict(
    model: Path,
    files: tuple[str, ...],
    out: Path | None,
    pictures: Path | None,
    timeline: float | None,
    scores: bool,
    method: Path | None,
    overrides: dict[str, Any],
    **sliding: Any,
) -> None:
    """Label videos, images or whole folders with a saved model.

    FILE may also be a manifest or an .npz file. A file that cannot be used gets a row with the
    reason, and the exit status is then 1.
    """
    if timeline is None and any(value is not None for value in sliding.values()):
        raise JferError("--step and --fps are for a timeline. Add --timeline SECONDS.")
    if timeline is not None and pictures:
        raise JferError("--pictures is for whole clips, so it does not go with --timeline.")
    plot = out.with_suffix(".png") if out and timeline is not None else None
    if out:
        _check_out(out, plot)
    loaded = jfer.load_model(model, method=method, overrides=overrides)
    with display.progress_bars(in_logs=False) as progress:
        if timeline is None:
            columns = loaded.predict(files, scores=scores, pictures=pictures, progress=progress)
        else:
            parts = [
                loaded.timeline(file, timeline, scores=scores, progress=progress, **sliding)
                for file in files
            ]
            columns = _joined(parts)

    for caution in loaded.cautions:
        click.echo(caution, err=True)
    if out:
        _write(out, plot, columns, loaded.task)
    else:
        _show(columns, loaded.task)
    unscored = np.count_nonzero(columns["problem"])
    if unscored:
        click.echo(
            f"{unscored} of {len(columns['path'])} could not be scored; see the column 'problem'.",
            err=True,
        )
        sys.exit(_SOME_UNSCORED)
