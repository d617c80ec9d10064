"""The modules and packages beside a user's file: finding those that it imports, and running them.

They are imported under a private package name, from the bytes that were hashed. So two folders
can each have a `helpers.py`, and an edit takes effect in the same process.
"""

import ast
import builtins
import dataclasses
import importlib.machinery
import importlib.util
import sys
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

type Sources = frozendict[str, bytes]
"""The content of Python files, by their path within one folder."""


def _imported_names(source: bytes) -> Iterator[str]:
    """The first part of each name in an import statement, wherever in the file it stands."""
    try:
        with warnings.catch_warnings(action="ignore"):  # running the file reports them
            tree = ast.parse(source)
    except SyntaxError:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from (alias.name.partition(".")[0] for alias in node.names)


def _is_installed(name: str) -> bool:
    if name in sys.stdlib_module_names:
        return True
    if name in sys.modules:
        return bool(getattr(sys.modules[name], "__file__", None))
    spec = importlib.util.find_spec(name)
    return bool(spec and spec.origin)


def _files_of(folder: Path, name: str) -> list[Path]:
    """The files that `import name` means in a script in this folder, by Python's own rules."""
    package, module = folder / name, folder / f"{name}.py"
    if not (package / "__init__.py").is_file():
        if module.is_file():
            return [module]
        if not package.is_dir() or _is_installed(name):
            return []
    return [
        file
        for file in package.rglob("*.py")
        # Not editors' lock files or `.ipynb_checkpoints`.
        if all(part.isidentifier() for part in file.relative_to(folder).with_suffix("").parts)
    ]


def find_neighbours(file: Path, source: bytes, folder: Path) -> Sources:
    """The files in `folder` that `file` imports, directly or not. A package counts whole."""
    found: dict[str, bytes] = {}
    seen = {"jfer", "__main__"}
    waiting = set(_imported_names(source)) - {file.stem}  # its own `optax.py` may import optax
    while waiting := waiting - seen:
        name = waiting.pop()
        seen.add(name)
        for path in _files_of(folder, name):
            content = path.read_bytes()
            found[path.relative_to(folder).as_posix()] = content
            waiting.update(_imported_names(content))
    return frozendict(found)


@dataclasses.dataclass(frozen=True, eq=False)
class Importer:
    """A finder and loader for `sys.meta_path` that serves the neighbours as parts of `package`."""

    package: str
    folder: Path
    sources: Sources

    def run(self, module: types.ModuleType, source: bytes) -> None:
        """Run a file's code, with import statements that prefer the neighbours."""
        if self.sources:
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(source, str(module.__file__), "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> types.ModuleType:
        first = name.partition(".")[0]
        if level or not any(path.startswith((f"{first}.py", f"{first}/")) for path in self.sources):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{first}"]

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        package, *parts = name.split(".")
        if package != self.package:
            return None
        stem, location = "/".join(parts), self.folder.joinpath(*parts)
        for path, inside in ((f"{stem}/__init__.py", [str(location)]), (f"{stem}.py", None)):
            if path in self.sources:
                return importlib.util.spec_from_file_location(
                    name,
                    self.folder / path,
                    loader=self,  # type: ignore[arg-type]
                    submodule_search_locations=inside,
                )
        if parts and not any(path.startswith(f"{stem}/") for path in self.sources):
            return None
        spec = importlib.machinery.ModuleSpec(name, None)  # a folder with no __init__.py
        spec.submodule_search_locations = [str(location)]
        return spec

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """Ask for an ordinary module."""

    def exec_module(self, module: types.ModuleType) -> None:
        path = Path(str(module.__file__)).relative_to(self.folder)
        self.run(module, self.sources[path.as_posix()])
