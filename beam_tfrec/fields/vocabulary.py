"""What the labels of a dataset are, and the value that each is stored as."""

import functools
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_tfrec.errors import Reject, quoted, suggest
from beam_tfrec.manifest import cells
from beam_tfrec.model import Label, Labels
from beam_tfrec.storage import paths

UNKNOWN_LABEL = "unknown_label"
_MOST_REMEMBERED = 1 << 14


class Class(NamedTuple):
    value: int | float
    name: str
    """Empty for a label that is a number."""


@dataclass(frozen=True)
class Vocabulary:
    type: str | None = None
    multi: bool = False
    classes: list[str] = field(default_factory=list)
    file: str | None = None
    """The --classes file. With one, a whole number may be a class's id."""
    numbers_are_ids: bool = False

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}

    @functools.cached_property
    def _remembered(self) -> dict[tuple[Label, ...], tuple[Class, ...] | Reject]:
        return {}

    def classes_of(self, label: Labels) -> tuple[Class, ...]:
        """Each of a row's labels once, as it is stored. Raises Reject for one that does not fit."""
        labels = tuple(label) if isinstance(label, list) else () if label is None else (label,)
        if (found := self._remembered.get(labels)) is None:
            try:
                found = tuple(dict.fromkeys(map(self._encode, labels))) if self.type else ()
            except Reject as reject:
                found = reject
            if len(self._remembered) < _MOST_REMEMBERED:
                self._remembered[labels] = found
        if isinstance(found, Reject):
            raise Reject(*found.rejection)
        return found

    def known_as(self, label: Labels) -> Labels:
        """A row's labels as people know them: by name, where a class has one."""
        names = [name or value for value, name in self.classes_of(label)]
        return None if not names else names if self.multi else names[0]

    def with_hint(self, detail: str) -> str:
        """Adds the nearest class to an unknown label's reject. It is too slow to do for all."""
        found = re.fullmatch(r'label "(.*)" is not in (?!.*Its ids run).*\.', detail)
        return detail + suggest(found[1], self.classes[:5000]) if found else detail

    def _encode(self, label: Label) -> Class:
        if self.type == "text":
            return self._class(str(label))
        if self.type == "int":
            if (whole := cells.as_whole(str(label))) is None:
                raise _bad_label(label, "is not a whole number that fits 64 bits")
            return Class(whole, "")
        if not cells.is_number(str(label)) or abs(float(label)) > cells.FLOAT32_MAX:
            raise _bad_label(label, "is not a number that fits float32")
        # Adding 0 makes -0.0 the 0.0 that every cache takes it for.
        return Class(float(label) + 0.0, "")

    def _class(self, name: str) -> Class:
        whole = cells.as_whole(name) if self.file else None
        if self.numbers_are_ids and whole is not None and 0 <= whole < len(self.classes):
            return Class(whole, self.classes[whole])
        for spelling in (name, str(whole)) if whole is not None else (name,):
            if spelling in self._ids:
                return Class(self._ids[spelling], spelling)
        where = paths.name(self.file) if self.file else "the vocabulary"
        hint = ""
        if self.numbers_are_ids and whole is not None:
            hint = f" Its ids run from 0 to {len(self.classes) - 1}."
        raise Reject(UNKNOWN_LABEL, f"label {quoted(name)} is not in {where}.{hint}")


def _bad_label(label: Label, why: str) -> Reject:
    return Reject("bad_label", f"label {quoted(label)} {why}. Correct it, or change --label-type.")
