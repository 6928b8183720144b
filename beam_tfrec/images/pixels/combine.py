"""--combine: the views of a set as one image of the views' own size."""

import math

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.picture import Array
from beam_tfrec.images.pixels import geometry
from beam_tfrec.images.pixels.convert import rounded
from beam_tfrec.options.values import Resize


def combine(views: list[Array], method: str, fill: Array | int) -> Array:
    kinds = sorted({f"{' x '.join(map(str, view.shape))} {view.dtype}" for view in views})
    if len(kinds) > 1:
        raise Reject(
            "views_differ",
            f"its views are {kinds[0]} and {kinds[1]}, which cannot be combined. "
            "Choose one --channels and one --dtype.",
        )
    if method == "montage":
        return _montage(views, fill)
    if method == "max":
        return np.asarray(np.max(views, axis=0))
    return rounded(np.asarray(np.mean(views, axis=0, dtype=np.float64)), views[0].dtype)


def _montage(views: list[Array], fill: Array | int) -> Array:
    """Lays the views row by row in the smallest square grid, keeping their proportions."""
    height, width, _ = views[0].shape
    side = math.isqrt(len(views) - 1) + 1
    if side > min(height, width):
        raise Reject("too_large", f"{len(views)} views do not fit a montage of {height} x {width}.")
    cell_height, cell_width = height // side, width // side
    placement = geometry.place(height, width, Resize("pad", cell_height, cell_width))
    sheet = np.empty_like(views[0])
    sheet[:] = fill
    for index, view in enumerate(views):
        top, left = index // side * cell_height, index % side * cell_width
        cell = geometry.resize_image(view, placement, fill)
        sheet[top : top + cell_height, left : left + cell_width] = cell
    return sheet
