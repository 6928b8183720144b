"""The data files that a user's function depends on, such as a table or a model's weights.

Python tells of every file that its own code opens. A library written in C tells of none, so the
files that the function's source names count too.
"""

import ast
import functools
import hashlib
import importlib.util
import os
import pathlib
import re
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from xxhash import xxh3_64

from beam_tfrec import storage

OpenedFile = tuple[str, str]
"""A path, and the digest of what was there: empty if nothing was."""

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_NOT_DATA = (*_INSTALLED, os.path.dirname(os.path.dirname(__file__)), "/proc/", "/sys/", "/dev/")
_MARKS_OF_A_MODEL = ("saved_model.pb", "config.json")
_LOGINS = ("token", ".netrc")
_EVENTS = {"open", "os.listdir", "os.scandir", "sqlite3.connect"}
_NAMES = (str, bytes, os.PathLike)
_OURS = ("beam_tfrec.", "apache_beam.")
_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
_ASKS_IF_IT_EXISTS = re.compile(r"\b(?:exists|isfile|is_file)\(")
_FILE_NAME = re.compile(r"/\w[\w-]*\.[A-Za-z]\w{0,11}$")

# By thread: the paths that it has opened while it is watched.
_watched: dict[int, dict[str, bool]] = {}


def is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED)


@contextmanager
def watch() -> Iterator[dict[str, bool]]:
    """Gathers the paths that are opened or listed, each with whether it is being written."""
    _install_hook()
    try:
        yield _watched.setdefault(threading.get_ident(), {})
    finally:
        _watched.pop(threading.get_ident(), None)


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_note_open)


def _note_open(event: str, arguments: tuple[object, ...]) -> None:
    if not _watched or event not in _EVENTS or not isinstance(name := arguments[0], _NAMES):
        return
    caller = sys._getframe(1).f_globals.get("__name__", "")
    own = _watched.get(threading.get_ident())
    # Imports list the folders of modules. Our own threads read ahead; any other may be the user's.
    if (event != "open" and "importlib" in caller) or (own is None and caller.startswith(_OURS)):
        return
    path = os.path.abspath(os.fsdecode(name))
    if path.endswith(".pyc") and "__pycache__" in path:
        path = importlib.util.source_from_cache(path)
    if path.startswith(_NOT_DATA) or os.path.basename(path) in _LOGINS:
        return
    flags = arguments[2] if event == "open" else 0
    is_written = isinstance(flags, int) and bool(flags & _WRITES)
    # As it is imported, PyTorch looks for its libraries in a hundred folders that do not exist.
    if not (is_written or os.path.exists(path)) and _is_importing_a_library():
        return
    for paths in [*_watched.values()] if own is None else [own]:
        paths[path] = paths.get(path, False) or is_written


def _is_importing_a_library() -> bool:
    """Within the user's code, which begins at the first frame of ours."""
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        if frame.f_globals.get("__name__", "").startswith(_OURS):
            break
        if frame.f_code.co_name == "<module>":
            return is_installed(frame.f_code.co_filename)
    return False


def named_in(source: str, file: str, values: Iterable[object]) -> Iterator[str]:
    """The files, and the folders of models, that a module's strings and global `values` name.

    A name is sought in the working folder, the module's, and the folders that other names are.
    """
    constants = (it.value for it in ast.walk(ast.parse(source)) if isinstance(it, ast.Constant))
    texts = (os.fspath(it) for it in (*constants, *values) if isinstance(it, str | pathlib.Path))
    names = {os.path.expanduser(it) for it in texts if it.strip("./") and "\0" not in it}

    def within(folders: Iterable[str]) -> set[str]:
        found = {os.path.abspath(os.path.join(it, name)) for it in folders for name in names}
        return {path for path in found if not path.startswith(_NOT_DATA)}

    folders = {os.getcwd(), os.path.dirname(file)}
    folders |= set(filter(os.path.isdir, within(folders)))
    may_be_absent = _ASKS_IF_IT_EXISTS.search(source)
    for path in within(folders):
        is_awaited = may_be_absent and _FILE_NAME.search(path) and not os.path.isdir(path)
        if os.path.isfile(path) or (is_awaited and os.path.isdir(os.path.dirname(path))):
            yield path
        elif any(os.path.isfile(os.path.join(path, it)) for it in _MARKS_OF_A_MODEL):
            yield from storage.walk(path)


def as_it_is(path: str) -> OpenedFile:
    if os.path.isdir(path):
        return path, xxh3_64(ascii(sorted(os.listdir(path))).encode()).hexdigest()
    found = storage.stat(path)
    return path, _digest(path, found.stamp) if found else ""


def are_unchanged(files: Iterable[OpenedFile]) -> bool:
    return all(as_it_is(path)[1] == digest for path, digest in files)


@functools.lru_cache(maxsize=1024)
def _digest(path: str, stamp: str) -> str:
    """Large weights are read once in a process, for as long as their stamp stays."""
    with storage.open_read(path) as file:
        return hashlib.file_digest(file, xxh3_64).hexdigest()
