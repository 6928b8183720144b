"""Depth, flow and second photos keep their own values, and cover the main image's ground."""

import struct

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image

import beam_tfrec
from beam_tfrec import DataError, UsageError, open_dataset
from beam_tfrec.dataset_format.metadata import open_version
from beam_tfrec.errors import Reject
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.kinds.named_images import NamedImagesField
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.images.load import Loaded
from beam_tfrec.images.named import load_named
from beam_tfrec.options import Options
from tests.support.data import (
    IN_PROCESS,
    build,
    digests,
    encoded,
    noise,
    npy,
    put,
    records,
    validate,
    write_csv,
)

FLOW = np.random.default_rng(0).integers(-500, 500, (12, 16, 2)).astype(np.float32) / 64
ALL = "depth=d:values,hr=big:photo,flow=f:flow"


def flo(flow):
    return b"PIEH" + struct.pack("<ii", *flow.shape[1::-1]) + flow.astype("<f4").tobytes()


def pfm(pixels, order="<"):
    height, width, depth = pixels.shape
    header = f"P{'F' if depth == 3 else 'f'}\n{width} {height}\n{-1.0 if order == '<' else 1.0}\n"
    return header.encode() + pixels[::-1].astype(f"{order}f4").tobytes()


def doubled(pixels):
    return pixels.repeat(2, 0).repeat(2, 1)


def scenes(folder, count=2, **saving):
    """The depth is the red channel, and the large photo the small one doubled."""
    rows = []
    for i in range(count):
        put(folder / f"{i}.png", encoded(image := noise(i, 12, 16), **saving))
        put(folder / f"d{i}.png", imagecodecs.png_encode(image[:, :, 0].astype(np.uint16) * 200))
        put(folder / f"big{i}.png", doubled(image)), put(folder / f"{i}.flo", flo(FLOW))
        rows.append({"path": f"{i}.png", "d": f"d{i}.png", "big": f"big{i}.png", "f": f"{i}.flo"})
    return write_csv(folder / "m.csv", rows)


def assert_aligned(record):
    image = np.asarray(record["image"])
    assert np.array_equal(record["depth"], image[..., :1].astype(np.uint16) * 200)
    assert np.array_equal(record["hr"], doubled(image))


@pytest.mark.parametrize("encoding", ["raw", "original", "png"])
def test_each_keeps_its_type_and_channels(tmp_path, out, encoding):
    build(scenes(tmp_path), out, image_columns=ALL, image_encoding=encoding)
    for record in records(out).values():
        assert_aligned(record)
        assert np.array_equal(record["flow"], FLOW)
        assert (record["depth"].dtype, record["flow"].dtype) == (np.uint16, np.float32)
    assert validate(out, deep=True, compare_sources=2).ok
    build(out, tmp_path / "again", image_encoding=encoding)
    assert digests(out) == digests(tmp_path / "again")
    for format in ("webdataset", "parquet"):
        done = beam_tfrec.export(out, tmp_path / format, format=format, pipeline_options=IN_PROCESS)
        assert done.warnings == []


def test_depth_is_never_averaged_nor_a_jpeg_and_flow_is_scaled(tmp_path, out):
    build(scenes(tmp_path), out, image_columns=ALL, resize="stretch:4x32", image_encoding="jpeg")
    record = records(out)["0.png"]
    depth = noise(0, 12, 16)[1::3, :, :1].repeat(2, 1).astype(np.uint16) * 200
    assert np.array_equal(record["depth"], depth)
    np.testing.assert_allclose(record["flow"], FLOW[1::3].repeat(2, 1) * [2, 1 / 3], rtol=1e-6)
    assert record["hr"].shape == (8, 64, 3)


@pytest.mark.parametrize(
    "options",
    [{"resize": "pad:15x16"}, {"resize": "crop:12x7"}, {"tile": "7x9", "tile_edges": "pad"}],
)
def test_they_follow_pads_crops_and_tiles_to_the_pixel(tmp_path, out, options):
    build(scenes(tmp_path), out, image_columns=ALL, **options)
    for record in records(out).values():
        assert_aligned(record)


