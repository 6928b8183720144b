"""A clip has the frames that are on screen at its times, as FFmpeg itself shows them."""

import os
import zipfile

import numpy as np
import pytest
from PIL import Image

from beam_tfrec import DataError, RunError, UsageError, events, open_dataset, read_records
from beam_tfrec.dataset_format.metadata import open_version
from beam_tfrec.errors import Reject
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.stored import Malformed
from beam_tfrec.images.video import helper, reader
from beam_tfrec.records import example
from tests.support.data import (
    build,
    digests,
    encoded,
    noise,
    put,
    records,
    rejects,
    shards,
    write_csv,
)
from tests.support.videos import (
    clips,
    ffmpeg,
    frame,
    numbers,
    request_for,
    shown_by_ffmpeg,
    write_video,
)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.avi", "mpeg4"),
        ("a.avi", "libx264"),
        ("a.ts", "libx264"),
        ("a.webm", "libvpx-vp9"),
    ],
)
def test_frames_are_chosen_by_their_timestamps(tmp_path, name, codec):
    path = write_video(tmp_path / name, 40, 10, codec)

    def chosen(span=None, **given):
        return list(map(numbers, clips(path, span, **given)))

    assert chosen(clip_frames=4) == [[18, 19, 20, 21]]
    assert chosen(clip_frames=4, clip_fps=2.5, clips="first") == [[0, 4, 8, 12]]
    assert chosen(clip_frames=3, clip_fps=2, clips="all") == [[0, 5, 10], [15, 20, 25]]
    assert chosen((2.3, 3.1), clip_frames=4, clip_fps=20, clips="first") == [[23, 23, 24, 24]]
    assert chosen((3.6, None), clip_frames=4) == [[36, 37, 38, 39]]
    assert chosen(clip_frames=40) == [list(range(40))]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("b.avi", "-c:v libx264 -g 12"),
        ("b.avi", "-c:v libx264 -x264-params keyint=12:open-gop=1:b-adapt=0"),
        ("b.avi", "-c:v mpeg4 -bf 2 -g 9 -q:v 2"),
        ("b.wmv", "-c:v libx264 -g 12"),
        ("b.wmv", "-c:v wmv2 -g 12 -q:v 2"),
        ("b.ts", "-c:v libx264 -x264-params b-adapt=0"),
        ("b.mpg", "-c:v mpeg2video -bf 2 -g 9 -q:v 2 -vf scale=320:240,noise=alls=8:allf=t"),
    ],
)
def test_frames_that_are_stored_out_of_order_come_in_order(tmp_path, name, encoding):
    ffmpeg("-i", write_video(tmp_path / "a.mp4", 41, 25), *encoding.split(), tmp_path / name)
    assert numbers(clips(tmp_path / name, clip_frames=41)[0]) == list(range(41))
    for first in range(39):
        (clip,) = clips(tmp_path / name, (first / 25, None), clip_frames=3, clips="first")
        assert numbers(clip) == [first, first + 1, first + 2]


def test_a_variable_frame_rate_gives_the_frame_on_screen(tmp_path):
    path = write_video(
        tmp_path / "a.mp4", milliseconds=[0, 30, 60, 90, 600, 620, 1000, 1400, 1450, 1500]
    )
    assert numbers(clips(path, clip_frames=7, clip_fps=4, clips="first")[0]) == [
        0,
        3,
        3,
        5,
        6,
        6,
        9,
    ]


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_a_clip_costs_one_seek_and_not_the_frames_before_it(tmp_path, monkeypatch, name):
    decoded, frames_of = [], reader.frames_of

    def counted(*arguments):
        for timed in frames_of(*arguments):
            decoded.append(timed)
            yield timed

    monkeypatch.setattr(reader, "frames_of", counted)
    path = write_video(tmp_path / name, 250)
    assert numbers(clips(path, (20, 21), clip_frames=5, clips="first")[0]) == list(range(200, 205))
    assert 5 <= len(decoded) <= 5 + 2 * 7 + 1


