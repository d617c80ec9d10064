"""Outside `tasks/`, no code names a metric or branches on the task."""

import ast
import re

import pytest
from helpers import ROOT

from jfer.tasks.registry import TASKS

PACKAGE = ROOT / "jfer"
METRICS = {metric.key for task in TASKS.values() for metric in task.metrics}
NAMES_A_METRIC = re.compile(rf"(?<![a-z0-9])({'|'.join(METRICS)})(?![a-z0-9])", re.IGNORECASE)
# The documented key of `details`, and the fields beside it in the saved models of jfer 0.2.1.
ALLOWED = re.compile(r"\binner_(uf1|f1|accuracy)\b")


def is_docstring(node):
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def nodes(tree):
    if not is_docstring(tree):
        yield tree
        for child in ast.iter_child_nodes(tree):
            yield from nodes(child)


def is_task(node):
    is_name = isinstance(node, ast.Constant) and node.value in TASKS
    classes = {task.__name__ for task in TASKS.values()}
    return is_name or (isinstance(node, ast.Name) and node.id in classes)


def breaches(source):
    for node in nodes(ast.parse(source)):
        words = " ".join(value for _, value in ast.iter_fields(node) if isinstance(value, str))
        if NAMES_A_METRIC.search(ALLOWED.sub("", words)):
            yield f"{node.lineno}: {words}"
        match node:
            case ast.Compare(left=left, comparators=others) if any(map(is_task, [left, *others])):
                yield f"{node.lineno}: a branch on the task"
            case ast.Call(func=ast.Name(id="isinstance" | "issubclass"), args=[_, kind]):
                yield from [f"{node.lineno}: a branch on the task"] * is_task(kind)
            case ast.MatchValue(value=value) | ast.MatchClass(cls=value) if is_task(value):
                yield f"{node.lineno}: a branch on the task"


@pytest.mark.parametrize(
    "source",
    ["x['uf1']", "best_uar = 1", "f(y='Accuracy')", "task == 'classes'", "isinstance(t, Classes)"],
)
def test_a_breach_is_seen(source):
    assert list(breaches(source))


def test_no_code_outside_tasks_names_a_metric_or_branches_on_the_task():
    files = [file for file in PACKAGE.rglob("*.*") if not file.is_relative_to(PACKAGE / "tasks")]
    files.remove(PACKAGE / "__init__.py")  # it exports uf1 and uar
    found = []
    for file in files:
        if file.suffix == ".py":
            found += [f"{file}:{one}" for one in breaches(file.read_text(encoding="utf-8"))]
        elif file.suffix == ".jinja":
            names = NAMES_A_METRIC.findall(file.read_text(encoding="utf-8"))
            found += [f"{file}: {name}" for name in names]
    assert not found, "\n".join(found)
