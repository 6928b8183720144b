"""Chooses the frames of a video's clips by their timestamps, and decodes them with PyAV."""

import bisect
import itertools
import math
import struct
from collections.abc import Iterator
from contextlib import closing
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.load import finish_image
from beam_tfrec.images.picture import Array, Picture, check_size
from beam_tfrec.images.video.clock import PacketOfRun
from beam_tfrec.images.video.decoding import TimedFrame, frames_of
from beam_tfrec.images.video.file import VideoFile, damaged
from beam_tfrec.images.video.timeline import MISSING_SECONDS, SLACK_SECONDS, Timeline, timeline_of
from beam_tfrec.limits import MAX_DERIVED_RECORDS, MAX_RECORD_BYTES
from beam_tfrec.options.cutting import CutOptions
from beam_tfrec.options.groups import PixelOptions

if TYPE_CHECKING:
    from av import VideoFrame

_HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
# The EXIF orientation that does what a display matrix does, by the signs of its four numbers.
_ORIENTATIONS = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


class ClipRequest(NamedTuple):
    """A video, and the options by which to cut its clips."""

    path: str
    """The video's path on this machine's disk."""
    span: tuple[float, float | None] | None
    cuts: CutOptions
    pixels: PixelOptions
    max_pixels: int
    only_checks_header: bool = False
    """Asks for no clip, but for a Reject unless the header alone tells when the frames come."""


class Clip(NamedTuple):
    """The decoded frames of one clip, and when it starts and ends."""

    frames: Array
    start: float
    end: float
    """Like `start`, in seconds from the start of the file."""
    notes: set[str]


def clips_in(request: ClipRequest) -> Iterator[Clip]:
    """Yields a video's clips, decoded in this process. Raises Reject."""
    import av

    try:
        with closing(VideoFile(request.path, request.max_pixels)) as file:
            timeline = timeline_of(file)
            if not request.only_checks_header:
                yield from _clips(file, timeline, request)
            elif file.format not in ("mov", "matroska") or timeline.first or timeline.is_uneven:
                raise damaged("its header does not tell when its frames come")
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise damaged(f"it does not decode ({error.strerror})") from None