@pytest.mark.parametrize(
    "encoding",
    [
        "-vf scale=out_color_matrix=bt709 -colorspace bt709 -pix_fmt yuv420p",
        "-vf scale=out_range=pc -color_range pc -pix_fmt yuv420p",
        "-pix_fmt yuv420p10le",
    ],
)
def test_colours_are_true_and_ffmpegs(tmp_path, encoding):
    put(still := tmp_path / "a.png", encoded(frame(5)))
    ffmpeg(
        "-loop",
        1,
        "-i",
        still,
        "-frames",
        3,
        "-crf",
        1,
        *encoding.split(),
        path := tmp_path / "a.mp4",
    )
    (found,) = clips(path, clip_frames=3)
    assert np.abs(found.astype(int) - shown_by_ffmpeg(path, (48, 64, 3))).mean() < 1
    assert np.abs(found[0, 40, [4, 60]].astype(int) - frame(5)[40, [4, 60]]).max() <= 4


@pytest.mark.parametrize(
    "turn",
    [
        "-display_rotation 90",
        "-display_rotation -90",
        "-display_rotation 180",
        "-display_hflip",
        "-display_rotation 90 -display_hflip",
    ],
)
def test_a_phones_video_is_upright_as_ffmpeg_shows_it(tmp_path, turn):
    ffmpeg(
        *turn.split(),
        "-i",
        write_video(tmp_path / "a.mp4", 4),
        "-c",
        "copy",
        path := tmp_path / "b.mp4",
    )
    (found,) = clips(path, clip_frames=4)
    assert found.shape[1] == (64 if "90" in turn else 48)
    assert np.abs(found.astype(int) - shown_by_ffmpeg(path, found.shape[1:])).mean() < 1


def test_a_palette_video_is_not_black_after_its_start(tmp_path):
    ffmpeg(
        "-i",
        write_video(tmp_path / "a.mp4"),
        "-c:v",
        "rawvideo",
        "-pix_fmt",
        "pal8",
        path := tmp_path / "b.avi",
    )
    assert numbers(clips(path, clip_frames=2)[0]) == [19, 20]


def test_sound_that_outlasts_the_picture_does_not_move_the_clip(tmp_path):
    ffmpeg(
        "-i",
        write_video(tmp_path / "a.mp4", 20),
        "-f",
        "lavfi",
        "-i",
        "sine=d=9",
        "-c:v",
        "copy",
        path := tmp_path / "b.mkv",
    )
    assert numbers(clips(path, clip_frames=2)[0]) == [9, 10]


def test_a_short_video_is_a_reject_unless_it_may_loop(tmp_path):
    path = write_video(tmp_path / "a.mp4", 3)
    with pytest.raises(Reject, match=r"has 0.30 seconds, and 5 frames .* --short-videos loop"):
        clips(path, clip_frames=5)
    assert numbers(clips(path, clip_frames=5, short_videos="loop")[0]) == [0, 1, 2, 0, 1]
    with pytest.raises(Reject, match=r"ends at 0.30 seconds, and its row starts at 7"):
        clips(path, (7, 9), clip_frames=1, short_videos="loop")


@pytest.mark.parametrize(
    ("name", "saving"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mkv", {}),
        ("a.avi", {"codec": "mpeg4"}),
    ],
)
def test_a_cut_video_is_a_reject_even_where_its_start_is_sound(tmp_path, name, saving):
    path = write_video(tmp_path / name, 200, **saving)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(Reject, match="damaged"):
        clips(path, clip_frames=2, clips="first")


def test_hdr_and_playlists_are_refused(tmp_path):
    ffmpeg(
        "-i",
        write_video(tmp_path / "a.mp4", 4),
        "-vf",
        "setparams=color_trc=arib-std-b67",
        hdr := tmp_path / "b.mp4",
    )
    with pytest.raises(Reject, match="HDR"):
        clips(hdr, clip_frames=2)
    with pytest.raises(Reject, match="format that is not read"):
        clips(put(tmp_path / "list.mp4", "ffconcat version 1.0\nfile a.mp4\n"), clip_frames=2)


