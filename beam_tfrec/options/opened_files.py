"""The data files that a user's function depends on, such as a table or a model's weights.

Python tells of every file that its own code opens. A library written in C tells of none, so the
files that the function's source names count too.
"""

import ast
import functools
import importlib.util
import os
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from xxhash import xxh3_64

from beam_tfrec import storage

OpenedFile = tuple[str, str]
"""A path, and the digest of what was there: empty if nothing was."""

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_NOT_DATA = (*_INSTALLED, os.path.dirname(os.path.dirname(__file__)), "/proc/", "/sys/", "/dev/")
_MARKS_OF_A_MODEL = ("saved_model.pb", "config.json")
_BLOCK_BYTES = 1 << 20

_watching = threading.local()


def is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED)


@contextmanager
def watch() -> Iterator[dict[str, bool]]:
    """Gathers the paths that this thread opens, each with whether it was opened for writing."""
    _install_hook()
    paths: dict[str, bool] = {}
    _watching.paths = paths
    try:
        yield paths
    finally:
        _watching.paths = None


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_note_open)


def _note_open(event: str, arguments: tuple[object, ...]) -> None:
    if event != "open" or (paths := getattr(_watching, "paths", None)) is None:
        return
    name, _, flags = arguments
    if isinstance(name, str | bytes | os.PathLike) and isinstance(flags, int):
        path = os.path.abspath(os.fsdecode(name))
        if path.endswith(".pyc") and "__pycache__" in path:
            path = importlib.util.source_from_cache(path)
        if not path.startswith(_NOT_DATA):
            paths[path] = paths.get(path, False) or bool(flags & (os.O_WRONLY | os.O_RDWR))


def named_in(source: str, file: str) -> Iterator[str]:
    """The files, and the folders of models, that a module's strings name."""
    constants = (it.value for it in ast.walk(ast.parse(source)) if isinstance(it, ast.Constant))
    for text in {it for it in constants if isinstance(it, str) and it.strip("./")}:
        for folder in (os.getcwd(), os.path.dirname(file)):
            path = os.path.abspath(os.path.join(folder, os.path.expanduser(text)))
            if os.path.isfile(path) and not path.startswith(_NOT_DATA):
                yield path
            elif any(os.path.isfile(os.path.join(path, it)) for it in _MARKS_OF_A_MODEL):
                yield from storage.walk(path)


def as_it_is(path: str) -> OpenedFile:
    found = storage.stat(path)
    return path, _digest(path, found.stamp) if found else ""


def are_unchanged(files: Iterable[OpenedFile]) -> bool:
    return all(as_it_is(path)[1] == digest for path, digest in files)


@functools.lru_cache(maxsize=1024)
def _digest(path: str, stamp: str) -> str:
    """Large weights are read once in a process, for as long as their stamp stays."""
    hashed = xxh3_64()
    with storage.open_read(path) as file:
        while block := file.read(_BLOCK_BYTES):
            hashed.update(block)
    return hashed.hexdigest()
