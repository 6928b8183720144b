"""More images in a record, each under a name of its own: a target photo, depth, optical flow.

A row names each as NAME:KIND. Its sides are the image's, or a whole multiple of them.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from beam_tfrec.errors import Reject, UsageError, quoted
from beam_tfrec.fields import programs, tfds_types
from beam_tfrec.fields.field import Encoded, FileField
from beam_tfrec.fields.field_stats import FieldCounts, FieldStats
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.kinds.pictures import SIDES
from beam_tfrec.fields.loading import KINDS, Loading, as_image
from beam_tfrec.fields.record_spec import AllRows, RowStats
from beam_tfrec.fields.stored import FeatureSpec, Malformed, StoredArray, dtype_in, to_array, values
from beam_tfrec.images import encode, flow, named
from beam_tfrec.images.encode import Stored
from beam_tfrec.images.formats import readable_format
from beam_tfrec.images.picture import Array
from beam_tfrec.images.pixels.tiles import Rectangle
from beam_tfrec.images.scene import Region
from beam_tfrec.model import Record, Ref, Row, Schema, Values
from beam_tfrec.model.row import COLUMN_KINDS, IMAGE_KINDS
from beam_tfrec.model.text import counted
from beam_tfrec.records import wire
from beam_tfrec.records.example import Features, text
from beam_tfrec.records.framing import Buffer

if TYPE_CHECKING:
    from PIL.Image import Image

    from beam_tfrec.fields.tensors import TensorFit, Tensors

_FIELD = "named-images"
_PADDINGS = "paddings of named images"


def files_of(row: Row) -> Iterator[tuple[str, str, Ref]]:
    """The name, kind and file of each named image. A flow's kind may end in its encoding."""
    for key, ref in (row.inputs.named or {}).items():
        name, _, kind = key.partition(":")
        if kind in COLUMN_KINDS:
            yield name, kind, ref


def kinds_in(features: Features) -> dict[str, str]:
    return dict(text(entry).partition(":")[::2] for entry in features.get(KINDS, ()))


@dataclass
class NamedImageRowStats(RowStats):
    """Row stats for named images: the names that any row has."""

    names: set[str] = field(default_factory=set)

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            if row.inputs.named:
                self.names.update(name for name, _, _ in files_of(row))

    def check(self, whole: AllRows) -> None:
        for column in whole.options.kinds.image_columns:
            name = column.name
            if whole.inputs and name not in self.names:
                raise UsageError(
                    f"--image-columns: no row has a file for {quoted(name)}. It takes a column of "
                    "a table, or a folder beside that of the images."
                )
        if self.names and ("is_set" in whole.inputs or "images" not in whole.inputs):
            raise UsageError(
                "--image-columns needs exactly one main image in each row. The extra images are "
                "resized and cropped to match it."
            )


class _Form(NamedTuple):
    """What all the records must agree on, for one reader to parse and to crop them."""

    kind: str
    multiple: int
    is_raw: bool
    dtype: str

    def __str__(self) -> str:
        stored = "raw" if self.is_raw else "encoded"
        return f"{self.dtype} {self.kind}, {stored}, at {self.multiple} times the image's size"


def _forms(found: FieldCounts) -> dict[str, dict[_Form, int]]:
    forms: dict[str, dict[_Form, int]] = {}
    for entry in sorted(counted_name for counted_name in found if counted_name.startswith(_FIELD)):
        _, name, kind, multiple, is_raw, dtype = entry.split()
        form = _Form(kind, int(multiple), is_raw == "True", dtype)
        forms.setdefault(name, {})[form] = found[entry]
    return forms


class NamedImageStats(FieldStats):
    """Counts the forms of each named image, on which all the records must agree."""

    def count_record(self, features: Features) -> Iterator[str]:
        if KINDS not in features:
            return
        for name, kind in kinds_in(features).items():
            multiple = features[f"{name}/height"][0] // features["height"][0]
            dtype = text(features[f"{name}/dtype"][0])
            yield f"{_FIELD} {name} {kind} {multiple} {f'{name}/raw' in features} {dtype}"

    def why_unreadable(self, found: FieldCounts, records: int) -> str | None:
        for name, forms in _forms(found).items():
            first, *others = forms
            if others:
                return (
                    f"{name} is {first} in {counted(forms[first], 'record')}, and {others[0]} in "
                    f"{forms[others[0]]:,}. A model cannot take both forms. Save all the files in "
                    "the same form."
                )
            if forms[first] < records:
                return (
                    f"{forms[first]:,} of {records:,} records have {name}. Give every row that "
                    "image."
                )
        return None

    def describe_schema(self, schema: Schema, found: FieldCounts, records: int) -> Schema:
        forms = {name: min(counts)._asdict() for name, counts in _forms(found).items()}
        return schema.with_field(_FIELD, forms)


