"""The edge between users' pipelines, where a row is a dict, and ours, where it is a Row."""

import re
from collections.abc import Collection

import numpy as np

from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.fields import field_names
from beam_tfrec.fields.added import is_storable, python_value
from beam_tfrec.model import SOURCE_FEATURES, Meta, Origin, Rejection, Row
from beam_tfrec.model.plain import PackedInputs, Plain, typed_inputs, with_one_meta
from beam_tfrec.options import DEFINITIONS, Options, values
from beam_tfrec.storage import paths
from beam_tfrec.transforms.beam_types import Element

SHOWN_BY_ROWS = {name: it.entry for name, it in DEFINITIONS.items() if it.entry}
"""Options that a reader acts on, and the entry that each gives a row, as a user's step can too."""

_COLUMN_OPTIONS = {f"{name}_column": name for name in ("path", "label", "key", "split", "checksum")}
_COLUMN_OPTIONS |= {"mask_column": "mask_path", "group_by": "group", "split_by": "split_by"}
_COLUMN_OPTIONS |= {"partition_by": "partition"}
# A hash of the key would part what these must keep together.
_NEEDED_BY_EVERY_ROW = ("split_by", "group_by", "partition_by")
_OURS = {
    *field_names(),
    *SHOWN_BY_ROWS.values(),
    *("key", "path", "split", "manifest", "line", "position", "view_paths", "problem", "packed"),
    *("annotations", "record", "box_crowds", "box_fills", "span"),
}


class RowConverter:
    def __init__(self, options: Options, unread: Collection[str] = ()) -> None:
        """`unread` are the options of SHOWN_BY_ROWS that no ReadManifest has acted on."""
        self._options = options
        self._unread = unread
        named = {entry: options.given.get(option) for option, entry in _COLUMN_OPTIONS.items()}
        self._columns = {entry: str(column) for entry, column in named.items() if column}
        used = {part.strip() for it in self._columns.values() for part in (it, *it.split(","))}
        self._with_a_part = _OURS | (used - {it.name for it in options.columns.keep_columns})
        layout = options.kinds.binary_record
        self._record_bytes = layout.size if layout else 0

    def __call__(self, given: Element) -> Row:
        try:
            plain = (
                self._with_named_columns(with_one_meta(given)) if isinstance(given, dict) else {}
            )
        except ValueError as error:
            raise UsageError(f"{given.get('key')}: {error}. Change only one.") from None
        if not (plain.get("key") or plain.get("path")):
            raise UsageError(
                f"A row is a dict with key, path, split and label, not {quoted(given)}."
            )
        root = self._options.columns.image_root
        source = plain | {
            "paths": [paths.absolute(plain["path"], root)] if plain.get("path") else []
        }
        if views := plain.get("view_paths"):
            source |= {"paths": [paths.absolute(view, root) for view in views], "is_set": True}
        if plain.get("mask_path"):
            source["mask_path"] = paths.absolute(plain["mask_path"], root)
        if plain.get("checksum"):
            source["checksums"] = [plain["checksum"]]
        if "group" in plain:
            source["is_set"] = True
        row = Row(
            str(plain.get("key") or plain["path"]),
            None,
            python_value(plain.get("label")),
            typed_inputs(source, self._record_bytes),
            Origin(plain.get("manifest"), plain.get("line"), plain.get("position", (0, 0, 0))),
            group=_text(plain.get("group")),
            split_by=_text(plain.get("split_by")),
            partition=_text(plain.get("partition")) if self._options.order.partition_by else None,
            rejection=Rejection(*plain["problem"]) if plain.get("problem") else None,
        )
        if plain.get("source_key", row.record_key) != row.record_key:
            # It was made from a decoded row, perhaps by a user's step, as one of many crops.
            places = {name: int(plain[name]) for name in SOURCE_FEATURES[1:] if name in plain}
            row.follow_source({"source_key": str(plain["source_key"]), **places})
        if isinstance(plain.get("packed"), PackedInputs):
            plain["packed"].restore(row.inputs)
        try:
            row.split = values.split_name(plain["split"]) if plain.get("split") else None
            own = self._own_entries(plain)
            row.meta = _meta((plain.get("meta") or {}) | own) if own or "meta" in plain else None
        except ValueError as error:
            raise UsageError(f"{row.place}: {error}.") from None
        row.drop_secrets()
        if not row.rejection:
            self._refuse_unmet_options(plain, row)
        return row

    def _own_entries(self, plain: Plain) -> Plain:
        """The numbers and text that a user's step has added, and that play no other part."""
        return {
            name: it
            for name, it in plain.items()
            if name not in self._with_a_part and it is not None and is_storable(it)
        }

    def _with_named_columns(self, given: Plain) -> Plain:
        """An option such as split_by="patient" may name an entry of the row, or of its meta."""
        # A decoded array may have the name of one of our entries, such as "position".
        plain = {name: it for name, it in given.items() if not isinstance(it, np.ndarray)}
        plain |= {
            name: python_value(given[name]) for name in ("label", "features") if name in given
        }
        known = (plain.get("meta") or {}) | plain if self._columns else {}
        for entry, column in self._columns.items():
            value = known.get(column)
            if value is None and entry == "split_by":
                parts = [_text(known.get(name.strip())) for name in column.split(",")]
                value = None if None in parts else ", ".join(map(str, parts))
            if plain.get(entry) is None and value is not None:
                plain[entry] = value
        return plain

    def _refuse_unmet_options(self, plain: Plain, row: Row) -> None:
        for option in self._unread:
            is_met = SHOWN_BY_ROWS[option] in plain
            if option == "multi_label":
                is_met = not (isinstance(row.label, str) and re.search(r"[ ,;|]", row.label))
            if not is_met and (row.origin.manifest or option in _NEEDED_BY_EVERY_ROW):
                raise UsageError(
                    f"{row.place}: {option} is given, but this row was not read with it. Give "
                    f'ReadManifest the same {option}, or set each row\'s "{SHOWN_BY_ROWS[option]}".'
                )


def _text(value: object) -> str | None:
    return None if value is None else str(python_value(value))


def _meta(given: Plain) -> Meta:
    meta = {name: python_value(value) for name, value in given.items() if value is not None}
    for name, value in meta.items():
        for part in value if isinstance(value, list) else [value]:
            if type(part) not in (int, float, str):
                raise ValueError(f"meta/{name} cannot hold {quoted(part)}")
    return meta
