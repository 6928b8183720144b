"""Videos whose every frame shows its own number."""

import subprocess
from fractions import Fraction

import av
import numpy as np

from beam_tfrec.images.video import reader
from beam_tfrec.options import Options

HEIGHT, WIDTH = 48, 64


def frame(number, height=HEIGHT, width=WIDTH):
    """The top half has its bits in black and white. Below are a red and a green corner."""
    pixels = np.full((height, width, 3), 90, np.uint8)
    bits = (number >> np.arange(8)) & 1
    pixels[: height // 2] = np.repeat(bits * 255, width // 8)[:, np.newaxis]
    pixels[height // 2 :, : width // 4] = (200, 30, 30)
    pixels[height // 2 :, -width // 4 :] = (30, 180, 60)
    return pixels


def numbers(frames):
    def number(pixels):
        height, width = pixels.shape[:2]
        bits = pixels[height // 4, width // 16 :: width // 8, 0] > 127
        return int((bits << np.arange(8)).sum())

    return [number(np.asarray(it)) for it in frames]


def write_video(path, count=40, rate=10, codec="libx264", milliseconds=None, first=0, **muxing):
    """`milliseconds` are the times of the frames, for a variable rate."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxing) as file:
        stream = file.add_stream(codec, rate=rate, options={"g": "7"})
        stream.height, stream.width, stream.pix_fmt = HEIGHT, WIDTH, "yuv420p"
        if milliseconds:
            stream.codec_context.time_base = Fraction(1, 1000)
        for number in range(len(milliseconds) if milliseconds else count):
            picture = av.VideoFrame.from_ndarray(frame(first + number), format="rgb24")
            picture.pts = milliseconds[number] if milliseconds else number
            picture.time_base = Fraction(1, 1000) if milliseconds else 1 / Fraction(rate)
            file.mux(stream.encode(picture))
        file.mux(stream.encode())
    return path


def request_for(path, span=None, **given):
    options = Options.parse(given)
    limit = options.guards.max_pixels
    return reader.ClipRequest(str(path), span, options.cuts, options.pixels, limit)


def clips(path, span=None, **given):
    return [it.frames for it in reader.clips_in(request_for(path, span, **given))]


def ffmpeg(*arguments):
    # The environment for Flink loads this module too, and has no FFmpeg.
    import imageio_ffmpeg

    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True).stdout


def shown_by_ffmpeg(path, shape):
    data = ffmpeg("-i", path, "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    return np.frombuffer(data, np.uint8).reshape(-1, *shape)
