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
from beam_tfrec.images.video.file import VideoFile, damaged, unsupported

# Matroska rounds timestamps to milliseconds.
SLACK_SECONDS = 0.001
# By so much a sound file's packets may end before its header says.
MISSING_SECONDS = 0.25
# So many frames may be stored after one that is shown later.
_MOST_REORDERED = 16
_FIRST_PACKETS = 32
# A stated rate is believed if it is within this factor of one at which frames do come.
_RATE_TOLERANCE = 1.5
# A gap is a pause if it is so many times as long as nine in ten of the gaps are at most.
_PAUSE_FACTOR = 5
# FFmpeg states so many frames in an AVI whose header it cannot go back to, as in a pipe.
_UNCOUNTED_FRAMES = 1 << 30
_MOST_REMEMBERED = 256
_MICROSECONDS = 1_000_000


class Keyframe(NamedTuple):
    """A frame from which decoding can start."""

    seconds: float
    """When it is shown, on the file's clock."""
    decoded_at: float
    number: int
    """Its packet's index among `VideoFile.packets`."""


class Timeline(NamedTuple):
    """When a video's picture starts and ends, and at what rate its frames come."""

    origin: float
    """The time on the file's clock from which rows and records count their seconds."""
    first: float
    end: float
    """The picture's end. Like `first`, it is in seconds from the origin."""
    rate: float
    is_uneven: bool
    """Whether the frames miss the very steps of a rate that the file states."""
    keyframes: tuple[Keyframe, ...]
    """The keyframes, only for a format that has no index of them."""
    has_jumps: bool


class _Packets(NamedTuple):
    """What some of the picture's packets say, with none of them decoded."""

    times: list[float]
    """When each packet is shown, on the file's clock, in the order in which they are stored."""
    last_duration: float
    """The duration of the packet that is shown last, or 0."""
    keyframes: list[Keyframe]
    has_jumps: bool
    ends_corrupt: bool


_remembered: dict[tuple[object, ...], Timeline] = {}


def timeline_of(file: VideoFile) -> Timeline:
    """A video's timeline, which is cached, since many rows may name one video. Raises Reject."""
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
    if not (file.may_jump or _is_even(stated_rate, packets.times)):
        packets = _packets_of(file, None)
    is_uneven = not _is_even(stated_rate, packets.times)
    rate = _best_rate(stated_rate, packets.times) if is_uneven else stated_rate
    if not rate:
        raise damaged("it states no frame rate")
    first = _first_picture(file, packets)
    if file.may_jump:
        if packets.ends_corrupt:
            raise damaged("it is cut short")
        end = max(packets.times) + (packets.last_duration or 1 / rate)
    else:
        end = _checked_end(file, rate, stated_rate, first)
    if is_uneven:
        # The last frame gets a step of its own. Its stated duration may come from a wrong rate,
        # so that counts only if it is a whole step longer.
        steps = math.ceil((max(packets.times) - first) * rate - 0.25) + 1
        if end < first + (steps + 1) / rate:
            end = first + steps / rate
    # `ffmpeg -ss` counts from the start of the file, where the sound may begin before the picture.
    # It then takes the next whole frame, so only whole frames of that delay count.
    start = file.container.start_time
    exact_delay = 0 if start is None else max(first - start / _MICROSECONDS, 0)
    delay = math.floor(exact_delay * rate + SLACK_SECONDS) / rate
    origin = first - delay
    keyframes = tuple(packets.keyframes) if file.may_jump else ()
    return Timeline(origin, delay, end - origin, rate, is_uneven, keyframes, packets.has_jumps)


