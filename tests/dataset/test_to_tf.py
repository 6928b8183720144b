import json
import os
import shutil

import numpy as np
import pytest

from beam_tfrec import UsageError, open_dataset, read_records
from tests.support import kinds
from tests.support.data import build, noise, put, python, shards, write_csv


@pytest.fixture
def split_of(tf, dataset_of):
    return lambda kind: open_dataset(dataset_of(kind)).split("train")


def plain(value):
    """Nested lists of numbers and text, from NumPy or TensorFlow."""
    value = (
        value.to_list()
        if hasattr(value, "to_list")
        else value.numpy()
        if hasattr(value, "numpy")
        else value
    )
    value = value.tolist() if hasattr(value, "tolist") else value
    return (
        list(map(plain, value))
        if isinstance(value, list)
        else value.decode()
        if isinstance(value, bytes)
        else value
    )


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_every_kind_comes_back_as_the_reader_gives_it(split_of, kind):
    split = split_of(kind)
    dataset = split.to_tf()
    assert dataset.cardinality() == len(split)
    assert b"PyFunc" not in dataset._as_serialized_graph().numpy()
    for tensors, record in zip(dataset, split, strict=True):
        for name, value in record.items():
            assert plain(tensors[name]) == ([value] if name == "meta/age" else plain(value)), name


@pytest.mark.parametrize("kind", kinds.KINDS)
@pytest.mark.parametrize("ragged", [True, False])
def test_every_kind_batches(tf, split_of, kind, ragged):
    split = split_of(kind)
    batches = list(split.to_tf(batch_size=3, ragged=ragged))
    assert [key for batch in batches for key in plain(batch["key"])] == [it["key"] for it in split]
    assert ragged or all(isinstance(value, tf.Tensor) for value in batches[0].values())


def test_shapes_are_static_where_the_dataset_is_uniform(split_of):
    assert split_of("jpeg").to_tf().element_spec["image"].shape == [8, 8, 3]
    assert split_of("masks").to_tf().element_spec["mask"].shape.as_list() == [None, 14, 1]
    assert split_of("signals").to_tf(batch_size=8, drop_remainder=True).element_spec[
        "features"
    ].shape == [8, 10]


@pytest.mark.parametrize(
    ("fit", "size", "expected"),
    [
        ("random_crop", None, (10, 14)),
        ("random_crop", (12, 5), (12, 5)),
        ("center_crop", (6, 20), (6, 20)),
        ("pad", None, (13, 14)),
        (None, None, (13, 14)),
    ],
)
def test_masks_stay_aligned(split_of, fit, size, expected):
    (batch,) = split_of("masks").to_tf(batch_size=4, fit=fit, size=size).as_numpy_iterator()
    assert batch["image"].shape == (4, *expected, 3)
    assert np.array_equal(
        batch["image"][..., :1], np.where(batch["mask"] == 255, 0, batch["mask"] * 10)
    )
    assert (batch["mask"] == 15).any()


def test_resizing_keeps_mask_classes(split_of):
    (batch,) = (
        split_of("masks").to_tf(batch_size=4, fit="resize", size=(40, 42)).as_numpy_iterator()
    )
    assert set(np.unique(batch["mask"])) == {0, 1, 15}
    assert np.corrcoef(batch["image"][..., 0].ravel(), batch["mask"].ravel())[0, 1] > 0.85


def test_boxes_follow_a_crop(split_of):
    fitted = {
        it["key"]: it
        for it in split_of("boxes").to_tf(fit="center_crop", size=(20, 20)).as_numpy_iterator()
    }
    assert np.allclose(fitted[b"0.png"]["boxes"], [[0.25, 0, 0.75, 1]])
    assert fitted[b"0.png"]["box_labels"].tolist() == [18]


def test_views_batch_ragged_or_padded(split_of):
    (ragged,) = split_of("views").to_tf(batch_size=4, fit="resize", size=(5, 5))
    assert sorted(plain(ragged["views"].row_lengths())) == sorted(kinds.SET_SIZES)
    (padded,) = split_of("views").to_tf(batch_size=4, ragged=False)
    assert padded["views"].shape == (4, 7, 18, 14, 3)
    assert sorted(plain(padded["num_views"])) == sorted(kinds.SET_SIZES)


