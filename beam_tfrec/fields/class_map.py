"""--map-classes: renames, merges and drops the classes of labels, objects and masks."""

import csv
import functools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from beam_tfrec import storage
from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.fields.class_ids import ClassIds
from beam_tfrec.limits import MAX_CLASSES
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.manifest.color_table import read_colors
from beam_tfrec.manifest.text import lines_in
from beam_tfrec.model import Label
from beam_tfrec.options import Options

_NOUN = r"([_ ]?(label|class|name|id))*"
_HEADER = re.compile(rf"(old|from|original|source){_NOUN},(new|to|target|mapped){_NOUN}")


class ClassMap(NamedTuple):
    """The contents of a --map-classes file: each class's new name, and the line that gives it."""

    new: dict[str, str]
    """New names by old name. An empty one drops the class. A new name is not looked up again."""
    lines: dict[str, int]

    @property
    def hash(self) -> str:
        return xxh3_64_hexdigest(ascii(sorted(self.new.items())).encode())

    def label(self, old: Label) -> Label | None:
        if (new := self.new.get(str(old))) is None:
            return old
        whole = cells.as_whole(new) if isinstance(old, int) else None
        return new or None if whole is None else whole

    def names(self, old: Iterable[str]) -> list[str]:
        """The new names of these classes, in the same order and without repeats."""
        return list(filter(None, dict.fromkeys(self.new.get(name, name) for name in old)))

    def renumbered(
        self, old: Mapping[int, str], known: ClassIds
    ) -> tuple[ClassIds, dict[int, int | None]]:
        """The new classes of objects or masks, and what each old id becomes.

        `known` has the classes with ids already. Classes that are only numbers keep them.
        """
        names = self.names(name for _, name in sorted(old.items()))
        if all(name == str(number) for number, name in old.items()) and all(
            map(str.isdecimal, names)
        ):
            table = ClassIds({int(name): name for name in sorted(names, key=int)})
        else:
            table = known if known.file else known.with_names(names, 0 if 0 in old else 1)
        if lacking := [name for name in names if name not in table.ids]:
            raise UsageError(
                f"--map-classes maps to the class {quoted(lacking[0])}, which is not in --classes."
            )
        return table, {
            number: table.ids.get(self.new.get(name, name)) for number, name in old.items()
        }


def listed_classes(notes: ManifestNotes, options: Options) -> set[str]:
    """The classes that the inputs list, whether or not a row has them."""
    listed = (name for names in notes.class_lists.values() for name in names)
    classes = {*notes.class_names, *notes.categories.values(), *listed}
    if table := options.objects.mask_colors or notes.color_table:
        classes.update(filter(None, (color.name for color in read_colors(table))))
    return classes


def class_map(options: Options) -> ClassMap | None:
    path = options.choices.map_classes
    found = path and storage.stat(path)
    return _read(path, found.stamp if found else "") if path else None


@functools.lru_cache(1)
def _read(path: str, stamp: str) -> ClassMap:
    numbered = enumerate(lines_in(path, "--map-classes"), 1)
    lines = [(number, line) for number, line in numbered if line.strip()]
    if not lines or len(lines) > MAX_CLASSES:
        raise UsageError(f"{path} must have from 1 to {MAX_CLASSES:,} lines of old,new.")
    # A spreadsheet may have saved it with semicolons or tabs.
    delimiter = next((mark for mark in "\t;" if all(mark in text for _, text in lines)), ",")
    found = ClassMap({}, {})
    for number, line in lines:
        try:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            names = []
        names = [cells.normal(cell.strip()) for cell in names]
        if names[1:] and not any(names):
            continue
        if len(names) < 2 or any(names[2:]) or not names[0]:
            raise UsageError(
                f"{path}:{number}: expected old,new, but found {quoted(line.strip())}. To remove "
                "a class, write its name and a comma. Put a name that has a comma in quotes."
            )
        old, new = names[:2]
        if number == lines[0][0] and _HEADER.fullmatch(f"{old},{new}".lower()):
            continue
        if found.new.setdefault(old, new) != new:
            raise UsageError(f"{path}:{number}: {quoted(old)} is on line {found.lines[old]} too.")
        found.lines.setdefault(old, number)
    return found