def _packets_of(file: VideoFile, most: int | None) -> _Packets:
    file.rewind()
    tick, times, keyframes = float(file.tick), list[float](), list[Keyframe]()
    latest, last_duration = -math.inf, 0.0
    has_jumps, since_corrupt, untimed = False, math.inf, 0
    for number, member in enumerate(itertools.islice(file.packets(), most)):
        packet, has_jumps = member.packet, member.is_moved
        since_corrupt = 0 if packet.is_corrupt else since_corrupt + 1
        if (ticks := file.ticks_of(packet)) is None:
            untimed += 1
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
    # The second field of an interlaced frame may be a packet of its own, which needs no time.
    if file.may_jump and untimed > 2 * len(times):
        raise unsupported("has no timestamps for most of its frames")
    # FFmpeg's parser may put the mark of a broken packet on the one before it.
    return _Packets(times, last_duration, keyframes, has_jumps, since_corrupt <= 1)


def _is_borne_out(rate: float, times: list[float]) -> bool:
    """Whether frames do come at about this rate.

    A browser's WebM states no rate, and FFmpeg then offers that of its clock: 1,000 a second.
    """
    gaps = np.diff(np.unique(times))
    if not gaps.size or not rate:
        return bool(rate)
    short, long = np.quantile(gaps, [0.25, 0.75], method="nearest")
    return bool(short / _RATE_TOLERANCE <= 1 / rate <= long * _RATE_TOLERANCE)


def _is_even(rate: float, times: list[float]) -> bool:
    """Whether each frame comes at a step of that rate, but for the rounding of its time."""
    if not _is_borne_out(rate, times):
        return False
    steps = (np.array(times) - min(times)) * rate
    return bool(np.abs(steps - steps.round()).max() <= SLACK_SECONDS * rate)


def _best_rate(stated_rate: float, times: list[float]) -> float:
    """The stated rate or the average outside pauses: whichever loses, then repeats, fewer
    frames.
    """
    distinct = np.unique(times)
    if not (gaps := np.diff(distinct)).size:
        return stated_rate
    usual = gaps[gaps <= _PAUSE_FACTOR * np.quantile(gaps, 0.9, method="lower")]
    average = round(float(1 / usual.mean()), 9)

    def lost_and_repeated(rate: float) -> tuple[int, int]:
        steps = np.cumsum(usual) * rate
        filled = len({0, *steps.round().tolist()})
        return len(usual) + 1 - filled, round(steps[-1]) + 1 - filled

    if not _is_borne_out(stated_rate, times):
        return average
    return min(stated_rate, average, key=lost_and_repeated)


def _first_picture(file: VideoFile, packets: _Packets) -> float:
    """When the first frame that can be decoded is shown.

    A piece of a longer stream may start with frames that depend on those before it.
    """
    stated = float((file.stream.start_time or 0) * file.tick)
    if packets.times[0] <= stated + SLACK_SECONDS:
        return stated
    file.rewind()
    if (first := next(frames_of(file, file.packets()), None)) is None:
        raise damaged("it has no frames")
    return max(first.seconds, stated)


def _checked_end(file: VideoFile, rate: float, stated_rate: float, first: float) -> float:
    """When the picture ends, by its packets.

    A header may count frames that a cut file lacks, or sound that outlasts the picture.
    """
    container, picture = file.container, file.stream.index
    stated = ((container.start_time or 0) + (container.duration or 0)) / _MICROSECONDS
    if file.format == "matroska":
        stated = (container.duration or 0) / _MICROSECONDS
    if file.format == "avi" and file.stream.frames == _UNCOUNTED_FRAMES:
        stated = 0
    elif file.format == "avi":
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
    """When each stream ends, by its packets from here on. No packet is decoded."""
    ends: dict[int, float] = {}
    for packet in file.packets_of_all_streams():
        if packet.is_corrupt and packet.stream_index == file.stream.index:
            raise damaged("it is cut short")
        if (ticks := file.ticks_of(packet)) is not None:
            seconds = float((packet.duration or 0) * packet.time_base) or 1 / rate
            end = float(ticks * packet.time_base) + seconds
            ends[packet.stream_index] = max(ends.get(packet.stream_index, 0), end)
    return ends
