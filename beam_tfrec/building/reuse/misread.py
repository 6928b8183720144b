"""The rows that the second rules may have misread: videos, slides, scenes, outlines and flow.

Nothing in a row table says how a video was timed or which tags a TIFF had. So a row that may be
wrong is decoded once more, and one that was right comes out with the same bytes.
"""

from beam_tfrec import sources
from beam_tfrec.building.reuse.earlier_entries import PreviousEntry, never_reused
from beam_tfrec.dataset_format.table import Entry
from beam_tfrec.errors import Reject
from beam_tfrec.images import scene
from beam_tfrec.model import Inputs
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

_CORRECTED_IN_RULES = 3
_FLOWS_OF_FLOATS = (".flo", ".pfm")


def without_misread(
    earlier: tuple[PreviousEntry, ...], inputs: Inputs, options: Options
) -> tuple[PreviousEntry, ...]:
    """A row's earlier entries. Those that may be wrong still tell its split, but match nothing."""
    old = [previous.entry for previous in earlier if previous.entry.revision < _CORRECTED_IN_RULES]
    if not old or not _may_be_misread(old, inputs, options):
        return earlier
    return tuple(
        never_reused(previous) if previous.entry.revision < _CORRECTED_IN_RULES else previous
        for previous in earlier
    )


def _may_be_misread(entries: list[Entry], inputs: Inputs, options: Options) -> bool:
    if options.cuts.clip_frames and inputs.images:
        return any(entry.reject for entry in entries) or not _has_a_true_header(inputs, options)
    return (
        # A tile's share of an object went by the corners, whatever it showed of the outline.
        bool(options.cuts.tile and inputs.has_outlines())
        or _may_have_tiles_of_nan(options)
        or _has_doubtful_tiff(entries, inputs, options)
        or _has_doubtful_named_image(entries, inputs, options)
    )


def _has_a_true_header(inputs: Inputs, options: Options) -> bool:
    """The second rules believed a video's header. No frame is decoded to see if that was right."""
    from beam_tfrec.images.video.helper import clips_of
    from beam_tfrec.images.video.reader import ClipRequest

    if not (path := sources.file.path_of(inputs.images[0])) or paths.scheme(path):
        return False
    limit = options.guards.max_pixels
    try:
        list(clips_of(ClipRequest(path, None, options.cuts, options.pixels, limit, True)))
    except Reject:
        return False
    return True


def _may_have_tiles_of_nan(options: Options) -> bool:
    """Whether there may be tiles of NaN, which the second rules did not take for blank."""
    holds_floats = options.pixels.dtype not in ("uint8", "uint16")
    return options.cuts.tile_keep == "nonblank" and holds_floats


def _has_doubtful_tiff(entries: list[Entry], inputs: Inputs, options: Options) -> bool:
    """Only a lone page of 8 bits, stored as it was, is taken for neither a slide nor a GeoTIFF."""
    names = [ref.path.lower() for ref in inputs.files()]
    if not any(path.endswith(scene.EXTENSIONS) for path in names):
        return False
    if inputs.mask and inputs.mask.path.lower().endswith(scene.EXTENSIONS):
        # Its nodata was stored as a class.
        return True
    pixels = options.pixels
    is_changed = options.cuts.tile or pixels.resize or pixels.background
    has_remarks = any(entry.notes or entry.reject for entry in entries)
    may_be_deep = pixels.dtype != "uint8" or inputs.named
    is_slide = any(path.endswith(".svs") for path in names)
    return bool(is_changed or may_be_deep or is_slide or has_remarks)


def _has_doubtful_named_image(entries: list[Entry], inputs: Inputs, options: Options) -> bool:
    """Any 16-bit flow was taken for KITTI's, and a resize scaled the mark of an unknown vector."""
    for key, ref in (inputs.named or {}).items():
        path = ref.path.lower()
        if key.endswith(":flow"):
            holds_floats = path.endswith(_FLOWS_OF_FLOATS) or ref.source == "packed"
            if options.pixels.resize or not holds_floats:
                return True
        if path.endswith(".dpt") and any(entry.reject for entry in entries):
            return True
    return False
