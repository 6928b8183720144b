import hashlib
import struct

import numpy as np
import pytest
from PIL import Image

import beam_tfrec
from beam_tfrec import DataError, RunError, UsageError, open_dataset
from beam_tfrec.manifest.embedded import binary
from tests.support import kinds
from tests.support.data import (
    build,
    encoded,
    noise,
    pillow_pixels,
    put,
    records,
    rejects,
    shards,
    smooth,
    validate,
)


def examples(tf, out):
    """Each record's features as TensorFlow's own message, by key."""
    parsed = (
        tf.train.Example.FromString(it)
        for shard in shards(out)
        for it in beam_tfrec.read_records(shard)
    )
    lists = (
        {name: list(it.ListFields()[0][1].value) for name, it in example.features.feature.items()}
        for example in parsed
    )
    return {features["key"][0].decode(): features for features in lists}


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_every_kind_validates_and_matches_its_sources(dataset_of, kind):
    report = validate(dataset_of(kind), deep=True, compare_sources=100)
    assert report.ok, report.problems
    sources = {it.get("source_key", key) for key, it in records(dataset_of(kind)).items()}
    assert report.compared == (0 if kind in ("signals", "arrays") else len(sources))


def test_original_keeps_only_what_tensorflow_decodes_upright(tf, tmp_path, out):
    exif = Image.Exif()
    exif[0x0112] = 6
    files = {
        "a.jpg": encoded(smooth(16, 24), "JPEG"),
        "b.png": encoded(noise(1, depth=1)),
        "turned.jpg": encoded(smooth(16, 24), "JPEG", exif=exif),
        "c.webp": encoded(smooth(16, 24), "WEBP"),
        "tiff.jpg": encoded(smooth(16, 24), "TIFF"),
    }
    for name, data in files.items():
        put(tmp_path / "in" / name, data)
    put(tmp_path / "in/cut.jpg", files["a.jpg"][:-20] + b"\xff\xd9")
    report = build(tmp_path / "in", out, image_encoding="original", max_rejects=1)
    assert (report.conversions, report.reject_reasons) == ({"reencoded": 3}, {"damaged": 1})
    for key, it in examples(tf, out).items():
        (data,) = it["image_encoded"]
        assert (data == files[key]) == (key in ("a.jpg", "b.png"))
        assert it["image_format"] == [b"jpeg" if key == "a.jpg" else b"png"]
        assert (
            tf.io.decode_image(data, it["depth"][0]).shape
            == it["height"] + it["width"] + it["depth"]
        )
    assert records(out)["turned.jpg"]["image"].shape == (24, 16, 3)


def test_model_garden_keys(tf, tmp_path, out):
    manifest = put(tmp_path / "m.csv", "path,label,mask\nin/a.jpg,7,m.png\n")
    data = put(tmp_path / "in/a.jpg", noise(0)).read_bytes()
    put(tmp_path / "m.png", mask := kinds.mask_for(0, 8, 10))
    build(manifest, out, schema="model-garden", mask_column="mask")
    found = examples(tf, out)["in/a.jpg"]
    assert np.array_equal(tf.io.decode_png(found.pop("image/segmentation/class/encoded")[0]), mask)
    assert {name: values for name, values in found.items() if "/" in name} == {
        "image/encoded": [data],
        "image/format": [b"jpeg"],
        "image/height": [8],
        "image/width": [10],
        "image/channels": [3],
        "image/filename": [b"a.jpg"],
        "image/source_id": [b"in/a.jpg"],
        "image/key/sha256": [hashlib.sha256(data).hexdigest().encode()],
        "image/class/label": [7],
        "image/segmentation/class/format": [b"png"],
    }
    assert shards(out)[0].read_bytes().count(data) == 1


def test_masks_come_back_and_a_wrong_size_is_rejected(tmp_path, out):
    manifest = kinds.masks(tmp_path)
    put(tmp_path / "mask1.png", kinds.mask_for(0, 14, 11))
    report = build(manifest, out, mask_column="mask", max_rejects=1)
    assert (
        "mask1.png: the mask is 14 x 11, but its upright image is 11 x 14"
        in rejects(report)[0]["detail"]
    )
    assert np.array_equal(records(out)["2.png"]["mask"], kinds.mask_for(2, 12, 14))


def test_views_keep_their_order_and_shapes_and_one_bad_view_rejects_its_set(tf, tmp_path, out):
    manifest = kinds.sets(tmp_path)
    put(tmp_path / "1/8.png", b"")
    report = build(manifest, out, group_by="object", max_rejects=3)
    assert (report.rows, report.written, report.rejected, report.records) == (13, 10, 3, 3)
    assert [line["reason"] for line in rejects(report)] == ["set_rejected", "empty", "set_rejected"]
    for view, pixels in enumerate(records(out)["o2"]["views"]):
        assert np.array_equal(pixels, pillow_pixels(tmp_path / f"2/{9 - view}.png"))
    stored = examples(tf, out)["o2"]
    assert (stored["num_views"], stored["height"], len(stored["image_raw"])) == (
        [7],
        list(range(12, 19)),
        7,
    )