@pytest.mark.parametrize(("signal", "error"), [(11, Reject), (9, RunError)])
def test_a_crash_of_the_decoder_is_a_reject_and_a_kill_is_not(tmp_path, monkeypatch, signal, error):
    dying = (
        "import av, os, resource; real = av.open\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"die = lambda: os.kill(os.getpid(), {signal})\n"
        "av.open = lambda path, **it: die() if 'bad.mp4' in path else real(path, **it)\n"
    )
    monkeypatch.setattr(helper, "_SERVE", dying + helper._SERVE)
    monkeypatch.setattr(helper, "_idle", [])
    good, bad = (
        request_for(write_video(tmp_path / it), clip_frames=2) for it in ("a.mp4", "bad.mp4")
    )
    assert len(list(helper.clips_of(good))) == 1
    with pytest.raises(error):
        list(helper.clips_of(bad))
    assert numbers(next(iter(list(helper.clips_of(good)))).frames) == [19, 20]


def test_an_error_in_the_decoder_is_reported_in_its_own_words(tmp_path, monkeypatch):
    failing = "import av; av.open = lambda: None\n"
    monkeypatch.setattr(helper, "_SERVE", failing + helper._SERVE)
    monkeypatch.setattr(helper, "_idle", [])
    with pytest.raises(RunError, match=r"a\.mp4: TypeError: .* unexpected keyword argument"):
        list(helper.clips_of(request_for(write_video(tmp_path / "a.mp4"), clip_frames=2)))


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = tmp_path / "b.mkv"
    ffmpeg("-i", write_video(tmp_path / "a.mp4"), "-c", "copy", "-metadata", "title=cafe", path)
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert numbers(clips(path, clip_frames=2)[0]) == [19, 20]


def test_a_folder_of_classes_loose_or_zipped(tmp_path, out):
    for number, name in enumerate(["run/a.mp4", "run/b.MOV", "walk/a.mkv"]):
        write_video(tmp_path / "in" / name, 10, first=20 * number)
    with pytest.raises(UsageError, match="--clip-frames"):
        build(tmp_path / "in", out)
    report = build(tmp_path / "in", out, clip_frames=2, resize="shorter:24")
    assert report.classes == {"run": 2, "walk": 1}
    record = records(out)["run/b.MOV#0"]
    assert (record["frames"].shape, numbers(record["frames"])) == ((2, 24, 32, 3), [24, 25])
    assert (record["clip/start/timestamp"], record["clip/end/timestamp"]) == (400_000, 600_000)
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        for path in (tmp_path / "in").glob("*/*"):
            archive.write(path, os.path.relpath(path, tmp_path / "in"))
    build(tmp_path / "in.zip", tmp_path / "zipped", clip_frames=2, resize="shorter:24")
    assert digests(out) == digests(tmp_path / "zipped")


def test_transport_streams_and_gifs_are_videos_in_a_folder_too(tmp_path, out):
    write_video(tmp_path / "in/run/a.ts", 10)
    first, *others = (Image.fromarray(frame(20 + number)) for number in range(10))
    gif = put(tmp_path / "in/walk/b.gif", b"")
    first.save(gif, save_all=True, append_images=others, duration=100)
    seen = []
    with events.listening(seen.append):
        assert build(tmp_path / "in", out, clip_frames=2).classes == {"run": 1, "walk": 1}
    assert {key: numbers(it["frames"]) for key, it in records(out).items()} == {
        "run/a.ts#0": [4, 5],
        "walk/b.gif#0": [24, 25],
    }
    phases = [it.name for it in seen if isinstance(it, events.Phase)]
    assert phases.index("Making records") < phases.index("Writing")


def test_rows_with_times_share_their_videos_split(tmp_path, out):
    for number in range(6):
        write_video(tmp_path / f"{number}.mp4", 30)
    times = [("", "1"), ("0:01.5", "2"), ("2", ""), ("2", "1"), ("soon", "")]
    rows = [
        {"video": f"{n}.mp4", "label": "x", "start": a, "end": b}
        for n in range(6)
        for a, b in times
    ]
    options = {"clip_frames": 2, "clips": "first", "splits": "a=0.5,b=0.5", "max_rejects": 12}
    report = build(write_csv(tmp_path / "m.csv", rows), out, **options)
    assert {it["reason"] for it in rejects(report)} == {"bad_time"}
    for split in "ab":
        found = {}
        for record in records(out, split).values():
            found.setdefault(record["source_key"], []).append(numbers(record["frames"])[0])
        assert found and all(sorted(it) == [0, 15, 20] for it in found.values())


