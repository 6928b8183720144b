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
# As Roboflow writes it.
_VALUES_HEADER = re.compile(rb"\W*pixel value\s*,\s*class", re.IGNORECASE)
_VALUE_LINE = re.compile(r"^\s*(\d{1,5})\s*,\s*(\S.*?)\s*$", re.MULTILINE)


class ClassLists(NamedTuple):
    claims: dict[str, str]
    notes: ManifestNotes


def none() -> ClassLists:
    return ClassLists({}, ManifestNotes())


def for_masks(survey: Survey) -> ClassLists:
    found = none()
    files = [it for it in survey.files(".csv", ".txt") if not names.is_document(paths.name(it))]
    for path in sorted(files, key=lambda it: it.count("/"))[:_MOST_TRIED]:
        if _VALUES_HEADER.match(start := survey.start_of(path)):
            lines = _VALUE_LINE.findall(whole_text(path, survey.options))
            found.notes.categories |= {int(value): normal(name) for value, name in lines}
            found.claims[path] = CLASS_LIST
        elif len(start) < START_BYTES and not survey.index.count(names.stem(paths.name(path))):
            with suppress(UsageError):
                colors = read_colors(path)
                if len(colors) > 1 and not any(survey.index.count(it.name) for it in colors):
                    found.notes.color_table = found.notes.color_table or path
                    found.claims[path] = CLASS_LIST
    return found
