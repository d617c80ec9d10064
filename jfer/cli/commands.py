"""Commands, their arguments and their exit statuses."""

import os
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import click

import jfer
from jfer.errors import JferError

_USER_ERROR = 2
_INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # The decoders' own messages would only repeat, less clearly, what jfer lists.
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
        try:
            return super().invoke(ctx)
        except (JferError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(_USER_ERROR)
        except KeyboardInterrupt:
            click.echo("Interrupted. The same command goes on from the last checkpoint.", err=True)
            sys.exit(_INTERRUPTED)


def _overrides(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    """Values are TOML; anything else is text, so that words need no quotes."""
    overrides = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise JferError(f"--set takes KEY=VALUE, such as train.epochs=50, not '{pair}'.")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text
    return overrides


_data = click.option(
    "--data", required=True, metavar="PATH", help="A manifest (CSV) or an .npz file."
)
_out = click.option(
    "--out",
    type=Path,
    metavar="DIR",
    help="The run's folder. By default, one under checkpoints/ that is named for the experiment.",
)
_set = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_overrides,
    help="Change a config key, as in train.epochs=50. May be repeated.",
)


@click.group("jfer", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jfer")
def main() -> None:
    """Facial expression and micro-expression recognition, with leak-free scores."""


def _evaluate(config: str, data: Any, out: Path | None, overrides: dict[str, Any]) -> None:
    from jfer.cli import display

    with display.progress_bars() as progress:
        result = jfer.evaluate(config, data, out=out, overrides=overrides, progress=progress)
    display.summary(result)


@main.command()
@click.argument("config")
@_data
@_out
@_set
def run(config: str, data: str, out: Path | None, overrides: dict[str, Any]) -> None:
    """Score a method on a dataset. The same command resumes.

    CONFIG is a TOML file or a preset: flow-autoencoder.
    """
    _evaluate(config, data, out, overrides)


@main.command()
@_out
def demo(out: Path | None) -> None:
    """Draw synthetic clips and score flow-autoencoder on them."""
    from jfer.data import synthetic

    click.echo("Drawing synthetic micro-expression clips.", err=True)
    with tempfile.TemporaryDirectory() as scratch:
        manifest = synthetic.write_dataset(Path(scratch, "synthetic"), synthetic.draw_dataset())
        dataset = jfer.load_dataset(manifest).noting(synthetic.NOTE)
        _evaluate("flow-autoencoder", dataset, out, {"train.epochs": 100})
