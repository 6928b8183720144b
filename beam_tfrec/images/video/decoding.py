"""Turns a video's packets into frames, and tells damage from what a piece of a stream must lack."""

import itertools
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from beam_tfrec.images.video.clock import PacketOfRun
from beam_tfrec.images.video.file import VideoFile, damaged, unsupported

if TYPE_CHECKING:
    from av import Packet, VideoFrame

# So many packets after the keyframe of an open GOP may still name the frames before it.
_OPENING_PACKETS = 32
# The type of the H.264 slices of a keyframe after which no earlier frame is named.
_IDR_SLICE = 5

_Decoded = Iterator[tuple["Packet[Any] | None", list["VideoFrame"]]]
"""Each packet, with the frames that left the decoder as it went in. None drains the decoder."""


class TimedFrame(NamedTuple):
    """A decoded frame, and when it is shown."""

    seconds: float
    """The time on the file's clock."""
    frame: "VideoFrame"


def frames_of(file: VideoFile, packets: Iterable[PacketOfRun]) -> Iterator[TimedFrame]:
    """The packets' frames, in the order in which they show. Raises Reject, or PyAV's errors."""
    last = -math.inf
    for run, members in itertools.groupby(packets, attrgetter("run")):
        filled = _filled(members)
        if (keyframe := next(filled, None)) is None:
            continue
        if run:
            file.stream.codec_context.flush_buffers()
        for ticks, frame in _with_ticks(file, _decoded(file, keyframe, filled)):
            if _is_leading(frame.pts, keyframe) and (frame.is_corrupt or run):
                continue
            if frame.is_corrupt:
                raise damaged("a frame of it is corrupt")
            if ticks is None or ticks < last:
                raise unsupported("has no rising timestamps")
            last = ticks
            yield TimedFrame(float(ticks * file.tick), frame)


def _filled(members: Iterable[PacketOfRun]) -> Iterator["Packet[Any]"]:
    for member in members:
        if member.follows_loss:
            # A decoder may paint the next frames over the wrong ones, with no complaint.
            raise damaged("some of its packets are missing")
        if member.packet.size:
            yield member.packet


def _is_leading(pts: int | None, keyframe: "Packet[Any]") -> bool:
    """Whether a frame is shown before the first keyframe, and so may depend on missing frames."""
    return pts is not None and keyframe.pts is not None and pts < keyframe.pts


def _with_ticks(file: VideoFile, decoded: _Decoded) -> Iterator[tuple[int | None, "VideoFrame"]]:
    """Each frame with its time. Where a file has only slots, frames fill them as they come.

    FFmpeg guesses a `pts` there too, which is wrong where frames are stored out of order.
    """
    slots = deque[int](maxlen=file.stream.codec_context.reorder_depth + 1)
    for packet, frames in decoded:
        if packet is not None and packet.dts is not None:
            slots.append(packet.dts)
        for frame in frames:
            slot = slots.popleft() if slots else None
            yield slot if file.has_slots else frame.pts, frame


def _decoded(file: VideoFile, keyframe: "Packet[Any]", rest: Iterator["Packet[Any]"]) -> _Decoded:
    """Decodes one run.

    Any complaint of the decoder is damage, but for those about a missing past.
    """
    import av

    packets = itertools.chain([keyframe], rest, [None])
    opening: list[Packet[Any] | None] = []
    for number, packet in enumerate(packets):
        if number < _OPENING_PACKETS:
            opening.append(packet)
        try:
            frames = file.stream.decode(packet)
        except av.InvalidDataError:
            if 0 < number < _OPENING_PACKETS and _opens_a_gop(file, keyframe):
                yield from _decoded_leniently(file, opening, packets)
                return
            if packet is None or not _is_leading(packet.pts, keyframe):
                raise
            frames = []
        yield packet, frames


def _decoded_leniently(
    file: VideoFile, opening: list["Packet[Any] | None"], rest: Iterator["Packet[Any] | None"]
) -> _Decoded:
    """Goes on from the last packet of `opening`, about which the file's own decoder complained.

    An open GOP of H.264 tells the decoder to forget frames from before its keyframe. A strict one
    that never had them complains, and may drop a frame. So a lenient one gives the frames, and the
    strict one only watches for damage after the opening.
    """
    import av

    with closing(file.opened_again()) as lenient:
        lenient.stream.codec_context.options = {}
        for packet in opening:
            frames = lenient.stream.decode(packet)
        yield opening[-1], frames
        for number, packet in enumerate(rest, len(opening)):
            try:
                file.stream.decode(packet)
            except av.InvalidDataError:
                if number >= _OPENING_PACKETS:
                    raise
            yield packet, lenient.stream.decode(packet)


def _opens_a_gop(file: VideoFile, keyframe: "Packet[Any]") -> bool:
    codec = file.stream.codec_context
    if codec.name != "h264":
        return False
    return _IDR_SLICE not in _unit_types(bytes(keyframe), codec.extradata or b"")


def _unit_types(data: bytes, extradata: bytes) -> Iterator[int]:
    """The types of an H.264 packet's units. Each follows its length, as in MP4, or a start code."""
    if len(extradata) < 5 or extradata[0] != 1:
        yield from (header[0] & 0x1F for header in re.findall(rb"(?s)\0\0\x01(.)", data))
        return
    length_bytes, place = (extradata[4] & 3) + 1, 0
    while place + length_bytes < len(data):
        yield data[place + length_bytes] & 0x1F
        place += length_bytes + int.from_bytes(data[place : place + length_bytes])