def test_the_views_of_a_set_must_agree(tmp_path, out):
    manifest = put(tmp_path / "m.csv", "path,label,object\na.png,1,x\nb.png,2,x\n")
    with pytest.raises(DataError, match='label is "1" and "2"'):
        build(manifest, out, group_by="object")


TRANSFORMS = """
import beam_tfrec
import numpy as np

def half(row):
    return row["image"][::2, ::2, 0].astype(np.float32)

def first_two(row):
    row["views"] = row["views"][:2]
    return row

def picky(row):
    if row["key"].endswith("003.png"):
        raise ValueError("too dark")
    return row

def relabel(row):
    return row | {"label": "bird"}

def only_cats(row):
    if row["label"] != "cat":
        raise beam_tfrec.SkipRow("not a cat")
    return row

def nothing(row):
    raise beam_tfrec.SkipRow

def boxed(row):
    return row | {"boxes": [[0, 0, 0.5, 1]], "box_labels": [3]}

def some_boxed(row):
    return boxed(row) if row["label"] == "cat" else row

def unlabelled_boxes(row):
    return row | {"boxes": np.zeros((1, 4))}

def offline(row):
    raise TimeoutError("no answer")
"""


@pytest.fixture
def transforms(tmp_path):
    return put(tmp_path / "mine.py", TRANSFORMS)


def test_a_transform_decides_the_shape(photos, out, transforms, tmp_path):
    build(photos.manifest, out, transform=f"{transforms}:half")
    image = records(out)["images/001.png"]["image"]
    assert image.dtype == np.float32
    assert np.array_equal(image, pillow_pixels(photos.folder / "images/001.png")[::2, ::2, :1])
    build(
        kinds.sets(tmp_path),
        tmp_path / "sets",
        group_by="object",
        transform=f"{transforms}:first_two",
    )
    assert sorted(len(it["views"]) for it in records(tmp_path / "sets").values()) == [1, 2, 2, 2]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        ("picky", DataError, r"manifest.csv:5: images/003.png: .*raised ValueError: too dark"),
        ("relabel", DataError, "not its key, label, split"),
        ("nothing", DataError, "All 12 rows were skipped"),
        ("some_boxed", DataError, "6 of 12 records have boxes"),
        ("unlabelled_boxes", DataError, r"manifest.csv:2: .*has no box_labels"),
        ("offline", RunError, r"images/\d+.*TimeoutError: no answer"),
        ("absent", UsageError, "cannot be loaded"),
    ],
)
def test_a_transforms_exception_names_the_row(photos, out, transforms, function, error, message):
    with pytest.raises(error, match=message):
        build(photos.manifest, out, transform=f"{transforms}:{function}")


@pytest.mark.parametrize(("label", "code"), [("int32", "<i"), ("float32", "<f"), (">int16", ">h")])
def test_binary_records(tmp_path, out, monkeypatch, label, code):
    monkeypatch.setattr(binary, "CHUNK_ROWS", 4)
    epochs = (
        struct.pack(code, i % 3) + b"??" + struct.pack("<3f", i, 0.5, -i) + struct.pack(">d", i)
        for i in range(10)
    )
    file = put(tmp_path / "e.bin", b"HEAD" + b"".join(epochs))
    layout = f"label:{label},_:uint8[2],features:float32[3],time:>float64"
    build(file, out, binary_record=layout, binary_header=4)
    found = {
        key: (it["label"], it["features"].tolist(), it["time"].tolist())
        for key, it in records(out).items()
    }
    assert found == {f"e.bin:{i}": (i % 3, [i, 0.5, -i], i) for i in range(10)}


@pytest.mark.parametrize(
    ("code", "layout", "message"),
    [
        (
            "<i2f",
            "label:int32,x:float32[8]",
            "the file's 48 bytes are not a whole number of records of 36 bytes",
        ),
        ("<i2f", "label:float32,x:float32[2]", ":2: .*an integer read as a float"),
        ("<3f", "label:int32,x:float32[2]", ":2: .*a float read as an integer"),
    ],
)
def test_a_wrong_binary_layout_is_refused(tmp_path, out, code, layout, message):
    file = put(tmp_path / "e.bin", b"".join(struct.pack(code, i, 1, 2) for i in range(4)))
    with pytest.raises(UsageError, match=message):
        build(file, out, binary_record=layout)


