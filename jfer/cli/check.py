"""`jfer check`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

lazy from jfer.cli import display
lazy from jfer.config import PROTOCOL_NAMES, DataSettings, FaceSettings
lazy from jfer.datasets.loading import refuse_faults
lazy from jfer.studies.inspection import inspect_dataset

_MOST_SUBJECTS = 200


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _subject_table(summary: Mapping[str, Any]) -> Iterator[str]:
    classes, subjects = list(summary["classes"]), summary["per_subject"]
    rows = [["Subject", *classes, "all"]] + [
        [subject, *(str(counts.get(name, "-")) for name in classes), str(sum(counts.values()))]
        for subject, counts in list(subjects.items())[:_MOST_SUBJECTS]
    ]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths, strict=True)])
    if len(subjects) > _MOST_SUBJECTS:
        yield f"--json lists {len(subjects) - _MOST_SUBJECTS:,} more subjects."


def _lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """The long lists come first, so that the totals are what stays on the screen."""
    if summary["subjects"] and summary["classes"]:
        yield from (*_subject_table(summary), "")
    if summary["problems"]:
        yield from (*summary["problems"], "")
    subjects = f" of {summary['subjects']:,} subjects" if summary["subjects"] else ""
    yield f"{summary['name']}: {summary['samples']:,} samples{subjects}"
    yield f"Classes: {_listed(summary['classes']) or 'none'}"
    for name, counts in summary["class_sets"].items():
        yield f"Class set {name}: {sum(counts.values()):,} samples ({_listed(counts)})"
    if summary["units"]:
        yield f"Action units: {_listed(summary['units'])}"
    if summary["sources"]:
        yield f"Datasets: {_listed(summary['sources'])}"
    if summary["splits"]:
        yield f"Split: {_listed(summary['splits'])}"
    if summary["protocol"]:
        yield f"Protocol: {PROTOCOL_NAMES[summary['protocol']]}"
    sheets = summary["contact_sheets"]
    if sheets:
        cropped = f", {summary['cropped']:,} taken as cropped already" if summary["cropped"] else ""
        rest = "; --all decodes the rest" if summary["decoded"] < summary["samples"] else ""
        yield f"Decoded: {summary['decoded']:,} samples{cropped}{rest}"
        yield f"Contact sheet: {sheets[0]}" + (f" (of {len(sheets)} pages)" if sheets[1:] else "")
    count = len(summary["problems"])
    yield f"Problems: {count:,}, listed above" if count else "Problems: none"


@click.command()
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--all", "everything", is_flag=True, help="Decode and draw every sample, not 600.")
@click.option(
    "--out", type=Path, metavar="DIR", help="For the contact sheet. By default, the cache."
)
@click.option("--class-set", default="all", metavar="NAME", help="As the key data.class_set.")
@click.option("--values", default="", metavar="NAME,...", help="As data.values.")
@click.option("--subject-pattern", default="", metavar="REGEX", help="As data.subject_pattern.")
@click.option("--same-people", type=bool, metavar="true|false", help="As data.same_people.")
@click.option(
    "--detector",
    type=click.Choice(["auto", "haar", "yunet", "none"]),
    default="auto",
    help="As face.detector.",
)
@click.option("--yunet-file", default="", metavar="FILE", help="As face.yunet_file.")
@click.option("--realign", is_flag=True, help="As face.realign.")
def check(
    path: str,
    as_json: bool,
    everything: bool,
    out: Path | None,
    class_set: str,
    values: str,
    subject_pattern: str,
    same_people: bool | None,
    **face: Any,
) -> None:
    """Say what a dataset holds and what is wrong with it.

    PATH is a dataset's folder, a manifest or an .npz file.
    """
    data = DataSettings(
        class_set=class_set,
        values=tuple(filter(None, values.split(","))),
        subject_pattern=subject_pattern,
        same_people=same_people,
    )
    with display.progress_bars(uses_devices=False) as progress:
        found = inspect_dataset(
            path, data, FaceSettings(**face), everything=everything, out=out, progress=progress
        )
    click.echo(json.dumps(found.summary, indent=2) if as_json else "\n".join(_lines(found.summary)))
    refuse_faults(found.faults[:1])
