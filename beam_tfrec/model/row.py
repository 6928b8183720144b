"""A row: what a manifest says of one record, before any of its files is read; and that record.

These are Structs because millions of them are made and pickled, at half the cost of a dataclass.
"""

from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import astuple, replace

from beam_tfrec.model.annotations import Annotations
from beam_tfrec.model.problems import Rejection
from beam_tfrec.model.ref import Ref
from beam_tfrec.model.secrets import scrubbed, without_secrets

Label = int | float | str
Labels = Label | list[Label] | None
"""One label, a list under --multi-label, or none."""
MetaValue = int | float | str | list[int | float | str]
Meta = dict[str, MetaValue]
CutFrom = dict[str, int | str]
"""The features that say where a derived record is from: its parent's key, and its place there."""
Position = tuple[int, int, int]
"""Sorts rows into the manifests' order: the manifest, a chunk of it, and the place in that."""


IMAGE_KINDS = ("photo", "values", "disparity", "flow")
COLUMN_KINDS = (*IMAGE_KINDS, "flow-kitti", "flow-vkitti", "flow-dsec")
"""What --image-columns takes. A flow of 16 bits names its encoding, and is stored as a flow."""
FRAME = "frames:frame:"
"""With its number, the name among a row's `named` files of a frame that was decoded before."""


class Origin(Struct, gc=False):
    """Where a row was read."""

    manifest: str | None = None
    line: int | None = None
    position: Position = (0, 0, 0)


class Inputs(Struct, gc=False):
    """All that a record's content is made from, besides the options."""

    images: tuple[Ref, ...] = ()
    is_set: bool = False
    """Whether the images are views, even if there is only one. A row with a group has it set."""
    checksums: tuple[str, ...] = ()
    """The manifest's checksums of the first files, whose stamps then do not matter."""
    expects_mask: bool = False
    mask: Ref | None = None
    named: dict[str, Ref] | None = None
    """Other files, by the name of their value. An image's ends in its kind, as in depth:values."""
    features: list[float] | None = None
    annotations: Annotations | None = None
    binary_record: Ref | None = None
    pixel_options: dict[str, str | None] | None = None
    """For pixels that were decoded before: what replaces the build's options of these names."""
    span: tuple[float, float | None] | None = None
    """The seconds of a video from which, and up to which, clips are taken."""
    without_parts: tuple[str, ...] = ()
    """The keys of the tiles or clips that --exclude names."""

    def files(self) -> tuple[Ref, ...]:
        """The images, the mask, then the named files. A binary record is known by its checksum."""
        if self.mask is None and self.named is None:
            return self.images
        return (*self.images, *([self.mask] if self.mask else []), *(self.named or {}).values())

    def with_refs(self, new: Mapping[Ref, Ref]) -> "Inputs":
        """A copy in which some of `files` are replaced."""
        return replace(
            self,
            images=tuple(new.get(ref, ref) for ref in self.images),
            mask=self.mask and new.get(self.mask, self.mask),
            named=self.named and {name: new.get(ref, ref) for name, ref in self.named.items()},
        )

    def classes(self) -> set[str]:
        """The classes that the inputs name, apart from any label."""
        return {thing.name for thing in self.annotations.things} if self.annotations else set()

    def has_outlines(self) -> bool:
        return bool(self.annotations and any(thing.outlines for thing in self.annotations.objects))

    def without_bulk(self) -> "Inputs":
        """A copy whose size does not grow with what is in the image."""
        return replace(self, annotations=self.annotations and replace(self.annotations, objects=[]))

    def with_bulk_of(self, fragments: Iterable["Inputs"]) -> "Inputs":
        """A copy that has all the objects of these fragments of one image."""
        found = [fragment.annotations for fragment in fragments if fragment.annotations]
        objects = [thing for annotations in found for thing in annotations.objects]
        return replace(self, annotations=replace(found[0], objects=objects)) if found else self

    @property
    def part(self) -> object:
        """The row's fragment, such as one object of many, or None if it gives a whole record."""
        return self.annotations if self.annotations and self.annotations.is_partial else None

    def kinds(self) -> tuple[str, ...]:
        """The names of the members that are set."""
        return tuple(compress(self.__struct_fields__, astuple(self)))