def test_shuffling_is_seeded_and_workers_share_the_records(split_of):
    split = split_of("signals")

    def keys(dataset):
        return [plain(it["key"]) for it in dataset]

    dataset = split.to_tf(shuffle=True, seed=3)
    first, second = keys(dataset), keys(dataset)
    assert first == keys(split.to_tf(shuffle=True, seed=3)) != second
    shares = [split.to_tf(shuffle=True, worker=worker, workers=3) for worker in range(3)]
    assert [share.cardinality() for share in shares] == [14, 14, 14]
    assert sorted({key for share in shares for key in keys(share)}) == sorted(first)


def test_a_record_with_no_mask_gets_the_ignore_index(tf, tmp_path, out):
    manifest = kinds.masks(tmp_path)
    build(put(manifest, manifest.read_text().replace("mask1.png", "")), out, mask_column="mask")
    masks = {
        it["key"]: it["mask"] for it in open_dataset(out).split("train").to_tf().as_numpy_iterator()
    }
    assert (masks[b"1.png"] == 255).all()
    assert np.array_equal(masks[b"0.png"], kinds.mask_for(0, 10, 14))


def test_an_unknown_fit_is_named(split_of):
    with pytest.raises(UsageError, match='Did you mean "center_crop"'):
        split_of("raw").to_tf(fit="centre_crop")


@pytest.mark.parametrize(
    "order", ["tensorflow, beam_tfrec.transforms", "beam_tfrec.transforms, tensorflow"]
)
def test_importing_works_in_either_order(dataset_of, order):
    code = f"import sys, {order}\nsplit = beam_tfrec.open_dataset(sys.argv[1]).split('train')\n"
    assert (
        python(code + "print(len(list(split)), len(list(split.to_tf())))", dataset_of("raw"))
        == "6 6\n"
    )


@pytest.mark.parametrize("shuffle", [False, True])
def test_it_gives_the_stream_from_its_start_and_then_whole_epochs(split_of, shuffle):
    split, share = split_of("signals"), {"shuffle": shuffle, "seed": 5, "worker": 1, "workers": 3}
    for start in (0, 7):
        dataset = split.to_tf(epoch=2, start=start, **share)
        for place in ({"epoch": 2, "start": start}, {"epoch": 3}):
            wanted = [it["key"] for it in split.stream(**share, **place)]
            assert [plain(it["key"]) for it in dataset] == wanted


@pytest.mark.parametrize(("size", "drop", "steps"), [(16, False, 2), (17, True, 1)])
def test_two_hosts_take_equal_steps_through_33_records(tf, tmp_path, out, size, drop, steps):
    rows = [{"x": number, "label": 0} for number in range(33)]
    build(write_csv(tmp_path / "m.csv", rows), out, feature_columns="x")
    options = {"batch_size": size, "drop_remainder": drop, "shuffle": True, "workers": 2}
    hosts = [open_dataset(out).split("train").to_tf(worker=it, **options) for it in (0, 1)]
    assert [(len(it), len(list(it))) for it in hosts] == [(steps, steps)] * 2
    one, other = ({key for it in hosts[0] for key in plain(it["key"])} for _ in range(2))
    assert one != other


def test_a_resumed_epoch_has_the_same_random_crops(split_of):
    split, options = split_of("raw"), {"fit": "random_crop", "size": (3, 3), "shuffle": True}
    crops = [plain(it["image"]) for it in split.to_tf(**options)]
    assert [plain(it["image"]) for it in split.to_tf(start=2, **options)] == crops[2:]
    unshuffled = split.to_tf(fit="random_crop", size=(3, 3))
    assert [plain(it["image"]) for it in unshuffled] != [plain(it["image"]) for it in unshuffled]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_cut_shard_is_an_error(tf, dataset_of, out, shuffle):
    shutil.copytree(dataset_of("raw"), out, symlinks=True)
    os.truncate(shards(out)[0], len(next(read_records(shards(out)[0]))) + 16)
    with pytest.raises(tf.errors.OpError, match=r"expected 3 records|does not hold the records"):
        list(open_dataset(out).split("train").to_tf(shuffle=shuffle))


