"""Commands, their arguments and their exit statuses."""

import atexit
import copy
import gc
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import jfer
from jfer.cli.check import check
from jfer.cli.models import predict, train
from jfer.cli.options import (
    data_option,
    experiment_options,
    faces_option,
    key_values,
    out_option,
    set_option,
)
from jfer.cli.spot import spot
from jfer.errors import JferError
lazy from jfer.cli import display
lazy from jfer.datasets import synthetic
lazy from jfer.extraction.cache import PARTS, limit_bytes, stored_files, trim
lazy from jfer.parallel import cluster
lazy from jfer.runtime import cache_folder
lazy from jfer.studies import export
lazy from jfer.studies.paper import paper as write_paper

_USER_ERROR = 2
_INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # The decoders' own messages would only repeat, less clearly, what jfer lists.
        os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
        gc.set_threshold(100_000)  # importing and tracing make many objects, and little garbage
        atexit.register(gc.freeze)  # and collecting them at the end would take half a second
        try:
            return super().invoke(ctx)
        except (JferError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(_USER_ERROR)
        except KeyboardInterrupt:
            click.echo("Interrupted. The same command goes on from the last checkpoint.", err=True)
            sys.exit(_INTERRUPTED)


@click.group("jfer", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jfer")
def main() -> None:
    """Facial expression and micro-expression recognition, with leak-free scores."""


main.add_command(check)
main.add_command(predict)
main.add_command(spot)
main.add_command(train)


def _evaluate(config: str, data: Any, out: Path | None, **options: Any) -> None:
    with display.progress_bars() as progress:
        result = jfer.evaluate(config, data, out=out, progress=progress, **options)
    if cluster.is_leader():
        display.summary(result)


@main.command()
@experiment_options
@click.option(
    "--by",
    multiple=True,
    metavar="COLUMN",
    help="Also score each value of this column of the data, such as camera. May be repeated.",
)
@faces_option
@click.option(
    "--distributed",
    is_flag=True,
    help="Share the run among the tasks of srun, or the hosts of a TPU pod.",
)
@click.option(
    "--process",
    metavar="INDEX/COUNT",
    help="The same by hand, as in 0/2, with JAX_COORDINATOR_ADDRESS set.",
)
def run(
    config: str,
    data: str,
    out: Path | None,
    distributed: bool,
    process: str | None,
    **options: Any,
) -> None:
    """Score a method on a dataset. The same command resumes.

    CONFIG is a TOML file, the Python file of your own method, or a preset: flow-autoencoder,
    flow-ensemble, fisher-top, au-bayes, dino-probe, dino-finetune, flow-spotter, cnn-lstm,
    attribute-forest, and for CPUs cnn-lstm-small and attribute-forest-small.
    """
    if process and not re.fullmatch(r"\d{1,6}/\d{1,6}", process):
        raise JferError(f"--process takes INDEX/COUNT, such as 0/2, not '{process}'.")
    if distributed or process:
        jfer.join_cluster(*map(int, process.split("/") if process else ()))
    _evaluate(config, data, out, **options)


def _study(function: Callable[..., Any], config: str, data: Any, **options: Any) -> None:
    with display.progress_bars() as progress:
        result = function(config, data, progress=progress, **options)
    display.table_summary(result)


@main.command()
@experiment_options
@click.option(
    "--grid",
    multiple=True,
    metavar="KEY=[VALUE, ...]",
    callback=key_values,
    help="Try each of these values of a key, as in 'train.epochs=[50, 100]'. May be repeated.",
)
def sweep(config: str, data: str, **options: Any) -> None:
    """Score every combination of some config values.

    CONFIG is as for run, or has a [sweep] table, as the presets fisher-top-tables and
    flow-autoencoder-filters do. The same command resumes.
    """
    _study(jfer.sweep, config, data, **options)


@main.command()
@experiment_options
@click.option(
    "--levels",
    multiple=True,
    metavar="KIND=[LEVEL, ...]",
    callback=key_values,
    help="Test only these, as in 'occlusion=[0.1, 0.3]'. May be repeated. The kinds are "
    "occlusion, gaussian, salt-and-pepper and resolution.",
)
def robustness(config: str, data: str, **options: Any) -> None:
    """Fit on clean faces, and score on damaged ones.

    CONFIG is as for run. The test faces are covered, made noisy and shrunk, at several levels.
    The same command resumes.
    """
    _study(jfer.robustness, config, data, **options)


@main.command()
@click.argument("config")
@data_option
@click.option("--out", type=Path, required=True, metavar="FILE", help="An .npz or .mat file.")
@set_option
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def extract(config: str, data: str, out: Path, overrides: dict[str, Any], force: bool) -> None:
    """Save a method's label-free features or flows."""
    export.check_target(out, replace=force)
    with display.progress_bars() as progress:
        arrays = jfer.extract(config, data, overrides=overrides, progress=progress)
    export.check_target(out, replace=force)  # another command may have written it meanwhile
    export.write_arrays(out, arrays)
    display.export_summary(out, arrays)


@main.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option(
    "--score",
    metavar="KEY",
    help="The score to test, by its key in metrics.json. By default, the task's main one.",
)
@click.option(
    "--name",
    "names",
    multiple=True,
    metavar="TEXT",
    help="What the tables call a run. Give one for each, in their order.",
)
@out_option
def compare(runs: tuple[str, ...], **options: Any) -> None:
    """Put runs in one table, and test each against the first.

    RUN is a run's folder, or another tool's table with the columns id and predicted.
    """
    result = jfer.compare(*runs, **options)
    display.table(result.table(), result.notes)
    click.echo(f"Tables (.csv, .md, .tex) and plot: {result.folder}")


@main.command()
@click.argument("run")
@click.option("--out", type=Path, metavar="DIR", help="Where to write. By default, RUN/paper.")
@faces_option
def paper(run: str, **options: Any) -> None:
    """Write a run's tables, figures and methods paragraph.

    RUN is a finished run's folder; the data is not needed. Tables come as LaTeX, Markdown and CSV,
    and figures as PDF, PNG and CSV. The run's embeddings and its references come with them.
    """
    *files, record = write_paper(run, **options)
    display.paper_summary(files, record)


@main.command()
@click.option(
    "--clear", is_flag=True, help="Remove faces, features, compiled code and contact sheets."
)
def cache(clear: bool) -> None:
    """Show or clear the cache."""
    if clear:
        trim(cache_folder(), -1)
    click.echo(
        f"{cache_folder()} (JFER_CACHE_DIR), up to {limit_bytes() / 1e9:g} GB (JFER_CACHE_GB)"
    )
    for part in PARTS:
        sizes = [file.size for file in stored_files(cache_folder(), part)]
        click.echo(f"{part}: {len(sizes):,} files, {sum(sizes) / 1e6:,.1f} MB")


@main.command()
@out_option
@click.option("--noise", is_flag=True, help="Instead, show how a leak scores on random numbers.")
def demo(out: Path | None, noise: bool) -> None:
    """Draw synthetic clips and score flow-autoencoder on them."""
    if noise:
        dataset = jfer.load_dataset(synthetic.draw_noise()).noting(synthetic.NOISE_NOTE)
        grid = {"protocol.fit_on": ["train", "all"]}
        _study(jfer.sweep, "fisher-top", copy.replace(dataset, name="noise"), out=out, grid=grid)
        return
    click.echo("Drawing synthetic micro-expression clips.", err=True)
    with tempfile.TemporaryDirectory() as scratch:
        manifest = synthetic.write_dataset(Path(scratch, "synthetic"), synthetic.draw_dataset())
        dataset = jfer.load_dataset(manifest).noting(synthetic.NOTE)
        _evaluate("flow-autoencoder", dataset, out, overrides={"train.epochs": 25}, faces=False)
