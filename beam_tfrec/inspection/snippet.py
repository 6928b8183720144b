"""Plain TensorFlow code that parses one particular dataset."""

import json
import os
from collections.abc import Mapping

from beam_tfrec.dataset_format.metadata import Version
from beam_tfrec.fields import stored_fields
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import FeatureSpec, StoredArray
from beam_tfrec.records.compression import SUFFIXES, TENSORFLOW_NAMES
from beam_tfrec.storage import paths

_TYPES = {"int": "int64", "float": "float32", "text": "string"}


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def _program(
    files: str, compression: str, features: Mapping[str, FeatureSpec], body: list[str]
) -> str:
    source = f'tf.data.TFRecordDataset(files, compression_type="{TENSORFLOW_NAMES[compression]}")'
    if not features:
        return f"import tensorflow as tf\n\nfiles = {files}\ndataset = {source}\n"
    lines = ["import tensorflow as tf", "", "FEATURES = {"]
    in_steps = [name for name, feature in features.items() if feature.is_steps]
    for name, (kind, is_list, is_steps) in features.items():
        if is_steps:
            continue
        spec = f"FixedLenSequenceFeature([], tf.{_TYPES[kind]}, allow_missing=True)"
        spec = spec if is_list else f"FixedLenFeature([], tf.{_TYPES[kind]})"
        lines.append(f"    {_literal(name)}: tf.io.{spec},")
    lines.append("}")
    parsing = ["row = tf.io.parse_single_example(record, FEATURES)"]
    for name in in_steps:
        lines.append(f"STEPS = {{{_literal(name)}: tf.io.FixedLenSequenceFeature([], tf.string)}}")
        parsing = ["row, steps = tf.io.parse_single_sequence_example(record, FEATURES, STEPS)"]
        parsing.append("row.update(steps)")
    lines += ["", "def parse(record):"]
    lines += [f"    {line}" for line in [*parsing, *body, "return row"]]
    lines += ["", f"files = {files}", f"dataset = {source}"]
    return "\n".join(
        [*lines, "dataset = dataset.map(parse, num_parallel_calls=tf.data.AUTOTUNE)", ""]
    )


def for_version(version: Version, name: str | None = None) -> str:
    metadata = version.metadata
    name = name or max(
        metadata.splits, key=lambda other: (other == "train", metadata.splits[other].records)
    )
    split, fields = metadata.splits[name], stored_fields(RecordSpec.of(metadata, name))
    features = {feature: spec for field in fields for feature, spec in field.features().items()}
    body = [line for field in fields for line in field.program()]
    pattern = version.path(f"{name}-*{SUFFIXES[metadata.compression]}")
    files = f"sorted(tf.io.gfile.glob({_literal(pattern)}))"
    if any(mark in version.folder for mark in "[]*?\\"):
        files = _listed([version.path(shard.file) for shard in split.shards])
    return _program(files, metadata.compression, features, body)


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
    features: Mapping[str, FeatureSpec],
    names: Mapping[str, str],
    arrays: list[StoredArray],
) -> str:
    body = []
    for name, feature, stored in arrays[:1]:
        data = f"row[{_literal(feature)}]"
        kind, is_single = features[feature].type, not features[feature].is_list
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
        if kind != "text":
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
