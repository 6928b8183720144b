"""Several splits as one, datasets mixed, and what a trainer asks of them."""

import json
import pickle
from collections import Counter

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to

from beam_tfrec import UsageError, inspect, mix, open_dataset
from beam_tfrec.dataset.read import statistics
from beam_tfrec.transforms import ReadDataset
from tests.support.data import Photos, build, noise, pillow_pixels, put, write_csv
from tests.support.numbered import numbered, numbers
from tests.support.pipelines import pipeline

A_LABELS, B_LABELS = ["cat"] * 15 + ["dog"] * 5, ["ant", "dog"] * 30


@pytest.fixture(scope="module")
def a(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("a"), A_LABELS, keep_columns="x:int").split("train")


@pytest.fixture(scope="module")
def b(tmp_path_factory):
    options = {"first": 100, "compression": "gzip", "num_shards": 2}
    return numbered(tmp_path_factory.mktemp("b"), B_LABELS, **options).split("train")


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    labels = [number % 4 // 3 * 2 for number in range(60)]
    return numbered(tmp_path_factory.mktemp("folds"), labels, splits="f0=0.3,f1=0.3,f2=0.4")


def test_folds_are_read_as_one_split(folds, tf):
    wanted = numbers(folds.split("f2")) + numbers(folds.split("f0"))
    both = pickle.loads(pickle.dumps(folds.split("f2+f0")))
    assert numbers(both) == numbers(both[:]) == numbers(both.to_tf()) == wanted
    assert sorted(numbers(both.stream(shuffle=True))) == sorted(wanted)
    assert numbers(both.lookup(f"{it:06}") for it in wanted) == wanted
    with pytest.raises(UsageError, match='no split "f3"'):
        folds.split("f0+f3")
    with pytest.raises(UsageError, match="has f0 twice"):
        folds.split("f0+f0")


def test_classes_are_matched_by_name(a, b, tf):
    both = pickle.loads(pickle.dumps(mix([a, b])))
    assert both.classes == ["cat", "dog", "ant"]
    wanted = dict(enumerate(A_LABELS)) | dict(enumerate(B_LABELS, 100))
    for records in (both, both[:], both.stream(shuffle=True), both.to_tf(shuffle=True)):
        assert {int(it["features"][0]): both.classes[it["label"]] for it in records} == wanted
    assert type(both[-1]["label"]) is np.int64


def test_a_column_that_one_dataset_lacks_is_blank_there(a, b, tf):
    (batch,) = mix([a, b]).to_tf(batch_size=80)
    assert batch["meta/x"].to_list() == [[it] for it in numbers(a)] + [[]] * 60


def test_weights_are_shares_of_a_shuffled_epoch(a, b):
    both = mix([a, b], weights=[3, 1])
    epochs = [numbers(both.stream(shuffle=True, epoch=it)) for it in range(3)]
    for epoch in epochs:
        assert len(epoch) == len(both) == 80
        assert Counter(it for it in epoch if it < 100) == dict.fromkeys(range(20), 3)
    assert sorted(it for epoch in epochs for it in epoch if it >= 100) == list(range(100, 160))
    assert numbers(both.stream(1, 2, shuffle=True, epoch=1, start=10)) == epochs[1][11::2]
    assert numbers(both) == numbers(a) + numbers(b)


def test_a_mix_can_be_mixed(a, b):
    drawn = numbers(mix([mix([a, b], [3, 1]), b], [1, 1]).stream(shuffle=True))
    assert abs(sum(it < 100 for it in drawn) - 140 * 3 / 8) <= 1


def test_datasets_stored_in_different_ways_share_batches(tf, dataset_of):
    splits = [open_dataset(dataset_of(it)).split("train") for it in ("raw", "original", "jpeg")]
    (batch,) = mix(splits).to_tf(batch_size=18, fit="center_crop").as_numpy_iterator()
    for image, record in zip(batch["image"], [it for split in splits for it in split], strict=True):
        top, left = (np.array(record["image"].shape[:2]) - 8) // 2
        assert np.array_equal(image, record["image"][top : top + 8, left : left + 8])


def outlined(folder, categories, **options):
    """One image, with a square of each category in a row."""
    put(folder / "0.png", noise(0, 8, 16))
    squares = [
        {"id": n, "image_id": 0, "category_id": number, "bbox": [8 * n, 0, 8, 8]}
        | {"segmentation": [[8 * n, 0, 8 * n + 8, 0, 8 * n + 8, 8, 8 * n, 8]]}
        for n, number in enumerate(categories)
    ]
    coco = {
        "images": [{"id": 0, "file_name": "0.png", "height": 8, "width": 16}],
        "annotations": squares,
        "categories": [{"id": number, "name": name} for number, name in categories.items()],
    }
    build(put(folder / "coco.json", json.dumps(coco)), folder / "out", **options)
    return open_dataset(folder / "out").split("train")


def test_the_classes_of_objects_and_masks_are_matched_by_name(tf, tmp_path):
    options = {"annotations": "boxes,semantic"}
    one = outlined(tmp_path / "one", {1: "cat", 2: "dog"}, **options)
    other = outlined(tmp_path / "other", {1: "dog", 2: "ant"}, **options)
    both = mix([one, other])
    assert both.categories == {1: "cat", 2: "dog", 3: "ant"}
    for records in (both, both.to_tf().as_numpy_iterator()):
        found = [(it["box_labels"].tolist(), it["mask"][4, 4::8, 0].tolist()) for it in records]
        assert found == [([1, 2], [1, 2]), ([2, 3], [2, 3])]
    with pytest.raises(UsageError, match=r"mask in .* cannot take the ids"):
        mix([one, outlined(tmp_path / "from 0", {0: "dog", 1: "cat"}, **options)])


def with_a_mask(folder, names, colors=None):
    """One image whose mask is 1 on the left and 2 on the right, and a box for each name."""
    put(folder / "0.png", noise(0, 8, 16))
    mask, options = np.repeat(np.uint8([[1, 2]]), 8, axis=1).repeat(8, axis=0), {}
    if colors:
        lines = [f"{40 * at} 0 0 {name}\n" for at, name in enumerate(["ground", *colors])]
        options["mask_colors"] = put(folder / "colors.txt", "".join(lines))
        mask = np.dstack([mask * 40, mask * 0, mask * 0])
    put(folder / "mask.png", mask)
    row = {"path": "0.png", "mask": "mask.png"}
    rows = [row | {"xmin": 1, "ymin": 1, "xmax": 5, "ymax": 5, "class": name} for name in names]
    build(write_csv(folder / "m.csv", rows or [row]), folder / "out", mask_column="mask", **options)
    return open_dataset(folder / "out").split("train")


def test_a_mask_with_no_names_is_not_renumbered_with_the_boxes(tf, tmp_path):
    one = with_a_mask(tmp_path / "one", ["bus", "car"])
    with pytest.warns(UserWarning, match="masks keep their values"):
        both = mix([one, with_a_mask(tmp_path / "other", ["car", "van"])])
    for records in (both, both.to_tf().as_numpy_iterator()):
        found = [(sorted(it["box_labels"]), it["mask"][4, 4::8, 0].tolist()) for it in records]
        assert found == [([1, 2], [1, 2]), ([2, 3], [1, 2])]


def test_masks_of_named_colours_are_matched_by_those_names_or_refused(tmp_path):
    colors = {"one": ["road", "sky"], "other": ["sky", "sea"]}
    both = mix([with_a_mask(tmp_path / name, [], own) for name, own in colors.items()])
    found = [[both.categories[value] for value in it["mask"][4, 4::8, 0]] for it in both]
    assert found == list(colors.values())
    with pytest.raises(UsageError, match="one --mask-colors file"):
        mix([with_a_mask(tmp_path / f"{name}2", ["car"], own) for name, own in colors.items()])


def test_what_cannot_be_mixed_is_refused(a, b, folds, dataset_of):
    photos = open_dataset(dataset_of("raw")).split("train")
    for arguments, message in [
        (([a, folds.split("f0")],), "label_type = text, and .* has int"),
        (([a, photos],), "of one kind"),
        (([a, folds],), "a list of splits"),
        ((a,), "a list of splits"),
        (([a, b], [1]), "for each of the 2 splits"),
        (([a, b], [1, 0]), "above 0"),
    ]:
        with pytest.raises(UsageError, match=message):
            mix(*arguments)


def test_class_weights_make_the_classes_count_alike(a, b, folds, dataset_of):
    assert a.class_weights == {0: 20 / (2 * 15), 1: 20 / (2 * 5)}
    assert folds.class_weights == {0: 60 / (2 * 45), 1: 0, 2: 60 / (2 * 15)}
    weighted = mix([a, b], [3, 1]).class_weights
    assert weighted == pytest.approx({0: 80 / (3 * 45), 1: 80 / (3 * 25), 2: 80 / (3 * 10)})
    with pytest.raises(UsageError, match="needs labels that are classes"):
        _ = open_dataset(dataset_of("arrays")).class_weights


def test_a_datasets_class_weights_are_those_of_its_labelled_training_records(tmp_path, out):
    cells = [("train", "cat")] * 3 + [("train", "dog"), ("train", ""), ("test", "dog")]
    rows = [{"x": n, "split": split, "label": it} for n, (split, it) in enumerate(cells)]
    build(write_csv(tmp_path / "m.csv", rows), out, feature_columns="x")
    assert open_dataset(out).class_weights == {0: 4 / 6, 1: 2}


def test_channel_stats_are_those_of_the_pixels(tmp_path, out, a):
    photos = Photos(tmp_path, 6)
    build(photos.manifest, out)
    pixels = np.vstack([pillow_pixels(tmp_path / it["path"]).reshape(-1, 3) for it in photos.rows])
    mean, std = open_dataset(out).split("train").channel_stats()
    assert np.allclose([mean, std], [pixels.mean(0), pixels.std(0)])
    assert inspect(out).splits["train"].mean == mean
    with pytest.raises(UsageError, match="is for images"):
        a.channel_stats()


def test_a_sample_is_spread_over_the_whole(a, b, monkeypatch):
    monkeypatch.setattr(statistics, "SAMPLED_RECORDS", 20)
    both = mix([a, b])
    places = [numbers(both).index(it) for it in numbers(both.sample())]
    assert np.bincount(np.array(places) // 16).tolist() == [4] * 5


def test_a_pipeline_reads_folds_as_one(folds):
    with pipeline() as p:
        rows = p | ReadDataset(folds.path, "f0+f2")
        keys = [it["key"] for name in ("f0", "f2") for it in folds.split(name)]
        assert_that(rows | beam.Map(lambda row: row["key"]), equal_to(keys))
