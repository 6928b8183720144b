"""The options by which one input gives many records: tiles of an image, and clips of a video."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from beam_tfrec.limits import MAX_FRAMES
from beam_tfrec.options import values
from beam_tfrec.options.define import Stage, choice, option


def _tile_size(value: object) -> tuple[int, int]:
    spelled = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value).lower()
    if not (found := re.fullmatch(r"([1-9]\d{0,4})(?:x([1-9]\d{0,4}))?", spelled)):
        raise ValueError("expected HxW, as in 256x256")
    return int(found[1]), int(found[2] or found[1])


def _frame_rate(value: object) -> float:
    is_number = re.fullmatch(r"\d{0,9}\.?\d{1,20}|\d{1,9}/[1-9]\d{0,8}", str(value))
    if not is_number or not 0 < Fraction(str(value)) <= 10_000:
        raise ValueError("expected frames a second, as in 8, 0.5 or 30000/1001")
    return float(Fraction(str(value)))


@dataclass(frozen=True)
class CutOptions:
    """One input, many records. All of them go to their source's split."""

    tile: tuple[int, int] | None = option(_tile_size, "HxW", "cut each image, after any --resize")
    tile_overlap: int = option(
        values.whole(0), "PIXELS", "that neighbouring tiles share (default: 0)", 0
    )
    tile_edges: str = choice(
        "shift|pad|drop", "the last tile moves inwards, is padded, or is left out"
    )
    tile_keep: str = choice("all|nonblank|annotated", "which tiles to store")
    clip_frames: int | None = option(
        values.whole(1, MAX_FRAMES),
        "N",
        "the inputs are videos: store clips of so many frames",
        stage=Stage.READ_AND_LATER,
    )
    clip_fps: float | None = option(
        _frame_rate, "F", "frames a second in a clip (default: the video's own)"
    )
    clips: str = choice("center|first|all", "which clips of a video to store")
    short_videos: str = choice("reject|loop", "what becomes of a video too short for one clip")

    def contradictions(self) -> Iterator[str]:
        if self.tile and self.tile_overlap >= min(self.tile):
            yield f"--tile-overlap is in pixels, and must be under the tile's {min(self.tile)}."
