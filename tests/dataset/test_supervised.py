"""TFDS and Keras."""

import numpy as np
import pytest

from beam_tfrec import UsageError, open_dataset
from beam_tfrec.dataset.upkeep.prune import prune
from tests.support.data import Photos, build, current, records, validate, write_csv
from tests.support.numbered import shrink_windows


def builder(out):
    import tensorflow_datasets as tfds

    return tfds.builder_from_directory(current(out))


def test_tfds_has_class_names_pairs_and_batches_with_blanks(photos, out):
    for number, row in enumerate(photos.rows):
        # A split whose name starts like the file of class names.
        row |= {"split": "label", "age": number % 3 or "", "site": "x" * (number % 2)}
    photos.rows[0]["label"] = "two\nlines"
    photos.rows[2]["label"] = "two lines"
    build(photos.manifest, out, resize="crop:8x8", keep_columns="age:int,site")
    opened, ours = builder(out), list(records(out, "label").values())
    assert opened.info.features["label"].names == ["cat", "dog", "two lines", "two lines (3)"]
    batch = next(iter(opened.as_dataset("label").batch(12)))
    blank = np.iinfo(np.int64).min
    assert dict(zip(batch["key"].numpy(), batch["meta/age"].numpy(), strict=True)) == {
        row["path"].encode(): row["age"] or blank for row in photos.rows
    }
    assert sorted(batch["meta/site"].numpy()) == [b""] * 6 + [b"x"] * 6
    pairs = opened.as_dataset("label", as_supervised=True).as_numpy_iterator()
    assert {(image.tobytes(), label) for image, label in pairs} == {
        (it["image"].tobytes(), it["label"]) for it in ours
    }
    assert validate(out).ok
    build(photos.manifest, out)
    assert prune(out, 1, False).left == []


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("jpeg", ("image_encoded", "label")),
        ("masks", ("image_raw", "mask_raw")),
        ("signals", ("features", "label")),
        ("arrays", ({"features": "features", "scan": "scan"}, "label")),
        ("boxes", None),
    ],
)
def test_the_supervised_keys_of_other_kinds(dataset_of, kind, keys):
    assert builder(dataset_of(kind)).info.supervised_keys == keys


def test_keras_fits_on_pairs_and_rows_with_no_label_are_left_out(tf, photos, out):
    photos.rows[3]["label"] = ""
    build(photos.manifest, out)
    with pytest.warns(UserWarning, match="1 record"):
        pairs = open_dataset(out).split("train").to_tf(batch_size=4, size=(8, 8), supervised=True)
    labelled = [it["label"] for it in records(out).values() if it["label_text"]]
    assert (len(pairs), np.concatenate([it for _, it in pairs]).tolist()) == (3, labelled)
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Input((8, 8, 3)), layers.Conv2D(2, 3), layers.GlobalAveragePooling2D()]
    )
    model.compile("sgd", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    assert np.isfinite(model.fit(pairs, verbose=0).history["loss"]).all()


def test_the_pairs_of_other_kinds(dataset_of):
    def first_batch(kind):
        split = open_dataset(dataset_of(kind)).split("train")
        return next(iter(split.to_tf(batch_size=4, supervised=True))), list(split)

    (_, targets), ours = first_batch("mixed png")
    assert targets.numpy().tolist() == [[name in it["label_text"] for name in "ab"] for it in ours]
    (images, masks), _ = first_batch("masks")
    assert (images.shape, masks.shape) == ((4, 13, 14, 3), (4, 13, 14, 1))
    (features, _), ours = first_batch("signals")
    assert np.array_equal(features, [it["features"] for it in ours[:4]])
    with pytest.raises(UsageError, match="needs labels or masks"):
        first_batch("boxes")


@pytest.mark.filterwarnings("ignore:.*no label")
@pytest.mark.parametrize("supervised", [False, True])
def test_shuffled_workers_take_equal_steps_and_lose_no_record(tf, tmp_path, out, supervised):
    photos = Photos(tmp_path, 17)
    for row in photos.rows[:3]:
        row["label"] = ""
    build(photos.manifest, out, no_shuffle=True, num_shards=3)
    split, options = open_dataset(out).split("train"), {"size": (8, 8), "supervised": supervised}
    options |= {"shuffle": True, "workers": 2}
    # Each has 9 of the 17 records, or 7 of the 14 that have a label.
    for drop, steps in ((False, 3 - supervised), (True, 2 - supervised)):
        hosts = [
            split.to_tf(batch_size=4, drop_remainder=drop, worker=it, **options) for it in (0, 1)
        ]
        assert [(len(it), len(list(it))) for it in hosts] == [(steps, steps)] * 2
    if not supervised:
        assert (
            len({it["key"].numpy() for n in (0, 1) for it in split.to_tf(worker=n, **options)})
            == 17
        )
    assert len(list(split.to_tf(**options | {"worker": 19, "workers": 20}))) == 1


def test_any_value_can_be_the_target(tf, photos, out):
    for number, row in enumerate(photos.rows):
        row |= {"age": number, "label": "" if number < 2 else row["label"]}
    build(photos.manifest, out, keep_columns="age:int")
    split = open_dataset(out).split("train")
    ((images, ages),) = split.to_tf(batch_size=12, size=(8, 8), target="meta/age")
    assert images.shape == (12, 8, 8, 3)
    assert ages.numpy().tolist() == [it["meta/age"] for it in split]
    image, same = next(iter(split.to_tf(target="image")))
    assert np.array_equal(image, same)
    with pytest.raises(UsageError, match='Did you mean "meta/age"'):
        split.to_tf(target="age")


def test_an_array_that_is_the_target_is_no_input(tf, dataset_of):
    split = open_dataset(dataset_of("arrays")).split("train")
    scan, features = next(iter(split.to_tf(target="features")))
    assert np.array_equal(scan, split[0]["scan"])
    assert np.array_equal(features, split[0]["features"])


@pytest.mark.filterwarnings("ignore:.*no label")
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_shuffled_epoch_has_just_the_labelled_records(tf, tmp_path, monkeypatch, compression):
    """The first partition has none at all."""
    shrink_windows(monkeypatch, 8)
    rows = [{"x": n, "day": n // 10, "label": "" if n < 10 or n % 3 else n} for n in range(60)]
    options = {"feature_columns": "x", "partition_by": "day", "compression": compression}
    build(write_csv(tmp_path / "m.csv", rows), tmp_path / "out", **options)
    pairs = open_dataset(tmp_path / "out").split("train").to_tf(shuffle=True, supervised=True)
    assert sorted((int(x[0]), int(y)) for x, y in pairs) == [(n, n) for n in range(12, 60, 3)]
