"""When a video's picture starts and ends, and how often its frames come.

A header may be wrong about each of these, so they are held against the times of the packets.
"""

import itertools
import math
import os
from typing import NamedTuple

import numpy as np

from beam_tfrec.images.video import endings
from beam_tfrec.images.video.decoding import frames_of
from beam_tfrec.images.video.file import VideoFile, damaged

# Matroska rounds timestamps to milliseconds.
SLACK_SECONDS = 0.001
# By so much a sound file's packets may end before its header says.
MISSING_SECONDS = 0.25
# So many frames may be stored after one that is shown later.
_MOST_REORDERED = 16
_FIRST_PACKETS = 32
# A stated rate is believed if it is within this factor of one at which frames do come.
_RATE_TOLERANCE = 1.5
_MOST_REMEMBERED = 256
_MICROSECONDS = 1_000_000


class Keyframe(NamedTuple):
    seconds: float
    """When it is shown, on the file's clock."""
    decoded_at: float
    number: int
    """Among `VideoFile.packets`."""


class Timeline(NamedTuple):
    origin: float
    """The time on the file's clock from which rows and records count their seconds."""
    first: float
    end: float
    """Of the picture, in seconds from the origin."""
    rate: float
    is_rate_measured: bool
    """The file states none, or one at which its frames do not come."""
    keyframes: tuple[Keyframe, ...]
    """Only for a format that has no index of them."""
    has_jumps: bool


class _Packets(NamedTuple):
    """What some of the picture's packets say, with none of them decoded."""

    times: list[float]
    """When each is shown, on the file's clock, in the order in which they are stored."""
    last_duration: float
    """Of the one that is shown last, or 0."""
    keyframes: list[Keyframe]
    has_jumps: bool
    ends_corrupt: bool


_remembered: dict[tuple[object, ...], Timeline] = {}


