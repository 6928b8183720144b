"""Plain TensorFlow code that parses one particular dataset."""

import json
import os
from collections.abc import Mapping

from beam_tfrec.dataset.features import BOX_LABELS, BOX_SIDES, Found, image_feature, mask_feature
from beam_tfrec.dataset.metadata import Extent, Version
from beam_tfrec.records.compression import SUFFIXES, TENSORFLOW_NAMES
from beam_tfrec.storage import paths

_TYPES = {"int": "int64", "float": "float32", "text": "string", "int64": "int64", "bytes": "string"}
_SHAPE = '[row["height"], row["width"], row["depth"]]'

Features = dict[str, tuple[str, bool]]
"""Each feature's type, and whether it always has one value."""


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def _program(files: str, compression: str, features: Features, body: list[str]) -> str:
    source = f'tf.data.TFRecordDataset(files, compression_type="{TENSORFLOW_NAMES[compression]}")'
    if not features:
        return f"import tensorflow as tf\n\nfiles = {files}\ndataset = {source}\n"
    lines = ["import tensorflow as tf", "", "FEATURES = {"]
    for name, (kind, is_single) in features.items():
        spec = f"FixedLenSequenceFeature([], tf.{_TYPES[kind]}, allow_missing=True)"
        spec = f"FixedLenFeature([], tf.{_TYPES[kind]})" if is_single else spec
        lines.append(f"    {_literal(name)}: tf.io.{spec},")
    lines += [
        "}",
        "",
        "def parse(record):",
        "    row = tf.io.parse_single_example(record, FEATURES)",
    ]
    lines += [f"    {line}" for line in [*body, "return row"]]
    lines += ["", f"files = {files}", f"dataset = {source}"]
    return "\n".join(
        [*lines, "dataset = dataset.map(parse, num_parallel_calls=tf.data.AUTOTUNE)", ""]
    )


def _decode(
    data: str, dtypes: list[str], depth: int | None, is_raw: bool, dtype_feature: str
) -> str:
    """An expression for the samples in `data`."""

    def one(dtype: str) -> str:
        if is_raw:
            return f"tf.io.decode_raw({data}, tf.{dtype})"
        if dtype == "uint8" and depth != 4:
            return f'tf.io.decode_jpeg({data}, {depth or 0}, dct_method="INTEGER_ACCURATE")'
        return f"tf.io.decode_png({data}, {depth or 0}, tf.{dtype})"

    if len(dtypes) == 1:
        return one(dtypes[0])
    cases = (
        f'(tf.equal(row["{dtype_feature}"], "{it}"), lambda: tf.cast({one(it)}, tf.float64))'
        for it in dtypes
    )
    return f"tf.case([{', '.join(cases)}])"


def for_version(version: Version) -> str:
    metadata, schema = version.metadata, version.metadata.schema
    name = max(metadata.splits, key=lambda it: (it == "train", metadata.splits[it].records))
    split = metadata.splits[name]
    features: Features = {"key": ("text", True)}
    if schema.label_type:
        features["label"] = (
            "float" if schema.label_type == "float" else "int",
            not schema.multi_label,
        )
    for column, kept in schema.meta.items():
        features[f"meta/{column}"] = (kept.type, not (kept.is_list or kept.has_blanks))
    if schema.has_boxes:
        features |= dict.fromkeys(BOX_SIDES, ("float", False)) | {BOX_LABELS: ("int", False)}
    encoding = schema.image_encoding or "raw"
    stored = {
        "image": image_feature(schema.name, encoding),
        "mask": mask_feature(schema.name, encoding),
    }
    body = _own_arrays(split.arrays, split.records, stored, encoding == "raw", features)
    pattern = version.path(f"{name}-*{SUFFIXES[metadata.compression]}")
    files = f"sorted(tf.io.gfile.glob({_literal(pattern)}))"
    if any(mark in version.folder for mark in "[]*?\\"):
        files = _listed([version.path(shard.file) for shard in split.shards])
    return _program(files, metadata.compression, features, body)


