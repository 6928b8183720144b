"""One of our records as a dict of NumPy values."""

from typing import Any

import numpy as np

from beam_tfrec.dataset.features import BOX_LABELS, BOX_SIDES, to_array, unpack
from beam_tfrec.dataset.metadata import Schema
from beam_tfrec.records import example

Record = dict[str, Any]


def decode_record(payload: bytes, schema: Schema) -> Record:
    features = example.parse(payload)
    record: Record = {"key": example.text(features["key"][0])}
    for name, _, stored in unpack(features):
        if name == "views":
            record.setdefault(name, []).append(to_array(stored))
        else:
            record[name] = to_array(stored)
    if schema.label_type:
        kind = "float" if schema.label_type == "float" else "int"
        record["label"] = _value(features["label"], kind, schema.multi_label)
    if schema.label_type == "text":
        record["label_text"] = _value(features["label_text"], "text", schema.multi_label)
    if schema.has_boxes:
        record["boxes"] = np.array([features[side] for side in BOX_SIDES], np.float32).T.copy()
        record["box_labels"] = _value(features[BOX_LABELS], "int", True)
    for name, column in schema.meta.items():
        if (feature := f"meta/{name}") in features:
            record[feature] = _value(features[feature], column.type, column.is_list)
    return record


def _value(values: list[Any], kind: str, is_list: bool) -> Any:
    if kind == "text":
        return list(map(example.text, values)) if is_list else example.text(values[0])
    array = np.array(values, np.float32 if kind == "float" else np.int64)
    return array if is_list else array[0]
