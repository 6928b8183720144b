"""The ffmpeg program writes each video, and says which frames it holds and when."""

import io
import itertools
import random
from fractions import Fraction

import av
import numpy as np
import pytest

from beam_tfrec.errors import Reject
from beam_tfrec.images.video import endings, reader
from tests.support.data import build, put, records
from tests.support.videos import (
    HEIGHT,
    WIDTH,
    clips,
    ffmpeg,
    frame,
    numbers,
    request_for,
    write_video,
)

OPEN_GOP = "-c:v libx264 -x264-params keyint=25:scenecut=0:open-gop=1:b-adapt=0:bframes=3"
TS_PACKET = 188


def recorded(path, encoding, rate=25, count=100, sound=False, is_live=False):
    """A live file goes through a pipe, so that FFmpeg cannot go back to state its length."""
    raw = put(path.with_suffix(".rgb"), np.stack([frame(n) for n in range(count)]).tobytes())
    inputs = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{WIDTH}x{HEIGHT}", "-r", rate]
    inputs += ["-i", raw]
    if sound:
        inputs += ["-f", "lavfi", "-i", f"sine=r=48000:d={float(count / Fraction(rate))}"]
    if "pix_fmt" not in encoding and path.suffix != ".gif":
        encoding += " -pix_fmt yuv420p"
    written = ffmpeg(*inputs, "-threads", 1, *encoding.split(), "-" if is_live else path)
    return put(path, written) if is_live else path


