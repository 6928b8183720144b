"""The libraries that only some formats need.

They are not in a dataset's recipe, or installing one would decode every dataset again. Instead the
version goes into the hash of each row that met the format.
"""

import functools
import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import NamedTuple

from beam_tfrec.errors import Reject
from beam_tfrec.model import Rejection


class Extra(NamedTuple):
    """One of the package's extras: its name, the library that it installs, and its module."""

    name: str
    library: str
    module: str


# By format, which is also the note that its decoder leaves on a record.
EXTRAS = {
    "dicom": Extra("medical", "pydicom", "pydicom"),
    "heic": Extra("heif", "pillow-heif", "pillow_heif"),
    "video": Extra("video", "av", "av"),
}


def imported(format: str) -> ModuleType:
    extra = EXTRAS[format]
    if version(extra.library) is None:
        raise Reject(
            "unsupported_format",
            f"it is a {format.upper()} file, which needs the {extra.name} extra. "
            f'Install it: pip install "beam_tfrec[{extra.name}]"',
        )
    return importlib.import_module(extra.module)


@functools.cache
def version(library: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def installed(formats: Iterable[str] = EXTRAS) -> dict[str, str]:
    """The installed version of each library that one of these formats needs, by library."""
    libraries = [EXTRAS[name].library for name in formats if name in EXTRAS]
    return {library: found for library in libraries if (found := version(library))}


def stamps(notes: Iterable[str], rejection: Rejection | None) -> list[str]:
    """The versions of the extras that a row met, for its `source_hash`.

    A reject has no notes, but names a format that was at fault.
    """
    if rejection:
        notes = [format for format in EXTRAS if f" {format.upper()} " in rejection.detail]
        if " video " in rejection.detail:
            notes.append("video")
    return [f"{note} {version(EXTRAS[note].library)}" for note in notes if note in EXTRAS]
