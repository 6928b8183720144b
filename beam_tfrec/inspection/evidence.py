"""The pictures behind findings, for the page to set side by side."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from PIL.Image import Image
from xxhash import xxh3_64_intdigest

from beam_tfrec.auditing.findings import read_groups, telling_pair
from beam_tfrec.auditing.items import AuditedImage, Group
from beam_tfrec.dataset.check.foreign import ForeignRecords
from beam_tfrec.dataset.read.reader import Dataset
from beam_tfrec.dataset_format.metadata import Version
from beam_tfrec.errors import DataError, Reject
from beam_tfrec.fields.stored import to_array
from beam_tfrec.inspection.sampling import Painter
from beam_tfrec.model import Finding, Values
from beam_tfrec.records.files import RecordCursor

_GROUPS_SHOWN = 24
_MEMBERS_SHOWN = 4


class Exhibit(NamedTuple):
    """One image of a group, as the page shows it. It has no picture if it cannot be drawn."""

    member: AuditedImage
    picture: Image | None
    size: str
    """The image's height and width as stored, in words."""


class ShownGroup(NamedTuple):
    """The images that the page shows of one group, and how many the group has."""

    exhibits: list[Exhibit]
    members: int


class FindingExamples(NamedTuple):
    """The first few groups of one code, and how many there are."""

    shown: list[ShownGroup]
    groups: int


def gather(
    version: Version | None, findings: list[Finding], groups_path: str | None
) -> dict[str, FindingExamples]:
    """The groups to show, by code.

    A build with no audit has no file of groups, but the examples of its leaks.
    """
    records = _Records(version)
    groups = read_groups(groups_path) if groups_path else records.leaks_among(findings)
    evidence = {}
    for code, same in itertools.groupby(groups, lambda group: group.code):
        shown = [records.show(group) for group in itertools.islice(same, _GROUPS_SHOWN)]
        evidence[code] = FindingExamples(shown, len(shown) + sum(1 for _ in same))
    return evidence


class _Records:
    def __init__(self, version: Version | None) -> None:
        names = version.metadata.splits if version else {}
        self._splits = {name: Dataset(version).split(name) for name in names if version}
        self._paint = Painter()

    def show(self, group: Group) -> ShownGroup:
        pair = telling_pair(group)
        others = (member for member in group.members if member not in pair)
        members = [*pair, *itertools.islice(others, _MEMBERS_SHOWN - len(pair))]
        return ShownGroup(list(map(self._exhibit, members)), len(group.members))

    def _exhibit(self, member: AuditedImage) -> Exhibit:
        try:
            values = self._values(member)
        except (DataError, Reject):
            return Exhibit(member, None, "cannot be read")
        sample = self._paint(values)
        size = "{} x {}".format(*values["image"].shape) if "image" in values else ""
        return Exhibit(member, sample.picture if sample else None, size)

    def _values(self, member: AuditedImage) -> Values:
        """A member's image alone, since what is drawn over it would hide that two are the same."""
        if member.place:
            with closing(RecordCursor()) as cursor:
                payload = cursor.payload(member.place.file, member.place.offset, member.key)
            arrays = ForeignRecords(deep=False).examine(payload)
            if images := [array.stored for array in arrays if array.name in ("image", "views")]:
                return {"image": to_array(images[member.view or 0])}
            return {array.name: to_array(array.stored) for array in arrays}
        record = self._splits[member.split].lookup(member.key)
        if "views" in record:
            return {"image": record["views"][member.view or 0]}
        return {"image": record["image"]} if "image" in record else record

    def leaks_among(self, findings: Iterable[Finding]) -> Iterator[Group]:
        by_image: dict[int, list[AuditedImage]] = defaultdict(list)
        keys = (key for finding in findings if finding.code == "leak" for key in finding.examples)
        for key, (name, split) in itertools.product(keys, self._splits.items()):
            with suppress(KeyError, DataError):
                record = split.lookup(key)
                images = record.get("views", [record["image"]] if "image" in record else [])
                for image in images[:1]:
                    label = record.get("label_text")
                    by_image[xxh3_64_intdigest(image.tobytes())].append(
                        AuditedImage(name, key, label)
                    )
        for members in by_image.values():
            if len({member.split for member in members}) > 1:
                yield Group("leak", sorted(members, key=AuditedImage.rank))
