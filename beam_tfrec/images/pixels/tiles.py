"""Where the tiles of an image lie."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.picture import Array
from beam_tfrec.limits import MAX_DERIVED_RECORDS
from beam_tfrec.options.cutting import CutOptions

Size = tuple[int, int]


class Rectangle(NamedTuple):
    """A rectangle of pixels. It may reach past the bottom or the right of its image."""

    top: int
    left: int
    height: int
    width: int

    @property
    def size(self) -> Size:
        return self.height, self.width

    def times(self, multiple: int) -> "Rectangle":
        return Rectangle(*(side * multiple for side in self))

    def within(self, size: Size) -> "Rectangle":
        height, width = min(self.height, size[0] - self.top), min(self.width, size[1] - self.left)
        return Rectangle(self.top, self.left, height, width)

    def holds(self, other: "Rectangle") -> bool:
        return (
            self.top <= other.top <= self.top + self.height - other.height
            and self.left <= other.left <= self.left + self.width - other.width
        )

    def counted_from(self, other: "Rectangle") -> "Rectangle":
        return self._replace(top=self.top - other.top, left=self.left - other.left)

    def of(self, pixels: Array) -> Array:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]

    def padded(self, visible: Array, fill: Array | int) -> Array:
        if visible.shape[:2] == self.size:
            return visible
        canvas = np.full((*self.size, *visible.shape[2:]), fill, visible.dtype)
        canvas[: visible.shape[0], : visible.shape[1]] = visible
        return canvas


def corners(size: Size, options: CutOptions) -> tuple[list[int], list[int]]:
    """The tiles' tops and lefts. The last tile of a line is the first that reaches the edge."""
    assert options.tile
    lines = []
    for length, tile in zip(size, options.tile, strict=True):
        step, spare = tile - options.tile_overlap, max(length - tile, 0)
        lines.append((range(0, spare + step, step), spare))
    if (count := len(lines[0][0]) * len(lines[1][0])) > MAX_DERIVED_RECORDS:
        raise Reject(
            "too_large",
            f"it would give {count:,} tiles, over the limit of {MAX_DERIVED_RECORDS:,}. "
            "Make them larger.",
        )
    shifts = options.tile_edges == "shift"
    tops, lefts = (
        [min(start, spare) if shifts else start for start in line] for line, spare in lines
    )
    return tops, lefts


def tiles_in(region: Rectangle, size: Size, options: CutOptions) -> Iterator[Rectangle]:
    """The tiles of an image of `size` whose pixels all lie in the region, row by row."""
    assert options.tile
    tops, lefts = corners(size, options)
    tops = [top for top in tops if region.top <= top < region.top + region.height]
    lefts = [left for left in lefts if region.left <= left < region.left + region.width]
    tiles = (Rectangle(*corner, *options.tile) for corner in itertools.product(tops, lefts))
    return (tile for tile in tiles if region.holds(tile.within(size)))


def regions(size: Size, side: int, options: CutOptions) -> list[Rectangle]:
    """Blocks of about `side` pixels square. Each tile lies wholly in one, and in no other."""
    assert options.tile
    spans = []
    for starts, tile in zip(corners(size, options), options.tile, strict=True):
        count = max(1, (side - options.tile_overlap) // (tile - options.tile_overlap))
        runs = [starts[first : first + count] for first in range(0, len(starts), count)]
        spans.append([(run[0], run[-1] + tile - run[0]) for run in runs])
    return [
        Rectangle(top, left, height, width).within(size)
        for (top, height), (left, width) in itertools.product(*spans)
    ]
