"""A paragraph for a paper's methods section, from a run's records alone."""

import collections
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jfer.config import PROTOCOL_NAMES
from jfer.reports.coverage import coverage_notes
from jfer.reports.intervals import resampled_unit
from jfer.reports.paper import citations
from jfer.reports.paper.citations import Cited
from jfer.reports.paper.latex_text import escape
from jfer.reports.tables import markdown_escape
from jfer.tasks.task import Task

type _Phrases = Iterator[str | Cited]

_MOST_LISTED = 12
_MOST_REASONS = 4
_LIBRARIES = {
    **{"python": "Python", "flax": "Flax", "scikit-learn": "scikit-learn"},
    "opencv-contrib-python-headless": "OpenCV",
}
_CHOICE_NAMES = {"features": "the number of features", "epoch": "the epoch"}
_MEGC2019 = ({"casme2", "samm", "smic"}, ["negative", "positive", "surprise"], 442)


class Setup(NamedTuple):
    """What the paragraph needs to know beyond `metrics.json` and `run.json`.

    Attributes:
        sources: the layouts and the known datasets that the samples come from.
        samples: how many were used, for training or for testing.
        stage: what the data held, as in `Dataset`.
        yields: what the method computes from faces, as in `Extractor`.
        changed: the config keys that are not at their defaults.
    """

    sources: Sequence[str] = ()
    samples: int = 0
    stage: str = ""
    yields: str = ""
    changed: Sequence[str] = ()


def _listed(items: Sequence[str | Cited]) -> _Phrases:
    """`a, b and c`."""
    for place, item in enumerate(items):
        yield ("" if not place else " and " if place == len(items) - 1 else ", ")
        yield item


def _joined(items: Sequence[str]) -> str:
    more = [f"{len(items) - _MOST_LISTED} more"] * (len(items) > _MOST_LISTED)
    return "".join(map(str, _listed([*items[:_MOST_LISTED], *more])))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _data(task: type[Task], metrics: Mapping[str, Any], config: Any, setup: Setup) -> _Phrases:
    known = {*setup.sources, *metrics["per_dataset"]} & citations.DATASETS.keys()
    own = [name for name in metrics["per_dataset"] if name not in known]
    sources = [citations.DATASETS[name] for name in citations.dataset_order(known)]
    yield "The data were "
    yield from _listed([*sources, *own[:_MOST_LISTED]] or [f"the dataset “{metrics['data']}”"])
    benchmark = config.get("data.class_set")
    if (known, metrics[task.names_key], metrics["samples"]) == _MEGC2019:
        benchmark = "megc2019"
    if benchmark in citations.BENCHMARKS:
        yield from (", as in ", citations.BENCHMARKS[benchmark])
    subjects = f" of {_count(metrics['subjects'], 'subject')}" if metrics["subjects"] else ""
    yield f". We tested on {_count(metrics['samples'], 'sample')}{subjects}"
    if setup.samples > metrics["samples"]:
        yield f" and kept {setup.samples - metrics['samples']:,} others for training"
    yield f". The {task.names_key} were {_joined(metrics[task.names_key])}. "


def _exclusions(task: type[Task], metrics: Mapping[str, Any]) -> _Phrases:
    # The advice in brackets and after a semicolon is for the user, and not for the reader.
    reasons = (re.sub(r" \(.*|;.*", "", one["reason"]) for one in metrics["excluded"])
    counts = collections.Counter(reasons)
    if not counts:
        yield "No sample was left out. "
        return
    listed = [f"{count:,} because {reason}" for reason, count in counts.most_common(_MOST_REASONS)]
    if others := sum(count for _, count in counts.most_common()[_MOST_REASONS:]):
        listed.append(f"{others:,} for other reasons")
    yield f"We left out {_count(counts.total(), 'sample')}: {'; '.join(listed)}. "
    if "coverage" in metrics:
        yield from (f"{note} " for note in coverage_notes(metrics["coverage"], task)[:2])


def _method(metrics: Mapping[str, Any], config: Mapping[str, Any], setup: Setup) -> _Phrases:
    yield f"The method was {metrics['method']}"
    if metrics["method"] in citations.METHODS:
        yield from (", as jfer implements it ", citations.METHODS[metrics["method"]])
    if setup.stage in ("flow", "features"):
        yield f", starting from the {setup.stage} given with the data"
    elif setup.yields == "flow":
        yield from (", on ", citations.TVL1)
    elif setup.stage and config.get("descriptor.kind") == "lbp":
        yield from (", on ", citations.LBP_TOP)
    elif any("dinov2" in str(value) for key, value in config.items() if key.endswith("weights")):
        yield from (", with ", citations.DINOV2)
    yield ". "
    changed = [f"{key} = {json.dumps(config[key], ensure_ascii=False)}" for key in setup.changed]
    if setup.stage:
        yield f"Settings were the defaults{' except ' * bool(changed)}"
        yield from (*_listed(changed), ". ")


