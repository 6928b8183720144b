"""Divides a tiled TIFF into regions, which different workers can read and cut."""

import math

from beam_tfrec import sources
from beam_tfrec.errors import Reject
from beam_tfrec.fields.named_images import files_of
from beam_tfrec.images import scene, tiles
from beam_tfrec.images.named import multiple_of
from beam_tfrec.images.scene import Region, Scene
from beam_tfrec.images.tiles import Window
from beam_tfrec.model import CutFrom, Ref, Row
from beam_tfrec.options import Options

# Of all the pictures in a region. Converting them takes a few times as much.
_REGION_BYTES = 24 << 20

Regions = dict[Ref, Region]
"""The same ground in the image, and in each picture that goes with it."""


def regions_of(row: Row, options: Options) -> list[Regions]:
    """Empty for a row that is decoded whole. That also finds whatever is wrong with its files."""
    options = options.changed(**row.inputs.pixel_options or {})
    window = options.pixels.dicom_window
    if not options.cuts.tile or options.pixels.resize or (window and window.source == "minmax"):
        return []
    refs = [*row.inputs.images, *filter(None, [row.inputs.mask]), *(it[2] for it in files_of(row))]
    if not (refs and all(ref.path.lower().endswith(scene.EXTENSIONS) for ref in refs)):
        return []
    try:
        return _divide(refs, options)
    except Reject:
        return []


def _divide(refs: list[Ref], options: Options) -> list[Regions]:
    found: dict[Ref, tuple[str, Scene]] = {}
    for ref in refs:
        path = sources.file.path_of(ref)
        if not (path and (opened := scene.scene_in(path))):
            return []
        found[ref] = path, opened
    if not (main := found[refs[0]][1]).is_tiled:
        return []
    multiples = {ref: multiple_of(it.size, main.size) for ref, (_, it) in found.items()}
    weight = sum(it.bytes_per_pixel * multiples[ref] ** 2 for ref, (_, it) in found.items())
    return [
        {
            ref: Region(path, it.size, window.times(multiples[ref]))
            for ref, (path, it) in found.items()
        }
        for window in tiles.regions(main.size, math.isqrt(_REGION_BYTES // weight), options.cuts)
    ]


def window_of(regions: Regions) -> Window:
    """In the main image."""
    return next(iter(regions.values())).window


def region_with(row: Row, place: CutFrom, options: Options) -> Regions | None:
    """The one that holds a tile of the row, if the row is read by region."""
    for regions in reversed(regions_of(row, options)):
        window = window_of(regions)
        if window.top <= int(place["tile/y"]) and window.left <= int(place["tile/x"]):
            return regions
    return None
