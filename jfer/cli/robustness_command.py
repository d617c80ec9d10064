"""`jfer robustness`."""

from pathlib import Path
from typing import Any

import click

import jfer
from jfer.cli.options import data_option, key_values, out_option, set_option
lazy from jfer.cli import display


@click.command()
@click.argument("config")
@data_option
@out_option
@set_option
@click.option(
    "--levels",
    multiple=True,
    metavar="KIND=[LEVEL, ...]",
    callback=key_values,
    help="Test only these, as in 'occlusion=[0.1, 0.3]'. May be repeated. The kinds are "
    "occlusion, gaussian, salt-and-pepper and resolution.",
)
def robustness(config: str, data: str, out: Path | None, **options: Any) -> None:
    """Fit on clean faces, and score on damaged ones.

    CONFIG is as for run. The test faces are covered, made noisy and shrunk, at several levels.
    The same command resumes.
    """
    with display.progress_bars() as progress:
        result = jfer.robustness(config, data, out=out, progress=progress, **options)
    display.table_summary(result)