def test_cifar_planes_become_channels_and_a_relabel_decodes_nothing(tmp_path, out):
    def cifar(labels):
        planes = (noise(i, 32, 32).transpose(2, 0, 1).tobytes() for i in range(len(labels)))
        return put(tmp_path / "batch.bin", b"".join(bytes([it]) + next(planes) for it in labels))

    build(cifar([4, 5]), out, binary_record="label:uint8,image:uint8[3,32,32]")
    report = build(cifar([4, 9, 6]), out, binary_record="label:uint8,image:uint8[3,32,32]")
    assert (report.decoded, report.reused) == (1, 2)
    assert records(out)["batch.bin:1"]["label"] == 9
    assert np.array_equal(records(out)["batch.bin:1"]["image"], noise(1, 32, 32))


def test_arrays_and_feature_columns(dataset_of):
    record = records(dataset_of("arrays"))["2.npy"]
    assert np.array_equal(record["scan"], np.arange(72).reshape(3, 2, 3, 4))
    assert (record["scan"].dtype, record["features"].tolist(), record["label"]) == (
        "int16",
        [2, -2],
        1.0,
    )


@pytest.mark.parametrize(
    ("resize", "expected"),
    [
        (None, [[0.25, 0.25, 0.75, 0.75], [0, 0, 0.2, 0.1]]),
        ("crop:10x10", [[0.25, 0, 0.75, 1]]),
        ("pad:40x40", [[0.375, 0.25, 0.625, 0.75], [0.25, 0, 0.35, 0.1]]),
    ],
)
def test_boxes_follow_the_image(tf, tmp_path, out, resize, expected):
    report = build(kinds.boxes(tmp_path), out, resize=resize)
    stored = examples(tf, out)
    sides = [
        stored["0.png"][f"image/object/bbox/{side}"] for side in ("ymin", "xmin", "ymax", "xmax")
    ]
    assert np.allclose(np.transpose(sides), expected)
    assert stored["0.png"]["image/object/class/label"] == [18] * len(expected)
    assert stored["0.png"]["image/object/class/text"] == [b"dog"] * len(expected)
    assert records(out)["2.png"]["boxes"].shape == (0, 4)
    assert (report.conversions["bad_box"], report.conversions["box_clipped"]) == (1, 1)
    assert "annotation 2 of 1.png is left out: its box is 0 wide" in " ".join(report.warnings)
    assert "such as image 9" in " ".join(report.warnings)


@pytest.mark.parametrize(
    ("kind", "name", "scale"), [("montage", "image", 255), ("signals", "features", 1)]
)
def test_a_small_model_learns(tf, dataset_of, kind, name, scale):
    tf.keras.utils.set_random_seed(0)
    batches = (
        open_dataset(dataset_of(kind)).split("train").to_tf(batch_size=4, shuffle=True, seed=0)
    )
    pairs = batches.map(lambda it: (tf.cast(it[name], tf.float32) / scale, it["label"]))
    layers = tf.keras.layers
    first = layers.Conv2D(4, 3, activation="relu") if name == "image" else layers.Dense(4)
    model = tf.keras.Sequential([first, layers.Flatten(), layers.Dense(2)])
    model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = model.fit(pairs, epochs=12, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]


def test_a_blank_never_shifts_the_kept_values_of_a_set(photos, out):
    for number, row in enumerate(photos.rows):
        row |= {"label": "cat", "thing": number // 3, "age": "" if 1 <= number < 6 else number}
    report = build(photos.manifest, out, group_by="thing", keep_columns="age:int", max_rejects=3)
    assert '"age" is blank at' in rejects(report)[0]["detail"]
    ages = {key: list(it.get("meta/age", [])) for key, it in records(out).items()}
    assert ages == {"1": [], "2": [6, 7, 8], "3": [9, 10, 11]}


def test_a_transform_cannot_change_meta_in_place(photos, out):
    def older(row):
        row["meta/label"] = "bird"
        return row

    with pytest.raises(DataError, match="not its key, label, split or kept values"):
        build(photos.manifest, out, keep_columns="label", transform=older)


def test_a_transform_can_skip_rows(photos, out, transforms):
    for status, decoded in (("published", 6), ("unchanged", 0)):
        report = build(photos.manifest, out, transform=f"{transforms}:only_cats", code_version="1")
        counts = (report.rows, report.written, report.skipped, report.rejected, report.decoded)
        assert (report.status, counts) == (status, (12, 6, 6, 0, decoded))
    assert {it["label_text"] for it in records(out).values()} == {"cat"}


def test_boxes_that_a_transform_adds_can_be_read(photos, out, transforms):
    build(photos.manifest, out, transform=f"{transforms}:boxed")
    record = next(iter(open_dataset(out).split("train").to_tf()))
    assert (record["boxes"].numpy().tolist(), record["box_labels"][0]) == ([[0, 0, 0.5, 1]], 3)
    assert build(photos.manifest, out, transform=f"{transforms}:boxed").status == "unchanged"


def test_rows_of_different_kinds_are_refused_before_any_work(tmp_path, photos, out):
    with pytest.raises(
        UsageError, match=r"coco.json:1 is a row with boxes, but .*csv:2 is one without"
    ):
        build([kinds.boxes(tmp_path), photos.manifest], out)
    assert not out.exists()