def _choices(task: type[Task], metrics: Mapping[str, Any]) -> list[str]:
    """What the folds' models ended with, as the range over the folds."""
    folds, choices = list(metrics["per_fold"].values()), []
    for key in folds[0]:
        values = [fold[key] for fold in folds if type(fold.get(key)) in (int, float)]
        if values and key not in ("train", "test", task.plain.key) and "inner" not in key:
            low, high = (f"{one:,}" if type(one) is int else f"{one:.3g}" for one in _ends(values))
            span = low if low == high else f"{low} to {high}"
            choices.append(f"{_CHOICE_NAMES.get(key, key)} ({span})")
    return choices


def _ends(values: Sequence[float]) -> tuple[float, float]:
    return min(values), max(values)


def _protocol(task: type[Task], metrics: Mapping[str, Any], config: Any) -> _Phrases:
    folds = f" cross-validation with {metrics['folds']} folds" if metrics["folds"] > 1 else ""
    if metrics["protocol"] == "none":
        yield "The model was tested as it is, with no training. "
    else:
        name = PROTOCOL_NAMES[metrics["protocol"]]
        yield f"We used {name}{folds}. " if folds else f"We used a {name}. "
    if metrics["leak_free"]:
        yield "Each model was fitted, and any of its settings chosen, on its training samples alone"
        if choices := _choices(task, metrics):
            yield f". The fitted models had these values: {_joined(choices)}"
        yield ". "
    elif metrics["leak_free"] is None:
        yield "What the model was trained on is not known, so it may have seen the test samples. "
    else:
        yield "The run is NOT leak-free: test samples took part in fitting, which inflates scores. "
    if metrics.get("adapted"):
        yield "Features were centred on each person's own unlabelled samples, also in testing. "
    if not metrics["subjects"]:
        yield "The data names no subjects, so one person may be in both training and test. "
    seed, seeds = config["seed"], config.get("seeds", 1)
    if seeds > 1:
        yield f"Scores are means over {seeds} seeds, {seed} to {seed + seeds - 1}. "
    else:
        yield f"There was one seed, {seed}. "
    pooled = "Predictions were pooled over the folds and scored once" if folds else "We scored"
    yield f"{pooled} by {_joined([metric.word for metric in task.pooled_metrics()])}, "
    unit = resampled_unit(metrics["subjects"])
    yield f"with 95% percentile intervals from a bootstrap over {unit}. "


def _software(record: Mapping[str, Any]) -> _Phrases:
    versions = record["versions"]
    yield f"The run began on {record.get('hardware', record['devices'])}, "
    yield f"with jfer {versions.get('jfer', '(version unknown)')}, "
    yield citations.JAX._replace(text=f"JAX {versions['jax']}")
    others = [f"{title} {versions[name]}" for name, title in _LIBRARIES.items() if name in versions]
    yield f", {_joined(others)}."


def _with_outer_spaces(escaped: Callable[[str], str], text: str) -> str:
    return " " * text.startswith(" ") + escaped(text) + " " * text.endswith(" ")


def _latex(phrase: str | Cited) -> str:
    if isinstance(phrase, Cited):
        return rf"{escape(phrase.text)}~\cite{{{','.join(phrase.keys)}}}"
    return _with_outer_spaces(escape, phrase)


def _markdown(phrase: str | Cited) -> str:
    """Citations are in Pandoc's form."""
    if isinstance(phrase, Cited):
        return f"{markdown_escape(phrase.text)} [{'; '.join(f'@{key}' for key in phrase.keys)}]"
    return _with_outer_spaces(markdown_escape, phrase)


def methods_files(
    task: type[Task],
    metrics: Mapping[str, Any],
    record: Mapping[str, Any],
    setup: Setup,
    remarks: Iterable[str] = (),
) -> dict[str, str]:
    """The paragraph as LaTeX and as Markdown, and its references, by their file names."""
    config = record["config"]
    phrases = [
        *_data(task, metrics, config, setup),
        *_exclusions(task, metrics),
        *_method(metrics, config, setup),
        *_protocol(task, metrics, config),
        *(f"{remark} " for remark in remarks),
        *_software(record),
    ]
    keys = [key for phrase in phrases if isinstance(phrase, Cited) for key in phrase.keys]
    return {
        "methods.tex": rf"{{\sloppy {''.join(map(_latex, phrases))}\par}}" + "\n",
        "methods.md": "".join(map(_markdown, phrases)) + "\n",
        "references.bib": citations.bibtex(keys),
    }
