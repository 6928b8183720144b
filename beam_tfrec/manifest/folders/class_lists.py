"""The small files that say what the values in masks mean."""

import re
from contextlib import suppress
from typing import NamedTuple

from beam_tfrec.errors import UsageError
from beam_tfrec.manifest import names
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.color_table import read_colors
from beam_tfrec.manifest.folders.reading import CLASS_LIST
from beam_tfrec.manifest.folders.survey import START_BYTES, Survey
from beam_tfrec.manifest.parts import ManifestNotes
from beam_tfrec.manifest.text import whole_text
from beam_tfrec.storage import paths

_MOST_TRIED = 20
# The header of the table of pixel values that Roboflow writes.
_VALUES_HEADER = re.compile(rb"\W*pixel value\s*,\s*class", re.IGNORECASE)
_VALUE_LINE = re.compile(r"^\s*(\d{1,5})\s*,\s*(\S.*?)\s*$", re.MULTILINE)


class ClassLists(NamedTuple):
    """The files that name the classes of masks, with their roles, and what those files say."""

    claims: dict[str, str]
    notes: ManifestNotes


def none() -> ClassLists:
    return ClassLists({}, ManifestNotes())


def for_masks(listing: Survey) -> ClassLists:
    found = none()
    files = [
        file for file in listing.files(".csv", ".txt") if not names.is_document(paths.name(file))
    ]
    for path in sorted(files, key=lambda file: file.count("/"))[:_MOST_TRIED]:
        if _VALUES_HEADER.match(start := listing.start_of(path)):
            lines = _VALUE_LINE.findall(whole_text(path, listing.options))
            found.notes.categories |= {int(value): normal(name) for value, name in lines}
            found.claims[path] = CLASS_LIST
        elif len(start) < START_BYTES and not listing.index.count(names.stem(paths.name(path))):
            with suppress(UsageError):
                colors = read_colors(path)
                if len(colors) > 1 and not any(listing.index.count(color.name) for color in colors):
                    found.notes.color_table = found.notes.color_table or path
                    found.claims[path] = CLASS_LIST
    return found
