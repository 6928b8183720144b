"""Rows that hold bytes, pixels, arrays or boxes of their own, perhaps beside the path of a file.

Each such value becomes one of the row's inputs, and so follows a resize as a file's would.
"""

import io
import itertools
import math
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from beam_tfrec.building.choose.early import cells_of_its_path
from beam_tfrec.errors import Reject, UsageError, quoted
from beam_tfrec.fields.added import python_value
from beam_tfrec.fields.loading import KINDS, as_numbers
from beam_tfrec.images.encode import CHANNELS
from beam_tfrec.images.picture import Array
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.manifest.embedded import boxes
from beam_tfrec.manifest.embedded.values import Value, as_decoded
from beam_tfrec.model import Choice, Inputs, Labels, Ref, Row
from beam_tfrec.model.plain import Plain
from beam_tfrec.model.row import FRAME
from beam_tfrec.options import Options
from beam_tfrec.options.values import array_name
from beam_tfrec.sources.packed import Packer
from beam_tfrec.storage.staging import Area
from beam_tfrec.storage.staging_file import StagingFile
from beam_tfrec.transforms.beam_types import Element
from beam_tfrec.transforms.rows import RowConverter, array_names, is_decoded
from beam_tfrec.transforms.stored_files import STORED_FILES

_ORIGIN = ("manifest", "line")

Store = Callable[[str, bytes | Array], Ref]
"""Keeps a file's bytes, or an array, for the row with a key."""


def holds_values(given: Plain) -> bool:
    if any(given.get(name) is not None for name in ("image", "views", "mask", "boxes")):
        return True
    # A row's `features` alone are few, and travel with it.
    return bool(set(array_names(given)) - {"features"})


class RowStagingFile:
    """A staging file for rows' values, to spare them the shuffles. Close it before any is read."""

    def __init__(self, area: Area) -> None:
        self._file = StagingFile(area.pack(uuid.uuid4().hex))
        self._put = Packer(self._file.stream)

    @property
    def is_full(self) -> bool:
        return self._file.is_full

    def store(self, key: str, value: bytes | Array) -> Ref:
        stored = (
            Value(self._put(value))
            if isinstance(value, bytes)
            else Value.of_array(value, self._put)
        )
        return stored.ref(key, self._file.path)

    def close(self) -> None:
        self._file.close()


def store_in_the_row(key: str, value: bytes | Array) -> Ref:
    """Keeps a value in its Ref, for DecodeImages, which has no folder to stage in."""
    if not isinstance(value, bytes):
        np.save(buffer := io.BytesIO(), value)
        value = buffer.getvalue()
    return Ref(key, "inline", data=value)


