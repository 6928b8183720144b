"""What the values in a dataset's masks mean: class indices, black and white, or colours.

A mask of only 0 and 255 may show a foreground in white, or have only background and pixels to
ignore. An empty mask says nothing at all. So the masks that are not empty propose a meaning, every
mask is held to it as its record is made, and later versions keep it.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from beam_tfrec import sources
from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.errors import DataError, Reject, quoted
from beam_tfrec.fields.class_ids import ClassIds
from beam_tfrec.fields.record_spec import AllRows, RecordSpec, RowStats
from beam_tfrec.images import scene
from beam_tfrec.images.formats import decode
from beam_tfrec.images.load import as_indices
from beam_tfrec.images.picture import Array, Picture, upright
from beam_tfrec.images.pixels import nodata
from beam_tfrec.images.pixels.mask_colors import BLACK_AND_WHITE, is_wide_black_and_white
from beam_tfrec.images.pixels.tiles import Rectangle
from beam_tfrec.images.scene import Region
from beam_tfrec.manifest.color_table import read_colors
from beam_tfrec.model import Finding, MaskColor, Ref, Row, Schema
from beam_tfrec.model.accumulator import joined_by
from beam_tfrec.options import Options
from beam_tfrec.sources import url

# What masks hold, as dataset.json stores it.
INDICES, TWO_TONES, COLORS = "indices", "black_and_white", "colors"
ONLY_WHITE = "white_ignored"
"""The note on a mask of only 0 and 255, among masks of class indices."""
WHAT_IS_WHITE = (
    "If 255 means pixels to ignore, say so with --ignore-index 255. If white is a class, correct "
    "the masks that differ, or give --mask-colors."
)
_WHITE = 255
_NEW_IDS = "mask-classes"
# Masks are read until so many are not empty, or the second number hold more than black and white.
_ENOUGH_MASKS, _ENOUGH_WITH_CLASSES = 16, 4
_SIDE_OF_A_REGION = 4096
_MOST_PIXELS_READ = 32 << 20
_MOST_CLASSES_BESIDE_WHITE = 32


class _SeenMask(NamedTuple):
    rank: int
    """A hash of the key, so that the same masks decide whatever the order of the rows."""
    key: str
    holds: str


def _is_enough(seen: list[_SeenMask]) -> bool:
    with_classes = [mask for mask in seen if mask.holds != TWO_TONES]
    return len(seen) >= _ENOUGH_MASKS or len(with_classes) >= _ENOUGH_WITH_CLASSES


def _first_that_suffice(ours: list[_SeenMask], theirs: list[_SeenMask]) -> list[_SeenMask]:
    first: list[_SeenMask] = []
    for mask in sorted({*ours, *theirs}):
        if not _is_enough(first):
            first.append(mask)
    return first


@dataclass
class MaskRowStats(RowStats):
    """Row stats for masks: a sample of the files, from which the meaning of values is inferred."""

    seen: list[_SeenMask] = joined_by(_first_that_suffice, list)
    """The sampled masks that are not empty."""
    has_files: bool = False

    def look_at_files(
        self, rows: list[Row], options: Options, published: Callable[[], Metadata | None]
    ) -> None:
        # The meaning of masks from our own records is known already.
        masks = {
            row.key: row.inputs.mask
            for row in rows
            if row.inputs.mask and not row.inputs.pixel_options
        }
        self.has_files |= bool(masks)
        if not masks or options.objects.mask_colors:
            return
        if "classes" not in options.guards.force and _decided_by(published()):
            return
        for rank, key in sorted((order_hash(key, 0), key) for key in masks):
            if holds := _what_it_holds(masks[key], options):
                self.seen.append(_SeenMask(rank, key, holds))
            if _is_enough(self.seen):
                return

    def _proposal(self) -> str | None:
        others = (mask.holds for mask in self.seen if mask.holds != TWO_TONES)
        return next(others, TWO_TONES if self.seen else None)

    def infer(self, record_spec: RecordSpec, whole: AllRows) -> RecordSpec:
        options = whole.options
        if options.objects.mask_colors:
            return _with_colors(record_spec, read_colors(options.objects.mask_colors))
        holds = _decided_by(whole.previous) or self._proposal()
        if not (holds and self.has_files):
            return record_spec
        if holds == TWO_TONES and "ignore_index" in options.given:
            if options.kinds.ignore_index != _WHITE:
                return record_spec
            holds = INDICES
        if holds == COLORS and not whole.notes.color_table:
            # These masks will be rejects, which ask for --mask-colors.
            return record_spec
        if holds == INDICES and "ignore_index" not in options.given:
            self._refuse_mostly_white()
        record_spec = replace(record_spec, decisions={**record_spec.decisions, "mask": holds})
        if holds == TWO_TONES:
            whole.notes.detected.append("The masks hold 0 and 255, so 255 is stored as class 1")
            return _with_colors(record_spec, BLACK_AND_WHITE)
        return (
            _with_colors(record_spec, read_colors(whole.notes.color_table))
            if holds == COLORS
            else record_spec
        )

    def _refuse_mostly_white(self) -> None:
        white = [mask.key for mask in self.seen if mask.holds == TWO_TONES]
        if 2 * len(white) > len(self.seen):
            other = next(mask.key for mask in self.seen if mask.holds != TWO_TONES)
            raise DataError(
                f"Most masks hold only 0 and 255, as that of {quoted(white[0])} does, but that of "
                f"{quoted(other)} holds other values. {WHAT_IS_WHITE}"
            )

    def findings(self, record_spec: RecordSpec, whole: AllRows) -> Iterator[Finding]:
        if whole.options.objects.mask_colors and "mask" not in whole.inputs:
            message = "--mask-colors changed nothing: no row has a mask file."
            yield Finding("ignored_option", message, 1, ["--mask-colors"])


def _with_colors(record_spec: RecordSpec, colors: list[MaskColor]) -> RecordSpec:
    of_fields = record_spec.schema.of_fields | {"mask": {"colors": list(map(list, colors))}}
    names = ClassIds({index: color.name for index, color in enumerate(colors) if color.name})
    return replace(
        record_spec, schema=replace(record_spec.schema, of_fields=of_fields), categories=names
    )


def _decided_by(version: Metadata | None) -> str | None:
    """What an earlier version decided that masks hold. Its colours may show that too."""
    if version is None:
        return None
    colors = version.schema.of_fields.get("mask", {}).get("colors")
    if colors == list(map(list, BLACK_AND_WHITE)):
        return TWO_TONES
    return version.decisions.get("mask")


def may_lose_white(record_spec: RecordSpec) -> bool:
    """Whether 255 is the ignore index only because other masks hold class indices."""
    return (
        record_spec.decisions.get("mask") == INDICES
        and "ignore_index" not in record_spec.options.given
    )


def is_only_white(mask: Array) -> bool:
    return bool(mask.max() == _WHITE and not ((mask != 0) & (mask != _WHITE)).any())


def with_new_ids(
    record_spec: RecordSpec, new_ids: Mapping[int, int | None], are_all: bool
) -> RecordSpec:
    """The record spec with the masks' new ids under --map-classes.

    With `are_all`, a mask may have no class that is not among them.
    """
    renumbering = {"new_ids": sorted(map(list, new_ids.items())), "are_all": are_all}
    return replace(record_spec, schema=record_spec.schema.with_field(_NEW_IDS, renumbering))


def renumbered(mask: Array, schema: Schema) -> Array:
    """The mask under --map-classes. A dropped class's pixels are ignored. Raises Reject."""
    if not (renumbering := schema.of_fields.get(_NEW_IDS)):
        return mask
    ignored = schema.ignore_index
    new_ids = {ignored: ignored} | {
        old: ignored if new is None else new for old, new in renumbering["new_ids"]
    }
    # A list of classes often leaves the background out.
    if 0 not in new_ids.values():
        new_ids.setdefault(0, 0)
    present, places = np.unique(mask, return_inverse=True)
    if renumbering["are_all"] and (unknown := set(present.tolist()) - new_ids.keys()):
        raise Reject("bad_mask", f"it holds {min(unknown)}, which is no class that has a name.")
    table = np.array([new_ids.get(old_id, old_id) for old_id in present.tolist()])
    return as_indices(table, ignored)[places].reshape(mask.shape)


