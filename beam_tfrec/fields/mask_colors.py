"""Settles what the values in a dataset's masks mean, from a sample of them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from beam_tfrec import sources
from beam_tfrec.errors import Reject
from beam_tfrec.fields.class_ids import ClassIds
from beam_tfrec.fields.setup import AllRows, Setup, Survey
from beam_tfrec.images import scene
from beam_tfrec.images.formats import decode
from beam_tfrec.images.load import as_indices
from beam_tfrec.images.picture import Array, Picture
from beam_tfrec.images.scene import Region
from beam_tfrec.images.tiles import Window
from beam_tfrec.manifest.color_table import read_colors
from beam_tfrec.model import Finding, MaskColor, Ref, Schema
from beam_tfrec.options import Options

BLACK_AND_WHITE = [MaskColor(0, 0, 0, ""), MaskColor(255, 255, 255, "")]
_WHITE = 255
_NEW_IDS = "mask-classes"
_SAMPLED_MASKS = 16
_MOST_PIXELS_READ = 32 << 20
_MOST_CLASSES_BESIDE_WHITE = 32


class MaskSurvey(Survey):
    def settle(self, setup: Setup, whole: AllRows) -> Setup:
        if not (colors := _colors_of_masks(whole)):
            return setup
        of_fields = setup.schema.of_fields | {"mask": {"colors": list(map(list, colors))}}
        names = ClassIds({index: it.name for index, it in enumerate(colors) if it.name})
        return replace(setup, schema=replace(setup.schema, of_fields=of_fields), categories=names)

    def findings(self, setup: Setup, whole: AllRows) -> Iterator[Finding]:
        if whole.options.objects.mask_colors and "mask" not in whole.inputs:
            message = "--mask-colors changed nothing: no row has a mask file."
            yield Finding("ignored_option", message, 1, ["--mask-colors"])


def with_new_ids(setup: Setup, new_ids: Mapping[int, int | None], are_all: bool) -> Setup:
    """For --map-classes. With `are_all`, a mask has no class that is not among them."""
    settled = {"new_ids": sorted(map(list, new_ids.items())), "are_all": are_all}
    return replace(setup, schema=setup.schema.with_field(_NEW_IDS, settled))


def renumbered(mask: Array, schema: Schema) -> Array:
    """The pixels of a class that is dropped are ignored. Raises Reject."""
    if not (settled := schema.of_fields.get(_NEW_IDS)):
        return mask
    ignored = schema.ignore_index
    new_ids = {ignored: ignored} | {
        old: ignored if new is None else new for old, new in settled["new_ids"]
    }
    # A list of classes often leaves the background out.
    if 0 not in new_ids.values():
        new_ids.setdefault(0, 0)
    present, places = np.unique(mask, return_inverse=True)
    if settled["are_all"] and (unknown := set(present.tolist()) - new_ids.keys()):
        raise Reject("bad_mask", f"it holds {min(unknown)}, which is no class that has a name.")
    table = np.array([new_ids.get(it, it) for it in present.tolist()])
    return as_indices(table, ignored)[places].reshape(mask.shape)


def stored_colors(setup: Setup) -> list[MaskColor]:
    """A version whose schema does not list them has them only in its --mask-colors."""
    if entry := setup.schema.of_fields.get("mask"):
        return list(map(MaskColor._make, entry["colors"]))
    return read_colors(file) if (file := setup.options.objects.mask_colors) else []


def _colors_of_masks(whole: AllRows) -> list[MaskColor]:
    """The colour of each class, or nothing where the masks hold class indices.

    One mask of 0 and 255 may have only background and pixels to ignore. If all are so, 255 is the
    foreground, and must not stay the ignore index. Masks from our own records are settled already.
    """
    options = whole.options
    if options.objects.mask_colors:
        return read_colors(options.objects.mask_colors)
    may_be_white = "ignore_index" not in options.given
    if not (may_be_white or whole.notes.color_table):
        return []
    refs = [it.inputs.mask for it in whole.sample if it.inputs.mask and not it.inputs.pixel_options]
    has_white = False
    for mask in (it for ref in refs[:_SAMPLED_MASKS] if (it := _pixels(ref, options)) is not None):
        if (mask != mask[:, :, :1]).any():
            return read_colors(whole.notes.color_table) if whole.notes.color_table else []
        if not _is_black_and_white(mask[:, :, 0]):
            return []
        has_white |= bool(mask.any())
    if has_white and may_be_white:
        whole.notes.detected.append("The masks hold 0 and 255, so 255 is stored as class 1")
        return BLACK_AND_WHITE
    return []


def _pixels(ref: Ref, options: Options) -> Array | None:
    """None for a mask that will be a reject, or that has yet to be downloaded."""
    try:
        if options.cuts.tile and (found := _as_scene(ref)):
            picture: Picture | None = found.sample(indices=True)
        else:
            data, limit = None if ref.is_url else sources.read(ref).data, options.guards.max_pixels
            picture = decode(data, limit, True) if isinstance(data, bytes) else None
    except Reject:
        return None
    return picture.pixels[:, :, : 3 if picture.pixels.shape[2] > 2 else 1] if picture else None


def _as_scene(ref: Ref) -> Region | None:
    """A mask that may be too large to decode whole."""
    path = ref.path.lower().endswith(scene.EXTENSIONS) and sources.file.path_of(ref)
    found = scene.scene_in(path) if path else None
    if not (path and found) or math.prod(found.size) < _MOST_PIXELS_READ:
        return None
    return Region(path, found.size, Window(0, 0, *found.size))


def _is_black_and_white(mask: Array) -> bool:
    """Smoothed edges count too, so that such a mask is rejected, and not stored as 256 classes."""
    if mask.dtype != np.uint8:
        return False
    counts = np.bincount(mask.ravel(), minlength=_WHITE + 1)
    others = np.count_nonzero(counts[1:_WHITE])
    is_smoothed = others > _MOST_CLASSES_BESIDE_WHITE and counts[_WHITE] > counts[1:_WHITE].max()
    return bool(not others or is_smoothed)