@pytest.mark.parametrize("turn", range(2, 9))
def test_they_follow_an_exif_turn_and_flow_points_the_new_way(tmp_path, out, turn):
    (exif := Image.Exif())[0x0112] = turn
    manifest = scenes(tmp_path, 1, exif=exif)
    # The pixel at (2, 3) moves to (7, 4).
    (flow := np.zeros((12, 16, 2)))[2, 3] = (1, 5)
    put(tmp_path / "0.flo", flo(flow))
    if turn < 5:
        with pytest.raises(DataError, match="--annotated-on"):
            build(manifest, out, image_columns=ALL)
    build(manifest, out, image_columns=ALL, annotated_on="unturned" if turn < 5 else None)
    assert_aligned(record := records(out)["0.png"])
    ((y, x),) = np.argwhere(record["flow"].any(axis=2))
    across, down = record["flow"][y, x].astype(int)
    assert np.array_equal(record["image"][y + down, x + across], noise(0, 12, 16)[7, 4])


def test_a_loader_crops_them_over_the_same_region_and_takes_one_as_its_target(tmp_path, out, tf):
    build(scenes(tmp_path, 6), out, image_columns=ALL, image_encoding="png")
    train = open_dataset(out).split("train")
    for record in train.to_tf(fit="random_crop", size=(5, 6), seed=1).as_numpy_iterator():
        assert_aligned(record)
    (batch,) = train.to_tf(batch_size=6, size=(24, 8)).as_numpy_iterator()
    np.testing.assert_allclose(batch["flow"][0], FLOW[:, 1::2].repeat(2, 0) * [0.5, 2])
    build(
        tmp_path / "m.csv", tmp_path / "pairs", image_columns="hr=big:photo", ignore_columns="d,f"
    )
    pairs = open_dataset(tmp_path / "pairs").split("train")
    small, large = next(
        pairs.to_tf(supervised=True, fit="random_crop", size=(4, 4)).as_numpy_iterator()
    )
    assert np.array_equal(large, doubled(small))


def loaded(data, kind):
    image = Loaded(noise(0, 12, 16), (12, 16), None)
    return load_named(data, kind, image, Options.parse({}), set()).pixels


def test_the_formats_of_flow_agree():
    third, is_valid = np.zeros((12, 16, 1)), noise(0, 12, 16, 1) % 2
    for data in (flo(FLOW), npy(FLOW), *(pfm(np.dstack([FLOW, third]), it) for it in "<>")):
        assert np.array_equal(loaded(data, "flow"), FLOW)
    kitti = imagecodecs.png_encode(np.dstack([FLOW * 64 + 32768, is_valid]).astype(np.uint16))
    assert np.array_equal(loaded(kitti, "flow-kitti"), np.dstack([FLOW, is_valid]))
    assert np.array_equal(loaded(pfm(FLOW[:, :, :1]), "values"), FLOW[:, :, :1])


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        (flo(FLOW)[:-1], "flow", "cut short"),
        (flo(FLOW) + bytes(8), "flow", "8 bytes more"),
        (encoded(noise(0, 12, 16)), "flow", "may be a picture of one"),
        (encoded(noise(0, 12, 16), "JPEG"), "values", "JPEG, which blurs"),
        (encoded(noise(0, 6, 8)), "photo", "Make the smaller one the main image"),
        (encoded(noise(0, 24, 33)), "photo", "whole multiple"),
    ],
)
def test_a_file_that_cannot_be_such_an_image_says_why(data, kind, message):
    with pytest.raises(Reject, match=message):
        loaded(data, kind)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_headers_are_rejects_and_nothing_worse(seed):
    draw = np.random.default_rng(seed)
    for data in [bytearray(it) for it in (flo(FLOW), pfm(np.dstack([FLOW, FLOW])[:, :, :3])) * 100]:
        data[draw.integers(16)] = draw.integers(256)
        try:
            assert loaded(bytes(data[: draw.choice([10, len(data)])]), "flow").shape == FLOW.shape
        except Reject:
            continue


def test_depth_of_two_types_is_refused_since_its_units_differ(tmp_path, out):
    manifest = scenes(tmp_path)
    put(tmp_path / "d1.png", npy(FLOW[:, :, 0]))
    with pytest.raises(DataError, match=r"depth is float32 values.* and uint16 values"):
        build(manifest, out, image_columns=ALL)