class ValueTaker:
    """Makes a Row of a dict that `holds_values`."""

    def __init__(
        self, convert: RowConverter, options: Options, store: Store, done: Collection[str] = ()
    ) -> None:
        """`done` are the options that a DecodeImages above has applied."""
        self._convert, self._options, self._store, self._done = convert, options, store, done
        self._keeps_files = options.storage.image_encoding == "original"

    def __call__(self, given: Plain, known: Sequence[ManifestNotes], notes: ManifestNotes) -> Row:
        """`known` has the classes of each dataset that the rows may have been read from."""
        given = {
            name: value for name, value in given.items() if value is not None or name in _ORIGIN
        }
        has_pixels = "image" in given or "views" in given
        left_out = ["group"] if has_pixels and self._options.kinds.group_by else []
        if isinstance(given.get("features"), np.ndarray):
            left_out.append("features")
        row = self._convert({name: value for name, value in given.items() if name not in left_out})
        if known or has_pixels:
            row.label = _label(
                row,
                given.get("label_text"),
                [dataset_notes.class_names for dataset_notes in known],
                notes,
            )
        if self._options.choices.where:
            # The row is about to forget the file that it came from.
            cells = cells_of_its_path(row) | {"key": row.decoded_from or row.record_key}
            row.choice = Choice(cells | (row.choice.cells if row.choice else {}))
        try:
            if is_decoded(given):
                # Its files were decoded. What a user's step has taken out since stays out.
                row.inputs = Inputs(features=row.inputs.features)
            if has_pixels:
                self._take_pixels(row, given)
            self._take_arrays(row, given)
            if "boxes" in given:
                self._take_boxes(row, given, known, notes)
        except Reject as reject:
            row.rejection = reject.rejection
        return row

    def _take_pixels(self, row: Row, given: Plain) -> None:
        inputs = row.inputs
        # A checksum describes a file, and users' steps may have changed what came from it.
        inputs.checksums, inputs.binary_record = (), None
        images = list(given["views"]) if "views" in given else [given["image"]]
        stored = given.get(STORED_FILES) if self._keeps_files else None
        depths = {image.shape[2:] for image in images if stored and stored.get(image)}
        if stored and len(depths) == 1 and all(map(stored.get, images)):
            # A grey JPEG may have been stored as it is, with a depth of 3.
            channels, dtype = CHANNELS[depths.pop()[0]], images[0].dtype.name
            inputs.pixel_options = as_decoded(self._options, channels, dtype)
            images = list(map(stored.get, images))
        elif not all(map(_is_a_file, images)):
            self._mark_as_decoded(row, given)
        inputs.images = tuple(self._ref(row, "image", image) for image in images)
        inputs.is_set = "views" in given

    def _mark_as_decoded(self, row: Row, given: Plain) -> None:
        done = self._done if is_decoded(given) else ()
        row.inputs.pixel_options = as_decoded(self._options, done=done)

    def _take_arrays(self, row: Row, given: Plain) -> None:
        inputs = row.inputs
        if "mask" in given:
            inputs.expects_mask, inputs.mask = True, self._ref(row, "mask", given["mask"])
        if "frames" in given.get(KINDS, ()) or (is_decoded(given) and not inputs.images):
            self._mark_as_decoded(row, given)
        stored = given.get(STORED_FILES) if self._keeps_files else None
        for name, value in _named_values(given):
            file = stored.get(value) if stored and ":" in name else None
            inputs.named = (inputs.named or {}) | {name: self._ref(row, name, file or value)}

    def _take_boxes(
        self, row: Row, given: Plain, known: Sequence[ManifestNotes], notes: ManifestNotes
    ) -> None:
        labels = python_value(given.get("box_labels", []))
        are_names = isinstance(labels, list) and all(isinstance(label, str) for label in labels)
        try:
            if "box_details" not in given:
                given = given | {"box_details": _details(given, labels, known, notes)}
            elif (categories := given.get("box_classes")) and not notes.categories:
                notes.merge(ManifestNotes(categories=categories.names))
            if are_names:
                given = given | {"box_labels": [0] * len(labels)}
            elif any(label != int(label) for label in labels):
                raise ValueError("a label is a fraction")
            boxes.add_from_values(row, given, self._options, notes)
        except (ValueError, TypeError, IndexError):
            raise Reject(
                "bad_array",
                "boxes must be N x 4 (ymin, xmin, ymax, xmax, from 0 to 1), with a whole number or "
                "a name in box_labels for each, and any box_crowds as long.",
            ) from None
        if are_names and row.inputs.annotations:
            for thing, name in zip(row.inputs.annotations.objects, labels, strict=True):
                thing.category, thing.name = None, normal(name)

    def _ref(self, row: Row, name: str, value: Element) -> Ref:
        if _is_a_file(value):
            return self._store(row.key, bytes(value["bytes"] if isinstance(value, dict) else value))
        if hasattr(value, "getbands") and name == "image" and value.mode in ("P", "CMYK", "YCbCr"):
            value = value.convert("RGBA" if value.has_transparency_data else "RGB")
        return self._store(row.key, as_numbers(name, value))


def _is_a_file(value: object) -> bool:
    # Hugging Face's rows have {"bytes": ..., "path": ...}.
    data = value.get("bytes") if isinstance(value, dict) else value
    return isinstance(data, bytes | bytearray | memoryview)


def _named_values(given: Plain) -> Iterator[tuple[str, Element]]:
    """Yields arrays, named images and frames, as `Inputs.named` calls them. Raises Reject."""
    kinds = given.get(KINDS, {})
    for name in array_names(given):
        if kinds.get(name) == "clip":
            yield from ((f"{FRAME}{number}", frame) for number, frame in enumerate(given[name]))
        elif name in kinds:
            yield f"{name}:{kinds[name]}", given[name]
        else:
            try:
                yield array_name(name), given[name]
            except ValueError as error:
                raise Reject("bad_array", f"{error}.") from None


def _details(
    given: Plain, labels: list[Element], known: Sequence[ManifestNotes], notes: ManifestNotes
) -> list[tuple[object, object]]:
    """Returns each object's name, and whether it is a crowd. ReadDataset's ids get its names."""
    if not notes.categories:
        for of_a_dataset in known:
            notes.merge(ManifestNotes(categories=of_a_dataset.categories))
    # A class that has only a number is called by it, as in a table of boxes.
    plain_names = ["" if known else str(label).removesuffix(".0") for label in labels]
    names = list(map(notes.categories.get, labels, plain_names))
    return list(itertools.zip_longest(names, given.get("box_crowds", [0] * len(names))))


def _label(row: Row, names: Element, known: Sequence[list[str]], notes: ManifestNotes) -> Labels:
    """A row from ReadDataset has a class's id and its name. The name counts, and keeps its id."""
    label = row.label
    if label == -1 or (isinstance(label, float) and math.isnan(label)):
        return names or None
    ids = label if isinstance(label, list) else [label]
    if (
        names is None
        or not known
        or label is None
        or any(isinstance(class_id, str) for class_id in ids)
    ):
        return label
    listed = names if isinstance(names, list) else [names]
    for classes in known:
        names_of_ids = [
            classes[class_id]
            for class_id in ids
            if isinstance(class_id, int) and 0 <= class_id < len(classes)
        ]
        if names_of_ids == listed:
            if len(classes) > len(notes.class_names):
                notes.class_names = classes
            return listed if isinstance(names, list) else listed[0]
    raise UsageError(
        f"{row.key}: its label is {label}, which is not the id of its label_text, {quoted(names)}. "
        "To relabel a row, set its label to the class's name, or remove its label_text."
    )