@pytest.mark.parametrize("bounds", ["start_time,stop_time", "start_timestamp,stop_timestamp"])
def test_other_names_for_a_rows_times(tmp_path, out, bounds):
    write_video(tmp_path / "a.mp4")
    build(put(tmp_path / "m.csv", f"path,label,{bounds}\na.mp4,x,0,0:01\n"), out, clip_frames=10)
    assert [numbers(it["frames"]) for it in records(out).values()] == [list(range(10))]


@pytest.mark.parametrize("bounds", ["start,duration", "start_frame,end_frame"])
def test_bounds_that_are_not_read_are_refused(tmp_path, out, bounds):
    write_video(tmp_path / "a.mp4")
    table = put(tmp_path / "m.csv", f"path,label,{bounds}\na.mp4,x,0,1\n")
    with pytest.raises(UsageError, match="where a part of each video starts or ends"):
        build(table, out, clip_frames=10)
    assert build(table, out, clip_frames=10, ignore_columns=bounds).records == 1


def test_vertex_ais_table_with_no_header(tmp_path, out):
    write_video(tmp_path / "a.mp4")
    build(
        put(tmp_path / "m.csv", "TRAIN,a.mp4,run,1.0,2.0\nTRAIN,a.mp4,walk,3.0,inf\n"),
        out,
        clip_frames=2,
    )
    found = {it["label_text"]: numbers(it["frames"]) for it in records(out).values()}
    assert found == {"run": [14, 15], "walk": [34, 35]}


def test_a_video_among_images_names_the_option(tmp_path, out):
    write_video(tmp_path / "a.mp4")
    with pytest.raises(DataError, match="give --clip-frames"):
        build(write_csv(tmp_path / "m.csv", [{"path": "a.mp4"}]), out)


@pytest.mark.parametrize("options", [{}, {"image_encoding": "png"}, {"schema": "model-garden"}])
def test_every_frame_is_checked_and_all_get_one_crop(tmp_path, out, tf, options):
    write_video(tmp_path / "in/run/a.mp4"), write_video(tmp_path / "in/walk/a.mp4", first=50)
    build(tmp_path / "in", out, clip_frames=3, **options)
    train = open_dataset(out).split("train")
    frames, labels = next(train.to_tf(batch_size=2, supervised=True).as_numpy_iterator())
    assert np.array_equal(frames, [it["frames"] for it in train]) and sorted(labels) == [0, 1]
    cropped = next(train.to_tf(fit="center_crop", size=(8, 10)).as_numpy_iterator())
    assert np.array_equal(cropped["frames"], train[0]["frames"][:, 20:28, 27:37])
    features = example.parse(next(read_records(shards(out)[0])))
    name = next(it for it in features if it.endswith(("raw", "encoded", "encoded[]")))
    small = noise(0) if options else None
    wrong = encoded(small, "JPEG" if "schema" in options else "PNG") if options else b"short"
    with pytest.raises(Malformed, match=r"says 8 x 10|has 5 bytes"):
        schema = open_version(out).metadata.schema
        RecordReader(schema).check(features | {name: [*features[name][:2], wrong]}, deep=False)


@pytest.mark.readers
def test_model_gardens_video_input_parses_it(tmp_path, out, tf):
    from official.vision.configs import video_classification
    from official.vision.dataloaders import video_input

    write_video(tmp_path / "in/run/a.mp4"), write_video(tmp_path / "in/walk/a.mp4", first=50)
    build(tmp_path / "in", out, clip_frames=4, schema="model-garden")
    config = video_classification.DataConfig(
        feature_shape=(4, 48, 48, 3), min_image_size=48, num_classes=2, is_training=False
    )
    decoder, parse = video_input.Decoder(), video_input.Parser(config).parse_fn(False)
    stored = tf.data.TFRecordDataset(list(map(str, shards(out)))).map(decoder.decode).map(parse)
    for (found, label), record in zip(stored, open_dataset(out).split("train"), strict=True):
        assert np.argmax(label) == record["label"]
        assert np.abs(found["image"] * 255 - record["frames"][:, :, 8:56]).mean() < 3
