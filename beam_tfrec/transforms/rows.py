"""The edge between users' pipelines, where a row is a dict, and ours, where it is a Row.

Every entry of a user's row has a role of ours, is stored under its name, or is refused by name.
"""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal

import numpy as np

from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.fields.added import as_meta, python_value
from beam_tfrec.fields.kinds.label.vocabulary import Vocabulary
from beam_tfrec.fields.kinds.objects.field import ObjectsField
from beam_tfrec.fields.loading import KINDS
from beam_tfrec.model import SOURCE_FEATURES, Choice, Labels, Meta, Origin, Rejection, Row
from beam_tfrec.model.plain import EmbeddedInputs, Plain, WhereCells, typed_inputs
from beam_tfrec.options import DEFINITIONS, Options, values
from beam_tfrec.storage import paths
from beam_tfrec.transforms.beam_types import Element
from beam_tfrec.transforms.stored_files import STORED_FILES, StoredFiles

SHOWN_BY_ROWS = {
    name: definition.entry for name, definition in DEFINITIONS.items() if definition.entry
}
"""Options that a reader acts on, and the entry that each gives a row, as a user's step can too."""
COLUMN_OPTIONS = {f"{name}_column": name for name in ("path", "label", "key", "split", "checksum")}
COLUMN_OPTIONS |= {"mask_column": "mask_path", "group_by": "group", "split_by": "split_by"}
COLUMN_OPTIONS |= {"partition_by": "partition"}
"""Options that may name an entry of the row, and the entry of ours that it then stands for."""
ASSIGNED_SPLIT = "drawn_split"
"""The entry with the split that DecodeImages assigned. If it is unchanged, WriteDataset assigns."""
OF_A_DECODED_ROW = {"key", "path", "split", "label", "manifest", "line", "position", "problem"}
OF_A_DECODED_ROW |= {"checksum", "split_by", "offset", "record", ASSIGNED_SPLIT, "decoded_from"}
OF_A_DECODED_ROW |= {"vocabulary", "meta_columns", "box_classes", *SOURCE_FEATURES}
"""Names that are ours in any row from DecodeImages, and may be a user's in other rows."""

# A hash of the key would separate what these must keep together.
_NEEDED_BY_EVERY_ROW = ("split_by", "group_by", "partition_by")
_PICTURES = ("image", "views", "mask")
_OF_BOXES = {*ObjectsField.names, "box_crowds", "box_fills"}
_ALWAYS_OURS = {*_PICTURES, KINDS, "key", "path", "split", "label", "source_key"}
_ALWAYS_OURS |= {"mask_path", "view_paths", "array_paths"}
_OUR_TYPES = {"packed": EmbeddedInputs, "where_cells": WhereCells, STORED_FILES: StoredFiles}


def as_dict(given: Element) -> Plain:
    """Converts a dict, beam.Row or named tuple. Tensors and lists of lists become NumPy arrays."""
    entries = given._asdict() if hasattr(given, "_asdict") else given
    if not isinstance(entries, Mapping):
        raise UsageError(
            "A row is a dict, a beam.Row or a named tuple, with entries such as path and label. "
            f"This one is {quoted(given)}."
        )
    row = {str(name): _as_array_if_it_is_one(str(name), value) for name, value in entries.items()}
    for name in _PICTURES:
        if isinstance(row.get(name), int | float):
            # Such as how often a photo was viewed.
            row[f"meta/{name}"] = row.pop(name)
    for picture, path in (("image", "path"), ("mask", "mask_path")):
        if isinstance(row.get(picture), str | os.PathLike) and not row.get(path):
            row[path] = row[picture]
        if isinstance(row.get(picture), str | os.PathLike) and row[path] == row[picture]:
            del row[picture]
    return row


def _as_array_if_it_is_one(name: str, value: Element) -> object:
    if name in _PICTURES or name in _OF_BOXES or isinstance(value, np.generic):
        return value
    if isinstance(value, np.ndarray):
        # Text and dates are stored as lists.
        return value if value.dtype.kind in "buifc" else python_value(value)
    if hasattr(value, "__array__"):
        return np.asarray(value)
    if isinstance(value, list) and value and isinstance(value[0], list | np.ndarray):
        with suppress(ValueError):
            if (array := np.asarray(value)).dtype.kind in "buif":
                return array
    return value


def is_decoded(given: Plain) -> bool:
    return isinstance(given.get("vocabulary"), Vocabulary)


def _was_read(given: Plain) -> bool:
    """Whether one of our transforms gave the row."""
    return "manifest" in given and "line" in given


def array_names(given: Plain) -> list[str]:
    """Returns the names of the entries that are stored as arrays of their own."""
    arrays = (name for name, value in given.items() if isinstance(value, np.ndarray))
    taken = {*_PICTURES, *_OF_BOXES, "label"}
    return [name for name in arrays if name not in taken and not name.startswith("meta/")]


