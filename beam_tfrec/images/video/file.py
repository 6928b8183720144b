"""An open video file, and the packets of its picture, on a clock that only goes forwards."""

from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

from beam_tfrec.errors import Reject
from beam_tfrec.images.picture import check_size

if TYPE_CHECKING:
    from av import Packet

# No playlist is among them, so a file cannot make FFmpeg open another, or an address.
_FORMATS = "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg,gif"
# These say when each frame is decoded, and not when it is shown.
_WITHOUT_SHOWING_TIMES = ("avi", "asf")
# These may be joined end to end, and a broadcast's clock may be reset.
_WITH_JUMPING_CLOCKS = ("mpeg", "mpegts")
# The ffmpeg program takes a step back, or one ahead, of more than these for a jump of the clock.
_JUMP_BACK_SECONDS, _JUMP_AHEAD_SECONDS = 0.1, 10


class PacketOfRun(NamedTuple):
    run: int
    """A run starts at a keyframe, and lasts until the clock jumps. They are counted from 0."""
    packet: "Packet[Any]"


class VideoFile:
    """Raises Reject, or PyAV's errors."""

    def __init__(self, path: str, max_pixels: int) -> None:
        self.path, self._max_pixels = path, max_pixels
        self._open()
        self.format = self.container.format.name.partition(",")[0]
        self.tick = self.stream.time_base or Fraction(0)
        """In seconds: the unit of the picture's timestamps."""
        self.has_slots = self.format in _WITHOUT_SHOWING_TIMES
        self.may_jump = self.format in _WITH_JUMPING_CLOCKS

    def _open(self) -> None:
        import av

        # Before version 19, PyAV refuses a file whose tags are not UTF-8, unless it is told not to.
        is_strict = int(av.__version__.partition(".")[0]) < 19
        leniency: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
        self.container = av.open(
            f"file:{self.path}",
            container_options={"format_whitelist": _FORMATS, "protocol_whitelist": "file"},
            **leniency,
        )
        streams = self.container.streams
        if (best := streams.best("video")) is None:
            raise damaged("it is cut short, or holds only sound")
        self.stream = streams.video[streams.video.index(best)]
        if not (codec := self.stream.codec_context):
            raise Reject("unsupported_format", "the video has a codec that is not read.")
        check_size(codec.height or 1, codec.width or 1, self._max_pixels, 3)
        # Workers fill the cores. Without "explode", a decoder paints over what is damaged.
        codec.thread_count, codec.options = 1, {"err_detect": "crccheck+explode"}
        self._is_at_start = True

    def close(self) -> None:
        self.container.close()

    def opened_again(self) -> "VideoFile":
        """The same file, with a decoder of its own."""
        return VideoFile(self.path, self._max_pixels)

    def rewind(self) -> None:
        """Opens the file anew, since not every format can seek to its very first packet."""
        if not self._is_at_start:
            self.close()
            self._open()

    def seek(self, seconds: float) -> bool:
        """To the keyframe at or before that time, as well as the format can find it."""
        import av

        self._is_at_start = False
        try:
            self.container.seek(int(seconds / self.tick), stream=self.stream)
        except av.FFmpegError:
            return False
        return True

    def ticks_of(self, packet: "Packet[Any]") -> int | None:
        """When its frame is shown, as far as the format says."""
        return packet.dts if packet.pts is None or self.has_slots else packet.pts

    def packets_of_all_streams(self) -> Iterator["Packet[Any]"]:
        self._is_at_start = False
        yield from self.container.demux()

    def packets(self) -> Iterator[PacketOfRun]:
        """Those of the picture, from here on, without any that come before a run's keyframe.

        After a jump of the clock, their times are moved to follow on from the run before.
        """
        self._is_at_start = False
        run, is_in_run = -1, False
        shift, end = 0, 0
        previous_dts, expected_dts = None, 0
        back, ahead = int(_JUMP_BACK_SECONDS / self.tick), int(_JUMP_AHEAD_SECONDS / self.tick)
        for packet in self.container.demux(self.stream):
            if not packet.size and packet.dts is None:
                # PyAV ends with an empty packet of its own.
                continue
            if self.may_jump and packet.dts is not None:
                if previous_dts is not None:
                    is_in_run &= previous_dts - back <= packet.dts <= expected_dts + ahead
                previous_dts, expected_dts = packet.dts, packet.dts + (packet.duration or 0)
            if not is_in_run:
                if not packet.is_keyframe:
                    continue
                run, is_in_run = run + 1, True
                shift = end - (self.ticks_of(packet) or 0) if run else 0
            if shift:
                _move(packet, shift)
            if self.may_jump and packet.dts is not None:
                if packet.pts is not None and packet.pts > packet.dts + ahead:
                    # FFmpeg took this time from the next packet, which is past a jump.
                    packet.pts = end
                end = max(end, (self.ticks_of(packet) or 0) + (packet.duration or 1))
            yield PacketOfRun(run, packet)


def _move(packet: "Packet[Any]", ticks: int) -> None:
    if packet.pts is not None:
        packet.pts += ticks
    if packet.dts is not None:
        packet.dts += ticks


def damaged(why: str) -> Reject:
    return Reject("damaged", f"the video is damaged: {why}. Replace it or remove its row.")
