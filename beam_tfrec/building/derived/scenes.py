"""Divides a tiled TIFF into regions, which different workers can read and cut."""

import math

from beam_tfrec import sources
from beam_tfrec.errors import Reject
from beam_tfrec.fields.kinds.named_images import files_of
from beam_tfrec.images import scene
from beam_tfrec.images.named import multiple_of
from beam_tfrec.images.pixels import tiles
from beam_tfrec.images.pixels.tiles import Rectangle
from beam_tfrec.images.scene import Region, Scene
from beam_tfrec.model import CutFrom, Ref, Row
from beam_tfrec.options import Options

# Of all the pictures in a region. Converting them takes a few times as much.
_REGION_BYTES = 24 << 20
_CORNER = Rectangle(0, 0, 1, 1)

Regions = dict[Ref, Region]
"""One region of a scene: the same ground in the image and in each of its companions."""


def regions_of(row: Row, options: Options) -> list[Regions]:
    """Returns the regions of a row's scene, or none for a row that is decoded whole."""
    options = options.changed(**row.inputs.pixel_options or {})
    window = options.pixels.dicom_window
    if not options.cuts.tile or options.pixels.resize or (window and window.source == "minmax"):
        return []
    refs = [
        *row.inputs.images,
        *filter(None, [row.inputs.mask]),
        *(named_file[2] for named_file in files_of(row)),
    ]
    if not (refs and all(ref.path.lower().endswith(scene.EXTENSIONS) for ref in refs)):
        return []
    paths = {ref: path for ref in refs if (path := sources.file.path_of(ref))}
    if len(paths) < len(set(refs)):
        return []
    return _divide(paths, row.inputs.mask, options)


def _divide(paths: dict[Ref, str], mask: Ref | None, options: Options) -> list[Regions]:
    """The first of the files is the main image."""
    main, scenes = next(iter(paths)), dict[Ref, Scene]()
    for ref, path in paths.items():
        pages = options.pixels.pages
        try:
            found = scene.scene_in(path, None if ref == mask and pages != "first" else pages)
        except Reject as reject:
            if not (scene.is_tiled(paths[main]) and scene.is_tiff(path)):
                return []
            faulty = Region(path, _CORNER.size, _CORNER, rejection=reject.rejection)
            unread = {other: faulty for other in paths if other not in scenes}
            return [_corners(paths, scenes) | unread]
        if not found or (ref == main and not found.is_tiled):
            return []
        scenes[ref] = found
    size = scenes[main].size
    try:
        multiples = {ref: multiple_of(found.size, size) for ref, found in scenes.items()}
        weight = sum(scenes[ref].bytes_per_pixel * multiples[ref] ** 2 for ref in scenes)
        windows = tiles.regions(size, math.isqrt(_REGION_BYTES // weight), options.cuts)
    except Reject:
        return [_corners(paths, scenes)]
    return [
        {ref: scenes[ref].region(paths[ref], window.times(multiples[ref])) for ref in scenes}
        for window in windows
    ]


def _corners(paths: dict[Ref, str], scenes: dict[Ref, Scene]) -> Regions:
    """Returns one pixel of a scene that will be a reject. Cutting that meets the true reason.

    Decoding it whole would only find that it is past --max-pixels.
    """
    return {ref: found.region(paths[ref], _CORNER) for ref, found in scenes.items()}


def window_of(regions: Regions) -> Rectangle:
    """Returns the rectangle that the regions cover in the main image."""
    return next(iter(regions.values())).window


def region_with(row: Row, place: CutFrom, options: Options) -> Regions | None:
    """Returns the region that holds a tile of the row, if the row is read by region."""
    for regions in reversed(regions_of(row, options)):
        window = window_of(regions)
        if window.top <= int(place["tile/y"]) and window.left <= int(place["tile/x"]):
            return regions
    return None
