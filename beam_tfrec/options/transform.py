"""The user's --transform function, in a form that travels to workers."""

import ast
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

from beam_tfrec.model.plain import Plain
from beam_tfrec.options import opened_files
from beam_tfrec.options.opened_files import OpenedFile

Function = Callable[[Plain], object]

MOST_SHARED_FILES = 64
# No file has this digest, so nothing is reused.
_TOO_MANY = ("/", "too many files")
_loaded: dict[tuple[str, str, str], "LoadedFunction"] = {}


@dataclass(frozen=True)
class Transform:
    """The module's source is carried along, so what runs is what `digest` describes."""

    name: str
    digest: str
    source: str = field(default="", repr=False)
    file: str = field(default="", repr=False)
    given: Function | None = field(default=None, repr=False)
    yields: bool = False
    """It is a generator, which gives a record for each value."""

    def loaded(self) -> "LoadedFunction":
        return (
            LoadedFunction(self.given) if self.given else _load(self.name, self.source, self.file)
        )

    def digest_with_imports(self) -> str:
        """Of its module and the user's own modules that it imports. It must have been loaded."""
        digest, package = hashlib.sha256(self.source.encode()), self.name.rpartition(":")[0]
        own = _own_files(self.source, _package_of(package, self.file), {self.file})
        for helper in sorted(own - {self.file}):
            digest.update(_read(helper).encode())
        return digest.hexdigest()


@dataclass
class LoadedFunction:
    """The function in one process, and the data files that it may be holding in memory."""

    function: Function
    opened: dict[str, str] = field(default_factory=dict)
    """The digest of each when it was first read."""
    written: set[str] = field(default_factory=set)
    """Logs and caches, which are no input."""
    globals: list[object] = field(default_factory=list)
    """The values of its module, among which a model may be."""

    def note(self, paths: Mapping[str, bool]) -> None:
        self.written.update(path for path, is_written in paths.items() if is_written)
        for path in paths:
            if path in self.written:
                self.opened.pop(path, None)
            elif path not in self.opened and len(self.opened) <= MOST_SHARED_FILES:
                self.opened[path] = opened_files.as_it_is(path)[1]

    def files(self) -> list[OpenedFile]:
        return [_TOO_MANY] if len(self.opened) > MOST_SHARED_FILES else [*self.opened.items()]


def transform(value: object) -> Transform:
    if callable(value):
        return replace(given_transform(value), yields=_yields(value))
    file, source = find_source(name := str(value))
    found = Transform(name, "", source, file)
    try:
        function = found.loaded().function
    except Exception as error:
        raise ValueError(f"it cannot be loaded: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise ValueError(f"{name.rpartition(':')[2]} is not a function")
    return replace(found, digest=found.digest_with_imports(), yields=_yields(function))


def given_transform(value: Any) -> Transform:
    """What a closure or a notebook's function depends on cannot be seen, so nothing is reused."""
    name = f"{value.__module__}:{getattr(value, '__qualname__', type(value).__name__)}"
    return Transform(name, os.urandom(16).hex(), given=value)


def find_source(name: str) -> tuple[str, str]:
    """The file of module:name, and its text. Raises ValueError."""
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise ValueError("expected module:function, as in preprocess:sharpen")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        compile(source := _read(file := _find(module)), file, "exec")
    except Exception as error:
        raise ValueError(f"it cannot be loaded: {type(error).__name__}: {error}") from error
    return file, source


def _yields(function: Function) -> bool:
    ways = (function, inspect.unwrap(function), type(function).__call__)
    return any(map(inspect.isgeneratorfunction, ways))


def _find(module: str) -> str:
    if module.endswith(".py"):
        return os.path.abspath(module)
    importlib.invalidate_caches()
    spec = importlib.util.find_spec(module)
    if spec is None or not (spec.origin or "").endswith(".py"):
        raise ModuleNotFoundError(f"no Python module {module} in this folder or on PYTHONPATH")
    return str(spec.origin)


def _load(name: str, source: str, file: str) -> LoadedFunction:
    """Once in a process, unless a file that it has read changes."""
    loaded = _loaded.get((name, source, file))
    if not (loaded and opened_files.are_unchanged(loaded.opened.items())):
        with opened_files.watch() as paths:
            module = _execute(name, source, file)
        loaded = LoadedFunction(
            functools.reduce(getattr, name.rpartition(":")[2].split("."), cast(Any, module))
        )
        values = [it for key, it in vars(module).items() if not key.startswith("__")]
        loaded.globals = values
        own = _own_files(source, _package_of(name.rpartition(":")[0], file), {file})
        for path in sorted(own):
            named = opened_files.named_in(source if path == file else _read(path), path, values)
            loaded.note(dict.fromkeys(sorted(named), False))
        # The modules themselves count in the digest, wherever they lie.
        loaded.note({path: it for path, it in paths.items() if path not in own})
        _loaded[name, source, file] = loaded
    return loaded


def _execute(name: str, source: str, file: str) -> types.ModuleType:
    module_name = name.rpartition(":")[0]
    module = types.ModuleType(f"_transform_{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    module.__file__ = file
    module.__package__ = _package_of(module_name, file)
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec"), module.__dict__)
    return module


def _package_of(module: str, file: str) -> str:
    if module.endswith(".py"):
        return ""
    return module if file.endswith("__init__.py") else module.rpartition(".")[0]


def _own_files(source: str, package: str, found: set[str]) -> set[str]:
    """The files of the user's own modules that a loaded module imports, however indirectly."""
    for name in _imports(ast.parse(source), package):
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        if file.endswith(".py") and file not in found and not opened_files.is_installed(file):
            found.add(file)
            _own_files(_read(file), _package_of(name, file), found)
    return found


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    """Read from the source, since an imported constant does not know its module."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield from (alias.name, alias.name.partition(".")[0])
    elif isinstance(node, ast.ImportFrom):
        with suppress(ImportError):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
    elif not isinstance(node, ast.FunctionDef | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, package)


def _read(file: str) -> str:
    with open(file, "rb") as opened:
        return importlib.util.decode_source(opened.read())
