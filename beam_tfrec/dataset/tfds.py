"""dataset_info.json, with which tfds.builder_from_directory opens an uncompressed version."""

import json
from typing import Any

from beam_tfrec.dataset.features import BOX_LABELS, BOX_SIDES, image_feature, mask_feature
from beam_tfrec.dataset.metadata import Extent, Metadata, merge_extents

Feature = dict[str, Any]

_PACKAGE = "tensorflow_datasets.core.features"
_TYPES = {"int": "int64", "float": "float32", "text": "string"}


def dataset_info(metadata: Metadata) -> bytes:
    splits = [
        {
            "name": name,
            "numBytes": str(sum(shard.size for shard in split.shards)),
            "shardLengths": [str(shard.records) for shard in split.shards],
            "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}",
        }
        for name, split in metadata.splits.items()
    ]
    info = {
        "name": "beam_tfrec",
        "version": f"{int(metadata.version[1:])}.0.0",
        "fileFormat": "tfrecord",
        "features": _dict(_features(metadata)),
        "splits": splits,
    }
    return json.dumps(info, indent=1).encode()


def _features(metadata: Metadata) -> dict[str, Feature]:
    schema = metadata.schema
    features = {"key": _tensor("string", [])} | _arrays(metadata)
    if schema.label_type:
        label = _tensor("float32" if schema.label_type == "float" else "int64", [])
        if metadata.classes:
            count = {"numClasses": str(len(metadata.classes))}
            label = {
                "pythonClassName": f"{_PACKAGE}.class_label_feature.ClassLabel",
                "classLabel": count,
            }
        features["label"] = _sequence(label) if schema.multi_label else label
    if schema.label_type == "text":
        features["label_text"] = _tensor("string", [None] * schema.multi_label)
    for name, column in schema.meta.items():
        is_list = column.is_list or column.has_blanks
        features[f"meta/{name}"] = _tensor(_TYPES[column.type], [None] * is_list)
    if schema.has_boxes:
        features |= {side: _tensor("float32", [None]) for side in BOX_SIDES}
        features[BOX_LABELS] = _tensor("int64", [None])
    return features


def _arrays(metadata: Metadata) -> dict[str, Feature]:
    encoding = metadata.schema.image_encoding or ""
    extents = merge_extents(split.arrays for split in metadata.splits.values())
    image, mask = (name(metadata.schema.name, encoding) for name in (image_feature, mask_feature))
    features: dict[str, Feature] = {}
    for name, extent in extents.items():
        if name in ("image", "views"):
            shape = [None] * (name == "views")
            features |= {side: _tensor("int64", shape) for side in ("height", "width", "depth")}
            features[image] = (
                _tensor("string", shape) if shape else _array(extent, encoding == "raw")
            )
        elif name == "num_views":
            features[name] = _tensor("int64", [])
        elif extent.records < metadata.counts["records"]:
            features[mask if name == "mask" else name] = _tensor("string", [None])
        elif name == "mask":
            features[mask] = _array(extent, encoding == "raw")
        else:
            features |= {name: _array(extent, True), f"{name}_shape": _tensor("int64", [None])}
    return features


def _array(extent: Extent, is_raw: bool) -> Feature:
    """TFDS reshapes raw bytes with at most one unknown size; other arrays come flat."""
    shape, dtype = extent.shape, extent.dtypes[0]
    if len(extent.dtypes) > 1:
        return _tensor("string", [])
    if is_raw:
        return _tensor(
            dtype, shape if shape is not None and shape.count(None) < 2 else [None], "bytes"
        )
    image = {"dtype": dtype, "shape": _shape(shape or [])}
    return {"pythonClassName": f"{_PACKAGE}.image_feature.Image", "image": image}


def _shape(sizes: Any) -> Feature:
    return {"dimensions": [str(-1 if size is None else size) for size in sizes]}


def _tensor(dtype: str, shape: Any, encoding: str = "none") -> Feature:
    tensor = {"dtype": dtype, "shape": _shape(shape), "encoding": encoding}
    return {"pythonClassName": f"{_PACKAGE}.tensor_feature.Tensor", "tensor": tensor}


def _sequence(feature: Feature) -> Feature:
    sequence = {"feature": feature, "length": "-1"}
    return {"pythonClassName": f"{_PACKAGE}.sequence_feature.Sequence", "sequence": sequence}


def _dict(features: dict[str, Feature]) -> Feature:
    return {
        "pythonClassName": f"{_PACKAGE}.features_dict.FeaturesDict",
        "featuresDict": {"features": features},
    }