class Choice(Struct, gc=False):
    """What the options that choose rows must know of one row, and what they have decided."""

    cells: dict[str, object] = {}
    """The cells that --where names."""
    skipped_by: tuple[str, ...] = ()
    """The choices that leave the row out: the name of an option, or a condition of --where.

    Such a row may travel on, so that --stratify assigns the others as it would without it.
    """
    strata: tuple[str, ...] = ()
    """The row's classes as the manifest has them, by which --stratify assigns its split."""


class Row(Struct, gc=False):
    """What a manifest says of one record, before any of its files is read."""

    key: str
    split: str | None
    label: Labels
    inputs: Inputs
    origin: Origin
    meta: Meta | None = None
    group: str | None = None
    """Under --group-by, the key of the set to which it belongs."""
    split_by: str | None = None
    rejection: Rejection | None = None
    """A fault that shows in the manifest alone."""
    joined: tuple[Origin, ...] = ()
    """The other rows that went into this one, when it stands for a set."""
    partition: str | None = None
    unstored_hash: int = 0
    """A hash of the cells that are not stored, to notice rows that are duplicates only in part."""
    cut_from: CutFrom | None = None
    choice: Choice | None = None
    decoded_from: str | None = None
    """In a user's pipeline: the key of the row that DecodeImages made it from."""

    def drop_secrets(self) -> None:
        """Strips secrets from links in keys and values. The files' Refs have put theirs aside."""
        if "://" in self.key:
            self.key = without_secrets(self.key)
        if self.group or self.split_by or self.partition:
            self.partition = self.partition and without_secrets(self.partition)
            self.group = self.group and without_secrets(self.group)
            self.split_by = self.split_by and without_secrets(self.split_by)
        if self.cut_from:
            self.cut_from["source_key"] = without_secrets(str(self.cut_from["source_key"]))
        if self.meta:
            self.meta = {
                name: cast(MetaValue, scrubbed(value)) for name, value in self.meta.items()
            }

    @property
    def path(self) -> str | None:
        ref = self.inputs.images[0] if self.inputs.images else self.inputs.binary_record
        return ref.path if ref else None

    @property
    def record_key(self) -> str:
        return self.group or self.key

    @property
    def source_key(self) -> str:
        """The key of the image or video that the row was cut from, or else its own."""
        return str(self.cut_from["source_key"]) if self.cut_from else self.record_key

    @property
    def skipped_by(self) -> tuple[str, ...]:
        return self.choice.skipped_by if self.choice else ()

    @property
    def is_known_by_place(self) -> bool:
        """Whether the key is only a place in a file, and so may come to mean another image."""
        images = self.inputs.images
        is_embedded = bool(images) and images[0].source == "packed" and not self.group
        return is_embedded and self.key.endswith(f":{self.origin.line}")

    @property
    def split_key(self) -> str:
        """The text by which the row's split is assigned."""
        own = self.inputs.images[0].stamp if self.is_known_by_place else self.record_key
        return self.split_by or own

    def as_derived(self, name: str, place: CutFrom) -> "Row":
        """The row of a derived record (a tile, clip or crop) that is cut from this one."""
        if self.cut_from and "#" in self.key.removeprefix(str(self.cut_from["source_key"])):
            return replace(self, key=f"{self.key}_{name}", cut_from=self.cut_from | place)
        cut_from = {"source_key": self.key} | (self.cut_from or {}) | place
        return replace(self, key=f"{self.key}#{name}", cut_from=cut_from)

    def follow_source(self, cut_from: CutFrom) -> None:
        """Records the row's parent, so that all that was cut from one parent goes to one split."""
        self.cut_from = cut_from
        self.split_by = self.split_by or str(cut_from["source_key"])

    @property
    def origins(self) -> tuple[Origin, ...]:
        return (self.origin, *self.joined)

    @property
    def place(self) -> str:
        """Where the row came from, for messages."""
        origin = self.origin
        return f"{origin.manifest}:{origin.line}" if origin.line else self.path or self.key


SOURCE_FEATURES = ("source_key", "tile/y", "tile/x", "clip/start/timestamp", "clip/end/timestamp")
"""All that a `CutFrom` may have. Times are in microseconds."""

Values = dict[str, Any]
"""A record's values by the names that users know: image, mask, boxes.

Each field knows the types of its own.
"""


class Record(Struct):
    """A row with its loaded values, ready to be encoded."""

    row: Row
    values: Values = {}
    notes: set[str] = set()
    """What was converted or lost in loading it."""
    source_size: tuple[int, int] | None = None
    """The height and width of its image before any resizing."""