def test_a_crop_of_a_jpeg_has_the_readers_pixels(tf, photos, out):
    build(photos.manifest, out, resize="stretch:40x50", image_encoding="jpeg")
    split = open_dataset(out).split("train")
    (batch,) = split.to_tf(batch_size=12, fit="center_crop", size=(18, 20))
    assert np.array_equal(batch["image"], [it["image"][11:29, 15:35] for it in split])


def test_clips_in_sequence_examples_are_read(tf, tmp_path, out):
    build(kinds.videos(tmp_path), out, clip_frames=3, schema="model-garden")
    split = open_dataset(out).split("train")
    ((frames, labels),) = split.to_tf(batch_size=2, supervised=True)
    assert np.array_equal(frames, [it["frames"] for it in split])
    assert plain(labels) == [it["label"] for it in split]


def test_named_images_are_padded_as_the_image_is(split_of):
    (batch,) = split_of("depth").to_tf(batch_size=4)
    assert np.array_equal(batch["image"], batch["copy"].numpy())
    assert batch["depth"].shape == (4, 13, 14, 1)


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({}, [[10, 14], [11, 14], [12, 14], [13, 14]]),
        ({"fit": "center_crop", "size": (12, 5)}, [[10, 5], [11, 5], [12, 5], [12, 5]]),
        ({"fit": "pad", "size": (20, 7)}, [[5, 7], [6, 7], [6, 7], [6, 7]]),
        ({"fit": "center_crop"}, None),
        ({"size": (12, 5)}, None),
    ],
)
def test_a_padded_batch_has_the_true_sizes(split_of, options, sizes):
    (batch,) = split_of("masks").to_tf(batch_size=4, **options).as_numpy_iterator()
    if sizes is None:
        assert "image_size" not in batch
        return
    assert sorted(batch["image_size"].tolist()) == sizes
    for mask, (height, width) in zip(batch["mask"], batch["image_size"], strict=True):
        assert (mask[:height, :width] != 255).all()
        assert np.count_nonzero(mask != 255) == height * width


def test_each_padded_view_has_its_true_size(split_of):
    (batch,) = split_of("views").to_tf(batch_size=4, ragged=False).as_numpy_iterator()
    for sizes, record in zip(batch["image_size"].tolist(), split_of("views"), strict=True):
        wanted = [list(view.shape[:2]) for view in record["views"]]
        assert sizes == wanted + [[0, 0]] * (7 - len(wanted))


def test_crowds_are_flagged_and_follow_their_boxes(tf, tmp_path, out):
    put(tmp_path / "0.png", noise(0, 8, 24))
    objects = [
        {"id": at, "image_id": 0, "category_id": 1, "bbox": [8 * at, 0, 7, 8], "iscrowd": at % 2}
        for at in range(3)
    ]
    coco = {"annotations": objects, "categories": [{"id": 1, "name": "bee"}]}
    coco["images"] = [{"id": 0, "file_name": "0.png", "height": 8, "width": 24}]
    build(put(tmp_path / "coco.json", json.dumps(coco)), out)
    split = open_dataset(out).split("train")
    assert split[0]["box_crowds"].tolist() == [0, 1, 0]
    assert plain(next(iter(split.to_tf()))["box_crowds"]) == [0, 1, 0]
    assert plain(next(iter(split.to_tf(fit="center_crop", size=(8, 8))))["box_crowds"]) == [1]

    def all_crowds(row):
        return row | {"box_crowds": np.ones(3)}

    build(tmp_path / "coco.json", tmp_path / "changed", transform=all_crowds)
    changed = open_dataset(tmp_path / "changed").split("train")[0]
    assert (changed.keys(), changed["box_crowds"].tolist()) == (split[0].keys(), [1, 1, 1])


def test_a_program_ends_cleanly_in_mid_epoch(dataset_of):
    code = "import sys, beam_tfrec\nsplit = beam_tfrec.open_dataset(sys.argv[1]).split('train')\n"
    code += "batches = iter(split.to_tf(shuffle=True, batch_size=2).repeat())\n"
    assert python(code + "print(len(next(batches)['key']))", dataset_of("raw")) == "2\n"
