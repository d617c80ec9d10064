"""From a preset's name or a TOML file, plus overrides, to a method."""

import contextlib
import difflib
import itertools
import os
import pkgutil
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic

from jfer.config import flatten
from jfer.datasets.spellings import label_key
from jfer.errors import JferError
from jfer.methods.contract import Method
from jfer.methods.own import load_method

type ConfigLike = Method | Mapping[str, Any] | str | os.PathLike[str]

# Imported on demand, so that a run pays only for the libraries of its own method.
_METHODS = {
    "flow-autoencoder": "jfer.methods.flow.flow_autoencoder:FlowAutoencoder",
    "fisher-top": "jfer.methods.fisher_top:FisherTop",
    "cnn-lstm": "jfer.methods.cnn_lstm.method:CnnLstm",
    "au-bayes": "jfer.methods.au_bayes.method:AuBayes",
    "attribute-forest": "jfer.methods.attribute_forest.method:AttributeForest",
    "flow-ensemble": "jfer.methods.flow.flow_ensemble:FlowEnsemble",
    "flow-spotter": "jfer.methods.spotting.flow_spotter:FlowSpotter",
    "ststnet": "jfer.methods.flow.ststnet:Ststnet",
    "sssnet": "jfer.methods.flow.sssnet:Sssnet",
    "dino-probe": "jfer.methods.transformers.dino_probe:DinoProbe",
    "dino-finetune": "jfer.methods.transformers.dino_finetune:DinoFinetune",
    "hub-classifier": "jfer.methods.transformers.hub_classifier:HubClassifier",
}
# Where a method is put together otherwise for a task, with the same keys.
_VARIANTS = {
    ("flow-ensemble", "units"): "jfer.methods.flow.multi_target_ensemble:MultiTargetEnsemble",
    ("flow-ensemble", "values"): "jfer.methods.flow.multi_target_ensemble:MultiTargetEnsemble",
    ("au-bayes", "units"): "jfer.methods.au_bayes.detection:AuDetection",
}
_LARGEST_CONFIG_BYTES = 2**20


def presets() -> dict[str, Path]:
    """The shipped configs by name. They lie inside the package in a wheel, and beside it here."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {file.stem: file for file in sorted(folder.rglob("*.toml"))}


def is_built_in(method: str) -> bool:
    """Whether that value of the key `method` is one of jfer's own, and not a user's file."""
    return method in _METHODS


def _nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as nested tables."""
    root: dict[str, Any] = {}
    for key, value in flat.items():
        *tables, name = key.split(".")
        table = root
        for part in tables:
            table = table.setdefault(part, {})
            if not isinstance(table, dict):
                raise JferError(f"The config key '{key}' does not exist: '{part}' is not a table.")
        table[name] = value
    return root


def _suggest(word: str, known: list[str], kind: str) -> str:
    """A sentence with the nearest of the `known` names, or with all of them."""
    by_last_part = [name for name in known if name.split(".")[-1] == word.split(".")[-1]]
    close = difflib.get_close_matches(word, known, 1, cutoff=0.7) or by_last_part
    return f"Did you mean '{close[0]}'?" if close else f"The {kind} are: {', '.join(known)}."


