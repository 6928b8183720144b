"""An open video file, and the packets of its picture, on a clock that only goes forwards."""

import errno
import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from beam_tfrec.errors import Reject
from beam_tfrec.images.picture import check_size
from beam_tfrec.images.video.clock import PacketOfRun, without_jumps

if TYPE_CHECKING:
    from av import Packet

# No playlist is among them, so a file cannot make FFmpeg open another, or an address.
_FORMATS = "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg,gif"
# These say when each frame is decoded, and not when it is shown.
_WITHOUT_SHOWING_TIMES = ("avi", "asf")
# These may be joined end to end, and a broadcast's clock may be reset.
_WITH_JUMPING_CLOCKS = ("mpeg", "mpegts")


class VideoFile:
    """An open video, with the stream of its picture. Opening raises Reject, or PyAV's errors."""

    def __init__(self, path: str, max_pixels: int) -> None:
        self.path, self._max_pixels = path, max_pixels
        self._open()
        self.format = self.container.format.name.partition(",")[0]
        self.tick = self.stream.time_base or Fraction(0)
        """The unit of the picture's timestamps, in seconds."""
        self.has_slots = self.format in _WITHOUT_SHOWING_TIMES
        self.may_jump = self.format in _WITH_JUMPING_CLOCKS

    def _open(self) -> None:
        import av

        # Before version 19, PyAV refuses a file whose tags are not UTF-8, unless it is told not to.
        is_strict = int(av.__version__.partition(".")[0]) < 19
        leniency: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
        allowed = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
        try:
            self.container = av.open(f"file:{self.path}", container_options=allowed, **leniency)
        except av.FFmpegError as error:
            # This is FFmpeg's answer to a format that it knows, and that is not allowed.
            if error.errno == errno.EINVAL:
                raise unsupported("is in a format that is not read") from None
            raise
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
        """Seeks to the keyframe at or before that time, as well as the format can find it."""
        import av

        self._is_at_start = False
        try:
            self.container.seek(int(seconds / self.tick), stream=self.stream)
        except av.FFmpegError:
            return False
        return True

    def ticks_of(self, packet: "Packet[Any]") -> int | None:
        """When a packet's frame is shown, as far as the format says."""
        return packet.dts if packet.pts is None or self.has_slots else packet.pts

    def packets_of_all_streams(self) -> Iterator["Packet[Any]"]:
        self._is_at_start = False
        yield from self.container.demux()

    def packets(self) -> Iterator[PacketOfRun]:
        """The picture's packets from here on, without any that come before a run's keyframe.

        After a jump of the clock, their times are moved to follow on from the run before.
        """
        self._is_at_start = False
        # PyAV ends with an empty packet of its own.
        demuxed = self.container.demux(self.stream)
        packets = (packet for packet in demuxed if packet.size or packet.dts is not None)
        if self.may_jump:
            yield from without_jumps(packets, self.tick)
        else:
            for packet in itertools.dropwhile(lambda packet: not packet.is_keyframe, packets):
                yield PacketOfRun(0, packet)


def unsupported(what: str) -> Reject:
    return Reject("unsupported_format", f"the video {what}. Encode it as MP4.")


def damaged(why: str) -> Reject:
    return Reject("damaged", f"the video is damaged: {why}. Replace it or remove its row.")
