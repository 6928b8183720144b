import numpy as np
import pytest

from beam_tfrec import UsageError, open_dataset
from tests.support import kinds
from tests.support.data import build, put, python, write_csv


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


def test_partitions_are_mixed_from_the_first_batch_to_the_last(tf, tmp_path, monkeypatch):
    """With a buffer far smaller than a partition, as it is on real data."""
    from beam_tfrec.dataset.read import tf_loader

    monkeypatch.setattr(tf_loader, "_SHUFFLE_RECORDS", 16)
    days = [day for day in range(20) for _ in range(200 if day < 2 else 50)]
    rows = [{"x": number, "label": day, "day": day} for number, day in enumerate(days)]
    manifest = write_csv(tmp_path / "days.csv", rows)
    build(manifest, tmp_path / "out", feature_columns="x", partition_by="day")
    batches = open_dataset(tmp_path / "out").split("train").to_tf(shuffle=True, seed=0)
    drawn = np.array([it["label"] for it in batches.as_numpy_iterator()])
    assert sorted(drawn) == days

    def variety(labels):
        return np.mean([len(set(batch)) for batch in np.reshape(labels, (-1, 25))])

    assert variety(drawn) > 0.9 * variety(np.random.default_rng(0).permutation(days))
    assert all(0.2 < np.mean(quarter < 2) < 0.42 for quarter in np.split(drawn, 4))