def _read(config: str | os.PathLike[str]) -> dict[str, Any]:
    """The table of a preset, of a TOML file, or of a Python file that defines a method."""
    path = presets().get(str(config), Path(config))
    if not path.is_file():
        hint = _suggest(str(config), list(presets()), "presets")
        raise JferError(f"'{config}' is neither a preset nor a file. {hint}")
    if path.suffix == ".py":
        return {"method": str(path)}
    if path.stat().st_size > _LARGEST_CONFIG_BYTES:
        raise JferError(f"{path} is over 1 MiB, the limit for a config.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise JferError(f"{path} is not valid TOML: {error}.") from error
    method = str(table.get("method"))
    if method.endswith(".py"):
        table["method"] = str(path.parent / Path(method).expanduser())
    return table


def _table(config: ConfigLike) -> Mapping[str, Any]:
    if isinstance(config, Method):
        return config.model_dump()
    return config if isinstance(config, Mapping) else _read(config)


def split_sweep(config: ConfigLike) -> tuple[ConfigLike, dict[str, Any]]:
    """A config without its `sweep` table, and that table with dotted keys."""
    table = dict(_table(config))
    if "sweep" not in table:
        return config, {}
    grid = table.pop("sweep")
    if not isinstance(grid, Mapping):
        raise JferError("The config key 'sweep' must be a table of keys and their lists of values.")
    return table, flatten(grid)


def _key_at(location: Sequence[str | int], table: Any) -> str:
    """The dotted key of pydantic's `location`, in which an entry of `Pairs` is a number."""
    names = []
    for step, after in itertools.zip_longest(location, location[1:]):
        if isinstance(step, int) and isinstance(table, dict) and after == 1:  # a pair's value
            step = sorted(table)[step]
        if isinstance(step, str):
            names.append(step)
            table = table.get(step) if isinstance(table, dict) else None
    return ".".join(names)


def _explain(
    error: pydantic.ValidationError, method: type[Method], given: Mapping[str, Any]
) -> str:
    """The first of pydantic's problems, in terms of the key that the user wrote."""
    problem = error.errors()[0]
    key = _key_at(problem["loc"], _nest(given))
    if not key:
        return f"The config's keys do not fit together: {problem['ctx']['error']}."
    if problem["type"] != "extra_forbidden":
        key = next((name for name in given if key.startswith(f"{name}.")), key)  # a union's branch
        value = given.get(key, problem["input"])
        return f"The config key '{key}' cannot be {value!r}. {problem['msg']}."
    key = next((name for name in given if name.startswith(f"{key}.")), key)
    unset = ["data.same_people", "data.units", "data.values"]  # so they are not dumped
    known = [*flatten(method(method="").model_dump()), *unset]
    return f"The config key '{key}' does not exist. {_suggest(key, known, 'keys')}"


def _validated(method: type[Method], given: Mapping[str, Any]) -> Method:
    """The method with these keys. A choice among words, such as `Cosine`, may be in any case."""
    try:
        return method.model_validate(_nest(given))
    except pydantic.ValidationError as error:
        problems = (problem for problem in error.errors() if problem["type"] == "literal_error")
        keys = (_key_at(problem["loc"], _nest(given)) for problem in problems)
        plain = {key: label_key(given[key]) for key in keys if isinstance(given.get(key), str)}
        if plain:
            with contextlib.suppress(pydantic.ValidationError):
                return method.model_validate(_nest({**given, **plain}))
        raise JferError(_explain(error, method, given)) from error


def load_config(
    config: ConfigLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    own: type[Method] | None = None,
) -> Method:
    """Resolve a config, and check every key in it.

    Args:
        config: a preset's name, the path of a TOML file or of a Python file with a method, a
            mapping with such a file's keys, or a `Method`. A Python file is run.
        overrides: values to use instead, under dotted keys such as `train.epochs`.
        own: the class to use, whatever the key `method` says.

    Returns:
        The method, which is a frozen config with every default filled in.

    Raises:
        JferError: if a key does not exist or cannot have its value.

    Example:
        >>> load_config("flow-autoencoder", {"train.epochs": 50}).train.epochs
        50
    """
    table = _table(config)
    if "sweep" in table:
        raise JferError("This config has a [sweep] table, so it is for `jfer sweep`.")
    given = flatten(table) | flatten(overrides or {})

    name = str(given.get("method", ""))
    if own is None and isinstance(config, Method) and name == config.method:
        own = type(config)
    if own and not (name in _METHODS and own.__module__.startswith("jfer.")):
        method = own
    elif name.endswith(".py"):
        method, given["method"] = load_method(Path(name).expanduser()), Path(name).name
    elif name in _METHODS:
        task = str(given.get("task", "")).strip().casefold()
        method = pkgutil.resolve_name(_VARIANTS.get((name, task), _METHODS[name]))
    else:
        hint = _suggest(name, list(_METHODS), "methods")
        raise JferError(f"The config key 'method' must name a method, not '{name}'. {hint}")
    return _validated(method, given)
