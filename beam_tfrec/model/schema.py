"""What the records of a dataset hold. dataset.json stores these as they are."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

GARDEN = "model-garden"


@dataclass(frozen=True)
class Extent:
    """What one array (the image, say) is like across many records."""

    records: int
    dtypes: list[str]
    smallest: list[int] | None
    """The least size along each axis; None if the number of axes varies."""
    largest: list[int] | None

    @classmethod
    def of(
        cls, records: int, dtypes: Iterable[str], shapes: Iterable[Sequence[int] | None]
    ) -> "Extent":
        listed = list(shapes)
        known = [shape for shape in listed if shape is not None]
        if len(known) < len(listed) or len(set(map(len, known))) > 1:
            return cls(records, sorted(set(dtypes)), None, None)
        axes = list(zip(*known, strict=True))
        return cls(records, sorted(set(dtypes)), list(map(min, axes)), list(map(max, axes)))

    def __add__(self, other: "Extent") -> "Extent":
        shapes = [self.smallest, self.largest, other.smallest, other.largest]
        return Extent.of(self.records + other.records, self.dtypes + other.dtypes, shapes)

    @property
    def shape(self) -> list[int | None] | None:
        """The sizes that all records share, with None for those that vary."""
        if self.smallest is None or self.largest is None:
            return None
        return [a if a == b else None for a, b in zip(self.smallest, self.largest, strict=True)]


def merge_extents(many: Iterable[Mapping[str, Extent]]) -> dict[str, Extent]:
    merged: dict[str, Extent] = {}
    for extents in many:
        for name, extent in extents.items():
            merged[name] = merged[name] + extent if name in merged else extent
    return dict(sorted(merged.items()))


@dataclass(frozen=True)
class MetaColumn:
    """The type of one meta/NAME column, and whether it holds lists or has blanks."""

    type: str
    is_list: bool
    has_blanks: bool


@dataclass(frozen=True)
class Schema:
    """What the records of a dataset hold, and how they store it."""

    name: str = "default"
    image_encoding: str | None = None
    label_type: str | None = None
    multi_label: bool = False
    has_boxes: bool = False
    ignore_index: int = 255
    meta: dict[str, MetaColumn] = field(default_factory=dict)
    has_box_masks: bool = False
    keypoints: int = 0
    """How many keypoints each object has."""
    has_difficult: bool = False
    of_fields: dict[str, Any] = field(default_factory=dict)
    """What else each field has inferred, as JSON by the field's name. It is part of the recipe."""

    def with_field(self, name: str, settled: Any) -> "Schema":
        """A copy with one field's entry replaced. A field that has nothing to say has no entry."""
        others = {other: entry for other, entry in self.of_fields.items() if other != name}
        return replace(self, of_fields=others | ({name: settled} if settled else {}))
