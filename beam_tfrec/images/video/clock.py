"""Puts the packets of a stream whose clock may jump on one that goes forwards with no long gap."""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from av import Packet

# The ffmpeg program takes a step back, or one ahead, of more than these for a jump of the clock.
_JUMP_BACK_SECONDS, _JUMP_AHEAD_SECONDS = 0.1, 10
# FFmpeg's parser puts the mark of a broken packet up to so many before the place of the break.
_REACH_OF_A_MARK = 2
# A frame is stored at most so many packets after one that is shown later.
_PACKETS_AHEAD = 32


class PacketOfRun(NamedTuple):
    """A packet, with the run of the stream to which it belongs."""

    run: int
    """The run's number, from 0. A run starts at a keyframe, and needs no earlier frame."""
    packet: "Packet[Any]"
    is_moved: bool = False
    """Whether the packet's times are no longer those of the file's own clock."""
    follows_loss: bool = False
    """Whether frames are missing before the packet, on which it may depend."""


def without_jumps(packets: Iterable["Packet[Any]"], tick: Fraction) -> Iterator[PacketOfRun]:
    """The packets, with each run following on from the one before, and long pauses taken out."""
    back, ahead = int(_JUMP_BACK_SECONDS / tick), int(_JUMP_AHEAD_SECONDS / tick)
    end = None
    for _, members in itertools.groupby(_in_runs(packets, back, ahead), attrgetter("run")):
        for member in _following_on(members, end, ahead):
            if (shown := _shown_at(member.packet)) is not None:
                until = shown + (member.packet.duration or 1)
                end = until if end is None else max(end, until)
            yield member


def _shown_at(packet: "Packet[Any]") -> int | None:
    return packet.dts if packet.pts is None else packet.pts


def _in_runs(packets: Iterable["Packet[Any]"], back: int, ahead: int) -> Iterator[PacketOfRun]:
    """Divides packets into runs.

    A step ahead is only a pause, unless the stream is broken there or starts afresh.
    """
    run, is_in_run, has_gap = -1, False, False
    previous, usual_step, latest, since_corrupt = None, 0, 0, math.inf
    for packet in packets:
        since_corrupt = 0 if packet.is_corrupt else since_corrupt + 1
        is_broken = since_corrupt <= _REACH_OF_A_MARK
        if packet.dts is not None and previous is not None:
            step, duration = packet.dts - previous, packet.duration or 0
            # In a pause, frames that are stored out of order show the later time first.
            starts_afresh = packet.is_keyframe and packet.dts > latest + duration + ahead
            if step < -back or starts_afresh or (is_broken and step > duration + ahead):
                is_in_run = False
            has_gap |= step > 1.5 * max(usual_step, duration)
            usual_step = step
        previous = previous if packet.dts is None else packet.dts
        # Whole pieces that are joined leave a mark too, but a keyframe comes within its reach.
        has_gap = has_gap and is_broken and not packet.is_keyframe
        follows_loss = has_gap and since_corrupt == _REACH_OF_A_MARK
        if not is_in_run:
            if not packet.is_keyframe:
                continue
            run, is_in_run, latest = run + 1, True, _shown_at(packet) or 0
        latest = max(latest, _shown_at(packet) or latest)
        yield PacketOfRun(run, packet, follows_loss=follows_loss)


def _following_on(
    members: Iterator[PacketOfRun], start: int | None, ahead: int
) -> Iterator[PacketOfRun]:
    """One run, moved to `start`. A pause lies between frames in the order in which they show."""
    coming = deque(itertools.islice(members, _PACKETS_AHEAD))
    covered = _shown_at(coming[0].packet) or 0
    # The middle of each pause, and the shifts of the times before, between and after them.
    pauses, shifts = list[int](), [0 if start is None else start - covered]
    while coming:
        packet = coming[0].packet
        if (shown := _shown_at(packet)) is None:
            covered += packet.duration or 0
        elif shown > covered + ahead:
            for time, duration in _frames_up_to(shown, coming):
                if time > covered + ahead:
                    pauses.append((covered + time) // 2)
                    shifts.append(shifts[-1] - (time - covered))
                covered = max(covered, time + duration)
        else:
            covered = max(covered, shown + (packet.duration or 1))
        if packet.pts is not None:
            packet.pts += shifts[bisect.bisect(pauses, packet.pts)]
        if packet.dts is not None:
            packet.dts += shifts[bisect.bisect(pauses, packet.dts)]
        yield coming.popleft()._replace(is_moved=start is not None or bool(pauses))
        coming.extend(itertools.islice(members, 1))


def _frames_up_to(last: int, members: Iterable[PacketOfRun]) -> list[tuple[int, int]]:
    """The time and duration of each frame up to `last`, in the order in which they are shown."""
    frames = ((_shown_at(member.packet), member.packet.duration or 1) for member in members)
    return sorted((time, length) for time, length in frames if time is not None and time <= last)
