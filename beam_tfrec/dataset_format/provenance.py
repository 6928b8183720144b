"""The hashes by which a later build knows that a record can be reused.

They are part of the format: a change to what they hash would decode every dataset again.
tests/dataset/test_provenance.py pins them.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from beam_tfrec.images.pixels import bilinear
from beam_tfrec.model import Rejection, Row, Schema
from beam_tfrec.model.plain import Plain, plain_inputs
from beam_tfrec.options import DEFAULTS, Options
from beam_tfrec.options.define import Effect

# Raise this with any change of ours that alters a record's content, so that none is reused.
_REVISION = 1
# Raise this instead where few records are affected, and say which in `is_outdated`.
RULES = 3
_NOTES_OF_REVISED_RULES = {"alpha_dropped", "bits_dropped", "first_frame", "dicom"}
_PLACES = ("paths", "mask_path", "array_paths", "checksums")


def recipe(options: Options, libraries: Mapping[str, str], schema: Schema | None = None) -> str:
    """A hash of everything besides its files that decides a row's content."""
    left = options.with_effect(Effect.CONTENT) | (schema.of_fields if schema else {})

    def take(*names: str) -> list[Any]:
        return [left.pop(name, None) for name in names]

    transform, mask, resize_filter, _ = take("transform", "mask", "resize_filter", "annotations")
    if model := options.model.batch_transform:
        left["batch_transform"] = [model.name.rpartition(":")[2], model.digest]
    ingredients = [
        [_REVISION, libraries, *take("max_pixels")],
        take("channels", "dtype", "background", "resize"),
        transform and [transform.name.rpartition(":")[2], transform.digest],
        take("image_encoding", "quality", "schema"),
        take("ignore_index", "combine", "binary_record"),
    ]
    # These count only where they are set, so that datasets from before them keep their recipe.
    later = {
        "annotations": options.objects.stored != ("boxes",) and options.objects.stored,
        "annotated_on": left.pop("annotated_on"),
        "colors": mask and [color[:3] for color in mask["colors"]],
        "keeps_jpeg": options.storage.keeps_jpeg,
        "image_shape": left.pop("image_shape"),
        "bilinear": resize_filter == "bilinear" and bilinear.library_version(),
        **{name: value for name, value in sorted(left.items()) if value != DEFAULTS.get(name)},
    }
    ingredients += [[name, value] for name, value in later.items() if value]
    return xxh3_128_hexdigest(json.dumps(ingredients, sort_keys=True).encode())


def for_one_run(recipe: str, run: str) -> str:
    """A recipe that no other build has, for users' code that comes with no --code-version."""
    return xxh3_128_hexdigest(f"{recipe} {run}".encode())


def is_outdated(revision: int, notes: Sequence[str], options: Options) -> bool:
    """Whether today's rules might make something else of a row that earlier rules made."""
    if revision >= 2:
        return False
    # The first rules windowed DICOM alone.
    return bool(options.pixels.dicom_window or _NOTES_OF_REVISED_RULES & {*notes})


def may_hold_a_position(revision: int, options: Options) -> bool:
    """The first rules left a photo's GPS position in it. Only its record can tell if it had one."""
    keeps_files = options.storage.image_encoding == "original"
    return revision < 2 and keeps_files and not options.pixels.keep_exif


def source_of(row: Row, options: Options) -> Plain:
    """All of a row that its content may depend on, as a row table stores it."""
    source = plain_inputs(row.inputs)
    if options.has_users_code:
        # A transform sees these too.
        source["row"] = {"key": row.key, "split": row.split, "label": row.label}
        source["row"] |= {} if row.meta is None else {"meta": row.meta}
    return source


def source_hash(source: Plain, stamps: Sequence[str | None]) -> int:
    """Hashes a row's inputs, with the stamps of those files for which no checksum vouches."""
    return xxh3_64_intdigest(ascii((source, list(stamps))).encode())


def files_hash(source: Plain, contents: Sequence[bytes]) -> int:
    """Hashes the files' bytes and the row's inputs without paths, so a move changes nothing."""
    rest = ""
    if len(source) > 1:
        # A transform sees the path, and so may depend on it.
        names = source if "row" in source else (name for name in source if name not in _PLACES)
        rest = ascii(([(name, source[name]) for name in names], [*source.get("array_paths", ())]))
    hashed = xxh3_64_intdigest(rest.encode())
    for data in contents:
        hashed = xxh3_64_intdigest(data, hashed)
    return hashed


def with_libraries(hashed: int, libraries: Sequence[str]) -> int:
    """A `files_hash` for a row that went through optional decoders, given their versions."""
    return xxh3_64_intdigest(ascii(libraries).encode(), hashed) if hashed and libraries else hashed


def tags_hash(manifest_features: bytes, rejection: Rejection | None) -> int:
    """Hashes what the manifest alone decides: the key, label and meta, or a rejection."""
    return xxh3_64_intdigest(ascii(tuple(rejection)).encode() if rejection else manifest_features)