def mirrored(folder, low="LR/{}.png", high="HR/{}.png"):
    for i in range(3):
        put(folder / low.format(f"{i:04}"), image := noise(i, 12, 16))
        put(folder / high.format(f"{i:04}"), doubled(image))
    return folder


@pytest.mark.parametrize(
    ("low", "high"),
    [
        ("LR/{}.png", "HR/{}.png"),
        ("LR/{}x2.png", "HR/{}.png"),
        ("{}.png", "HR/{}_big.png"),
        ("LR/low_{}.png", "HR/high_{}.png"),
    ],
)
def test_folders_that_mirror_each_other_are_pairs(tmp_path, out, low, high):
    for split in ("train", "test"):
        mirrored(tmp_path / "in" / split, low, high)
    report = build(tmp_path / "in", out, image_columns="hr=HR:photo")
    assert (report.splits, report.classes, report.files) == (
        {"test": 3, "train": 3},
        {},
        {"image": 12},
    )
    assert all(np.array_equal(it["hr"], doubled(it["image"])) for it in records(out).values())


def test_flow_and_masks_may_mirror_a_folder_too(tmp_path, out):
    for i in range(2):
        put(tmp_path / f"in/clean/alley/{i}.png", noise(i, 12, 16))
        put(tmp_path / f"in/occlusions/alley/{i}.png", noise(i, 12, 16, 1) % 2)
        put(tmp_path / f"in/flow/alley/{i}.flo", flo(FLOW + i))
    build(tmp_path / "in", out, image_columns="flow:flow", mask_column="occlusions")
    record = records(out)["clean/alley/1.png"]
    assert np.array_equal(record["flow"], FLOW + 1)
    assert np.array_equal(record["mask"], noise(1, 12, 16, 1) % 2)


def test_a_template_names_them_from_a_table(tmp_path, out):
    manifest = write_csv(mirrored(tmp_path) / "m.csv", [{"id": "0001"}])
    build(manifest, out, path_template="LR/{id}.png", image_columns="hr=HR/{id}.png:photo")
    assert np.array_equal(records(out)["LR/0001.png"]["hr"], doubled(noise(1, 12, 16)))


def test_no_file_of_a_pair_is_lost_in_silence(tmp_path, out):
    folder = mirrored(tmp_path / "in")
    with pytest.raises(UsageError, match=r'no folder "hr". Did you mean "HR"'):
        build(folder, out, image_columns="hr:photo")
    with pytest.raises(UsageError, match="add :photo, :values, :disparity or :flow"):
        build(folder, out, image_columns="hr=HR")
    (folder / "HR/0002.png").unlink()
    with pytest.raises(DataError, match="hr"):
        build(folder, out, image_columns="hr=HR:photo")
    (folder / "LR/0001.png").unlink()
    with pytest.raises(UsageError, match=r"goes with no image, such as HR/0001.png"):
        build(folder, out, image_columns="hr=HR:photo")


def test_a_generator_may_not_leave_them_behind(tmp_path, out):
    mirrored(tmp_path / "in", "LR/{}.png", "HR/{}.png")
    flips = put(tmp_path / "flips.py", "def f(row):\n    yield row['image'][:, ::-1]\n")
    with pytest.raises(DataError, match="yields an image alone, which its hr may no longer fit"):
        build(tmp_path / "in", out, image_columns="hr=HR:photo", transform=f"{flips}:f")


def sixteen_bits(numbers, is_valid):
    """As the datasets' own tools write it, through OpenCV, which takes the channels reversed."""
    samples = np.dstack([is_valid, numbers[:, :, ::-1]]).round().astype(np.uint16)
    return cv2.imencode(".png", samples)[1].tobytes()


