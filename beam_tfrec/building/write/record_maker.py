"""From a row to the bytes of its record. `build` and all the transforms come through here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import xxhash
from msgspec import Struct

from beam_tfrec.building.write import user_code
from beam_tfrec.building.write.row_files import RowFiles
from beam_tfrec.building.write.user_code import UserFunction
from beam_tfrec.dataset_format.table import Entry
from beam_tfrec.errors import Reject
from beam_tfrec.fields import added, file_fields, manifest_fields
from beam_tfrec.fields.field import IMAGE_RANK, Encoded
from beam_tfrec.fields.loading import Cut, Loading
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.images.fingerprint import Fingerprint, fingerprint
from beam_tfrec.images.pixels.combine import combine
from beam_tfrec.images.pixels.convert import fill_color
from beam_tfrec.limits import MAX_DERIVED_RECORDS, MAX_RECORD_BYTES
from beam_tfrec.model import Record, Row, Values
from beam_tfrec.model.problems import SKIPPED, TRANSFORM
from beam_tfrec.records.files import JOIN_BELOW_BYTES
from beam_tfrec.records.framing import Buffer

_LAST_RANK = "~"


class Content(Struct, gc=False):
    """The features that are made from files. They are what regeneration reuses."""

    buffers: Sequence[Buffer]
    length: int
    content_hash: int
    image_hash: int
    notes: Sequence[str]
    fingerprints: Sequence[Fingerprint] = ()

    @classmethod
    def of(cls, old: Entry, data: Buffer) -> "Content":
        return cls([data], len(data), old.content_hash, old.image_hash, old.notes, old.fingerprints)


class RecordMaker:
    """Makes records from rows. Every method raises Reject for a row that can give no record."""

    def __init__(self, record_spec: RecordSpec) -> None:
        self._record_spec, self.options, self._audits = (
            record_spec,
            record_spec.options,
            record_spec.options.audits,
        )
        self._variants: dict[str, RecordMaker] = {}
        transform = record_spec.options.pixels.transform
        self._function = transform and UserFunction(transform)
        self._has_later_steps = bool(transform or record_spec.options.kinds.combine != "none")
        # Users' code may give a row the values of any field.
        self._has_users_code = record_spec.options.has_users_code
        self.fields = file_fields(
            replace(record_spec, inputs=None) if self._has_users_code else record_spec
        )
        self._from_manifest = manifest_fields(record_spec)

    def manifest_features(self, row: Row) -> bytes:
        """Returns the end of a record: its label, key and meta."""
        return b"".join([field.encode(row) for field in self._from_manifest])

    def content(self, row: Row, files: RowFiles) -> Content:
        return self.encode(self.load(row, files))

    def load(self, row: Row, files: RowFiles) -> Record:
        """Returns a row's record, for options under which a row gives only one."""
        maker = self._variant(row) if row.inputs.pixel_options else self
        record = maker._loaded(row, files).record
        return next(maker._finished(record)) if maker._has_later_steps else record

    def records(self, row: Row, files: RowFiles, left_out: list[str]) -> Iterator[Record]:
        """Decodes and resizes, cuts, then applies --transform, then --combine.

        It adds to `left_out` the reason for each derived record, or object, that is not stored.
        """
        for record in self._variant(row)._all_records(row, files, left_out):
            if record.row.key in row.inputs.without_parts:
                left_out.append("exclude")
            else:
                yield record

    def _all_records(self, row: Row, files: RowFiles, left_out: list[str]) -> Iterator[Record]:
        loading = self._loaded(row, files)
        loading.left_out = left_out
        cuts = next(filter(None, (field.cuts(loading) for field in self.fields)), None)
        if cuts is None:
            yield from self._finished(loading.record)
        for derived in filter(None, (self._derived_record(loading, cut) for cut in cuts or ())):
            if derived.row.key in row.inputs.without_parts:
                # Before the transform, which may make several records of it, under other keys.
                left_out.append("exclude")
                continue
            try:
                yield from self._finished(derived)
            except Reject as reject:
                if reject.rejection.reason != SKIPPED:
                    raise
                left_out.append(TRANSFORM)

    def _variant(self, row: Row) -> "RecordMaker":
        if not (own := row.inputs.pixel_options):
            return self
        if (name := repr(own)) not in self._variants:
            options = self.options.changed(**own)
            self._variants[name] = RecordMaker(replace(self._record_spec, options=options))
        return self._variants[name]

    def _loaded(self, row: Row, files: RowFiles) -> Loading:
        record = Record(row)
        loading = Loading(record, files.data)
        for field in self.fields:
            field.load(loading)
        record.source_size = loading.image.source_size if loading.image else None
        return loading

    def _derived_record(self, loading: Loading, cut: Cut) -> Record | None:
        whole = loading.record
        # Its own values come first, since a bare array from a --transform stands for the first.
        values = cut.values | {
            name: value for name, value in whole.values.items() if name not in cut.values
        }
        for field in self.fields:
            values |= field.follow_tile(loading, cut.tile) if cut.tile else {}
        if self.options.cuts.tile_keep == "annotated":
            if not any(field.is_marked(values) for field in self.fields):
                loading.left_out.append("empty_tile")
                return None
        return Record(whole.row.as_derived(cut.name, cut.place), values, whole.notes | cut.notes)

    def _finished(self, record: Record) -> Iterator[Record]:
        if not self._function:
            yield self._combined(record)
            return
        for number, values in enumerate(user_code.transformed(record, self._function, self.accept)):
            if number == MAX_DERIVED_RECORDS:
                raise Reject(
                    TRANSFORM, f"{self._function.who} yields over {MAX_DERIVED_RECORDS:,} values."
                )
            row = record.row.as_derived(str(number), {}) if self._function.yields else record.row
            yield self._combined(Record(row, values, set(record.notes), record.source_size))

    def _combined(self, record: Record) -> Record:
        options = self.options
        if options.kinds.combine != "none" and "views" in record.values:
            views = record.values.pop("views")
            white = 1 if views[0].dtype.kind == "f" else np.iinfo(views[0].dtype).max
            fill = fill_color(options.pixels.background, views[0], white)
            record.values["image"] = combine(views, options.kinds.combine, fill)
        return record

    def accept(self, given: Values) -> Values:
        """Returns the values to store from a row that has been through users' code."""
        accepted: Values = {}
        for field in self.fields:
            field.accept(given, accepted)
        if not accepted:
            raise Reject("bad_array", "the row has no image, view or array.")
        return accepted

    def encode(self, record: Record) -> Content:
        entries = [entry for field in self.fields for entry in field.encode(record)]
        if self._has_users_code and (meta_buffers := list(added.encode(record))):
            entries.append(Encoded(_LAST_RANK, [*meta_buffers]))
        if len(entries) > 1:
            entries.sort(key=lambda entry: entry.rank)
        buffers = [buffer for entry in entries for buffer in entry.buffers]
        if (length := sum(map(len, buffers))) > MAX_RECORD_BYTES:
            raise Reject(
                "too_large",
                f"its record would take {length:,} bytes, over the limit of {MAX_RECORD_BYTES:,}. "
                "Use --resize or --image-encoding.",
            )
        # Small buffers are quicker to hash and to write as one. Large ones are never copied.
        buffers = [b"".join(buffers)] if length < JOIN_BELOW_BYTES else buffers
        content_hash = image_hash = _hash_of(buffers)
        if len(entries) > 1 and entries[0].rank == IMAGE_RANK:
            image_hash = _hash_of(entries[0].buffers)
        prints = []
        if self._audits:
            pictures = (picture for entry in entries for picture in entry.pictures)
            prints = [fingerprint(picture, record.source_size) for picture in pictures]
            prints = prints or [Fingerprint.of_arrays(content_hash)]
        return Content(buffers, length, content_hash, image_hash, sorted(record.notes), prints)


def _hash_of(buffers: list[Buffer]) -> int:
    if len(buffers) == 1:
        return xxhash.xxh3_64_intdigest(buffers[0])
    hashed = xxhash.xxh3_64()
    for buffer in buffers:
        hashed.update(buffer)
    return hashed.intdigest()
