"""Rows that hold their own bytes or pixels. Those are staged at once, so they cross no shuffle."""

import itertools
import math
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np
from xxhash import xxh3_128_intdigest

from beam_tfrec import storage
from beam_tfrec.errors import Reject, UsageError, quoted
from beam_tfrec.fields import field_names
from beam_tfrec.fields.loading import KINDS, as_numbers
from beam_tfrec.images.encode import CHANNELS
from beam_tfrec.images.picture import Array
from beam_tfrec.manifest.packed import boxes
from beam_tfrec.manifest.packed.values import Value, as_decoded
from beam_tfrec.manifest.parts import ManifestNotes
from beam_tfrec.model import Labels, Ref, Row
from beam_tfrec.model.plain import Plain
from beam_tfrec.model.row import FRAME
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.options.values import array_name
from beam_tfrec.sources.packed import Packer
from beam_tfrec.storage.staging import Area
from beam_tfrec.transforms.beam_types import Element
from beam_tfrec.transforms.rows import RowConverter

_NOT_ARRAYS = field_names()
_NAME_FILES = ("path", "array_paths", "offset")


STORED_FILES = "stored_files"


class StoredFiles:
    """The JPEGs and PNGs of a record, each known by its pixels, to tell which are untouched."""

    def __init__(self, pairs: Iterable[tuple[Array, bytes]]) -> None:
        self._files = {_identity(pixels): data for pixels, data in pairs}

    def __repr__(self) -> str:
        return f"<{counted(len(self._files), 'stored file')}>"

    def get(self, pixels: object) -> bytes | None:
        return self._files.get(_identity(pixels)) if isinstance(pixels, np.ndarray) else None


def _identity(pixels: Array) -> tuple[object, ...]:
    return pixels.shape, pixels.dtype.str, xxh3_128_intdigest(pixels.tobytes())


def holds_values(given: Element) -> bool:
    if not isinstance(given, dict):
        return False
    if "views" in given or not isinstance(given.get("image"), str | None):
        return True
    is_decoded = "vocabulary" in given or not any(given.get(name) for name in _NAME_FILES)
    # A row's `features` alone need no staging.
    return is_decoded and bool(set(_array_names(given)) - {"features"})


def _array_names(given: Plain) -> list[str]:
    arrays = (name for name, value in given.items() if isinstance(value, np.ndarray))
    return [name for name in arrays if name not in _NOT_ARRAYS and "/" not in name]


def _named_values(given: Plain) -> Iterator[tuple[str, Element]]:
    """Arrays, named images and frames, as `Inputs.named` calls them. Raises Reject."""
    kinds = given.get(KINDS, {})
    for name in _array_names(given):
        if kinds.get(name) == "clip":
            yield from ((f"{FRAME}{number}", it) for number, it in enumerate(given[name]))
        elif name in kinds:
            yield f"{name}:{kinds[name]}", given[name]
        else:
            try:
                yield array_name(name), given[name]
            except ValueError as error:
                raise Reject("bad_array", f"{error}.") from None


