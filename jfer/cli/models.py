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
lazy from jfer.deployment.answers import EMBEDDING, joined, leading_columns
lazy from jfer.deployment.card import card_lines
lazy from jfer.deployment.declining.objections import DECLINED
lazy from jfer.deployment.pictures import embedding_pictures, timeline_picture
lazy from jfer.reports.figures import figure_names
lazy from jfer.reports.tables import csv_text, rounded, with_blanks
lazy from jfer.storage import npz_bytes
lazy from jfer.store.traces import keeping_traces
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
    help="Whether to calibrate probabilities, which takes up to five more fits, and to set the "
    "limit beyond which the model declines to answer.",
)
def train(config: str, data: str, out: Path, **options: Any) -> None:
    """Fit a method on all of a dataset, and save the model.

    CONFIG is as for run. The same command resumes.
    """
    with display.progress_bars() as progress, keeping_traces():  # as `predict` will find them
        model = jfer.train(config, data, out=out, progress=progress, **options)
    click.echo("\n".join([*card_lines(model.card, model.task), f"Model: {out}"]))


def _check_out(file: Path, suffix: str, beside: Sequence[str]) -> None:
    if file.suffix.casefold() != suffix:
        raise JferError(f"{file} must end in {suffix}.")
    outputs.check_replaceable(file.parent, _PREDICTIONS, [file.name, *beside])


def _write(file: Path, content: bytes | str, beside: Mapping[str, bytes | str]) -> None:
    written = outputs.write_files(file.parent, _PREDICTIONS, {file.name: content, **beside})
    click.echo(f"Wrote {', '.join(map(str, written))}")


def _plot_name(embeddings: Path) -> str:
    return f"{embeddings.stem}-plot"


def _write_embeddings(file: Path, columns: Mapping[str, Any]) -> None:
    _write(file, npz_bytes(columns), embedding_pictures(_plot_name(file), columns))


def _show(columns: Mapping[str, Any], task: Task) -> None:
    leading = leading_columns(task, columns)
    hidden = task.plotted_columns().keys() - leading.keys()
    short = {key: name for key, name in leading.items() if name not in columns}
    display.table(
        {
            short.get(key, key): [rounded(value) for value in values]
            for key, values in columns.items()
            if key not in hidden and (values.dtype.kind != "U" or any(values))
        },
        [f"{len(hidden)} more {task.names_key} are not shown; --out writes all."] * bool(hidden),
    )


def _conclude(columns: Mapping[str, np.ndarray]) -> None:
    """Count the rows that have no answer. Only a problem is a failure of the command."""
    declined = sum(note.startswith(DECLINED) for note in columns["note"])
    unscored, total = np.count_nonzero(columns["problem"]), len(columns["path"])
    if declined:
        click.echo(
            f"{declined} of {total} are declined, being unlike the training data; see the column "
            "'note'. --no-decline answers for them, though not reliably.",
            err=True,
        )
    if unscored:
        click.echo(
            f"{unscored} of {total} could not be scored; see the column 'problem'.", err=True
        )
        sys.exit(_SOME_UNSCORED)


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
    help="Score each person in sliding windows of this length. --out then also saves a plot.",
)
@click.option(
    "--step", type=float, metavar="SECONDS", help="Between windows. By default, half of one."
)
@click.option("--fps", type=float, help="The frame rate, for a timeline of a folder of frames.")
@click.option("--scores", is_flag=True, help="Add the method's own scores, before calibration.")
@click.option(
    "--embeddings",
    type=Path,
    metavar="FILE.npz",
    help="Write each sample's embedding, and a plot of them.",
)
@click.option(
    "--decline/--no-decline",
    default=True,
    help="Whether to give no answer for samples that are too unlike the training data.",
)
@click.option("--method", type=Path, metavar="FILE.py", help="The file of your own method.")
@set_option
def predict(
    model: Path,
    files: tuple[str, ...],
    out: Path | None,
    pictures: Path | None,
    timeline: float | None,
    scores: bool,
    embeddings: Path | None,
    decline: bool,
    method: Path | None,
    overrides: dict[str, Any],
    **sliding: Any,
) -> None:
    """Label videos, images or whole folders with a saved model.

    MODEL may also be a ViT image classifier: its name on the model hub, or its folder. FILE may
    also be a manifest or an .npz file. A file that cannot be used gets a row with the reason, and
    the exit status is then 1. A sample that the model declines is no failure.
    """
    if timeline is None and any(value is not None for value in sliding.values()):
        raise JferError("--step and --fps are for a timeline. Add --timeline SECONDS.")
    if timeline is not None and pictures:
        raise JferError("--pictures is for whole clips, so it does not go with --timeline.")
    if out:
        _check_out(out, ".csv", [] if timeline is None else [f"{out.stem}.png"])
    if embeddings:
        _check_out(embeddings, ".npz", figure_names(_plot_name(embeddings)))
    loaded = jfer.load_model(model, method=method, overrides=overrides)
    with display.progress_bars(in_logs=False) as progress, keeping_traces():
        options: dict[str, Any] = {"scores": scores, "decline": decline, "progress": progress}
        options["embeddings"] = embeddings is not None
        if timeline is None:
            columns = loaded.predict(files, pictures=pictures, **options)
        else:
            columns = joined(
                [loaded.timeline(one, timeline, **options, **sliding) for one in files]
            )

    for caution in loaded.cautions:
        click.echo(caution, err=True)
    if embeddings:
        _write_embeddings(embeddings, columns)
        del columns[EMBEDDING]
    if out:
        plot = {}
        if timeline is not None:
            plot[f"{out.stem}.png"] = timeline_picture(columns, loaded.task)
        _write(out, csv_text(with_blanks(columns)), plot)
    else:
        _show(columns, loaded.task)
    _conclude(columns)
