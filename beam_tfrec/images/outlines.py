"""An object's outline: the short text in which it travels, and the pixels that it covers."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from beam_tfrec.images.picture import Array
from beam_tfrec.images.pixels.tiles import Rectangle
from beam_tfrec.model import Outline

# pycocotools rounds every corner to a fifth of a pixel before it draws, so nothing finer is kept.
_STEPS_IN_A_PIXEL = 5
_FARTHEST_CORNER = 1e7
# pycocotools also takes memory for each step along a polygon's edge.
_LONGEST_EDGE_PIXELS = 10_000_000
_MOST_BITS_IN_A_COUNT = 40
# pycocotools counts pixels in 32 bits, so on a larger scene a polygon is drawn in a frame of its
# own.
_MOST_COUNTED_PIXELS = 2**31 - 1


def polygon(coordinates: Sequence[float]) -> Outline:
    """The outline of a polygon given as x, y, x, y ... in pixels. Raises ValueError.

    Small differences between neighbours are a third of the text, which counts where a runner
    holds a million outlines in memory.
    """
    corners = np.array(coordinates, np.float64)
    if len(corners) % 2 or not np.abs(corners).max() < _FARTHEST_CORNER:
        raise ValueError("a polygon is not pairs of x and y")
    steps = (corners * _STEPS_IN_A_PIXEL + 0.5).astype(np.int64)
    steps[2:] = steps[2:] - steps[:-2]
    return Outline("steps", _joined(steps.tolist()))


def relative_polygon(coordinates: Sequence[float]) -> Outline:
    """The outline of a polygon given in fractions of the image's sides."""
    return Outline("fractions", _joined(coordinates))


def coco_runs(counts: str | Sequence[int], height: int, width: int) -> Outline:
    """The outline for either kind of COCO's run lengths."""
    if isinstance(counts, str):
        return Outline("packed-counts", counts, height, width)
    return Outline("counts", _joined(counts), height, width)


def runs_of(mask: Array) -> Outline:
    flat = mask.astype(bool).ravel("F")
    changes = np.flatnonzero(np.diff(flat, prepend=False))
    return coco_runs(np.diff(changes, prepend=0, append=flat.size).tolist(), *mask.shape)


def kaggle_runs(numbers: Sequence[int], order: str) -> Outline:
    """The outline for pairs of a start, from 1, and a length. `order` is columns or rows."""
    return Outline(order, _joined(numbers))


