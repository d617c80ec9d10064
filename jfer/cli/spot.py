"""`jfer spot`."""

import sys
from pathlib import Path
from typing import Any

import click

import jfer
from jfer.cli.options import set_option
from jfer.errors import JferError
from jfer.media.annotations import KINDS
lazy from jfer.cli import display
lazy from jfer.deployment.spotting.batch import Events

_SOME_UNUSABLE = 1


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _summary(events: Events) -> str:
    kinds = events.columns["kind"].tolist()
    each = " and ".join(f"{kinds.count(kind):,} {kind}" for kind in KINDS)
    faces = _counted(sum(events.faces.values()), "face")
    recordings = _counted(len(events.faces), "recording")
    return f"{_counted(len(events), 'event')} ({each}) of {faces} in {recordings}."


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--out",
    type=Path,
    default="events.csv",
    show_default=True,
    metavar="FILE.csv",
    help="The table of events.",
)
@click.option(
    "--traces", type=Path, metavar="FILE.csv", help="Write each region's movement in each frame."
)
@click.option(
    "--pages", type=Path, metavar="DIR", help="Write a page of traces and key frames for each file."
)
@click.option(
    "--video", type=Path, metavar="DIR", help="Write each recording with its boxes and events."
)
@click.option("--elan", type=Path, metavar="DIR", help="Write each recording's events for ELAN.")
@click.option("--model", metavar="MODEL", help="Classify each event with this model.")
@click.option("--method", type=Path, metavar="FILE.py", help="The file of the model's own method.")
@click.option(
    "--no-decline", is_flag=True, help="Make the model answer even for unfamiliar events."
)
@click.option(
    "--threshold",
    type=float,
    metavar="SCORE",
    help="The least score of an event, in multiples of the noise. By default, 3.5.",
)
@click.option("--fps", type=float, help="The frame rate of folders of frames, or of slow motion.")
@set_option
def spot(
    files: tuple[str, ...], model: str | None, method: Path | None, no_decline: bool, **options: Any
) -> None:
    """Find each face's micro- and macro-expressions in whole recordings.

    FILE is a video, a folder of videos or a folder of frames. The same command resumes. A file
    that cannot be used is listed with the reason, and the exit status is then 1.
    """
    if model is None and (method or no_decline):
        raise JferError("--method and --no-decline are for a model. Add --model MODEL.")
    loaded = jfer.load_model(model, method=method) if model else None
    given = {key: value for key, value in options.items() if value is not None}
    with display.progress_bars(uses_devices=False) as progress:
        events = jfer.spot(files, model=loaded, decline=not no_decline, progress=progress, **given)

    for line in (*(loaded.cautions if loaded else ()), *events.notes):
        click.echo(line, err=True)
    if events.faces:
        written = (given.get(key) for key in ("out", "traces", "pages", "video", "elan"))
        click.echo(f"{_summary(events)}\nWrote {', '.join(map(str, filter(None, written)))}")
    for path, reason in events.problems.items():
        click.echo(f"{path} was not searched: {reason}.", err=True)
    if events.problems:
        sys.exit(_SOME_UNUSABLE)
