"""The options that several commands share."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from jfer.errors import JferError


def key_values(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    """Values are TOML; anything else is text, so that words need no quotes."""
    overrides = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise JferError(f"{option.opts[0]} takes {option.make_metavar(context)}, not '{pair}'.")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text
    return overrides


data_option = click.option(
    "--data", required=True, metavar="PATH", help="A dataset's folder, a manifest or an .npz file."
)
out_option = click.option(
    "--out",
    type=Path,
    metavar="DIR",
    help="The folder for results. By default, one under checkpoints/ named for the experiment.",
)
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=key_values,
    help="Change a config key, as in train.epochs=50. May be repeated.",
)
faces_option = click.option(
    "--no-faces",
    "faces",
    flag_value=False,
    default=True,
    help="Put no picture of a face in the results.",
)


def experiment_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command CONFIG, `--data`, `--out` and `--set`."""
    return click.argument("config")(data_option(out_option(set_option(command))))
