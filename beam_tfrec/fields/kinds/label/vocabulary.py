"""What the labels of a dataset are, and the value that each is stored as."""

import functools
from dataclasses import dataclass, field

from beam_tfrec.errors import Reject, quoted
from beam_tfrec.fields.class_ids import Class, ClassIds
from beam_tfrec.manifest import cells
from beam_tfrec.model import Label, Labels

_MOST_REMEMBERED = 1 << 14


@dataclass(frozen=True)
class Vocabulary:
    """A dataset's labels: their type, whether a row may have several, and the ids of classes."""

    type: str | None = None
    multi: bool = False
    table: ClassIds = field(default_factory=ClassIds)

    @property
    def classes(self) -> list[str]:
        return list(self.table.names.values())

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
        if not (classes := self.classes_of(label)):
            return None
        if self.multi:
            return [name or value for value, name in classes]
        value, name = classes[0]
        return name or value

    def _encode(self, label: Label) -> Class:
        if self.type == "text":
            return self.table.find(str(label))
        if self.type == "int":
            if (whole := cells.as_whole(str(label))) is None:
                raise _bad_label(label, "is not a whole number that fits 64 bits")
            return Class(whole, "")
        if not cells.is_number(str(label)) or abs(float(label)) > cells.FLOAT32_MAX:
            raise _bad_label(label, "is not a number that fits float32")
        # Adding 0 makes -0.0 the 0.0 that every cache takes it for.
        return Class(float(label) + 0.0, "")


def _bad_label(label: Label, why: str) -> Reject:
    return Reject("bad_label", f"label {quoted(label)} {why}. Correct it, or change --label-type.")
