"""Pictures of which the options would leave next to nothing. Each is a reject that names one."""

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.picture import Array, Picture
from beam_tfrec.options.groups import PixelOptions

_FEWEST_LEVELS = 16
_SAMPLED_PIXELS = 2_000
# As a share of white: colours that differ by less look alike.
_ALIKE = 1 / 32


def is_at_risk(picture: Picture) -> bool:
    size = picture.pixels.itemsize
    return picture.pixels.dtype.kind == "u" and (size == 2 or (size == 1 and picture.has_alpha))


def check(picture: Picture, options: PixelOptions) -> None:
    if not is_at_risk(picture):
        return
    pixels, has_alpha = picture.pixels, picture.has_alpha
    white = picture.peak or np.iinfo(pixels.dtype).max
    colors = pixels[:, :, :-1] if has_alpha else pixels
    if white > 255 and options.dtype == "uint8":
        measured = colors if picture.nodata is None else colors[~picture.is_nodata()]
        if measured.size:
            _check_depth(measured, white)
    if has_alpha and options.channels in ("rgb", "gray") and not options.background:
        _check_ground(colors, pixels[:, :, -1] > white // 2, white)


def _check_depth(colors: Array, white: int) -> None:
    """Rejects a picture that 8 bits would leave dark or flat.

    Cameras write 10, 12 or 14 bits into 16, and thermal ones a narrow band of them.
    """
    low, high = int(colors.min()), int(colors.max())
    if high > white // _FEWEST_LEVELS and (usual := _without_hot_pixels(colors)) > 0:
        high = usual if usual <= white // _FEWEST_LEVELS else high
    is_dark = 0 < high <= (white // 4 if white == 65535 else white // _FEWEST_LEVELS)
    is_flat = 0 < high - low <= white // _FEWEST_LEVELS
    if not (is_dark or is_flat):
        return
    # A picture that was widened from 8 bits loses nothing, however dark it is.
    if white == 65535 and not ((colors % 257).any() and (colors % 256).any()):
        return
    levels = [value * 256 // (white + 1) for value in (low, high)]
    raise Reject(
        "narrow_range",
        f"nearly all its values lie from {low} to {high} of {white}, which in 8 bits is "
        f"{levels[0]} to {levels[1]}. Store them as they are with --dtype keep, or spread them "
        "with --dicom-window CENTER,WIDTH (2048,4096 for 12 bits) or --dicom-window minmax.",
    )


def _without_hot_pixels(colors: Array) -> int:
    """The highest value but for one in a thousand, as a sensor's stuck pixels are."""
    some = colors.ravel()[:: colors.size // 50_000 | 1]
    return int(np.quantile(some, 0.999, method="lower"))


def _check_ground(colors: Array, is_opaque: Array, white: int) -> None:
    """Rejects a drawing that only its alpha tells from the ground, as black ink on clear black."""
    if is_opaque.all() or not is_opaque.any():
        return
    ground, figure = (_sample(colors, where) for where in (~is_opaque, is_opaque))
    usual = np.median(ground, axis=0)

    def share_alike(some: Array) -> float:
        return float((np.abs(some - usual).max(axis=1) <= _ALIKE * white).mean())

    if share_alike(ground) > 0.9 and share_alike(figure) > 0.75:
        raise Reject(
            "hidden_by_alpha",
            "its picture is in its transparency, and would vanish with that. Lay it on a colour "
            f"with --background {'white' if usual.mean() < white / 2 else 'black'}, or keep it "
            "with --channels rgba.",
        )


def _sample(colors: Array, where: Array) -> Array:
    places = np.flatnonzero(where)
    return colors[np.divmod(places[:: len(places) // _SAMPLED_PIXELS + 1], where.shape[1])]


def several_pages(count: int) -> Reject:
    or_more = " or more" if count >= 64 else ""
    return Reject(
        "several_pages",
        f"it has {count}{or_more} pages of full size. Keep one with --pages "
        "first, or all with --pages channels --channels keep.",
    )