class RowPack:
    """One pack, and the rows that point into it. They are good once it is closed."""

    def __init__(
        self, area: Area, convert: RowConverter, options: Options, done: Collection[str]
    ) -> None:
        """`done` are the options that a DecodeImages above has applied."""
        self._convert, self._options, self._done = convert, options, done
        self._keeps_files = options.storage.image_encoding == "original"
        self._path, self._open = area.pack(uuid.uuid4().hex), ExitStack()
        self.put = Packer(self._open.enter_context(storage.create(self._path)))

    def close(self) -> None:
        self._open.close()

    def add(self, given: Plain, known: Sequence[ManifestNotes], notes: ManifestNotes) -> Row:
        """`known` has the classes of each dataset that the rows may have been read from."""
        described = {name: it for name, it in given.items() if name not in ("features", "group")}
        if not (given.get("key") or given.get("path")):
            raise UsageError(
                f"A row that holds its own image needs a key. It has {quoted(list(given))}."
            )
        row = self._convert(described)
        row.label = _label(row, given.get("label_text"), [it.class_names for it in known], notes)
        if "boxes" in given and "box_details" not in given:
            given = _with_details(given, known, notes)
        elif "box_details" in given and (categories := given.get("box_classes")):
            notes.merge(ManifestNotes(categories=categories.names))
        try:
            self._take_values(row, given, notes)
        except Reject as reject:
            row.rejection = reject.rejection
        return row

    def _take_values(self, row: Row, given: Plain, notes: ManifestNotes) -> None:
        inputs, name = row.inputs, row.key
        # A checksum describes a file, and users' steps may have changed what came from it.
        inputs.checksums, inputs.binary_record = (), None
        images = (
            list(given["views"])
            if "views" in given
            else [given["image"]]
            if "image" in given
            else []
        )
        stored = given.get(STORED_FILES) if self._keeps_files else None
        depths = {it.shape[2:] for it in images if stored and stored.get(it)}
        forms: list[str] = []
        if stored and len(depths) == 1 and all(map(stored.get, images)):
            # A grey JPEG may have been stored as it is, with a depth of 3.
            forms = [CHANNELS[depths.pop()[0]], images[0].dtype.name]
            images = list(map(stored.get, images))
        inputs.images, inputs.is_set = (
            tuple(self._ref(name, "image", it) for it in images),
            "views" in given,
        )
        if forms:
            inputs.pixel_options = as_decoded(self._options, forms[0], forms[1])
        elif any(ref.data for ref in inputs.images) or "frames" in given.get(KINDS, ()):
            done = self._done if "vocabulary" in given else ()
            inputs.pixel_options = as_decoded(self._options, done=done)
        if "vocabulary" in given:
            # They were decoded too. What a user's step has taken out since stays out.
            inputs.mask, inputs.named, inputs.annotations, inputs.span = None, None, None, None
        if given.get("mask") is not None:
            inputs.expects_mask, inputs.mask = True, self._ref(name, "mask", given["mask"])
        for key, value in _named_values(given):
            value = (stored.get(value) if stored and ":" in key else None) or value
            inputs.named = (inputs.named or {}) | {key: self._ref(name, key, value)}
        if isinstance(given.get("features"), list):
            inputs.features = given["features"]
        if "boxes" in given:
            try:
                boxes.add_from_values(row, given, self._options, notes)
            except (ValueError, TypeError, IndexError):
                raise Reject(
                    "bad_array",
                    "boxes must be N x 4, from 0 to 1, and box_labels and any box_crowds as long.",
                ) from None

    def _ref(self, key: str, name: str, value: Element) -> Ref:
        # Hugging Face's rows have {"bytes": ..., "path": ...}.
        value = value.get("bytes") if isinstance(value, dict) else value
        if isinstance(value, bytes | bytearray | memoryview):
            return Value(self.put(bytes(value))).ref(key, self._path)
        if hasattr(value, "getbands") and name == "image" and value.mode in ("P", "CMYK", "YCbCr"):
            value = value.convert("RGBA" if value.has_transparency_data else "RGB")
        return Value.of_array(as_numbers(name, value), self.put).ref(key, self._path)


def _with_details(given: Plain, known: Sequence[ManifestNotes], notes: ManifestNotes) -> Plain:
    """A row from ReadDataset has the ids of its objects. Their names are the dataset's."""
    for it in known if not notes.categories else ():
        notes.merge(ManifestNotes(categories=it.categories))
    names = [notes.categories.get(it, "") for it in np.ravel(given.get("box_labels", ())).tolist()]
    crowds = given.get("box_crowds", [0] * len(names))
    return given | {"box_details": list(itertools.zip_longest(names, crowds))}


def _label(row: Row, names: Element, known: Sequence[list[str]], notes: ManifestNotes) -> Labels:
    """A row from ReadDataset has a class's id and its name. The name counts, and keeps its id."""
    label = row.label
    if label == -1 or (isinstance(label, float) and math.isnan(label)):
        return names or None
    ids = label if isinstance(label, list) else [label]
    if names is None or not known or label is None or any(isinstance(it, str) for it in ids):
        return label
    listed = names if isinstance(names, list) else [names]
    for classes in known:
        if [classes[it] for it in ids if isinstance(it, int) and 0 <= it < len(classes)] == listed:
            if len(classes) > len(notes.class_names):
                notes.class_names = classes
            return listed if isinstance(names, list) else listed[0]
    raise UsageError(
        f"{row.key}: its label is {label}, which is not the id of its label_text, {quoted(names)}. "
        "To relabel a row, set its label to the class's name, or remove its label_text."
    )
