"""What an audit knows of each image, and the groups of images that it finds."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from beam_tfrec.images.fingerprint import Fingerprint
from beam_tfrec.model import Labels
from beam_tfrec.model.plain import Plain


class RecordLocation(NamedTuple):
    """Where a record lies among files that have no row tables."""

    file: str
    record: int
    offset: int


class AuditedImage(Struct, frozen=True, gc=False):
    """One image of a dataset."""

    split: str
    key: str
    label: Labels = None
    view: int | None = None
    """The image's index in its record, if that has several."""
    place: RecordLocation | None = None

    def rank(self) -> tuple[bool, str, str, int, tuple[object, ...]]:
        """The sort key.

        Training data comes first in a group, and the copies in other splits follow.
        """
        return self.split != "train", self.split, self.key, self.view or 0, self.place or ()

    def to_plain(self) -> Plain:
        plain: Plain = {"key": self.key, "split": self.split, "label": self.label}
        plain |= {} if self.view is None else {"view": self.view}
        return plain | (self.place._asdict() if self.place else {})

    @classmethod
    def from_plain(cls, plain: Plain) -> "AuditedImage":
        place = (
            RecordLocation(*(plain[name] for name in RecordLocation._fields))
            if "file" in plain
            else None
        )
        return cls(plain["split"], plain["key"], plain["label"], plain.get("view"), place)


class Item(Struct, gc=False):
    """One image of a dataset, with its fingerprint."""

    member: AuditedImage
    fingerprint: Fingerprint


class Group(Struct, gc=False):
    """Images that a finding is about, in order of rank. A blank or tiny one stands alone."""

    code: str
    members: list[AuditedImage]

    @property
    def count(self) -> int:
        return max(len(self.members) - 1, 1)

    def to_json(self) -> bytes:
        images = [member.to_plain() for member in self.members]
        keys = [member.key for member in self.members]
        return json.dumps({"code": self.code, "keys": keys, "images": images}).encode() + b"\n"

    @classmethod
    def from_json(cls, line: bytes) -> "Group":
        plain = json.loads(line)
        return cls(plain["code"], list(map(AuditedImage.from_plain, plain["images"])))


def items_of(member: AuditedImage, fingerprints: Sequence[Fingerprint]) -> list[Item]:
    """An item for each image of the record that `member` stands for."""
    if len(fingerprints) == 1:
        return [Item(member, fingerprints[0])]
    return [
        Item(AuditedImage(member.split, member.key, member.label, view, member.place), found)
        for view, found in enumerate(fingerprints)
    ]