@pytest.mark.parametrize(
    ("kind", "numbers"),
    [
        ("flow-kitti", FLOW * 64 + 2**15),
        ("flow-dsec", FLOW * 128 + 2**15),
        ("flow-vkitti", (FLOW / [15, 11] + 1) * (2**16 - 1) / 2),
    ],
)
def test_a_flow_of_16_bits_names_its_encoding(tmp_path, out, kind, numbers):
    is_valid = noise(0, 12, 16, 1)[:, :, 0] % 2 == 1
    put(tmp_path / "a.png", noise(0, 12, 16))
    put(tmp_path / "f.png", sixteen_bits(numbers, is_valid))
    table = write_csv(tmp_path / "m.csv", [{"path": "a.png", "f": "f.png"}])
    with pytest.raises(DataError, match="flow-kitti, flow-vkitti or flow-dsec"):
        build(table, out, image_columns="f:flow")
    build(table, out, image_columns=f"f:{kind}")
    flow = records(out)["a.png"]["f"]
    assert np.array_equal(flow[:, :, 2], is_valid)
    np.testing.assert_allclose(flow[is_valid][:, :2], FLOW[is_valid], atol=1e-3)
    build(out, tmp_path / "again", resize="stretch:24x32")
    assert np.array_equal(records(tmp_path / "again")["a.png"]["f"], doubled(flow) * [2, 2, 1])


def fitted_for_torch(record, out, size):
    """What `to_torch` makes of its named images, which needs no PyTorch."""
    record_spec = RecordSpec.of(open_version(out).metadata)
    return NamedImagesField(record_spec).fit_values(
        record, ArrayFit("resize", size, only_crops=False)
    )


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_disparity_follows_the_width_and_an_unknown_vector_stays_unknown(tmp_path, out, tf, dtype):
    put(tmp_path / "a.png", noise(0, 12, 16))
    put(tmp_path / "d.npy", npy(np.full((12, 16), 41, dtype)))
    flow = np.full((12, 16, 2), 8, np.float32)
    flow[:6] = unknown = np.float32(1.6666668e9)
    assert cv2.writeOpticalFlow(str(tmp_path / "f.flo"), flow)
    table = write_csv(tmp_path / "m.csv", [{"path": "a.png", "d": "d.npy", "f": "f.flo"}])
    build(table, out, image_columns="d:disparity,f:flow")
    train = open_dataset(out).split("train")
    assert train[0]["d"].dtype == dtype and (train[0]["d"] == 41).all()
    build(table, tmp_path / "small", image_columns="d:disparity,f:flow", resize="stretch:4x8")
    for small in (
        records(tmp_path / "small")["a.png"],
        next(train.to_tf(size=(4, 8)).as_numpy_iterator()),
        fitted_for_torch(train[0], out, (4, 8)),
    ):
        assert small["d"].dtype == np.float32
        assert np.array_equal(small["d"], np.full((4, 8, 1), 20.5))
        assert (small["f"][:2] == unknown).all()
        np.testing.assert_allclose(small["f"][2:], np.full((2, 8, 2), [4, 8 / 3]), rtol=1e-6)


def test_disparity_has_one_type_though_some_images_have_the_size_already(tmp_path, out):
    for side in (8, 16):
        put(tmp_path / f"{side}.png", noise(0, side, side))
        put(tmp_path / f"{side}.npy", npy(np.full((side, side), 6, np.uint16)))
    table = write_csv(tmp_path / "m.csv", [{"path": f"{n}.png", "d": f"{n}.npy"} for n in (8, 16)])
    build(table, out, image_columns="d:disparity", resize="shorter:8", image_encoding="original")
    found = {key: record["d"].max() for key, record in records(out).items()}
    assert found == {"8.png": 6, "16.png": 3}


def test_a_disparity_of_several_channels_is_a_reject():
    with pytest.raises(Reject, match="3 channels, and a disparity is one number"):
        loaded(encoded(noise(0, 12, 16)), "disparity")


def test_sintels_depth_is_read_from_a_folder(tmp_path, out):
    for name in ("a", "b"):
        put(tmp_path / f"in/clean/{name}.png", noise(0, 12, 16))
        put(tmp_path / f"in/depth/{name}.dpt", flo(FLOW[:, :, :1]))
    build(tmp_path / "in", out, image_columns="depth:values")
    assert np.array_equal(records(out)["clean/a.png"]["depth"], FLOW[:, :, :1])
    with pytest.raises(Reject, match="cut short"):
        loaded(flo(FLOW[:, :, :1]), "flow")
