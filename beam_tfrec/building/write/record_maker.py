"""From a row to the bytes of its record. `build` and all the transforms come through here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash
from msgspec import Struct

from beam_tfrec.building.write import user_code
from beam_tfrec.building.write.row_files import RowFiles
from beam_tfrec.building.write.user_code import UserFunction
from beam_tfrec.errors import Reject
from beam_tfrec.fields import FileField, ManifestField, Setup, added, all_fields
from beam_tfrec.fields.field import IMAGE_RANK, Encoded
from beam_tfrec.fields.image import ImageField
from beam_tfrec.fields.loading import Loading
from beam_tfrec.images import extras
from beam_tfrec.images.combine import combine
from beam_tfrec.images.convert import fill_color
from beam_tfrec.images.fingerprint import Fingerprint, fingerprint
from beam_tfrec.limits import MAX_RECORD_BYTES
from beam_tfrec.model import Record, Row, Values
from beam_tfrec.options.opened_files import OpenedFile
from beam_tfrec.records.framing import Buffer

_LAST_RANK = "~"


class Content(Struct, gc=False):
    """The features that are made from files. They are what regeneration reuses."""

    pieces: Sequence[Buffer]
    length: int
    content_hash: int
    image_hash: int
    notes: Sequence[str]
    fingerprints: Sequence[Fingerprint] = ()


class RecordMaker:
    """Every method raises Reject for a row that can give no record."""

    def __init__(self, setup: Setup, inputs: Collection[str] | None = None) -> None:
        """`inputs` are the members of Inputs that any row has, if that is known."""
        self._setup, self._inputs, self._options = setup, inputs, setup.options
        self._audits = setup.options.audits
        self._variants: dict[str, RecordMaker] = {}
        fields = all_fields(setup)
        self._from_files = [field for field in fields if isinstance(field, FileField)]
        stored = (field for field in fields if field.is_stored())
        self._from_manifest = [field for field in stored if isinstance(field, ManifestField)]
        if inputs is not None and not setup.options.pixels.transform:
            needed = set(inputs)
            self._from_files = [field for field in self._from_files if needed & set(field.inputs)]
        first, options = self._from_files[:1], setup.options
        self._function = options.pixels.transform and UserFunction(options.pixels.transform)
        is_lone = inputs == {"images"} and not (options.pixels.transform or self._audits)
        self._lone = first[0] if is_lone and isinstance(first[0], ImageField) else None

    @property
    def takes_lone_images(self) -> bool:
        """Whether each record is made of one image file, and of nothing else."""
        return self._lone is not None

    def content_of_lone_image(self, data: bytes) -> Content | None:
        """What `content` gives for such a record. None if there is more to say of it than that."""
        assert self._lone
        notes: set[str] = set()
        try:
            pixels = self._lone.load_picture(data, notes).pixels
            pieces = self._lone.encode_pictures((pixels,), notes).pieces
        except Reject:
            return None
        content = b"".join(pieces)
        if len(content) > MAX_RECORD_BYTES or (notes and extras.stamps(notes, None)):
            return None
        hashed = xxhash.xxh3_64_intdigest(content)
        return Content((content,), len(content), hashed, hashed, sorted(notes))

    def manifest_features(self, row: Row) -> bytes:
        """The end of a record: its label, key and meta."""
        return b"".join([field.encode(row) for field in self._from_manifest])

    def content(self, row: Row, files: RowFiles) -> Content:
        return self.encode(self.load(row, files))

    def opened_for(self, row: Row) -> Sequence[OpenedFile]:
        """The data files on which the content that was last made depends."""
        return self._function.opened_for(row) if self._function else ()

    def load(self, row: Row, files: RowFiles) -> Record:
        """Decodes and resizes, then applies --transform, then --combine."""
        own = row.inputs.pixel_options
        return (self._variant(own) if own else self)._load(row, files)

    def _variant(self, own: Mapping[str, Any]) -> "RecordMaker":
        if (name := repr(own)) not in self._variants:
            options = replace(self._options, pixels=replace(self._options.pixels, **own))
            self._variants[name] = RecordMaker(replace(self._setup, options=options), self._inputs)
            if options.pixels.transform:
                self._variants[name]._function = self._function
        return self._variants[name]

    def _load(self, row: Row, files: RowFiles) -> Record:
        record, options = Record(row), self._options
        loading = Loading(record, files.data)
        for field in self._from_files:
            field.load(loading)
        record.source_size = loading.image.source_size if loading.image else None
        if self._function:
            record.values = user_code.transformed(record, self._function, self.accept)
        if options.kinds.combine != "none" and "views" in record.values:
            views = record.values.pop("views")
            white = 1 if views[0].dtype.kind == "f" else np.iinfo(views[0].dtype).max
            fill = fill_color(options.pixels.background, views[0], white)
            record.values["image"] = combine(views, options.kinds.combine, fill)
        return record

    def accept(self, given: Values) -> Values:
        """The values to store from a row that has been through users' code."""
        accepted: Values = {}
        for field in self._from_files:
            field.accept(given, accepted)
        if not accepted:
            raise Reject("bad_array", "the row has no image, view or array.")
        return accepted

    def encode(self, record: Record) -> Content:
        entries = [entry for field in self._from_files for entry in field.encode(record)]
        if self._function and (pieces_of_meta := list(added.encode(record))):
            entries.append(Encoded(_LAST_RANK, [*pieces_of_meta]))
        if len(entries) > 1:
            entries.sort(key=lambda entry: entry.rank)
        pieces: list[Buffer] = []
        hashed, image_hash = xxhash.xxh3_64(), None
        for entry in entries:
            pieces += entry.pieces
            for piece in entry.pieces:
                hashed.update(piece)
            if entry.rank == IMAGE_RANK:
                image_hash = hashed.intdigest()
        if (length := sum(map(len, pieces))) > MAX_RECORD_BYTES:
            raise Reject(
                "too_large",
                f"its record would take {length:,} bytes, over the limit of {MAX_RECORD_BYTES:,}. "
                "Use --resize or --image-encoding.",
            )
        content_hash = hashed.intdigest()
        image_hash = content_hash if image_hash is None else image_hash
        prints = []
        if self._audits:
            pictures = (picture for entry in entries for picture in entry.pictures)
            prints = [fingerprint(picture, record.source_size) for picture in pictures]
            prints = prints or [Fingerprint.of_arrays(content_hash)]
        return Content(pieces, length, content_hash, image_hash, sorted(record.notes), prints)
