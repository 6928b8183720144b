"""A record as image files, arrays and plain values: the form that tars and Parquet share."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.fields import stored_fields
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import FeatureSpec, to_array
from beam_tfrec.images.encode import Stored, encode
from beam_tfrec.images.picture import Array
from beam_tfrec.model import GARDEN, Extent
from beam_tfrec.records import example

PICTURES = ("image", "views", "mask")
OBJECT_MASKS = "image/object/mask"
# Stored, though none of our readers asks for them.
_OF_OBJECTS = {
    "image/object/area": FeatureSpec("float", True),
    "image/object/class/text": FeatureSpec("text", True),
    "image/object/is_crowd": FeatureSpec("int", True),
}
_OF_THE_GARDEN = {"image/filename": FeatureSpec("text"), "image/source_id": FeatureSpec("text")}
_BYTES_OF_PICTURES = {
    *("image_raw", "image_encoded", "image/encoded"),
    *("mask_raw", "mask_encoded", "image/segmentation/class/encoded"),
}
# These say how bytes are to be read, which a file does itself, or repeat another feature.
_RESTATED = {
    *("dtype", "image_format", "mask_dtype", "image/format", "image/segmentation/class/format"),
    *("image/height", "image/width", "image/channels", "image/key/sha256"),
    *("image/class/label", "image/class/text", "clip/label/index", "clip/label/text"),
    *("image_kinds", "image/encoded" + example.STEPS),
}
_OF_NAMED = ("raw", "encoded", "format", "dtype", "shape", "height", "width", "depth")

Value = int | float | str
PlainValue = Value | list[Value] | None


class ExportedImage(NamedTuple):
    """A picture as the bytes of a JPEG or PNG file, with that file's extension."""

    data: bytes
    extension: str


class ExportedSample(NamedTuple):
    """One record for export: its pictures and arrays, and its plain values."""

    parts: dict[str, list[ExportedImage | Array]]
    """The pictures and arrays by name. Only names in `SampleMaker.lists` have other than one."""
    plain: dict[str, PlainValue]

    @property
    def key(self) -> str:
        return str(self.plain["key"])


class SampleMaker:
    """Turns records into samples, with the same columns for every split of a version."""

    def __init__(self, metadata: Metadata, warnings: set[str]) -> None:
        record_spec, schema = RecordSpec.of(metadata), metadata.schema
        self._reader = RecordReader(schema)
        self._warnings = warnings
        self.arrays = {
            name: extent for name, extent in record_spec.arrays.items() if name != "num_views"
        }
        self.lists = ["views", OBJECT_MASKS]
        if record_spec.has_clips:
            self.lists.append("frames")
        is_raw = dict.fromkeys(PICTURES, schema.image_encoding == "raw")
        is_raw |= {name: form["is_raw"] for name, form in record_spec.named_images.items()}
        if record_spec.has_clips:
            is_raw["frames"] = schema.of_fields["clip"]["feature"] == "frames/raw"
        self.pictures = [
            name
            for name, extent in self.arrays.items()
            if name in is_raw and (not is_raw[name] or _fits_png(extent))
        ]
        specs = {
            name: spec
            for kind in stored_fields(record_spec)
            for name, spec in kind.features().items()
        }
        specs |= _OF_OBJECTS if schema.has_boxes else {}
        specs |= _OF_THE_GARDEN if schema.name == GARDEN else {}
        specs |= {
            f"meta/{name}": FeatureSpec(column.type, column.is_list)
            for name, column in schema.meta.items()
        }
        self.has_object_masks = OBJECT_MASKS in specs
        of_arrays = {name + end for name in self.arrays for end in ("", "_shape", "_dtype")}
        of_arrays |= {
            f"{name}/{ending}" for name in is_raw.keys() - PICTURES for ending in _OF_NAMED
        }
        not_plain = {*_BYTES_OF_PICTURES, *_RESTATED, *of_arrays, OBJECT_MASKS}
        self.plain = {name: spec for name, spec in specs.items() if name not in not_plain}
        self._known = not_plain | self.plain.keys()

    def __call__(self, payload: bytes) -> ExportedSample:
        features = example.parse(payload)
        parts: dict[str, list[ExportedImage | Array]] = defaultdict(list)
        for name, _, stored in self._reader.arrays(features):
            parts[name].append(_as_file(stored) if name in self.pictures else to_array(stored))
        if self.has_object_masks:
            parts[OBJECT_MASKS] = [ExportedImage(png, "png") for png in features[OBJECT_MASKS]]
        for name in features.keys() - self._known:
            self._warnings.add(
                f"The feature {name} is not exported. --format array-record keeps it."
            )
        plain = {name: _plain(features.get(name), spec) for name, spec in self.plain.items()}
        return ExportedSample(dict(parts), plain)


def _fits_png(extent: Extent) -> bool:
    """Whether Pillow, which both loaders decode with, gets every sample back."""
    assert extent.largest
    depth = extent.largest[-1]
    widest = np.result_type(*extent.dtypes)
    return (widest == np.uint8 and depth <= 4) or (widest == np.uint16 and depth == 1)


def _as_file(stored: Stored) -> ExportedImage:
    if stored.format == "raw":
        stored = encode(to_array(stored), "png")
    return ExportedImage(bytes(stored.data), "jpg" if stored.format == "jpeg" else "png")


def _plain(stored: example.FeatureValues | None, spec: FeatureSpec) -> PlainValue:
    if stored is None:
        return None
    # A file's name may be no UTF-8, which Parquet and JSON both insist on.
    is_text = spec.type == "text"
    values = [value.decode(errors="backslashreplace") for value in stored] if is_text else stored
    return values if spec.is_list else values[0] if values else None