def value_names(given: Plain) -> set[str]:
    """Returns the names of the entries that hold pictures, boxes or arrays."""
    return {*array_names(given), *_PICTURES, *_OF_BOXES, STORED_FILES} & given.keys()


class RowConverter:
    """Makes a Row of all but the arrays, pictures and boxes that a dict holds."""

    def __init__(
        self, options: Options, unread: Collection[str] = (), reads_datasets: bool = False
    ) -> None:
        """`unread` are the options of SHOWN_BY_ROWS that no ReadManifest has acted on."""
        self._options, self._unread, self._reads_datasets = options, unread, reads_datasets
        named = {entry: options.given.get(option) for option, entry in COLUMN_OPTIONS.items()}
        self._columns = {entry: str(column) for entry, column in named.items() if column}
        used = {
            name.strip()
            for given_name in self._columns.values()
            for name in (given_name, *given_name.split(","))
        }
        self._kept = {column.name for column in options.columns.keep_columns}
        self._used_by_options = used - self._kept
        layout = options.kinds.binary_record
        self._record_bytes = layout.size if layout else 0

    def __call__(self, given: Plain) -> Row:
        arrays = set(array_names(given)) - {"features"}
        entries = {name: value for name, value in given.items() if name not in arrays}
        ours = {name: value for name, value in entries.items() if self._is_ours(name, given)}
        others = {name: value for name, value in entries.items() if name not in ours}
        self._add_named_columns(ours, others, _was_read(given))
        if ours.get("key") in (None, "") and not ours.get("path"):
            raise UsageError(
                "A row needs a path, or a key beside its own image. This one has "
                f"{', '.join(map(quoted, given)) or 'no entries'}."
            )
        try:
            row = self._row(ours)
            row.meta = self._meta(others, ours)
            _refuse_what_would_be_lost(given, ours)
            self._refuse_lists_beside_boxes(given)
        except ValueError as error:
            raise UsageError(f"{ours.get('key') or ours.get('path')}: {error}.") from None
        row.drop_secrets()
        if not row.rejection:
            self._refuse_unmet_options(ours, row)
        return row

    def _is_ours(self, name: str, given: Plain) -> bool:
        """A user's own value may happen to have one of our names, such as `line` or `group`."""
        value, options = given[name], self._options
        if name in _ALWAYS_OURS or name in _OF_BOXES:
            return True
        if name in _OUR_TYPES:
            return isinstance(value, _OUR_TYPES[name])
        if name in SOURCE_FEATURES:
            return "source_key" in given
        match name:
            case "vocabulary" | "meta_columns" | "box_classes" | "drawn_split" | "decoded_from":
                return is_decoded(given)
            case "manifest" | "line":
                return _was_read(given)
            case "position":
                return _is_list_of(int, value) and (isinstance(value, tuple) or "manifest" in given)
            case "annotations":
                return isinstance(value, dict) and {"boxes", "size"} <= value.keys()
            case "problem":
                return "manifest" in given and _is_list_of(str, value)
            case "features":
                return _is_list_of(int | float, python_value(value))
            case "offset" | "record":
                return bool(options.kinds.binary_record) or is_decoded(given)
            case "span":
                return bool(options.cuts.clip_frames)
            case "checksum":
                return _was_read(given) or bool(options.columns.checksum_column)
            case "split_by":
                return _was_read(given) or bool(options.order.splits or options.order.split_by)
            case "group":
                return bool(options.kinds.group_by)
            case "partition":
                return bool(options.order.partition_by)
            case "label_text":
                return self._reads_datasets
            case "num_views":
                return "views" in given
        return False

    def _add_named_columns(self, ours: Plain, others: Plain, was_read: bool) -> None:
        """An option such as split_by="patient" may name an entry of the row.

        A reader has acted on it already. In a user's own row it counts before the usual entry.
        """
        known = {name.removeprefix("meta/"): value for name, value in others.items()} | ours
        for entry, column in self._columns.items():
            value = known.get(column)
            if value is None and entry == "split_by":
                cells = [_text(known.get(name.strip())) for name in column.split(",")]
                value = None if None in cells else ", ".join(map(str, cells))
            is_named = column in known or value is not None
            if is_named and column != entry and not (was_read and ours.get(entry) is not None):
                if (usual := ours.pop(entry, None)) is not None:
                    others[f"meta/{entry}"] = usual
                ours |= {} if value is None else {entry: value}

    def _row(self, ours: Plain) -> Row:
        """Makes a Row of the entries that have a role of ours. Raises ValueError."""
        key = ours["path"] if ours.get("key") in (None, "") else ours["key"]
        row = Row(
            str(python_value(key)),
            values.split_name(ours["split"]) if ours.get("split") else None,
            _label(ours.get("label")),
            typed_inputs(self._source(ours), self._record_bytes),
            Origin(ours.get("manifest"), ours.get("line"), tuple(ours.get("position", (0, 0, 0)))),
            group=_text(ours.get("group")),
            split_by=_text(ours.get("split_by")),
            partition=_text(ours.get("partition")),
            rejection=Rejection(*ours["problem"]) if ours.get("problem") else None,
        )
        if ours.get("source_key") not in (None, row.record_key):
            # It was made from a decoded row, perhaps by a user's step, as one of many crops.
            places = {name: int(ours[name]) for name in SOURCE_FEATURES[1:] if name in ours}
            row.follow_source({"source_key": str(ours["source_key"]), **places})
        if "decoded_from" in ours:
            row.decoded_from = str(ours["decoded_from"])
        if "packed" in ours:
            ours["packed"].restore(row.inputs)
        if "where_cells" in ours and self._options.choices.where:
            row.choice = Choice(dict(ours["where_cells"].cells))
        return row

    def _source(self, ours: Plain) -> Plain:
        """Returns the description of the row's inputs, as `typed_inputs` takes it."""
        root = self._options.columns.image_root
        source = ours | {"paths": [paths.absolute(ours["path"], root)] if ours.get("path") else []}
        if views := ours.get("view_paths"):
            source |= {"paths": [paths.absolute(view, root) for view in views], "is_set": True}
        if ours.get("mask_path"):
            source["mask_path"] = paths.absolute(ours["mask_path"], root)
        if ours.get("checksum"):
            source["checksums"] = [_text(ours["checksum"])]
        if "features" in ours:
            source["features"] = python_value(ours["features"])
        if "group" in ours:
            source["is_set"] = True
        return source

    def _meta(self, others: Plain, ours: Plain) -> Meta | None:
        """Returns the user's own entries, as they are stored. Raises ValueError."""
        meta: Meta = {}
        for entry, value in others.items():
            if value is not None and entry not in self._used_by_options:
                name, stored = entry.removeprefix("meta/"), as_meta(entry, value)
                if repr(meta.setdefault(name, stored)) != repr(stored):
                    raise ValueError(f"it has both {name} and meta/{name}. Keep one")
        return meta if meta or self._kept else None

    def _refuse_lists_beside_boxes(self, given: Plain) -> None:
        """Raises ValueError for a value for each box, which cutting would put out of step."""
        resize = self._options.pixels.resize
        is_cut = self._options.cuts.tile or (resize and resize.mode == "crop")
        if is_cut and "boxes" in given and not is_decoded(given):
            if own := sorted(
                name for name in given if name[:4] == "box_" and name not in _OF_BOXES
            ):
                raise ValueError(
                    f"a crop or a tile drops boxes, and {quoted(own[0])} would not follow. Remove "
                    "it, or resize by padding"
                )

    def _refuse_unmet_options(self, ours: Plain, row: Row) -> None:
        for option in self._unread:
            is_met = SHOWN_BY_ROWS[option] in ours
            if option == "keep_columns":
                is_met = bool(self._kept & (row.meta or {}).keys())
            elif option == "multi_label":
                is_met = not (isinstance(row.label, str) and re.search(r"[ ,;|]", row.label))
            if not is_met and (row.origin.manifest or option in _NEEDED_BY_EVERY_ROW):
                raise UsageError(
                    f"{row.place}: {option} is given, but this row was not read with it. Give "
                    f'ReadManifest the same {option}, or set each row\'s "{SHOWN_BY_ROWS[option]}".'
                )


def _refuse_what_would_be_lost(given: Plain, ours: Plain) -> None:
    """Raises ValueError for entries of ours that cannot all be stored."""
    present = {name for name, value in given.items() if value is not None}
    if "boxes" not in present and (stray := sorted(present & _OF_BOXES)):
        raise ValueError(f'it has {quoted(stray[0])} and no "boxes"')
    for name in ("image", "mask"):
        if isinstance(given.get(name), str | os.PathLike):
            raise ValueError(f"its {quoted(name)} names one file, and its path another. Keep one")
    if not is_decoded(given):
        for name, other in (("boxes", "annotations"), ("mask", "mask_path")):
            if name in present and ours.get(other):
                raise ValueError(f"it has both {quoted(name)} and {quoted(other)}. Remove one")


def _is_list_of(kind: Element, value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)


def _text(value: object) -> str | None:
    return None if value is None else str(python_value(value))


def _label(value: object) -> Labels:
    """Converts a label, which a warehouse may give as a Decimal. Raises ValueError."""
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return None if value is None else as_meta("label", value)
