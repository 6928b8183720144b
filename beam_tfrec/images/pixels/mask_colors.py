"""Masks that are painted in colours."""

from collections.abc import Sequence

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.picture import Array
from beam_tfrec.model import MaskColor

BLACK_AND_WHITE = [MaskColor(0, 0, 0, ""), MaskColor(255, 255, 255, "")]
_MOST_LISTED = 64


def indices_of(
    pixels: Array, colors: Sequence[MaskColor], unlabelled: Array | None = None
) -> Array:
    """The place of each pixel's colour in `colors`, as height x width x 1.

    Where `unlabelled` is true, a pixel may have any colour, and gets any place.
    """
    codes = _codes(pixels)
    known = np.array(
        [color.red << 16 | color.green << 8 | color.blue for color in colors], np.int32
    )
    order = np.argsort(known)
    indices = order[np.searchsorted(known[order], codes).clip(max=len(known) - 1)]
    is_unknown = known[indices] != codes
    if unlabelled is not None:
        is_unknown &= ~unlabelled[:, :, 0]
    if is_unknown.any():
        if list(colors) == BLACK_AND_WHITE:
            raise Reject(
                "bad_mask",
                "it holds more than 0 and 255, though the other masks do not, and so white is "
                "stored as class 1. If the masks hold class indices, and 255 means pixels to "
                "ignore, give --ignore-index 255. Otherwise correct this mask, or give "
                f"--mask-colors. {_advice(codes[is_unknown], 'It also has these colours:')}",
            )
        raise Reject(
            "bad_mask",
            f"it has colours that --mask-colors lacks. {_advice(codes[is_unknown], 'Add them:')}",
        )
    return np.asarray(indices[:, :, np.newaxis])


def not_indices(pixels: Array) -> Reject:
    """The reject for a mask of colours that no table explains."""
    start = (
        "Put these lines in a file, in the order of their classes, and give it to --mask-colors:"
    )
    return Reject(
        "bad_mask", f"it holds colours, not class indices. {_advice(_codes(pixels), start)}"
    )


def is_wide_black_and_white(pixels: Array) -> bool:
    """Whether a mask has only 0 and 255. That is common in NumPy's wide default types too."""
    return bool(np.isin(pixels, (0, 255)).all())


def _codes(pixels: Array) -> Array:
    if pixels.dtype != np.uint8 and not is_wide_black_and_white(pixels):
        raise Reject("bad_mask", f"its colours are {pixels.dtype}. Save it with 8 bits a sample.")
    channels = (0, 1, 2) if pixels.shape[2] >= 3 else (0, 0, 0)
    red, green, blue = (pixels[:, :, channel].astype(np.int32) for channel in channels)
    return np.asarray(red << 16 | green << 8 | blue)


def _advice(codes: Array, start: str) -> str:
    found = np.unique(codes).tolist()
    if len(found) > _MOST_LISTED:
        return (
            f"There are {len(found):,}, so its edges were probably smoothed, or it was once a "
            "JPEG. Export it again without that."
        )
    return start + "".join(f"\n{code >> 16} {code >> 8 & 255} {code & 255}" for code in found)
