"""Chooses the frames of a video's clips by their timestamps, and decodes them with PyAV."""

import itertools
import math
import struct
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.load import finish_image
from beam_tfrec.images.picture import Array, Picture, check_size
from beam_tfrec.limits import MAX_PARTS, MAX_RECORD_BYTES
from beam_tfrec.options.cutting import CutOptions
from beam_tfrec.options.groups import PixelOptions

if TYPE_CHECKING:
    from av import VideoFrame

# No playlist is among them, so a file cannot make FFmpeg open another, or an address.
_FORMATS = "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg,gif"
# These say when each frame is decoded, and not when it is shown.
_WITHOUT_SHOWING_TIMES = ("avi", "asf")
# So many frames may be stored after one that is shown later.
_MOST_REORDERED = 16
# Matroska rounds timestamps to milliseconds.
_SLACK_SECONDS = 0.001
# By so much a sound file's packets may end before its header says.
_MISSING_SECONDS = 0.25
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
    path: str
    """On this machine's disk."""
    span: tuple[float, float | None] | None
    cuts: CutOptions
    pixels: PixelOptions
    max_pixels: int


class Clip(NamedTuple):
    frames: Array
    start: float
    end: float
    """In seconds from the video's first frame."""
    notes: set[str]


def clips_in(request: ClipRequest) -> Iterator[Clip]:
    """Raises Reject."""
    import av

    try:
        with _Video(request) as video:
            yield from _clips(video, request)
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise _damaged(f"it does not decode ({error.strerror})") from None