class Runs(NamedTuple):
    """The pixels that one outline covers. Its size does not grow with the image's."""

    edges: Array
    """Where each run starts and ends, along the lines of pixels laid end to end."""
    frame: Rectangle
    """The part of the image whose lines those are."""
    is_by_rows: bool = False

    def whole(self) -> Array:
        counts = np.diff(self.edges, prepend=0)
        flat = np.repeat((np.arange(len(counts)) % 2).astype(np.uint8), counts)
        return flat.reshape(self.frame.size, order="C" if self.is_by_rows else "F")

    def bounds(self) -> tuple[int, int, int, int] | None:
        """The top, left, bottom and right of the covered pixels, or None if there are none."""
        pairs = self.edges[: len(self.edges) // 2 * 2].reshape(-1, 2)
        if not (pairs := pairs[pairs[:, 1] > pairs[:, 0]]).size:
            return None
        length = self.frame.width if self.is_by_rows else self.frame.height
        lines, places = np.divmod(pairs - [0, 1], length)
        along = (places[:, 0].min(), places[:, 1].max() + 1)
        along = (0, length) if (lines[:, 0] != lines[:, 1]).any() else along
        across = (lines[0, 0], lines[-1, 1] + 1)
        (top, bottom), (left, right) = (across, along) if self.is_by_rows else (along, across)
        down, over = self.frame[:2]
        return int(top + down), int(left + over), int(bottom + down), int(right + over)

    def area(self) -> int:
        return int(np.diff(self.edges, prepend=0)[1::2].sum())

    def paint(self, mask: Array, rows: Array, columns: Array) -> None:
        """Sets the covered pixels, in a mask of the given rows and columns of the image."""
        if (bounds := self.bounds()) is None:
            return
        down = np.flatnonzero((rows >= bounds[0]) & (rows < bounds[2]))
        across = np.flatnonzero((columns >= bounds[1]) & (columns < bounds[3]))
        if not (down.size and across.size):
            return
        y, x = rows[down] - self.frame.top, columns[across, np.newaxis] - self.frame.left
        flat = y * self.frame.width + x if self.is_by_rows else x * self.frame.height + y
        is_covered = (np.searchsorted(self.edges, flat, "right") & 1).astype(np.uint8)
        mask[down[0] : down[-1] + 1, across[0] : across[-1] + 1] |= is_covered.T


def union(parts: Iterable[Runs], size: tuple[int, int]) -> Array:
    """A mask of height x width: 1 where any of the outlines covers a pixel, and otherwise 0."""
    masks = map(Runs.whole, parts)
    if (covered := next(masks, None)) is None:
        return np.zeros(size, np.uint8)
    for mask in masks:
        covered |= mask
    return covered


def _joined(numbers: Iterable[float]) -> str:
    return json.dumps(list(numbers), separators=(",", ":"))[1:-1]


def _numbers(outline: Outline) -> Array:
    return np.array(json.loads(f"[{outline.text}]"))


def runs_in(outline: Outline, size: tuple[int, int]) -> Runs:
    """The pixels that an outline covers on an image of this size. Raises ValueError."""
    if outline.kind == "steps":
        steps = _numbers(outline).reshape(-1, 2).cumsum(axis=0)
        # pycocotools rounds towards zero after adding a half, which moves a negative corner one
        # step on.
        steps = np.where(steps < 0, steps - 1, steps)
        return _fill(steps / _STEPS_IN_A_PIXEL, size)
    if outline.kind == "fractions":
        return _fill(_numbers(outline).reshape(-1, 2) * size[::-1], size)
    if outline.kind in ("columns", "rows"):
        return _from_counts(_kaggle_counts(_numbers(outline), size), size, outline.kind)
    if (outline.height, outline.width) != size:
        raise ValueError(
            "its run lengths are for {} x {} pixels, but the image has {} x {}".format(
                outline.height, outline.width, *size
            )
        )
    counts = _numbers(outline) if outline.kind == "counts" else _unpacked(outline.text)
    return _from_counts(counts, size)


def _fill(corners: Array, size: tuple[int, int]) -> Runs:
    from pycocotools import mask as coco

    if np.abs(corners - np.roll(corners, 1, axis=0)).sum() > _LONGEST_EDGE_PIXELS:
        raise ValueError(f"its outline is longer than the limit of {_LONGEST_EDGE_PIXELS:,} pixels")
    frame = Rectangle(0, 0, *size)
    if size[0] * size[1] > _MOST_COUNTED_PIXELS:
        left, top = np.clip(corners.min(axis=0), 0, np.subtract(size[::-1], 1)).astype(int).tolist()
        width, height = np.maximum(corners.max(axis=0) - (left, top) + 2, 1).astype(int).tolist()
        frame, corners = Rectangle(top, left, height, width).within(size), corners - (left, top)
        if frame.height * frame.width > _MOST_COUNTED_PIXELS:
            raise ValueError(f"its outline spans over {_MOST_COUNTED_PIXELS:,} pixels")
    (runs,) = coco.frPyObjects([corners.ravel().tolist()], *frame.size)
    return _from_counts(_unpacked(runs["counts"].decode()), frame.size)._replace(frame=frame)


def _from_counts(counts: Array, size: tuple[int, int], order: str = "columns") -> Runs:
    """Runs from checked counts. pycocotools leaves stray memory in a mask if they fall short."""
    pixels = size[0] * size[1]
    if ((counts < 0) | (counts > pixels)).any() or counts.sum() != pixels:
        raise ValueError(
            "its run lengths do not add up to the image's {} x {} pixels".format(*size)
        )
    return Runs(np.cumsum(counts), Rectangle(0, 0, *size), order == "rows")


def _unpacked(text: str) -> Array:
    """The counts in COCO's string: five bits to a character, and differences from the fourth on."""
    codes = np.frombuffer(text.encode(errors="replace"), np.uint8).astype(np.int64) - 48
    if not codes.size or codes.min() < 0 or codes.max() > 63 or codes[-1] & 0x20:
        raise ValueError("its run lengths are not in COCO's form")
    ends = np.flatnonzero(codes & 0x20 == 0)
    lengths = np.diff(ends, prepend=-1)
    if 5 * lengths.max() > _MOST_BITS_IN_A_COUNT:
        raise ValueError("its run lengths are not in COCO's form")
    starts = ends - lengths + 1
    shifts = 5 * (np.arange(codes.size) - np.repeat(starts, lengths))
    counts: Array = np.add.reduceat((codes & 0x1F) << shifts, starts)
    counts -= (codes[ends] >> 4 & 1) << 5 * lengths
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts


def _kaggle_counts(numbers: Array, size: tuple[int, int]) -> Array:
    starts, lengths = numbers.astype(np.int64).reshape(-1, 2).T
    edges = np.stack([starts - 1, starts - 1 + lengths], axis=1).ravel()
    if edges.max() > size[0] * size[1]:
        raise ValueError(
            "its runs reach pixel {:,}, past the end of an image of {} x {}".format(
                edges.max(), *size
            )
        )
    counts: Array = np.diff(edges, prepend=0, append=size[0] * size[1])
    if (counts < 0).any():
        raise ValueError(
            "its runs overlap or go backwards. Each must start at its pixel's number, from 1, and "
            "not at a distance from the run before"
        )
    return counts