def stored_colors(record_spec: RecordSpec) -> list[MaskColor]:
    """The masks' colours, from the schema or, if that does not list them, from --mask-colors."""
    if entry := record_spec.schema.of_fields.get("mask"):
        return list(map(MaskColor._make, entry["colors"]))
    return read_colors(file) if (file := record_spec.options.objects.mask_colors) else []


def _what_it_holds(ref: Ref, options: Options) -> str | None:
    """INDICES, TWO_TONES or COLORS; or None for a mask that is empty or will be a reject."""
    try:
        for picture in _pictures(ref, options):
            mask = upright(picture.pixels, picture.orientation)
            mask = mask[:, :, : 3 if mask.shape[2] > 2 else 1]
            # Masks of only 0 and 255 would have no class left, if their white were nodata.
            if (unlabelled := nodata.unlabelled_in(picture, BLACK_AND_WHITE)) is not None:
                mask = np.where(unlabelled, mask.dtype.type(0), mask)
            if (mask != mask[:, :, :1]).any():
                return COLORS
            if mask.any():
                return TWO_TONES if _is_black_and_white(mask[:, :, 0]) else INDICES
    except Reject:
        pass
    return None


def _pictures(ref: Ref, options: Options) -> Iterator[Picture]:
    """The whole mask, or each region of a large one. Raises Reject."""
    if options.cuts.tile and (whole := _as_scene(ref)):
        (height, width), side = whole.size, _SIDE_OF_A_REGION
        for top, left in itertools.product(range(0, height, side), range(0, width, side)):
            window = Rectangle(top, left, min(side, height - top), min(side, width - left))
            yield Region(whole.path, whole.size, window).picture(indices=True)
    elif not (ref.is_url and options.running.dry_run):
        data = (url.read(ref, options.urls, "") if ref.is_url else sources.read(ref)).data
        if isinstance(data, bytes):
            yield decode(data, options.guards.max_pixels, True)


def _as_scene(ref: Ref) -> Region | None:
    """The mask as one region, if it is a scene that may be too large to decode whole."""
    path = ref.path.lower().endswith(scene.EXTENSIONS) and sources.file.path_of(ref)
    found = scene.scene_in(path) if path else None
    if not (path and found) or math.prod(found.size) < _MOST_PIXELS_READ:
        return None
    return Region(path, found.size, Rectangle(0, 0, *found.size))


def _is_black_and_white(mask: Array) -> bool:
    """Whether a mask has only black and white.

    Smoothed edges count too, so that such a mask is rejected, and not stored as 256 classes.
    """
    if mask.dtype != np.uint8:
        return is_wide_black_and_white(mask)
    counts = np.bincount(mask.ravel(), minlength=_WHITE + 1)
    others = np.count_nonzero(counts[1:_WHITE])
    is_smoothed = others > _MOST_CLASSES_BESIDE_WHITE and counts[_WHITE] > counts[1:_WHITE].max()
    return bool(not others or is_smoothed)
