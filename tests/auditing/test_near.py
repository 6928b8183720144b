"""Fingerprints and the search among them, as plain functions."""

import io
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from beam_tfrec.auditing import grouping, near
from beam_tfrec.auditing.items import AuditedImage, Item
from beam_tfrec.dataset.check.target import splits_by_name
from beam_tfrec.images.encode import Stored
from beam_tfrec.images.fingerprint import Fingerprint, fingerprint
from tests.support.data import noise, smooth
from tests.support.planted import COPIES, jpeg, tiles


def clusters(fingerprints, buckets=3):
    parts, links = defaultdict(list), near.Links()
    for bucket, part in near.scatter_patterns(fingerprints, buckets):
        parts[bucket].append(part)
    for listed in parts.values():
        links.merge(near.find_links(listed))
    return links.clusters()


def of_pixels(data):
    return fingerprint(np.asarray(Image.open(io.BytesIO(data)).convert("RGB")))


def of_file(data):
    return fingerprint(Stored(data, "jpeg", (*Image.open(io.BytesIO(data)).size[::-1], 3), "uint8"))


def of_bits(digest, bits, contrast=400):
    return Fingerprint(digest, np.packbits(bits).tobytes().hex(), 1, False, contrast)


@pytest.mark.parametrize("hashed", [of_pixels, of_file])
@pytest.mark.parametrize("change", COPIES)
def test_copies_of_photos_are_found_and_different_photos_are_not(change, hashed):
    originals = [of_pixels(jpeg(tile)) for tile in tiles()]
    copies = [hashed(COPIES[change](tile))._replace(digest=i) for i, tile in enumerate(tiles())]
    found = clusters(originals + copies)
    # A cluster is named by its least digest, which is the copy's number.
    joined = [found.get(it.digest) for it in originals]
    assert all(cluster in (number, None) for number, cluster in enumerate(joined))
    assert joined.count(None) <= 1


def test_copies_are_found_in_a_crowd_whatever_the_buckets():
    rng = np.random.default_rng(0)
    bits = rng.random((20_000, 256)) < 0.5
    copies = bits[:300] ^ (rng.random((300, 256)) < 0.05)
    crowd = [of_bits(i, it) for i, it in enumerate([*bits, *copies])]
    found = clusters(crowd, 1)
    assert all(digest % 20_000 == cluster for digest, cluster in found.items())
    assert len(found) >= 2 * 297
    assert clusters(crowd[::-1], 7) == found


def test_a_shared_start_of_the_pattern_is_not_enough():
    bits = np.random.default_rng(0).random((50, 256)) < 0.5
    bits[:, :64] = bits[0, :64]
    assert not clusters([of_bits(i, it) for i, it in enumerate(bits)])


@pytest.mark.parametrize(
    ("contrasts", "is_near"), [((30, 40), True), ((30, 700), False), ((700, 700), False)]
)
def test_only_faint_images_may_differ_in_a_fifth_of_their_bits(contrasts, is_near):
    bits = np.arange(256) % 2 == 0
    pair = [of_bits(0, bits, contrasts[0]), of_bits(1, bits ^ (np.arange(256) > 205), contrasts[1])]
    assert bool(clusters(pair)) == is_near


def test_contrast_does_not_depend_on_the_range_of_wider_types():
    photo = np.asarray(tiles()[0])
    wide = [fingerprint(photo.astype("uint16") * 257), fingerprint(photo / np.float32(255))]
    assert [it.contrast for it in wide] == [pytest.approx(fingerprint(photo).contrast, 0.2)] * 2


def test_thousands_of_variants_of_one_picture_are_one_cluster_and_few_links():
    rng = np.random.default_rng(0)
    bits = (rng.random(256) < 0.5) ^ (rng.random((3_000, 256)) < 0.02)
    variants = [of_bits(i, it) for i, it in enumerate(bits)]
    assert clusters(variants) == dict.fromkeys(range(3_000), 0)
    (part,) = (part for _, part in near.scatter_patterns(variants, 1))
    assert len(near.find_links([part]).pairs[0]) < 8 * 3_000


def test_images_with_little_in_them_match_nothing():
    stripes = [np.repeat(noise(seed, 1, 64), 64, axis=0) for seed in range(20)]
    specks = [noise(seed, 3, 3) for seed in range(200)]
    assert not clusters(list(map(fingerprint, [*stripes, *specks, smooth(64, 64), smooth(50, 90)])))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int64", "float32", "float64"])
@pytest.mark.parametrize("depth", [1, 2, 3, 4, 6])
def test_blank_means_every_pixel(dtype, depth):
    image = np.zeros((300, 400, depth), dtype) + np.arange(depth, dtype=dtype) * 40
    assert fingerprint(image).is_blank
    image[151, 203, -1] += 9
    assert not fingerprint(image).is_blank


def test_a_jpeg_of_one_colour_is_blank():
    assert of_file(jpeg(Image.new("RGB", (301, 257), (9, 130, 77)), 60)).is_blank


@pytest.mark.parametrize(
    ("labels", "is_conflict"),
    [
        (["a", None], False),
        ([["a", "b"], ["b", "a"]], False),
        ([0, 1], True),
        ([["a"], ["b"]], True),
    ],
)
def test_what_counts_as_two_labels(labels, is_conflict):
    same = Fingerprint(1, "", 1, False)
    items = [Item(AuditedImage("train", str(i), label), same) for i, label in enumerate(labels)]
    codes = {group.code for group in grouping.find_groups(items, grouping.Norms(1, {})).groups}
    assert codes == {"duplicate_image", *["label_conflict"] * is_conflict}


@pytest.mark.parametrize(
    "named",
    [
        {"train.tfrecord": "train", "val.record": "val"},
        {
            "mnist-train.tfrecord-00000-of-00002": "train",
            "mnist-test.tfrecord-00000-of-00001": "test",
        },
        {"train/00-192.tfrec": "train", "Test/00-192.tfrec": "test"},
        {"train/eval_set.tfrec": "train", "test/eval_set.tfrec": "test"},
        {"train00-128.tfrec": "train", "latest.tfrec": "all"},
        {"north-00000-of-00001.tfrecord": "north", "south-00000-of-00001.tfrecord": "south"},
    ],
)
def test_anyones_files_get_their_splits_from_their_names(named):
    expected = {f"/test/{name}": split for name, split in named.items()}
    assert splits_by_name(list(expected)) == expected
