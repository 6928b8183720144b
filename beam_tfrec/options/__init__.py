"""The options of a build: parsed, grouped by the part that uses them, and checked together."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

from beam_tfrec.errors import UsageError, quoted, suggest_option
from beam_tfrec.model.problems import AUDIT_CODES, FINDING_CODES
from beam_tfrec.options.choices import ChoiceOptions
from beam_tfrec.options.cutting import CutOptions
from beam_tfrec.options.define import Definition, Effect, Stage
from beam_tfrec.options.groups import (
    ColumnOptions,
    GuardOptions,
    KindOptions,
    LabelOptions,
    OrderOptions,
    PixelOptions,
    RunningOptions,
    StorageOptions,
)
from beam_tfrec.options.model import ModelOptions
from beam_tfrec.options.objects import ObjectOptions
from beam_tfrec.options.sources import TfrecordOptions, UrlOptions
from beam_tfrec.options.tables import TableOptions
from beam_tfrec.options.transform import Transform

# The groups, with the stage and the effect that most of each group's options have.
_GROUPS: dict[str, tuple[type, Stage, Effect]] = {
    "columns": (ColumnOptions, Stage.READ, Effect.ROWS),
    "tables": (TableOptions, Stage.READ, Effect.ROWS),
    "labels": (LabelOptions, Stage.ENCODE, Effect.ROWS),
    "choices": (ChoiceOptions, Stage.DATASET, Effect.ROWS),
    "pixels": (PixelOptions, Stage.DECODE, Effect.CONTENT),
    "cuts": (CutOptions, Stage.DECODE, Effect.CONTENT),
    "model": (ModelOptions, Stage.DATASET, Effect.CONTENT),
    "storage": (StorageOptions, Stage.ENCODE, Effect.CONTENT),
    "kinds": (KindOptions, Stage.READ_AND_LATER, Effect.ROWS),
    "objects": (ObjectOptions, Stage.READ_AND_LATER, Effect.ROWS),
    "tfrecords": (TfrecordOptions, Stage.READ, Effect.ROWS),
    "urls": (UrlOptions, Stage.DECODE, Effect.OUTCOME),
    "order": (OrderOptions, Stage.DATASET, Effect.ROWS),
    "guards": (GuardOptions, Stage.DATASET, Effect.OUTCOME),
    "running": (RunningOptions, Stage.DATASET, Effect.OUTCOME),
}
GROUPS = {title: group for title, (group, _, _) in _GROUPS.items()}


def definitions(group: type) -> dict[str, Definition]:
    return {field.name: field.metadata["definition"] for field in dataclasses.fields(group)}


DEFINITIONS = {
    name: definition._replace(stage=definition.stage or stage, effect=definition.effect or effect)
    for group, stage, effect in _GROUPS.values()
    for name, definition in definitions(group).items()
}
DEFAULTS = {
    field.name: field.default for group in GROUPS.values() for field in dataclasses.fields(group)
}


def names_of(*traits: Stage | Effect) -> set[str]:
    """The names of the options that have any of these stages or effects."""
    return {
        name
        for name, definition in DEFINITIONS.items()
        if definition.stage in traits or definition.effect in traits
    }


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Options:
    """All the options of a build, parsed and in groups. `parse` makes them from keywords."""

    columns: ColumnOptions
    tables: TableOptions
    labels: LabelOptions
    choices: ChoiceOptions
    pixels: PixelOptions
    cuts: CutOptions
    model: ModelOptions
    storage: StorageOptions
    kinds: KindOptions
    objects: ObjectOptions
    tfrecords: TfrecordOptions
    urls: UrlOptions
    order: OrderOptions
    guards: GuardOptions
    running: RunningOptions
    given: dict[str, object]
    """The options that were set, as JSON values that `parse` accepts."""

    @property
    def audits(self) -> bool:
        """Whether the build audits: by --audit, or as --fail-on names a finding that needs it.

        `--fail-on all` names none.
        """
        named = set(self.guards.fail_on) if self.guards.fail_on != FINDING_CODES else set()
        return self.guards.audit or bool(named & set(AUDIT_CODES) - {"leak"})

    @property
    def makes_records_early(self) -> bool:
        """Whether records are made before they get their place.

        They are if a row may give several, or must wait for a model's batch to fill.
        """
        transform = self.pixels.transform
        has_several = self.cuts.tile or self.cuts.clip_frames or (transform and transform.yields)
        return bool(has_several or self.model.batch_transform)

    @functools.cached_property
    def has_users_code(self) -> bool:
        """Whether users' code sees each row's pixels, label and key, and may change its values."""
        return bool(self.pixels.transform or self.model.batch_transform)

    @property
    def users_code(self) -> list[Transform]:
        return [code for code in (self.pixels.transform, self.model.batch_transform) if code]

    def changed(self, **values: Any) -> "Options":
        """A copy with other values, which are parsed already."""
        groups = {
            title: dataclasses.replace(getattr(self, title), **own)
            for title, group in GROUPS.items()
            if (
                own := {name: value for name, value in values.items() if name in definitions(group)}
            )
        }
        return dataclasses.replace(self, **groups)

    def _values(self) -> dict[str, Any]:
        return {
            name: value for title in GROUPS for name, value in vars(getattr(self, title)).items()
        }

    def with_effect(self, effect: Effect) -> dict[str, Any]:
        return {
            name: value
            for name, value in self._values().items()
            if DEFINITIONS[name].effect == effect
        }

    def paths(self) -> Iterator[str]:
        """The files and folders that the options name."""
        for name, value in self._values().items():
            if value and DEFINITIONS[name].is_path:
                yield from [value] if isinstance(value, str) else value

    @classmethod
    def parse(cls, keywords: Mapping[str, object]) -> "Options":
        given = {name: value for name, value in keywords.items() if value is not None}
        parsed = {name: _parse_one(name, value) for name, value in given.items()}
        if parsed.get("schema") == "model-garden":
            parsed.setdefault("image_encoding", "original")
        groups = {
            title: group(**{name: parsed[name] for name in definitions(group) if name in parsed})
            for title, group in GROUPS.items()
        }
        recorded = {name: _as_json(value, parsed[name]) for name, value in sorted(given.items())}
        options = cls(**groups, given=recorded)
        for reason in _contradictions(options):
            raise UsageError(reason)
        return options


def _parse_one(name: str, value: object) -> object:
    if name not in DEFINITIONS:
        raise UsageError(f'There is no option "{name}".{suggest_option(name, DEFINITIONS)}')
    try:
        return DEFINITIONS[name].parse(value)
    except (ValueError, TypeError) as error:
        is_repeated = isinstance(value, list) and DEFINITIONS[name].repeats
        shown = ", ".join(map(quoted, cast(list[object], value))) if is_repeated else quoted(value)
        given = flag(name) if value is True or str(value) == "true" else f"{flag(name)} {shown}"
        raise UsageError(f"{given}: {error}") from None


def _as_json(value: object, parsed: object) -> object:
    if isinstance(parsed, Transform):
        return parsed.name
    if isinstance(parsed, re.Pattern):
        return parsed.pattern
    if isinstance(parsed, bool | int):
        return parsed
    if isinstance(value, Mapping):
        return {str(name): str(share) for name, share in value.items()}
    if isinstance(value, list | tuple):
        return [str(part) for part in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


# Pairs that cannot both be set, with the reason.
_EXCLUSIVE = [
    ("num_shards", "shard_size", "each decides the number of shards"),
    ("path_column", "path_template", "each says where a row's image is"),
    ("seed", "no_shuffle", "the seed only orders the shuffle"),
    ("group_by", "key_column", "a set's key is its group value"),
    ("group_by", "mask_column", "a set has no single geometry for a mask to follow"),
    ("group_by", "mask_template", "a set has no single geometry for a mask to follow"),
    ("group_by", "image_shape", "a set is made of image files"),
    ("mask_column", "mask_template", "each says where a row's mask is"),
    ("label_column", "one_hot_columns", "each says where a row's label is"),
    ("label_pattern", "one_hot_columns", "each says where a row's label is"),
    ("image_shape", "path_column", "each says where a row's image is"),
    ("image_shape", "path_template", "each says where a row's image is"),
    ("group_by", "feature_columns", "a set holds images only"),
    ("group_by", "array_columns", "a set holds images only"),
    ("group_by", "image_columns", "a set has no single geometry for them to follow"),
    ("group_by", "tile", "a set has no single geometry to cut"),
    *[
        ("clip_frames", name, "a clip holds frames only")
        for name in (
            *("tile", "group_by", "mask_column", "mask_template", "image_columns"),
            *("image_shape", "binary_record", "dicom_window", "pages"),
        )
    ],
    *[
        ("binary_record", name, "binary records have no columns")
        for name in (
            *definitions(ColumnOptions),
            *definitions(TableOptions),
            *(
                "image_shape",
                "mask_column",
                "group_by",
                "feature_columns",
                "array_columns",
                "image_columns",
                "split_by",
            ),
        )
        if name != "image_root"
    ],
]
# An option, and the one without which it would do nothing.
_NEEDS = [("binary_header", "binary_record"), ("join", "join_on"), ("join_on", "join")]
_NEEDS += [("stratify", "splits"), ("batch_size", "batch_transform")]
_NEEDS += [(name, "tile") for name in ("tile_overlap", "tile_edges", "tile_keep")]
_NEEDS += [(name, "clip_frames") for name in ("clip_fps", "clips", "short_videos")]
_NEEDS += [("label_separator", "multi_label"), ("url_hash", "checksum_column")]


def _contradictions(options: Options) -> Iterator[str]:
    given = {name for name, value in options.given.items() if value not in (False, "none")}
    for first, second, reason in _EXCLUSIVE:
        if {first, second} <= given:
            yield f"{flag(first)} and {flag(second)} cannot be used together: {reason}."
    for name, needed in _NEEDS:
        if name in given and needed not in given:
            yield f"{flag(name)} does nothing without {flag(needed)}."
    if options.model.code_version and not options.has_users_code:
        yield "--code-version does nothing without --transform or --batch-transform."
    if len(options.tables.join_on) not in (1, len(options.tables.join)):
        yield "Give --join-on once, or once for each --join."
    if options.guards.duplicates == "merge" and options.kinds.group_by:
        yield "--duplicates merge and --group-by cannot be used together: each joins rows."
    yield from options.objects.contradictions()
    yield from options.cuts.contradictions()
    yield from _kind_contradictions(options)
    yield from _encoding_contradictions(options)


def _kind_contradictions(options: Options) -> Iterator[str]:
    labels, pixels, kinds = options.labels, options.pixels, options.kinds
    if labels.label_type == "float" and labels.classes:
        yield "--classes cannot be used with --label-type float: such labels are not classes."
    if labels.label_type == "float" and labels.multi_label:
        yield "--multi-label takes classes, not floats. For several targets use --keep-columns."
    if kinds.combine != "none" and not (
        kinds.group_by or "," in (options.columns.path_column or "")
    ):
        yield "--combine needs --group-by, or several columns in --path-column."
    if kinds.combine != "none" and not (pixels.resize and pixels.resize.is_fixed):
        yield "--combine needs views of one size: add --resize crop:HxW, pad:HxW or stretch:HxW."
    if kinds.feature_columns and "features" in dict(kinds.array_columns):
        yield '--feature-columns makes the array "features": give the other one another name.'
    taken = list(dict(kinds.array_columns))
    if kinds.feature_columns:
        taken.append("features")
    if twice := {column.name for column in kinds.image_columns}.intersection(taken):
        yield f"An array and an image are both called {quoted(min(twice))}. Rename one."
    if options.cuts.clip_frames and "frames" in taken:
        yield 'A clip is read back as "frames": give the array another name.'
    if options.cuts.tile and math.prod(options.cuts.tile) > options.guards.max_pixels:
        yield "--tile asks for more pixels than --max-pixels allows."
    if pixels.resize_filter != "area" and not pixels.resize:
        yield "--resize-filter does nothing without --resize."
    if pixels.resize and pixels.resize.height * pixels.resize.width > options.guards.max_pixels:
        yield "--resize asks for more pixels than --max-pixels allows."
    if layout := kinds.binary_record:
        label = layout.part("label")
        if label and label.shape not in ((), (1,)) and not labels.multi_label:
            yield "The layout's label has several values: add --multi-label, or rename the field."
        if not layout.part("image"):
            for name in ("resize", "channels", "dtype", "background", "image_encoding", "schema"):
                if name in options.given:
                    yield f'{flag(name)} is for images, and the layout has no field "image".'


def _encoding_contradictions(options: Options) -> Iterator[str]:
    pixels, storage, kinds = options.pixels, options.storage, options.kinds
    encoding = storage.image_encoding
    if encoding == "none" and (storage.schema != "default" or not options.model.batch_transform):
        yield "--image-encoding none stores only what a --batch-transform adds, in our own schema."
    if "quality" in options.given and encoding != "jpeg":
        yield "--quality does nothing without --image-encoding jpeg."
    if encoding == "jpeg" and pixels.channels == "rgba":
        yield "JPEG has no alpha channel: use --image-encoding png with --channels rgba."
    if encoding == "jpeg" and pixels.dtype == "uint16":
        yield "JPEG holds 8-bit samples: use --image-encoding png with --dtype uint16."
    if encoding not in ("raw", "none") and pixels.dtype == "float32":
        yield "JPEG and PNG hold no floats: use --image-encoding raw with --dtype float32."
    if storage.schema == "model-garden" and encoding == "raw":
        yield "The model garden reads encoded images: leave out --image-encoding raw."
    if storage.schema == "model-garden" and options.cuts.clip_frames and encoding == "png":
        yield "The model garden reads frames as JPEG: leave out --image-encoding png."
    if storage.schema == "model-garden" and kinds.group_by and kinds.combine == "none":
        yield "The model garden reads one image from a record: add --combine to --group-by."