def _own_arrays(
    extents: Mapping[str, Extent],
    records: int,
    stored: dict[str, str],
    is_raw: bool,
    features: Features,
) -> list[str]:
    """The lines that decode each array. The features that they need are added to `features`."""
    body = []
    for name, extent in extents.items():
        is_picture = name in ("image", "views", "mask")
        feature = stored[name.replace("views", "image")] if is_picture else name
        dtype = "dtype" if name in ("image", "views") else f"{name}_dtype"
        if name == "num_views":
            features[name] = ("int", True)
            continue
        features[feature] = ("text", name != "views" and extent.records >= records)
        if len(extent.dtypes) > 1:
            features[dtype] = ("text", extent.records >= records)
        data = "view[0]" if name == "views" else f'row["{feature}"]'
        depth = extent.shape[2] if is_picture and extent.shape else None
        values = _decode(data, extent.dtypes, depth, is_raw or not is_picture, dtype)
        if name in ("image", "views"):
            features |= dict.fromkeys(("height", "width", "depth"), ("int", name == "image"))
        if name == "views":
            kind = extent.dtypes[0] if len(extent.dtypes) == 1 else "float64"
            body += [
                'row["views"] = tf.map_fn(',
                "    lambda view: tf.RaggedTensor.from_tensor(",
                f"        tf.reshape({values}, view[1]), ragged_rank=2",
                "    ),",
                f'    (row["{feature}"], tf.stack({_SHAPE}, axis=1)),',
                f"    fn_output_signature=tf.RaggedTensorSpec([None] * 3, tf.{kind}, 2),",
                ")",
            ]
        elif extent.records < records:
            body.append(f'# Only some records have a {name}: row["{feature}"] holds one or none.')
        else:
            shape = {"image": _SHAPE, "mask": '[row["height"], row["width"], 1]'}.get(name)
            if shape is None:
                features[f"{name}_shape"], shape = ("int", False), f'row["{name}_shape"]'
            body += [
                f"{name}_values = {values}",
                f'row["{name}"] = tf.reshape({name}_values, {shape})',
            ]
    return body


def _listed(files: list[str]) -> str:
    if len(files) > 8 and len(folders := set(map(paths.parent, files))) == 1:
        names = [paths.name(file) for file in files]
        start = os.path.commonprefix(names)
        end = os.path.commonprefix([name[len(start) :][::-1] for name in names])[::-1]
        return f"sorted(tf.io.gfile.glob({_literal(paths.join(folders.pop(), f'{start}*{end}'))}))"
    return f"[{', '.join(map(_literal, files))}]"


def for_files(
    files: list[str],
    compression: str,
    features: Features,
    names: Mapping[str, str],
    arrays: list[Found],
) -> str:
    body = []
    for name, feature, stored in arrays[:1]:
        data = f"row[{_literal(feature)}]"
        kind, is_single = features[feature]
        names = names or {side: side for side in ("height", "width", "depth") if name == "image"}
        sides = [
            f"row[{_literal(names[side])}]"
            for side in ("height", "width", "depth")
            if side in names
        ]
        shape = (
            f"row[{_literal(names['shape'])}]"
            if "shape" in names
            else f"[{', '.join([*sides, '-1'][:3])}]"
        )
        if kind != "bytes":
            body = [f'row["image"] = tf.reshape({data}, {shape})']
        elif is_single and stored.format != "raw":
            # A grey file may stand for an image of three channels.
            depth = stored.shape[2] if stored.shape[2:] in ((3,), (4,)) else 0
            body = [f'row["image"] = tf.io.decode_image({data}, {depth}, expand_animations=False)']
        elif is_single and "tensor" in names:
            body = [f'row["image"] = tf.io.parse_tensor({data}, tf.{stored.dtype})']
        elif is_single and names:
            body = [
                f'row["image"] = tf.reshape(tf.io.decode_raw({data}, tf.{stored.dtype}), {shape})'
            ]
    return _program(_listed(files), compression, features, body)