def ffmpegs_frames(path, *choice):
    """Each frame once, whatever its time."""
    output = ["-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    # In a transport stream, ffmpeg counts time from the start of the tracks that it is asked for.
    every_track = ["-map", "0", "-c", "copy", "-f", "null", "-"]
    data = ffmpeg("-i", path, *choice, *output, *every_track)
    return np.frombuffer(data, np.uint8).reshape(-1, HEIGHT, WIDTH, 3)


def our_frames(path, span=None):
    return np.concatenate(clips(path, span, clip_frames=1, clips="all"))


def assert_same(ours, theirs):
    """The two are different builds of FFmpeg, which may round colours differently."""
    assert numbers(ours) == numbers(theirs)
    assert np.abs(ours.astype(int) - theirs).mean(axis=(1, 2, 3)).max() < 1.5


def without_a_stated_rate(webm):
    """Turns the track's DefaultDuration into padding. A browser writes none."""
    data = webm.read_bytes()
    start = data.index(bytes.fromhex("23e383"))
    length = 4 + (data[start + 3] & 0x7F)
    padding = bytes([0xEC, 0x80 + length - 2]) + bytes(length - 2)
    return put(webm, data[:start] + padding + data[start + length :])


def test_a_browsers_recording_is_not_frozen(tmp_path):
    draw = random.Random(0)
    times = [0, *(round(number * 36.7 + draw.uniform(-9, 9)) for number in range(1, 120))]
    path = tmp_path / "a.webm"
    without_a_stated_rate(
        write_video(path, rate=1000, codec="libvpx", milliseconds=times, live="1")
    )
    assert_same(our_frames(path), ffmpegs_frames(path))
    assert numbers(clips(path, clip_frames=8)[0]) == list(range(56, 64))


@pytest.mark.parametrize(
    ("name", "stated_rate", "step", "jitter"),
    [("a.mp4", 30, 33.3, 5), ("a.webm", 30, 33.3, 5), ("a.webm", 30, 25, 0), ("a.webm", 30, 45, 0)],
)
def test_jitter_or_a_rate_a_little_wrong_loses_no_frame(tmp_path, name, stated_rate, step, jitter):
    draw = random.Random(0)
    times = [0, *(round(number * step + draw.uniform(0, jitter)) for number in range(1, 100))]
    codec = "libvpx" if name == "a.webm" else "libx264"
    path = write_video(tmp_path / name, rate=stated_rate, codec=codec, milliseconds=times)
    assert_same(our_frames(path), ffmpegs_frames(path))


@pytest.mark.parametrize("rate", [12, 15, 30])
def test_a_gifs_rounded_delays_repeat_no_frame(tmp_path, rate):
    path = recorded(tmp_path / "a.gif", "", rate)
    assert_same(our_frames(path), ffmpegs_frames(path))


@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libvpx"), ("a.mp4", "libx264")])
@pytest.mark.parametrize("pause", range(6000, 6033, 8))
def test_a_pause_does_not_lower_a_measured_rate(tmp_path, name, codec, pause):
    """The pauses differ in where they leave the later frames between two steps."""
    draw = random.Random(0)
    times = [0, *(round(number * 33.3 + draw.uniform(0, 5)) for number in range(1, 100))]
    times[51:] = [time + pause for time in times[51:]]
    path = write_video(tmp_path / name, rate=1000, codec=codec, milliseconds=times)
    ours = numbers(our_frames(path))
    assert [number for number, _ in itertools.groupby(ours)] == numbers(ffmpegs_frames(path))
    assert len(ours) - ours.count(50) <= 101
    assert numbers(clips(path, (0, 1.6), clip_frames=8, clips="first")[0]) == list(range(8))


def test_an_mp4_copied_into_avi_is_not_frozen(tmp_path):
    ffmpeg("-i", write_video(tmp_path / "a.mp4", 50, 25), "-c", "copy", path := tmp_path / "b.avi")
    assert numbers(our_frames(path)) == list(range(50))


@pytest.mark.parametrize("name", ["late.mp4", "late.mkv", "late.ts"])
def test_a_rows_start_counts_from_the_files_start_and_not_the_pictures(tmp_path, name):
    whole = recorded(tmp_path / "a.mp4", "-c:v libx264 -g 25 -sc_threshold 0", sound=True)
    ffmpeg("-i", whole, "-ss", 0.3, "-c", "copy", path := tmp_path / name)
    for start in (0, 0.4, 1, 2.2):
        request = request_for(path, (start, None), clip_frames=3, clips="first")
        (clip,) = reader.clips_in(request)
        assert_same(clip.frames, ffmpegs_frames(path, "-ss", start)[:3])
        assert_same(clip.frames, ffmpegs_frames(path, "-ss", clip.start)[:3])
    with pytest.raises(Reject, match=r"starts at 0\.\d+ seconds, and its row ends at 0\.5"):
        clips(path, (0, 0.5), clip_frames=1)


@pytest.mark.parametrize("extension", ["mp4", "mkv", "ts"])
def test_pieces_of_open_gops_are_whole_videos(tmp_path, extension):
    whole = recorded(tmp_path / "a.mp4", f"{OPEN_GOP}:repeat-headers=1")
    cutting = ["-c", "copy", "-f", "segment", "-segment_time", 2, "-reset_timestamps", 1]
    ffmpeg("-i", whole, *cutting, tmp_path / f"piece%d.{extension}")
    piece = tmp_path / f"piece1.{extension}"
    assert numbers(our_frames(piece)) == list(range(50, 100))
    assert np.array_equal(our_frames(piece), our_frames(whole)[50:])
    assert_same(our_frames(piece), ffmpegs_frames(piece))


def test_damage_in_a_piece_of_open_gops_is_still_a_reject(tmp_path):
    whole = recorded(tmp_path / "a.mp4", f"-vf noise=alls=30:allf=t {OPEN_GOP}")
    ffmpeg("-ss", 1, "-i", whole, "-c", "copy", piece := tmp_path / "piece.mp4")
    with av.open(str(piece)) as file:
        places = [(packet.pos, packet.size) for packet in file.demux() if packet.size]
    data = piece.read_bytes()
    for number in (5, 50):
        start, size = places[number]
        hurt = data[: start + size // 4] + bytes(size - size // 4) + data[start + size :]
        with pytest.raises(Reject, match="damaged"):
            our_frames(put(tmp_path / f"hurt{number}.mp4", hurt))


@pytest.mark.parametrize("encoding", ["-c:v libx264 -g 25", "-c:v mpeg2video -g 25 -bf 2 -q:v 2"])
def test_a_capture_that_starts_between_keyframes_starts_at_the_next(tmp_path, encoding):
    data = recorded(tmp_path / "a.ts", encoding).read_bytes()
    path = put(tmp_path / "capture.ts", data[len(data) // 8 // TS_PACKET * TS_PACKET :])
    theirs = ffmpegs_frames(path)
    assert 50 < len(theirs) < 90
    assert_same(our_frames(path), theirs)
    middle = (len(theirs) - 2) // 2
    assert_same(clips(path, clip_frames=2)[0], theirs[middle : middle + 2])


@pytest.mark.parametrize("second_clock", [0, 2, 500])
@pytest.mark.parametrize(
    ("name", "encoding"), [("a.ts", "-c:v libx264 -g 12"), ("a.mpg", "-c:v mpeg2video -q:v 2")]
)
def test_joined_streams_are_read_across_the_jump_of_their_clock(
    tmp_path, name, encoding, second_clock
):
    first = recorded(tmp_path / name, encoding, count=150).read_bytes()
    later = f"{encoding} -vf trim=start_frame=150,setpts=N/25/TB -output_ts_offset {second_clock}"
    second = recorded(tmp_path / name, later, count=200).read_bytes()
    path = put(tmp_path / f"joined-{name}", first + second)
    assert numbers(our_frames(path)) == numbers(ffmpegs_frames(path)) == list(range(200))
    for start in (3, 5.96, 7.2):
        (clip,) = clips(path, (start, None), clip_frames=3, clips="first")
        assert numbers(clip) == [round(start * 25) + step for step in range(3)]


@pytest.mark.parametrize("resumed", [23, 24, 25, 26, 40])
@pytest.mark.parametrize(
    "encoding",
    ["-c:v libx264 -sc_threshold 0 -bf 0", OPEN_GOP, "-c:v mpeg2video -g 24 -bf 2 -q:v 2"],
)
def test_a_long_pause_in_a_stream_is_taken_out_and_loses_no_frame(tmp_path, encoding, resumed):
    pause = rf"-vf setpts=PTS+gte(N\,{resumed})*12/TB -fps_mode passthrough"
    path = recorded(tmp_path / "a.ts", f"{encoding} {pause}", count=70)
    assert numbers(our_frames(path)) == numbers(ffmpegs_frames(path)) == list(range(70))
    assert numbers(clips(path, (2.4, None), clip_frames=3, clips="first")[0]) == [60, 61, 62]


@pytest.mark.parametrize("rate", ["1/8", "1/15"])
@pytest.mark.parametrize("encoding", ["-c:v libx264", OPEN_GOP])
def test_seconds_between_frames_are_no_jump(tmp_path, rate, encoding):
    path = recorded(tmp_path / "a.ts", encoding, rate, 20)
    assert numbers(our_frames(path)) == numbers(ffmpegs_frames(path)) == list(range(20))


@pytest.mark.parametrize("encoding", ["-c:v libx264", "-c:v mpeg2video -q:v 2"])
def test_a_stream_that_lacks_packets_is_damaged(tmp_path, encoding):
    path = recorded(tmp_path / "a.ts", f"{encoding} -g 100 -sc_threshold 1000000000")
    with av.open(str(path)) as file:
        places = [packet.pos for packet in file.demux()]
    data = path.read_bytes()
    with pytest.raises(Reject, match="damaged: some of its packets are missing"):
        our_frames(put(tmp_path / "hole.ts", data[: places[30]] + data[places[35] :]))


def test_a_gap_between_frames_near_a_join_is_no_lost_packet(tmp_path):
    gaps = r"-vf select=mod(n\,25)-23 -fps_mode passthrough"
    whole = recorded(tmp_path / "a.ts", f"-c:v libx264 -g 25 -sc_threshold 0 {gaps}")
    ffmpeg("-i", whole, "-c", "copy", "-f", "segment", "-segment_time", 1, tmp_path / "piece%d.ts")
    pieces = [piece.read_bytes() for piece in sorted(tmp_path.glob("piece*"))]
    path = put(tmp_path / "joined.ts", b"".join(pieces))
    assert sorted(set(numbers(our_frames(path)))) == numbers(ffmpegs_frames(path))


def test_an_avi_from_a_pipe_is_whole(tmp_path):
    path = recorded(tmp_path / "a.avi", CODECS["mjpeg"] + " -f avi", is_live=True)
    assert_same(our_frames(path), ffmpegs_frames(path))
    with pytest.raises(Reject, match="cut short"):
        our_frames(put(tmp_path / "cut.avi", path.read_bytes()[:-50]))


@pytest.mark.parametrize("extension", ["ts", "m2ts"])
def test_zeros_after_a_stream_are_no_cut_and_hide_none(tmp_path, extension):
    data = stream_in(tmp_path, extension).read_bytes()
    for zeros in (1, 1000, 60_000):
        path = put(tmp_path / f"{zeros}.{extension}", data + bytes(zeros))
        assert numbers(our_frames(path)) == list(range(100))
    with pytest.raises(Reject, match="cut short"):
        our_frames(put(tmp_path / f"cut.{extension}", data[:-100] + bytes(1000)))


@pytest.mark.parametrize(
    ("name", "encoding", "rate"), [("a.mxf", "-q:v 2", 25), ("a.mpg", "-c:v libx264", "1/15")]
)
def test_a_good_video_that_is_not_read_is_not_called_damaged(tmp_path, name, encoding, rate):
    with pytest.raises(Reject, match="Encode it as MP4") as raised:
        our_frames(recorded(tmp_path / name, encoding, rate, 20))
    assert raised.value.rejection.reason == "unsupported_format"


def test_a_subtitle_that_outlasts_the_picture_is_no_sign_of_a_cut(tmp_path):
    subtitle = put(tmp_path / "a.srt", "1\n00:00:00,500 --> 00:00:30,000\nHello\n")
    video = write_video(tmp_path / "a.mp4", 100)
    ffmpeg("-i", video, "-i", subtitle, "-c", "copy", path := tmp_path / "b.mkv")
    assert numbers(our_frames(path)) == list(range(100))


def test_interlaced_frames_are_noted(tmp_path, out):
    (tmp_path / "in/a").mkdir(parents=True)
    combed = recorded(tmp_path / "combed.mp4", "-flags +ildct+ilme -vf setfield=tff", count=4)
    combed.rename(tmp_path / "in/a/combed.mp4")
    write_video(tmp_path / "in/b/plain.mp4", 4)
    assert build(tmp_path / "in", out, clip_frames=2).conversions == {"video": 2, "interlaced": 1}
    assert numbers(records(out)["a/combed.mp4#0"]["frames"]) == [1, 2]


STREAMS = {
    "gif": "-f gif",
    "ts": "-c:v libx264 -f mpegts",
    "m2ts": "-c:v libx264 -f mpegts -mpegts_m2ts_mode 1",
    "webm": "-c:v libvpx -f webm",
    "mkv": "-c:v libx264 -g 10 -f matroska -live 1",
    "mp4": "-c:v libx264 -g 10 -f mp4 -movflags frag_keyframe+empty_moov",
    "flv": "-c:v libx264 -c:a aac -f flv",
    "ogv": "-c:v libtheora -f ogg",
    "wmv": "-c:v wmv2 -f asf",
    "mpg": "-c:v mpeg2video -f mpeg",
}


def stream_in(folder, extension):
    path, is_live = folder / f"a.{extension}", extension != "wmv"
    return recorded(path, STREAMS[extension], sound=extension != "gif", is_live=is_live)


@pytest.mark.parametrize("extension", STREAMS)
def test_a_cut_is_a_reject_where_the_file_states_no_duration(tmp_path, extension):
    data = (whole := stream_in(tmp_path, extension)).read_bytes()
    assert len(clips(whole, clip_frames=10, clips="all")) == 10
    draw, unnoticed = random.Random(0), []
    for length in draw.sample(range(len(data) // 3, len(data) * 9 // 10), 20):
        try:
            clips(put(tmp_path / f"{length}.cut", data[:length]), clip_frames=2, clips="first")
            unnoticed.append(length)
        except Reject as reject:
            assert reject.rejection.reason == "damaged"
    # A cut may happen to fall between two packets, where nothing shows it.
    assert len(unnoticed) <= 1


def test_a_cut_recording_is_noticed_in_a_cluster_of_open_length(tmp_path):
    """A browser does not know a cluster's length when it starts to write one."""
    data = recorded(tmp_path / "a.webm", "-c:v libvpx -f webm", is_live=True).read_bytes()
    head, *clusters = data.split(mark := bytes.fromhex("1f43b675"))
    open_length = bytes.fromhex("01ffffffffffffff")
    bodies = [cluster[9 - cluster[0].bit_length() :] for cluster in clusters]
    data = head + b"".join(mark + open_length + body for body in bodies)
    assert numbers(our_frames(put(tmp_path / "whole.webm", data))) == list(range(100))
    with pytest.raises(Reject, match="cut short"):
        our_frames(put(tmp_path / "cut.webm", data[:-3]))


@pytest.mark.parametrize("format", endings._CHECKS)
def test_no_bytes_make_the_search_for_a_cut_fail(format):
    draw = random.Random(format)
    pieces = [b"\0", b"\xff", b"\x01", b"!", b",", b"G", b"moof", b"OggS\0", b"\x18\x53\x80\x67"]
    for _ in range(300):
        data = b"".join(
            draw.choice([*pieces, draw.randbytes(3)]) for _ in range(draw.randrange(40))
        )
        assert endings._CHECKS[format](io.BytesIO(data), len(data)) in (True, False)


CODECS = {
    "h264": "-c:v libx264 -g 12",
    "open h264": OPEN_GOP + ":repeat-headers=1",
    "hevc": "-c:v libx265 -x265-params keyint=12:min-keyint=12:log-level=none:pools=none",
    "vp8": "-c:v libvpx -g 12 -crf 6 -b:v 1M",
    "vp9": "-c:v libvpx-vp9 -g 12",
    "av1": "-c:v libaom-av1 -cpu-used 8 -g 12",
    "mpeg2": "-c:v mpeg2video -g 12 -bf 2 -q:v 2",
    "mpeg4": "-c:v mpeg4 -g 12 -bf 2 -q:v 2",
    "mjpeg": "-c:v mjpeg -q:v 2 -pix_fmt yuvj420p",
    "prores": "-c:v prores -pix_fmt yuv422p10le",
    "theora": "-c:v libtheora -g 12 -q:v 9",
    "wmv2": "-c:v wmv2 -g 12 -q:v 2",
}
CONTAINERS = {
    "mp4": ["h264", "open h264", "hevc", "av1", "mpeg4"],
    "mov": ["h264", "mjpeg", "prores"],
    "mkv": ["h264", "open h264", "hevc", "mpeg2"],
    "webm": ["vp8", "vp9", "av1"],
    "ts": ["h264", "open h264", "hevc", "mpeg2"],
    "mpg": ["mpeg2"],
    "flv": ["h264"],
    "avi": ["mjpeg"],
    "ogv": ["theora"],
    "wmv": ["wmv2"],
}
PAIRS = [(extension, codec) for extension, codecs in CONTAINERS.items() for codec in codecs]


@pytest.mark.readers
@pytest.mark.parametrize("rate", ["25", "30000/1001", "60"])
@pytest.mark.parametrize(("extension", "codec"), PAIRS)
def test_containers_codecs_and_rates(tmp_path, extension, codec, rate):
    path = recorded(tmp_path / f"a.{extension}", CODECS[codec], rate, 60, extension != "avi")
    theirs = ffmpegs_frames(path)
    found = list(reader.clips_in(request_for(path, clip_frames=1, clips="all")))
    assert_same(np.concatenate([clip.frames for clip in found]), theirs)
    for number in (7, 24, 25, 50):
        (clip,) = clips(path, (found[number].start, None), clip_frames=4, clips="first")
        assert_same(clip, theirs[number : number + 4])
    # Its time is ffmpeg's too, but for the rounding of a container's clock.
    sought = numbers(ffmpegs_frames(path, "-ss", found[30].start - 0.002))
    assert sought[0] == numbers(theirs)[30]


@pytest.mark.readers
@pytest.mark.parametrize("cut", ["-ss 1.3 -i {}", "-i {} -ss 1.3", "-ss 0.5 -t 2 -i {}"])
@pytest.mark.parametrize("extension", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("codec", ["h264", "open h264", "hevc", "mpeg2"])
def test_videos_that_were_cut_without_recoding(tmp_path, codec, extension, cut):
    whole = recorded(tmp_path / "a.mp4", CODECS[codec], sound=True)
    arguments = [word.format(whole) for word in cut.split()]
    ffmpeg(*arguments, "-c", "copy", path := tmp_path / f"b.{extension}")
    # A cut may leave out a frame between the last few, and the one before it stays on screen.
    ours = numbers(our_frames(path))
    assert [number for number, _ in itertools.groupby(ours)] == numbers(ffmpegs_frames(path))
    assert ours[:-4] == list(range(ours[0], ours[0] + len(ours) - 4))
    (clip,) = clips(path, (1.2, None), clip_frames=3, clips="first")
    assert_same(clip, ffmpegs_frames(path, "-ss", 1.2)[:3])
