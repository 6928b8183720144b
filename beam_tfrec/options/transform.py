"""Users' code, as --transform and --batch-transform name it, in a form that travels to workers."""

import functools
import hashlib
import importlib.util
import inspect
import os
import sys
import types
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

_MOST_LOADED = 4
# The loaded functions, by their Transform's `token`, the latest last.
_loaded: dict[str, Any] = {}


@dataclass(frozen=True)
class Transform:
    """A function or a model handler: either `given` as an object, or named in a module.

    A module's source is carried along, so what runs is what `digest` describes.
    """

    name: str
    source: str = field(default="", repr=False)
    file: str = field(default="", repr=False)
    given: Any = field(default=None, repr=False, compare=False)
    yields: bool = False
    """Whether the function is a generator, which gives a record for each value."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex, repr=False, compare=False)
    """An id that is new for each build, so that a process which builds twice runs the module
    twice.
    """

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out `given`: it may hold weights, and every step has the options.

        See `receive`.
        """
        return vars(self) | {"given": None}

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()

    @property
    def is_loaded(self) -> bool:
        return self.token in _loaded

    def receive(self, function: object) -> None:
        """Gives this process the object, which travels once and apart from the options."""
        _loaded[self.token] = function
        for token in list(_loaded)[:-_MOST_LOADED]:
            _loaded.pop(token, None)

    def load(self) -> Any:
        """The function or handler, from its module if need be. Raises whatever the module does."""
        if self.given is not None:
            return self.given
        if not self.is_loaded:
            assert self.file, f"{self.name} was not sent to this step"
            self.receive(_run_module(self.name, self.source, self.file))
        return _loaded[self.token]


def transform(value: object) -> Transform:
    if callable(value):
        return replace(given_transform(value), yields=_yields(value))
    found = named_transform(str(value))
    return replace(found, yields=_is_a_generator(found.name, found.source, found.file))


def given_transform(value: Any) -> Transform:
    name = getattr(value, "__qualname__", type(value).__name__)
    return Transform(f"{getattr(value, '__module__', '')}:{name}", given=value)


def named_transform(name: str) -> Transform:
    """Reads the module of module:name, without running it. Raises ValueError."""
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise ValueError("expected module:function, as in preprocess:sharpen")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        with open(file := _find(module), "rb") as opened:
            source = importlib.util.decode_source(opened.read())
        compile(source, file, "exec")
    except Exception as error:
        raise ValueError(f"it cannot be loaded: {type(error).__name__}: {error}") from error
    return Transform(name, source, file)


@functools.lru_cache(_MOST_LOADED)
def _is_a_generator(name: str, source: str, file: str) -> bool:
    """Whether the function yields.

    The job's graph depends on that, so the launcher has to run the module.
    """
    try:
        function = _run_module(name, source, file)
    except Exception as error:
        raise ValueError(f"it cannot be loaded: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise ValueError(f"{name.rpartition(':')[2]} is not a function")
    return _yields(function)


def _yields(function: Any) -> bool:
    ways = (function, inspect.unwrap(function), type(function).__call__)
    return any(map(inspect.isgeneratorfunction, ways))


def _find(module: str) -> str:
    if module.endswith(".py"):
        return os.path.abspath(module)
    importlib.invalidate_caches()
    spec = importlib.util.find_spec(module)
    if spec is None or not (spec.origin or "").endswith(".py"):
        raise ModuleNotFoundError(
            f"there is no Python module {module} in this folder or on PYTHONPATH"
        )
    return str(spec.origin)


def _run_module(name: str, source: str, file: str) -> Any:
    """Runs the module, and returns the value that `name` names in it."""
    module_name, _, attribute = name.rpartition(":")
    module = types.ModuleType(f"_transform_{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    module.__file__ = file
    module.__package__ = _package_of(module_name, file)
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec"), module.__dict__)
    return functools.reduce(getattr, attribute.split("."), module)


def _package_of(module: str, file: str) -> str:
    if module.endswith(".py"):
        return ""
    return module if file.endswith("__init__.py") else module.rpartition(".")[0]
