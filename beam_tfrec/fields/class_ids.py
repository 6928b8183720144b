"""A table of classes and the ids that they are stored as. Labels have one, and objects another."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from beam_tfrec.errors import DataError, Reject, quoted, suggest
from beam_tfrec.manifest import cells, label_map
from beam_tfrec.manifest.chunks import Manifest
from beam_tfrec.manifest.text import lines_in, lines_of
from beam_tfrec.storage import paths

UNKNOWN_LABEL = "unknown_label"


class Class(NamedTuple):
    """One label as it is stored: its id or number, and its name."""

    value: int | float
    name: str
    """Empty for a label that is a number."""


@dataclass(frozen=True)
class ClassIds:
    """A table of class names by id, which also finds the id of a name."""

    names: dict[int, str] = field(default_factory=dict)
    file: str | None = None
    """The --classes file. With one, only the classes on its `lines` are accepted."""
    lines: list[str] = field(default_factory=list)
    first: int | None = None
    """The id of the file's first line, if a whole number stands for that line, counted from 0."""

    @classmethod
    def of(cls, classes: Iterable[str]) -> "ClassIds":
        return cls(dict(enumerate(classes)))

    @classmethod
    def listed(
        cls, file: str, lines: list[str], first: int = 0, by_line: bool = False
    ) -> "ClassIds":
        """The table of a --classes file.

        In rows, numbers stand for lines unless some class is named by one, or always with
        `by_line`.
        """
        by_line = by_line or all(cells.as_whole(name) is None for name in lines)
        return cls(dict(enumerate(lines, first)), file, lines, first if by_line else None)

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {name: number for number, name in self.names.items()}

    @functools.cached_property
    def _accepted(self) -> Collection[str]:
        return set(self.lines) if self.file else self.ids

    def find(self, name: str) -> Class:
        """The class that a label names. Raises Reject if there is none."""
        whole, hint = cells.as_whole(name) if self.file else None, ""
        if whole is not None and self.first is not None:
            if 0 <= whole < len(self.lines):
                return Class(self.first + whole, self.lines[whole])
            hint = f" Its ids run from 0 to {len(self.lines) - 1}."
        spellings = (name,) if whole is None else (name, str(whole))
        for spelling in spellings:
            if spelling in self._accepted:
                return Class(self.ids[spelling], spelling)
        where = paths.name(self.file) if self.file else "the vocabulary"
        raise Reject(UNKNOWN_LABEL, f"label {quoted(name)} is not in {where}.{hint}")

    def with_hint(self, detail: str) -> str:
        """Adds the nearest class to an unknown label's reject. It is too slow to do for all."""
        found = re.fullmatch(r'label "(.*)" is not in (?!.*Its ids run).*\.', detail)
        return detail + suggest(found[1], list(self.ids)[:5000]) if found else detail

    def with_names(self, wanted: Iterable[str], lowest: int) -> "ClassIds":
        """A copy in which the new names among `wanted` have the next ids, from `lowest` on."""
        new = [name for name in dict.fromkeys(wanted) if name not in self.ids]
        names = self.names | dict(enumerate(new, max([lowest - 1, *self.names]) + 1))
        return replace(self, names=dict(sorted(names.items())))

    def refuse_moves(self, earlier: Mapping[int, str], used: Collection[str] = ()) -> None:
        """Raises DataError if a class has another id than it had `earlier`.

        An id may get a new name, unless its old one is `used`.
        """
        kept = {name for number, name in earlier.items() if self.names.get(number) == name}
        for number, name in earlier.items():
            if name not in kept and (name in self.ids or (name in used and number in self.names)):
                line = f"{self.file}:{self.lines.index(name) + 1}: " if name in self.lines else ""
                other = f"id {self.ids[name]}" if name in self.ids else "another id"
                raise DataError(
                    f"{line}{quoted(name)} would get {other}, but it has id {number} in the "
                    "published version. Give it that id again, with new classes at the end, or "
                    "renumber the classes with --force=classes."
                )

    def counted(self, counts: Mapping[int, int]) -> dict[str, int]:
        """The same counts by class name, in the order of the ids."""
        named: dict[str, int] = {}
        for number, count in sorted(counts.items()):
            name = self.names.get(number, str(number))
            named[name] = named.get(name, 0) + count
        return named


def look_alikes(classes: Iterable[str], in_use: Collection[str]) -> Iterator[str]:
    seen: dict[str, str] = {}
    for name in classes:
        bare = re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).rstrip(".。")
        other = seen.setdefault(bare.casefold(), name)
        if other != name and name in in_use:
            yield (
                f"The classes {quoted(other)} and {quoted(name)} differ only by case, spacing, the "
                "width of their letters or a final full stop, and have different ids. If they "
                "are one class, correct the rows or merge them with --map-classes."
            )


def read_classes(path: str) -> list[str]:
    file, text = Manifest(path, 0, None, "", True), "".join(lines_in(path, "--classes"))
    if label_map.is_pbtxt(text):
        try:
            return label_map.as_classes(text)
        except ValueError as error:
            raise file.error(None, f"{error}.") from None
    classes: dict[str, int] = {}
    for line, name in enumerate(map(str.strip, lines_of(text.rstrip())), 1):
        if not name:
            raise file.error(
                line,
                "the line is blank, but each line's number is a class id. Write a class name on "
                "it.",
            )
        if (first := classes.setdefault(cells.normal(name), line)) != line:
            raise file.error(
                line, f"{quoted(name)} is on line {first} too. Give each class a different name."
            )
    if not classes:
        raise file.error(None, "the file is empty. Write one class name on each line.")
    return list(classes)
