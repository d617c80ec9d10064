"""Write docs/reference/ from the source: commands, config keys, the Python API, and rules.

python docs/site/reference.py [--check]
"""

import annotationlib
import ast
import functools
import inspect
import itertools
import json
import re
import sys
import textwrap
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click
import griffe
import pydantic

import jfer
from jfer.cli import main
from jfer.config import ExperimentSettings, flatten
from jfer.methods.presets import presets, split_sweep

FOLDER = Path(__file__).parents[1] / "reference"
BOUNDS = {"ge": "from", "gt": "above", "le": "up to", "lt": "below"}
RULES = {
    "Images": "media/images",
    "Videos": "media/videos",
    "Folders of frames": "media/frame_order",
    "Black frames": "media/black",
    "Key frames": "media/spans",
    "Tables": "datasets/tables/sheets",
    "Headers": "datasets/tables/headers",
    "Cells": "datasets/columns",
    "Boxes": "datasets/readers/boxes",
    "People": "datasets/people",
    "Action units and values": "datasets/targets",
    "Frames of coded clips": "datasets/readers/micro/coded_clips",
    "Coding sheets": "datasets/readers/micro/coded_datasets",
    "CASME 3": "datasets/readers/micro/casme3",
    "Corrections of CD6ME": "datasets/readers/micro/corrections",
    "AffectNet": "datasets/readers/wild/affectnet",
    "Cropped faces": "faces/cropping",
    "Following a head": "faces/following",
    "Keeping to one person": "faces/likeness",
    "Copies": "datasets/identity",
    "The audit": "evaluation/audit",
    "Inner fits of a sweep": "studies/inner_scores",
    "Checkpoints": "training/checkpoints",
    "Findings of a check": "studies/inspection",
}


def plain(text: str | None) -> str:
    """Text on one line, fit for a table's cell."""
    return " ".join((text or "").split()).replace("|", r"\|")


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "[Configs and commands](../config.md) says what all commands share."
    for name, command in sorted(main.commands.items()):
        context = click.Context(command, info_name=f"jfer {name}")
        yield f"## jfer {name}"
        yield f"```text\njfer {name} {' '.join(command.collect_usage_pieces(context))}\n```"
        yield inspect.cleandoc(command.help).replace("\b\n", "")
        helps = filter(None, (option.get_help_record(context) for option in command.params))
        yield table(["Option", "Meaning"], [[f"`{plain(a)}`", plain(b)] for a, b in helps if b])


