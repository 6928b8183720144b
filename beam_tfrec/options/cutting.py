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
        raise ValueError("expected frames per second, as in 8, 0.5 or 30000/1001")
    return float(Fraction(str(value)))


@dataclass(frozen=True)
class CutOptions:
    """One image or video gives many records, which all go to the same split."""

    tile: tuple[int, int] | None = option(
        _tile_size,
        "HxW",
        "Cut each image into tiles of this size, such as 256x256. Any --resize is applied first.",
    )
    tile_overlap: int = option(
        values.whole(0), "PIXELS", "How many pixels neighbouring tiles overlap. Default: 0.", 0
    )
    tile_edges: str = choice(
        "shift|pad|drop",
        "What to do with a tile that would cross the image's edge: move it inwards (shift), pad "
        "it, or leave it out (drop).",
    )
    tile_keep: str = choice(
        "all|nonblank|annotated",
        "Which tiles to store. nonblank leaves out tiles of one colour, and annotated leaves out "
        "tiles with no object or mask value.",
    )
    clip_frames: int | None = option(
        values.whole(1, MAX_FRAMES),
        "N",
        "Read the inputs as videos, and store clips of this many frames.",
        stage=Stage.READ_AND_LATER,
    )
    clip_fps: float | None = option(
        _frame_rate,
        "F",
        "The frame rate of each clip, such as 8 or 30000/1001. Default: the video's own rate.",
    )
    clips: str = choice(
        "center|first|all",
        "Which clips of each video to store: one from the middle, one from the start, or as many "
        "as fit.",
    )
    short_videos: str = choice(
        "reject|loop",
        "What to do with a video that is too short for one clip: reject its row, or repeat its "
        "frames.",
    )

    def contradictions(self) -> Iterator[str]:
        if self.tile and self.tile_overlap >= min(self.tile):
            yield (
                "--tile-overlap is in pixels, and must be less than the tile's shorter side, "
                f"which is {min(self.tile)}."
            )