def _clips(file: VideoFile, timeline: Timeline, request: ClipRequest) -> Iterator[Clip]:
    cuts, (asked_start, asked_end) = request.cuts, request.span or (0, None)
    assert cuts.clip_frames
    rate, count = cuts.clip_fps or timeline.rate, cuts.clip_frames
    start = max(asked_start, timeline.first)
    end = timeline.end if asked_end is None else min(asked_end, timeline.end)
    if start >= end:
        raise _no_picture(timeline, asked_start, end)
    # A frame is on screen from its timestamp to the next one's, so the last step need not fit.
    steps = max(math.ceil((end - start - 2 * SLACK_SECONDS) * rate), 0)
    if steps < count and not (steps and cuts.short_videos == "loop"):
        raise _too_short(end - start, count, rate)
    if cuts.clips == "center":
        spare = max(end - start - count / rate, 0)
        start += math.floor(spare * timeline.rate / 2 + SLACK_SECONDS) / timeline.rate
    if (clips := max(steps // count, 1) if cuts.clips == "all" else 1) > MAX_DERIVED_RECORDS:
        raise Reject("too_large", f"the video gives {clips:,} clips, over {MAX_DERIVED_RECORDS:,}.")
    lead = 0.5 / rate if timeline.is_uneven and not cuts.clip_fps else 0
    times = (start + step / rate for step in range(min(steps, clips * count)))
    shown = _on_screen(file, timeline, start, times, lead)
    for number in range(clips):
        notes = {"video", "looped"} if steps < count else {"video"}
        frames = _stacked(itertools.islice(shown, count), request, notes)
        first = start + number * count / rate
        yield Clip(frames, first, min(first + count / rate, end), notes)


def _on_screen(
    file: VideoFile, timeline: Timeline, start: float, times: Iterator[float], lead: float
) -> Iterator["VideoFrame"]:
    """The frame at each of the times, which rise from `start`.

    Frames that come a little early or late would be taken twice, or not at all. So rather than
    repeat a frame, or start with an old one, it takes the next if that is due within `lead`.
    """
    frames = _frames_from(file, timeline, start)
    if (shown := next(frames, None)) is None:
        raise damaged("it has no frames")
    following, taken = next(frames, None), None
    for time in times:
        now = time + SLACK_SECONDS
        while following and following.seconds - timeline.origin <= now:
            shown, following = following, next(frames, None)
        is_stale = shown is taken if taken else shown.seconds - timeline.origin < now - lead
        if is_stale and following and following.seconds - timeline.origin <= now + lead:
            shown, following = following, next(frames, None)
        taken = shown
        if following is None:
            shown_at = shown.seconds - timeline.origin
            lasts = max(float((shown.frame.duration or 0) * file.tick), 2 / timeline.rate)
            if time > shown_at + lasts + MISSING_SECONDS:
                raise damaged(f"it has no frames after {shown_at:.2f} seconds")
        yield shown.frame


def _frames_from(file: VideoFile, timeline: Timeline, start: float) -> Iterator[TimedFrame]:
    """The frames from a keyframe before `start`, or from the first frame if none is found."""
    import av

    latest = timeline.origin + start + SLACK_SECONDS
    if start > timeline.first:
        for packets in _short_cuts(file, timeline, latest):
            frames = frames_of(file, packets)
            try:
                first = next(frames, None)
            except (av.FFmpegError, Reject):
                continue
            if first and first.frame.key_frame and first.seconds <= latest:
                return itertools.chain([first], frames)
    file.rewind()
    return frames_of(file, file.packets())


def _short_cuts(
    file: VideoFile, timeline: Timeline, seconds: float
) -> Iterator[Iterator[PacketOfRun]]:
    """The packets from a keyframe before that time, by each way there, the quickest first."""
    codec = file.stream.codec_context
    # A seek in a file with a palette passes the palette by, and gives black frames.
    # After a seek in ASF, frames that are stored out of order lose their slots.
    if codec.pix_fmt == "pal8" or (file.format == "asf" and codec.reorder_depth):
        return
    earlier = bisect.bisect_right(timeline.keyframes, seconds, key=attrgetter("seconds"))
    keyframe = timeline.keyframes[earlier - 1] if earlier else None
    # A seek goes by the file's own clock, on which a time after a jump may come twice.
    # An MPEG program stream times only some frames, and after a seek FFmpeg miscounts the rest.
    may_seek = not timeline.has_jumps and file.format != "mpeg"
    if may_seek and file.seek(keyframe.decoded_at if keyframe else seconds):
        yield file.packets()
    if keyframe:
        file.rewind()
        yield itertools.islice(file.packets(), keyframe.number, None)


def _stacked(shown: Iterator["VideoFrame"], request: ClipRequest, notes: set[str]) -> Array:
    count, frames, last = request.cuts.clip_frames or 0, list[Array](), None
    for frame in shown:
        frames.append(frames[-1] if frame is last else _pixels(frame, request, notes))
        if (size := count * frames[0].nbytes) > MAX_RECORD_BYTES:
            raise Reject(
                "too_large",
                f"a clip would take {size:,} bytes, over {MAX_RECORD_BYTES:,}. Use --resize.",
            )
        if frames[-1].shape != frames[0].shape:
            raise Reject("wrong_shape", "the video changes its size. Give --resize pad:HxW.")
        last = frame
    return np.stack(list(itertools.islice(itertools.cycle(frames), count)))


def _pixels(frame: "VideoFrame", request: ClipRequest, notes: set[str]) -> Array:
    check_size(frame.height, frame.width, request.max_pixels, 3)
    if transfer := _HDR_TRANSFERS.get(frame.color_trc):
        raise Reject(
            "unsupported_format",
            f"the video is HDR ({transfer}), and would come out pale. Tone-map it to SDR first.",
        )
    if frame.interlaced_frame:
        notes.add("interlaced")
    is_deep = frame.format.components[0].bits > 8
    if is_deep and request.pixels.dtype == "uint8":
        notes.add("bits_dropped")
    format = "rgb48le" if is_deep and request.pixels.dtype != "uint8" else "rgb24"
    picture = Picture(frame.to_ndarray(format=format, threads=1), _orientation(frame))
    pixels = finish_image(picture, request.pixels, request.max_pixels, notes).pixels
    assert isinstance(pixels, np.ndarray)
    return pixels


def _orientation(frame: "VideoFrame") -> int:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    signs = tuple(np.sign([a, b, c, d]).tolist())
    if signs not in _ORIENTATIONS:
        raise Reject("unsupported_format", "the video is shown at a slant. Encode it upright.")
    return _ORIENTATIONS[signs]


def _no_picture(timeline: Timeline, start: float, end: float) -> Reject:
    why = f"the video ends at {timeline.end:.2f} seconds, and its row starts at {start:g}."
    if start < end:
        why = f"the video starts at {timeline.first:.2f} seconds, and its row ends at {end:g}."
    return Reject("too_short", why)


def _too_short(seconds: float, count: int, rate: float) -> Reject:
    return Reject(
        "too_short",
        f"the video has {seconds:.2f} seconds, and {count} frames at {rate:.4g} a second need "
        f"{count / rate:.2f}. Ask for less, or give --short-videos loop.",
    )