def timeline_of(file: VideoFile) -> Timeline:
    """Raises Reject. A table may have many rows for one video, so the answer is remembered."""
    status = os.stat(file.path)
    stamp = (file.path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if stamp not in _remembered:
        if len(_remembered) == _MOST_REMEMBERED:
            del _remembered[next(iter(_remembered))]
        _remembered[stamp] = _measured(file)
    return _remembered[stamp]


def _measured(file: VideoFile) -> Timeline:
    if endings.is_cut(file.path, file.format):
        raise damaged("it is cut short")
    stated_rate = float(file.stream.average_rate or file.stream.guessed_rate or 0)
    # A jump of the clock may be anywhere, so a format that allows them is read to its end.
    packets = _packets_of(file, None if file.may_jump else _FIRST_PACKETS)
    # The rate of an MP4 comes from the table of all its frames' times.
    has_table = file.format == "mov" and file.stream.frames > 0
    rate = stated_rate
    if not (has_table or _is_borne_out(stated_rate, packets.times)):
        packets = packets if file.may_jump else _packets_of(file, None)
        rate = _average_rate(stated_rate, packets)
    if not rate:
        raise damaged("it states no frame rate")
    first = _first_picture(file, packets)
    if file.may_jump:
        if packets.ends_corrupt:
            raise damaged("it is cut short")
        end = max(packets.times) + (packets.last_duration or 1 / rate)
    else:
        end = _checked_end(file, rate, stated_rate, first)
    if is_measured := rate != stated_rate:
        # The durations of its packets come from the rate that was wrong.
        end = max(end, max(packets.times) + 1 / rate)
    # `ffmpeg -ss` counts from the start of the file, where the sound may begin before the picture.
    # It then takes the next whole frame, so only whole frames of that delay count.
    start = file.container.start_time
    exact_delay = 0 if start is None else max(first - start / _MICROSECONDS, 0)
    delay = math.floor(exact_delay * rate + SLACK_SECONDS) / rate
    origin = first - delay
    keyframes = tuple(packets.keyframes) if file.may_jump else ()
    return Timeline(origin, delay, end - origin, rate, is_measured, keyframes, packets.has_jumps)


def _packets_of(file: VideoFile, most: int | None) -> _Packets:
    file.rewind()
    tick, times, keyframes = float(file.tick), list[float](), list[Keyframe]()
    latest, last_duration = -math.inf, 0.0
    has_jumps, since_corrupt = False, math.inf
    for number, (run, packet) in enumerate(itertools.islice(file.packets(), most)):
        has_jumps = run > 0
        since_corrupt = 0 if packet.is_corrupt else since_corrupt + 1
        if (ticks := file.ticks_of(packet)) is None:
            continue
        times.append(seconds := ticks * tick)
        if seconds > latest:
            latest, last_duration = seconds, (packet.duration or 0) * tick
        # One a second is enough to start from, where every frame is a keyframe.
        if packet.is_keyframe and not (keyframes and seconds < keyframes[-1].seconds + 1):
            decoded_at = seconds if packet.dts is None else packet.dts * tick
            keyframes.append(Keyframe(seconds, decoded_at, number))
    if not times:
        raise damaged("it has no keyframe to start from")
    # FFmpeg's parser may put the mark of a broken packet on the one before it.
    return _Packets(times, last_duration, keyframes, has_jumps, since_corrupt <= 1)


def _is_borne_out(rate: float, times: list[float]) -> bool:
    """A browser's WebM states no rate, and FFmpeg then offers that of its clock: 1,000 a second."""
    gaps = np.diff(np.unique(times))
    if not gaps.size or not rate:
        return bool(rate)
    short, long = np.quantile(gaps, [0.25, 0.75], method="nearest")
    return bool(short / _RATE_TOLERANCE <= 1 / rate <= long * _RATE_TOLERANCE)


def _average_rate(stated_rate: float, packets: _Packets) -> float:
    """The stated one, if all the packets bear it out where the first few did not."""
    count, span = len(set(packets.times)), max(packets.times) - min(packets.times)
    if not span or _is_borne_out(stated_rate, packets.times):
        return stated_rate
    if math.isclose(stated_rate, count / (span + packets.last_duration), rel_tol=0.1):
        return stated_rate
    return round((count - 1) / span, 9)


def _first_picture(file: VideoFile, packets: _Packets) -> float:
    """A piece of a longer stream may start with frames that depend on those before it."""
    stated = float((file.stream.start_time or 0) * file.tick)
    if packets.times[0] <= stated + SLACK_SECONDS:
        return stated
    file.rewind()
    if (first := next(frames_of(file, file.packets()), None)) is None:
        raise damaged("it has no frames")
    return max(first.seconds, stated)


def _checked_end(file: VideoFile, rate: float, stated_rate: float, first: float) -> float:
    """A header may count frames that a cut file lacks, or sound that outlasts the picture."""
    container, picture = file.container, file.stream.index
    stated = ((container.start_time or 0) + (container.duration or 0)) / _MICROSECONDS
    if file.format == "matroska":
        stated = (container.duration or 0) / _MICROSECONDS
    if file.format == "avi":
        # FFmpeg shortens the duration of a cut AVI to fit its size.
        stated = max(stated, file.stream.frames / (stated_rate or rate))
    least = stated - MISSING_SECONDS - 1 / rate
    near_end = max(stated - (_MOST_REORDERED + 1) / rate, first)
    ends = _ends_of_streams(file, rate) if container.duration and file.seek(near_end) else {}
    # The seek passes by a subtitle that starts early and outlasts the picture.
    if picture not in ends or max(ends.values()) < least:
        file.rewind()
        ends = _ends_of_streams(file, rate)
    if picture not in ends:
        raise damaged("it has no frames")
    if (last := max(ends.values())) < least:
        raise damaged(f"it is cut short, at {last:.2f} of its {stated:.2f} seconds")
    return ends[picture]


def _ends_of_streams(file: VideoFile, rate: float) -> dict[int, float]:
    """By their packets from here on. None is decoded."""
    ends: dict[int, float] = {}
    for packet in file.packets_of_all_streams():
        if packet.is_corrupt and packet.stream_index == file.stream.index:
            raise damaged("it is cut short")
        if (ticks := file.ticks_of(packet)) is not None:
            seconds = float((packet.duration or 0) * packet.time_base) or 1 / rate
            end = float(ticks * packet.time_base) + seconds
            ends[packet.stream_index] = max(ends.get(packet.stream_index, 0), end)
    return ends