@functools.cache
def field_docstrings(settings: type) -> dict[str, str]:
    """The docstring under each field that a class itself declares."""
    body = ast.parse(textwrap.dedent(inspect.getsource(settings))).body[0].body
    return {
        field.target.id: after.value.value
        for field, after in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def meaning(settings: type, name: str) -> str:
    ours = (base for base in settings.__mro__ if base.__module__.startswith("jfer"))
    return next(filter(None, (field_docstrings(base).get(name) for base in ours)), "")


def allowed(field: pydantic.fields.FieldInfo) -> str:
    """A field's choices, or its bounds."""
    hint = getattr(field.annotation, "__value__", field.annotation)
    if typing.get_origin(hint) is typing.Literal:
        return ", ".join(f"`{choice}`" for choice in typing.get_args(hint))
    bounds = (
        f"{word} {getattr(rule, key):,}"
        for rule in field.metadata
        for key, word in BOUNDS.items()
        if getattr(rule, key, None) is not None
    )
    return ", ".join(bounds)


def value_text(value: Any) -> str:
    """A value as `--set` takes it."""
    if value in (None, "", [], {}):
        return ""
    return f"`{plain(value if isinstance(value, str) else json.dumps(value))}`"


def key_rows(settings: pydantic.BaseModel, prefix: str = "") -> dict[str, list[str]]:
    """For each dotted key: its value, what it allows and what it means."""
    rows, values = {}, settings.model_dump(mode="json")
    for name, field in type(settings).model_fields.items():
        if isinstance(getattr(settings, name), pydantic.BaseModel):
            rows |= key_rows(getattr(settings, name), f"{prefix}{name}.")
        else:
            described = plain(meaning(type(settings), name))
            rows[prefix + name] = [value_text(values.get(name)), allowed(field), described]
    return rows


def key_table(rows: Mapping[str, list[str]]) -> str:
    unexplained = [key for key, row in rows.items() if not row[-1]]
    if unexplained and "--check" in sys.argv:
        sys.exit(f"Put a docstring under the fields of these keys: {', '.join(unexplained)}.")
    header = ["Key", "Default", "Allowed", "Meaning"]
    return table(header, [[f"`{key}`", *row] for key, row in rows.items()])


def summary(preset: str) -> str:
    """The first paragraph of the comment with which a preset's file opens."""
    lines = presets()[preset].read_text(encoding="utf-8").splitlines()
    return " ".join(line[2:] for line in itertools.takewhile(lambda s: s.startswith("# "), lines))


def differences(preset: str, base: jfer.Method) -> Iterator[str]:
    config, grid = split_sweep(preset)
    ours, theirs = (
        flatten(one.model_dump(mode="json")) for one in (jfer.load_config(config), base)
    )
    changed = {key: value for key, value in ours.items() if value != theirs.get(key)}
    for title, values in (("Value", changed), ("Swept values", grid)):
        if values:
            yield table(["Key", title], [[f"`{k}`", value_text(v)] for k, v in values.items()])


def keys() -> Iterator[str]:
    yield "# Config keys and presets"
    yield "Set a key [in a TOML file or with `--set`](../config.md#configs)."
    shared = key_rows(ExperimentSettings(method=""))
    yield from ("## All methods", key_table(shared))
    method_of = {name: jfer.load_config(split_sweep(name)[0]).method for name in presets()}
    for method in sorted(set(method_of.values())):
        base = jfer.load_config(method if method in method_of else {"method": method})
        rows = {key: row for key, row in key_rows(base).items() if row != shared.get(key)}
        del rows["method"]
        yield from (f"## {method}", summary(method) if method in method_of else "", key_table(rows))
        for preset in (name for name in method_of if method_of[name] == method != name):
            yield from (f"### {preset}", summary(preset), *differences(preset, base))


def docstring(member: Any) -> Iterator[str]:
    text = re.sub(r"^Example:$", "Examples:", inspect.getdoc(member) or "", flags=re.MULTILINE)
    for section in griffe.Docstring(text).parse(
        "google", warnings=False, returns_multiple_items=False, returns_named_value=False
    ):
        kind = section.kind.value
        if kind == "text":
            yield section.value
        elif kind == "examples":
            for part, content in section.value:
                yield content if part.value == "text" else f"```pycon\n{content}\n```"
        elif kind in ("parameters", "attributes"):
            title = "Argument" if kind == "parameters" else "Attribute"
            rows = [[f"`{one.name}`", plain(one.description)] for one in section.value]
            yield table([title, "Meaning"], rows)
        elif kind == "admonition":
            yield f"**{section.title}:** {section.value.description}"
        else:
            for one in section.value:
                error = f" `{one.annotation}`" if kind == "raises" else ""
                yield f"**{kind.capitalize()}{error}:** {plain(one.description)}"


def signature(name: str, member: Any) -> str:
    found = inspect.signature(member, annotation_format=annotationlib.Format.STRING)
    arguments = [one for one in found.parameters.values() if one.name not in ("self", "cls")]
    text = found.replace(parameters=arguments).format(max_width=80, quote_annotation_strings=False)
    text = re.sub(r"<(?:function|Pjit\w+ of <function) (\w+) at \w+>+", r"\1", text)
    return f"```text\n{name}{text}\n```"


def api_entry(name: str, member: Any) -> Iterator[str]:
    yield f"## {name}"
    if not inspect.isclass(member):
        yield from (signature(f"jfer.{name}", member), *docstring(member))
        return
    if name.startswith("models."):
        yield signature(f"jfer.{name}", member.__init__)
    yield from docstring(member)
    for key, value in list(vars(member).items()):
        value = getattr(value, "__func__", value)
        function = getattr(value, "fget", getattr(value, "func", value))
        is_public = key == "__call__" or not key.startswith(("_", "model_"))
        if is_public and inspect.isfunction(function) and function.__doc__:
            yield f"### {name}.{key.strip('_')}"
            yield from [signature(key, function)] * (function is value)
            yield from docstring(function)


def api() -> Iterator[str]:
    yield "# Python API"
    yield "[Using jfer from Python](../api.md) says what these names share."
    members = {name: getattr(jfer, name) for name in jfer.__all__ if name != "models"}
    members |= {f"models.{name}": getattr(jfer.models, name) for name in jfer.models.__all__}
    for name in sorted(members, key=str.casefold):
        yield from api_entry(name, members[name])


def rules() -> Iterator[str]:
    yield "# Rules and formats in detail"
    yield "Each section is the docstring of the module that holds the rule."
    for title, module in RULES.items():
        source = Path(jfer.__file__).parent / f"{module}.py"
        yield f"## {title}"
        yield ast.get_docstring(ast.parse(source.read_text(encoding="utf-8")))


if __name__ == "__main__":
    for page in (commands, keys, api, rules):
        file = FOLDER / f"{page.__name__}.md"
        parts = ["<!-- Generated by docs/site/reference.py. Edit the source instead. -->", *page()]
        content = "\n\n".join(filter(None, parts)) + "\n"
        if "--check" not in sys.argv:
            file.write_text(content, encoding="utf-8")
        elif file.read_text(encoding="utf-8") != content:
            sys.exit(f"{file} is out of date. Run: python docs/site/reference.py")