class NamedImagesField(FileField):
    """The field of all the named images, which follow the main image's resize and tiles."""

    names = (KINDS,)
    inputs = ("named",)
    row_stats, field_stats = NamedImageRowStats, NamedImageStats

    def load(self, loading: Loading) -> None:
        loaded = loading.record.values
        for name, kind, ref in files_of(loading.record.row):
            loaded[name] = loading.read_picture(
                ref, functools.partial(self._load_one, name, kind, loading)
            )
            loaded[KINDS] = loaded.get(KINDS, {}) | {name: kind.partition("-")[0]}

    def _load_one(
        self, name: str, kind: str, loading: Loading, data: bytes | Region
    ) -> Array | Stored:
        image, notes, options = loading.image, loading.record.notes, self.record_spec.options
        assert image
        is_untouched = image.orientation == 1 and not image.placement and kind == "photo"
        if is_untouched and self.record_spec.may_keep_files and isinstance(data, bytes):
            own = replace(named.AS_IT_IS, keep_exif=options.pixels.keep_exif)
            is_known = readable_format(data)
            if kept := is_known and encode.original(data, own, options.guards.max_pixels, notes):
                named.multiple_of(kept.shape[:2], image.source_size)
                return kept
        found = named.load_named(data, kind, image, options, notes)
        loading.kept.setdefault(_PADDINGS, {})[name] = found.padding
        return found.pixels

    def follow_tile(self, loading: Loading, tile: Rectangle) -> Values:
        whole, image = loading.record.values, loading.image
        paddings = loading.kept.get(_PADDINGS, {})
        return {name: image.cut(whole[name], tile, paddings[name]) for name in paddings if image}

    def accept(self, given: Values, accepted: Values) -> None:
        for name, kind in _kinds(given).items():
            if name not in given:
                continue
            if "image" not in accepted:
                raise Reject("bad_array", f"the row has {name}, and no image for that to follow.")
            accepted[name] = as_image(name, given[name])
            try:
                named.multiple_of(accepted[name].shape[:2], accepted["image"].shape[:2])
            except Reject as reject:
                raise Reject("bad_array", f"{name} does not fit: {reject}") from None
            accepted[KINDS] = accepted.get(KINDS, {}) | {name: kind}

    def encode(self, record: Record) -> Iterator[Encoded]:
        if not (kinds := sorted(_kinds(record.values).items())):
            return
        buffers: list[Buffer] = [wire.texts(KINDS, map(":".join, kinds))]
        for name, kind in kinds:
            stored = self._stored(record.values[name], kind)
            feature = f"{name}/{'raw' if stored.format == 'raw' else 'encoded'}"
            buffers += wire.blobs(feature, [stored.data])
            sides = zip(SIDES, stored.shape, strict=True)
            buffers += [wire.ints(f"{name}/{side}", [size]) for side, size in sides]
            buffers.append(wire.texts(f"{name}/format", [stored.format]))
            buffers.append(wire.texts(f"{name}/dtype", [stored.dtype]))
        yield Encoded(KINDS, buffers)

    def _stored(self, pixels: Array | Stored, kind: str) -> Stored:
        """Encodes one named image. Only a photo is ever a JPEG. What PNG cannot hold is raw."""
        if isinstance(pixels, Stored):
            return pixels
        storage, dtype, depth = self.record_spec.options.storage, pixels.dtype.name, pixels.shape[2]
        fits_png = dtype in ("uint8", "uint16") and depth in (1, 3, 4)
        if storage.image_encoding == "raw" or not fits_png:
            return encode.raw(pixels)
        fits_jpeg = (kind, dtype) == ("photo", "uint8") and depth < 4
        is_jpeg = fits_jpeg and storage.image_encoding == "jpeg"
        return encode.encode(pixels, "jpeg" if is_jpeg else "png", storage.quality)

    def is_stored(self) -> bool:
        return bool(self.record_spec.named_images)

    def _forms(self) -> Iterator[tuple[str, _Form, str]]:
        """Each name, its form, and the feature that holds its bytes."""
        for name, described in self.record_spec.named_images.items():
            form = _Form(**described)
            yield name, form, f"{name}/{'raw' if form.is_raw else 'encoded'}"

    def features(self) -> dict[str, FeatureSpec]:
        features = {}
        for name, _, feature in self._forms():
            features[feature] = FeatureSpec("text")
            features |= {f"{name}/{side}": FeatureSpec("int") for side in SIDES}
        return features

    def find(self, features: Features) -> list[StoredArray]:
        if KINDS not in features:
            return []
        found = []
        for name in kinds_in(features):
            format = text(values(features, f"{name}/format", bytes)[0])
            feature = f"{name}/{'raw' if format == 'raw' else 'encoded'}"
            shape = tuple(values(features, f"{name}/{side}", int)[0] for side in SIDES)
            data, dtype = values(features, feature, bytes)[0], dtype_in(features, f"{name}/dtype")
            found.append(StoredArray(name, feature, Stored(data, format, shape, dtype)))
        return found

    def check(self, features: Features) -> None:
        if not (KINDS in features or self.schema.of_fields):
            return
        if lacking := self.record_spec.named_images.keys() - kinds_in(features):
            raise Malformed(f"it has no {min(lacking)}.")
        for name, _, stored in self.find(features):
            size = tuple(values(features, side, int)[0] for side in SIDES[:2])
            try:
                named.multiple_of(stored.shape[:2], size)
            except (Reject, ZeroDivisionError):
                raise Malformed(f"{name} is no whole multiple of the image's size.") from None

    def decode(self, features: Features) -> Values:
        return {found.name: to_array(found.stored) for found in self.find(features)}

    def decode_tensors(self, parsed: "Tensors", fit: "TensorFit | None") -> "Tensors":
        import tensorflow as tf

        from beam_tfrec.fields.tensors import decode_array

        decoded, size = {}, tf.stack([parsed["height"], parsed["width"]])
        for name, form, feature in self._forms():
            shape, extent = (
                tf.stack([parsed[f"{name}/{side}"] for side in SIDES]),
                self.record_spec.arrays[name],
            )
            pixels = decode_array(parsed[feature], shape, None, extent, form.is_raw)
            if fit:
                pixels = fit.follow(pixels, size, form.kind != "photo", 0, form.multiple)
            if fit and form.kind == "flow":
                factors = tf.concat([fit.scale(size)[::-1], [1.0]], 0)[: shape[2]]
                scaled = pixels * tf.cast(factors, pixels.dtype)
                is_unknown = tf.abs(tf.cast(pixels, tf.float32)) > flow.LONGEST_KNOWN
                pixels = tf.ensure_shape(tf.where(is_unknown, pixels, scaled), pixels.shape)
            if fit and form.kind == "disparity":
                pixels = tf.cast(pixels, tf.float32) * fit.scale(size)[1]
            decoded[name] = pixels
        return decoded

    def fit_values(self, values: Values, fit: ArrayFit | None) -> Values:
        if not fit:
            return {}
        fitted, size = {}, values["image"].shape[:2]
        for name, form, _ in self._forms():
            pixels = fit.follow(values[name], size, form.kind != "photo", 0, form.multiple)
            fitted[name] = named.with_lengths_scaled(pixels, form.kind, fit.scale(size))
        return fitted

    def batch_padding(self) -> dict[str, int]:
        return dict.fromkeys(self.record_spec.named_images, 0)

    def program(self) -> list[str]:
        lines = []
        for name, form, feature in self._forms():
            samples = programs.samples(
                f'row["{feature}"]', self.record_spec.arrays[name], form.is_raw, ""
            )
            shape = ", ".join(f'row["{name}/{side}"]' for side in SIDES)
            lines += programs.reshaped(name, samples, f"[{shape}]")
        return lines

    def tfds_features(self) -> dict[str, tfds_types.Feature]:
        return super().tfds_features() | {
            feature: tfds_types.array(self.record_spec.arrays[name], form.is_raw)
            for name, form, feature in self._forms()
        }

    def draw(self, values: Values, picture: "Image | None") -> "Image | None":
        from beam_tfrec.fields.drawing import flow_colors, grid

        others = [
            flow_colors(values[name]) if form.kind == "flow" else values[name]
            for name, form, _ in self._forms()
        ]
        return grid([np.asarray(picture), *others]) if picture and others else picture


def _kinds(values: Values) -> dict[str, str]:
    return {name: kind for name, kind in values.get(KINDS, {}).items() if kind in IMAGE_KINDS}
