"""Finding files: by folder, by pattern, and by a name that is nearly right."""

import difflib
import fnmatch
import glob
import os
import unicodedata
from collections.abc import Iterator

from beam_tfrec.errors import RunError
from beam_tfrec.storage import paths
from beam_tfrec.storage.local import what_is_at
from beam_tfrec.storage.reading import children, is_archive, is_in_archive, stat

_NEAR_MATCH_CANDIDATES = 5_000


def is_folder(path: str) -> bool:
    """Whether a path is a folder or an archive."""
    if is_archive(path):
        return True
    is_listed = paths.scheme(path) or is_in_archive(path)
    return bool(children(path, limit=1)) if is_listed else os.path.isdir(path)


def walk(folder: str, follow_links: bool = False) -> Iterator[str]:
    """Every file below a folder, in order of name. A link to a folder above is never followed."""
    for child in children(folder):
        path = paths.join(folder, child.name)
        if not child.is_folder:
            yield path
        elif follow_links or not os.path.islink(path):
            yield from walk(path, follow_links)


def expand(pattern: str) -> list[str]:
    """The files and folders that a pattern names. One that exists as written names only itself."""
    if stat(pattern) or is_folder(pattern):
        return [pattern]
    if not glob.has_magic(pattern):
        return []
    folder, last = paths.parent(pattern), paths.name(pattern)
    folders = expand(folder)
    if last == "**":
        return [found for top in folders for found in _folders_below(top)]
    return [
        paths.join(top, child.name)
        for top in folders
        for child in children(top)
        if child.name == last
        or (fnmatch.fnmatchcase(child.name, last) and not child.name.startswith("."))
    ]


def _folders_below(folder: str) -> Iterator[str]:
    yield folder
    for child in children(folder):
        path = paths.join(folder, child.name)
        if child.is_folder and not child.name.startswith(".") and not os.path.islink(path):
            yield from _folders_below(path)


def why_missing(path: str) -> str:
    """Why a path names no file, as a sentence to follow it and a colon."""
    kind = None if paths.scheme(path) else what_is_at(path)
    return f"it is {kind}, not a regular file." if kind else "there is no such file."


def near_match(path: str) -> str | None:
    """Another file that a missing path may have meant."""
    if not paths.scheme(path) and os.path.lexists(path):
        return None
    try:
        near = _near_match(path)
    except RunError:
        return None
    return None if near == path else near


def _near_match(path: str) -> str | None:
    folder, name = paths.parent(path), paths.name(path)
    if folder == path or folder.endswith(":/"):
        return None
    if not is_folder(folder):
        above = paths.join(paths.parent(folder), name)
        if stat(above):
            return above
        if (other := _near_match(folder)) is None:
            return None
        folder = other
    listed = children(folder, _NEAR_MATCH_CANDIDATES)
    names = {_folded(child.name): child.name for child in listed}
    wanted = _folded(name)
    stem = os.path.splitext(wanted)[0]
    found = [wanted] if wanted in names else [n for n in names if os.path.splitext(n)[0] == stem]
    if not found:
        for child in [child for child in listed if child.is_folder][:20]:
            if stat(below := paths.join(folder, child.name, name)):
                return below
        found = difflib.get_close_matches(wanted, names, n=1, cutoff=0.7)
    return paths.join(folder, names[found[0]]) if found else None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
