"""The files with which tfds.builder_from_directory opens an uncompressed version."""

import json

from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.fields import FIELDS, stored_fields, tfds_types
from beam_tfrec.fields.record_spec import RecordSpec


def files(metadata: Metadata) -> dict[str, bytes]:
    fields = stored_fields(RecordSpec.of(metadata))
    is_sequence = any(spec.is_steps for field in fields for spec in field.features().values())
    if metadata.compression != "none" or is_sequence:
        return {}
    names = {layout.TFDS_LABELS: _names_text(metadata.classes)} if metadata.classes else {}
    return {layout.TFDS_INFO: _dataset_info(metadata), **names}


def splits(metadata: Metadata) -> list[dict[str, object]]:
    return [
        {
            "name": name,
            "numBytes": str(sum(shard.size for shard in split.shards)),
            "shardLengths": [str(shard.records) for shard in split.shards],
            "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}",
        }
        for name, split in metadata.splits.items()
    ]


def _dataset_info(metadata: Metadata) -> bytes:
    fields = stored_fields(record_spec := RecordSpec.of(metadata))
    features = {
        name: feature for field in fields for name, feature in field.tfds_features().items()
    }
    features |= {
        f"meta/{name}": tfds_types.optional(column.type)
        for name, column in metadata.schema.meta.items()
        if column.has_blanks and not column.is_list
    }
    info = {
        "name": "beam_tfrec",
        "version": f"{int(metadata.version[1:])}.0.0",
        "fileFormat": "tfrecord",
        "features": tfds_types.dictionary(features),
        "splits": splits(metadata),
    }
    if target := record_spec.model_target:
        inputs = {
            name: {"featureKey": _feature_of(name, record_spec)}
            for name in record_spec.model_inputs
        }
        first = {"dict": {"dict": inputs}} if len(inputs) > 1 else next(iter(inputs.values()))
        pair = [first, {"featureKey": _feature_of(target, record_spec)}]
        info["supervisedKeys"] = {"tuple": {"items": pair}}
    return json.dumps(info, indent=1).encode()


def _feature_of(name: str, record_spec: RecordSpec) -> str:
    """A field lists the feature that holds its value first. An array's is named after it."""
    if name in record_spec.named_images:
        return f"{name}/{'raw' if record_spec.named_images[name]['is_raw'] else 'encoded'}"
    field = "clip" if name == "frames" and record_spec.has_clips else name
    is_field = field in ("image", "views", "mask") or field != name
    return next(iter(FIELDS[field](record_spec).features())) if is_field else name


def _names_text(classes: list[str]) -> bytes:
    """TFDS strips each line, skips the blank ones and refuses repeats. No id may shift by that."""
    names: dict[str, None] = {}
    for number, name in enumerate(classes):
        line = " ".join(name.splitlines()).strip()
        while not line or line in names:
            line = f"{line} ({number})".strip()
        names[line] = None
    return "".join(f"{name}\n" for name in names).encode(errors="backslashreplace")