def _clips(video: "_Video", request: ClipRequest) -> Iterator[Clip]:
    cuts, (start, end) = request.cuts, request.span or (0, None)
    assert cuts.clip_frames
    rate, count = cuts.clip_fps or video.rate, cuts.clip_frames
    end = min(video.seconds, math.inf if end is None else end)
    # A frame is on screen from its timestamp to the next one's, so the last step need not fit.
    steps = max(math.ceil((end - start - 2 * _SLACK_SECONDS) * rate), 0)
    if steps < count and not (steps and cuts.short_videos == "loop"):
        raise _too_short(video.seconds, start, end, count, rate)
    if cuts.clips == "center":
        spare = max(end - start - count / rate, 0)
        start += math.floor(spare * video.rate / 2 + _SLACK_SECONDS) / video.rate
    if (clips := max(steps // count, 1) if cuts.clips == "all" else 1) > MAX_PARTS:
        raise Reject("too_large", f"the video gives {clips:,} clips, over {MAX_PARTS:,}.")
    times = (start + step / rate for step in range(min(steps, clips * count)))
    shown = video.frames_at(start, times)
    for number in range(clips):
        notes = {"video", *["looped"] * (steps < count)}
        frames = _stacked(itertools.islice(shown, count), request, notes)
        first = start + number * count / rate
        yield Clip(frames, first, min(first + count / rate, end), notes)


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
    signs = tuple((it > 0) - (it < 0) for it in (a, b, c, d))
    if signs not in _ORIENTATIONS:
        raise Reject("unsupported_format", "the video is shown at a slant. Encode it upright.")
    return _ORIENTATIONS[signs]


class _Video:
    def __init__(self, request: ClipRequest) -> None:
        self._request = request
        self._open()

    def __enter__(self) -> "_Video":
        self._origin = float((self._stream.start_time or 0) * self._tick)
        self.rate = float(self._stream.average_rate or self._stream.guessed_rate or 0)
        if not self.rate:
            raise _damaged("it states no frame rate")
        self.seconds = self._true_end() - self._origin
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _open(self) -> None:
        import av

        # Before version 19, PyAV refuses a file whose tags are not UTF-8, unless it is told not to.
        is_strict = int(av.__version__.partition(".")[0]) < 19
        leniency: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
        self._file = av.open(
            f"file:{self._request.path}",
            container_options={"format_whitelist": _FORMATS, "protocol_whitelist": "file"},
            **leniency,
        )
        if (stream := self._file.streams.best("video")) is None:
            raise _damaged("it is cut short, or holds only sound")
        self._stream = self._file.streams.video[self._file.streams.video.index(stream)]
        if not self._stream.codec_context:
            raise Reject("unsupported_format", "the video has a codec that is not read.")
        self._tick = self._stream.time_base or 0
        codec = self._stream.codec_context
        self._has_slots = self._file.format.name in _WITHOUT_SHOWING_TIMES
        check_size(codec.height or 1, codec.width or 1, self._request.max_pixels, 3)
        # Workers fill the cores. Without "explode", a decoder paints over what is damaged.
        codec.thread_count, codec.options = 1, {"err_detect": "crccheck+explode"}

    def _reopen(self) -> None:
        self._file.close()
        self._open()

    def _true_end(self) -> float:
        """A header may count frames that a cut file lacks, or sound that outlasts the picture."""
        import av

        stated = ((self._file.start_time or 0) + (self._file.duration or 0)) / av.time_base
        if self._file.format.name.startswith("matroska"):
            stated = (self._file.duration or 0) / av.time_base
        if self._file.format.name == "avi":
            # FFmpeg shortens the duration of a cut AVI to fit its size.
            stated = max(stated, self._stream.frames / self.rate)
        near_end = max(stated - (_MOST_REORDERED + 1) / self.rate, self._origin)
        ends = self._ends() if self._file.duration and self._seek(near_end) else {}
        if self._stream.index not in ends:
            self._reopen()
            ends = self._ends()
        if self._stream.index not in ends:
            raise _damaged("it has no frames")
        if (last := max(ends.values())) < stated - _MISSING_SECONDS - 1 / self.rate:
            raise _damaged(f"it is cut short, at {last:.2f} of its {stated:.2f} seconds")
        return ends[self._stream.index]

    def _ends(self) -> dict[int, float]:
        """Of each stream, by its packets from here on. None is decoded."""
        ends: dict[int, float] = {}
        for packet in self._file.demux():
            if packet.is_corrupt and packet.stream_index == self._stream.index:
                raise _damaged("it is cut short")
            ticks = packet.dts if packet.pts is None or self._has_slots else packet.pts
            if ticks is not None:
                seconds = float((packet.duration or 0) * packet.time_base) or 1 / self.rate
                end = float(ticks * packet.time_base) + seconds
                ends[packet.stream_index] = max(ends.get(packet.stream_index, 0), end)
        return ends

    def _seek(self, seconds: float) -> bool:
        """To the keyframe at or before that time."""
        import av

        try:
            self._file.seek(int(seconds / self._tick), stream=self._stream)
        except av.FFmpegError:
            return False
        return True

    def frames_at(self, start: float, times: Iterator[float]) -> Iterator["VideoFrame"]:
        """The frame on screen at each of the times, which rise from `start`."""
        timed = self._from(start)
        if (first := next(timed, None)) is None:
            raise _damaged("it has no frames")
        (shown_at, shown), following = first, next(timed, None)
        for time in times:
            while following and following[0] <= time + _SLACK_SECONDS:
                (shown_at, shown), following = following, next(timed, None)
            lasts = max(float((shown.duration or 0) * self._tick), 2 / self.rate)
            if following is None and time > shown_at + lasts + _MISSING_SECONDS:
                raise _damaged(f"it has no frames after {shown_at:.2f} seconds")
            yield shown

    def _from(self, start: float) -> Iterator[tuple[float, "VideoFrame"]]:
        """Seeks once. Where that goes wrong, it decodes from the first frame instead."""
        import av

        # A seek in a file with a palette passes the palette by, and gives black frames.
        codec = self._stream.codec_context
        may_seek = codec.pix_fmt != "pal8" and start > 0
        # After a seek in ASF, frames that are stored out of order lose their slots.
        may_seek &= not (self._file.format.name == "asf" and codec.reorder_depth)
        if may_seek and self._seek(self._origin + start + _SLACK_SECONDS):
            timed = self._timed()
            try:
                first = next(timed, None)
            except (av.FFmpegError, Reject):
                first = None
            if first and first[1].key_frame and first[0] <= start + _SLACK_SECONDS:
                return itertools.chain([first], timed)
        self._reopen()
        return self._timed()

    def _timed(self) -> Iterator[tuple[float, "VideoFrame"]]:
        last = -math.inf
        for ticks, frame in self._decoded():
            if frame.is_corrupt:
                raise _damaged("a frame of it is corrupt")
            if ticks is None or ticks < last:
                raise Reject(
                    "unsupported_format", "the video has no rising timestamps. Encode it as MP4."
                )
            yield float((last := ticks) * self._tick) - self._origin, frame

    def _decoded(self) -> Iterator[tuple[int | None, "VideoFrame"]]:
        """Where a file has only a slot for each frame, they fill those as they leave the decoder.

        FFmpeg guesses a `pts` there too, which is wrong where frames are stored out of order.
        """
        slots = deque[int](maxlen=self._stream.codec_context.reorder_depth + 1)
        for packet in self._file.demux(self._stream):
            if packet.dts is not None:
                slots.append(packet.dts)
            for frame in self._stream.decode(packet):
                slot = slots.popleft() if slots else None
                yield slot if self._has_slots else frame.pts, frame


def _damaged(why: str) -> Reject:
    return Reject("damaged", f"the video is damaged: {why}. Replace it or remove its row.")


def _too_short(seconds: float, start: float, end: float, count: int, rate: float) -> Reject:
    if start >= end:
        why = f"the video ends at {seconds:.2f} seconds, and its row starts at {start:g}."
        return Reject("too_short", why)
    return Reject(
        "too_short",
        f"the video has {end - start:.2f} seconds, and {count} frames at {rate:.4g} a second need "
        f"{count / rate:.2f}. Ask for less, or give --short-videos loop.",
    )
