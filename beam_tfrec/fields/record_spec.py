"""The record spec, which all records of a dataset share, and the row stats that infer it."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.errors import UsageError
from beam_tfrec.fields.class_ids import ClassIds
from beam_tfrec.fields.kinds.label.vocabulary import Vocabulary
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.model import Extent, Finding, Row, Schema, merge_extents
from beam_tfrec.model.accumulator import Accumulator
from beam_tfrec.options import Options


@dataclass(frozen=True)
class RecordSpec:
    """The record spec: all that fields must know of a dataset to write or read its records."""

    schema: Schema = field(default_factory=Schema)
    options: Options = field(default_factory=functools.cache(lambda: Options.parse({})))
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    categories: ClassIds = field(default_factory=ClassIds)
    """The classes of what is inside an image: its objects, or the regions of its mask."""
    arrays: Mapping[str, Extent] = field(default_factory=dict)
    """For a reader: what validation found among the records to be read, and their number."""
    records: int = 0
    inputs: frozenset[str] | None = None
    """For a writer: the members of Inputs that any row has, if that is known."""
    needs_pixels: bool = False
    """For a writer: users' code will see each image, so none can stay the file that it is."""
    inferred: Mapping[str, Any] = field(default_factory=dict)
    """For a writer, by a field's name: what was inferred that the schema does not say."""
    decisions: Mapping[str, str] = field(default_factory=dict)
    """For a writer: what goes into `Metadata.decisions`."""

    @classmethod
    def of(cls, metadata: Metadata, split: str | None = None) -> "RecordSpec":
        """The record spec for reading one split of a dataset, or all of them."""
        schema = metadata.schema
        splits = [metadata.splits[split]] if split else list(metadata.splits.values())
        classes = ClassIds.of(metadata.classes)
        return cls(
            schema,
            vocabulary=Vocabulary(schema.label_type, schema.multi_label, classes),
            categories=ClassIds(metadata.category_names),
            arrays=merge_extents(info.arrays for info in splits),
            records=sum(info.records for info in splits),
        )

    def is_optional(self, name: str) -> bool:
        """Whether some of the records lack this array."""
        return self.arrays[name].records < self.records

    @property
    def may_keep_files(self) -> bool:
        """For a writer: a JPEG or a PNG that needs no change is stored as the file that it is."""
        options = self.options
        is_changed = options.has_users_code or options.cuts.tile or options.kinds.combine != "none"
        return options.storage.image_encoding == "original" and not (
            self.needs_pixels or is_changed
        )

    @property
    def named_images(self) -> dict[str, Any]:
        """For a reader: the `kind`, `multiple` and `is_raw` of each named image."""
        return dict(self.schema.of_fields.get("named-images", {}))

    @property
    def has_clips(self) -> bool:
        return "clip" in self.schema.of_fields

    @property
    def model_inputs(self) -> list[str]:
        """The values that a model takes: the image, views or frames, or else every array."""
        pictures = [name for name in ("image", "views") if name in self.arrays]
        if self.has_clips:
            pictures.append("frames")
        return pictures or [name for name in self.arrays if name not in ("mask", "num_views")]

    @property
    def model_target(self) -> str | None:
        if self.schema.label_type or "mask" in self.arrays:
            return "label" if self.schema.label_type else "mask"
        return next(iter(self.named_images)) if len(self.named_images) == 1 else None


class AllRows(NamedTuple):
    """What every field's row stats are told, once all the manifests are read."""

    options: Options
    rows: int
    kinds: Mapping[tuple[str, ...], str]
    """Each combination of Inputs' members that a usable row has, and where one such row is."""
    notes: ManifestNotes
    sample: list[Row]
    previous: Metadata | None = None
    """The published version, with the classes that only abandoned versions had."""
    published: Metadata | None = None

    @property
    def inputs(self) -> frozenset[str]:
        return frozenset(name for kind in self.kinds for name in kind)

    def refuse_a_mix(self, member: str, what: str) -> None:
        """Raises UsageError unless every row has this member of Inputs, or none has."""
        places = {member in kind: place for kind, place in sorted(self.kinds.items())}
        if len(places) == 2:
            raise UsageError(
                f"{places[True]} is a row with {what}, but {places[False]} is one without. "
                "A dataset's records are all of one kind: build these into two datasets."
            )


class RowStats(Accumulator):
    """What one field must know of all rows before any record is made."""

    def add(self, rows: list[Row]) -> None:
        pass

    def add_skipped(self, rows: list[Row]) -> None:
        """Notes rows that --where leaves out.

        Their classes get ids too, so that no choice moves one.
        """

    def look_at_files(
        self, rows: list[Row], options: Options, published: Callable[[], Metadata | None]
    ) -> None:
        """Reads some of the rows' files, if the field must do so to know what their values mean."""

    def check(self, whole: AllRows) -> None:
        """Raises UsageError for rows that cannot become one dataset. No lock is taken yet."""

    def infer(self, record_spec: RecordSpec, whole: AllRows) -> RecordSpec:
        """The record spec with what this field infers.

        The label goes first, and then the fields in the order of FIELDS.
        """
        return record_spec

    def findings(self, record_spec: RecordSpec, whole: AllRows) -> Iterable[Finding]:
        return ()
