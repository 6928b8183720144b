"""Every entry of a user's row is stored, or refused by name."""

import datetime
from decimal import Decimal
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.utils.timestamp import Timestamp

from beam_tfrec import UsageError, open_dataset
from beam_tfrec.options import Options
from beam_tfrec.transforms import DecodeImages, ReadManifest, WriteDataset
from beam_tfrec.transforms.rows import RowConverter, as_dict
from tests.support.data import build, encoded, noise, put, records
from tests.support.pipelines import pipeline


def write(rows, out, decodes=False, **options):
    with pipeline() as p:
        rows = p | beam.Create(rows)
        (rows | DecodeImages(**options) if decodes else rows) | WriteDataset(out, **options)
    return records(out)


@pytest.fixture
def path(tmp_path):
    return str(put(tmp_path / "a.png", noise(0, 8, 16)))


@pytest.mark.parametrize("decodes", [False, True])
@pytest.mark.parametrize(
    ("labels", "categories"), [([1, 2], {1: "1", 2: "2"}), (["ant", "bee"], {1: "ant", 2: "bee"})]
)
def test_boxes_and_a_mask_beside_a_path_follow_the_resize(path, out, labels, categories, decodes):
    mask = np.zeros((8, 16), np.uint8)
    mask[:, :4] = 3
    row = {"key": "a", "path": path, "boxes": [[0, 0, 1, 0.25], [0, 0.5, 0.5, 1]], "mask": mask}
    row |= {"box_labels": labels, "embedding": np.arange(4, dtype=np.float32)}
    found = write([row], out, decodes, resize="pad:16x16", fail_on="all")["a"]
    assert np.allclose(found["boxes"], [[0.25, 0, 0.75, 0.25], [0.25, 0.5, 0.5, 1]])
    assert (found["box_labels"].tolist(), open_dataset(out).categories) == ([1, 2], categories)
    assert np.array_equal(found["mask"][4:12, :, 0], mask) and (found["mask"][:4] == 255).all()
    assert np.array_equal(found["image"][4:12], noise(0, 8, 16))
    assert found["embedding"].tolist() == [0, 1, 2, 3]


def test_a_mask_may_be_a_files_bytes_or_its_path(path, tmp_path, out):
    white = np.full((8, 16, 1), 255, np.uint8)
    masks = {"bytes": encoded(white), "path": put(tmp_path / "m.png", white)}
    found = write([{"key": key, "path": path, "mask": mask} for key, mask in masks.items()], out)
    assert all((found[key]["mask"] == 1).all() for key in masks)


VALUES = {
    "day": (datetime.date(2026, 3, 2), "2026-03-02"),
    "at": (datetime.datetime(2026, 3, 2, 9, 30, tzinfo=datetime.UTC), "2026-03-02T09:30:00+00:00"),
    "seen": (Timestamp(86400), "1970-01-02T00:00:00Z"),
    "price": (Decimal("19.990"), "19.990"),
    "tags": (np.array(["a", "b"]), ["a", "b"]),
    "is_new": (True, 1),
    # These have the names of entries of ours.
    "line": (3, 3),
    "group": ("g", "g"),
    "position": ("left", "left"),
    "partition": ("p", "p"),
    "offset": (7, 7),
    "label_text": ("one", "one"),
    "vocabulary": ("v", "v"),
}


@pytest.mark.parametrize("decodes", [False, True])
def test_values_from_a_warehouse_are_stored(path, out, decodes):
    names = VALUES.keys() - ({"position", "line", "vocabulary", "offset"} if decodes else set())
    row = {"key": 0, "path": path, "label": Decimal(1), "grid": [[1, 2], [3, 4]]}
    found = write([row | {name: VALUES[name][0] for name in names}], out, decodes)["0"]
    assert {name: found[f"meta/{name}"] for name in names} == {it: VALUES[it][1] for it in names}
    assert (found["label"], found["grid"].tolist()) == (1, [[1, 2], [3, 4]])


class Photo(NamedTuple):
    uri: str
    species: str
    age: int


@pytest.mark.parametrize("make", [Photo, beam.Row])
def test_a_row_may_be_a_beam_row_or_a_named_tuple(path, out, make):
    row = make(uri=path, species="cat", age=3)
    (found,) = write([row], out, path_column="uri", label_column="species").values()
    assert (found["label_text"], found["meta/age"]) == ("cat", 3)


def with_more(row):
    return row | {"embedding": np.ones(3), "day": datetime.date(2026, 1, 1), "score": 0.5}


def test_what_a_step_adds_after_read_manifest_is_stored(photos, tmp_path, out):
    with pipeline() as p:
        p | ReadManifest(photos.manifest) | beam.Map(with_more) | WriteDataset(out)
    build(photos.manifest, tmp_path / "built")
    for key, plain in records(tmp_path / "built").items():
        found = records(out)[key]
        assert found.keys() - plain.keys() == {"embedding", "meta/day", "meta/score"}
        assert np.array_equal(found["image"], plain["image"])


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"exif": {"iso": 100}}, '"exif" is a dict'),
        ({"annotations": [{"bbox": [0, 0, 1, 1]}]}, '"annotations" is a list with a dict'),
        ({"ragged": [[1], [2, 3]]}, '"ragged" is a list with a list'),
        ({"where": beam.Row(x=1)}, '"where" is a Row'),
        ({"meta": {"age": 3}}, 'such as "meta/age"'),
        ({"age": 3, "meta/age": 4}, "both age and meta/age"),
        ({"box_labels": [1]}, '"box_labels" and no "boxes"'),
        ({"image": "b.png"}, '"image" names one file'),
        ({"mask": np.zeros((2, 2)), "mask_path": "m.png"}, 'both "mask" and "mask_path"'),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(entries, message):
    with pytest.raises(UsageError, match=f"a.png: .*{message}"):
        RowConverter(Options.parse({}))(as_dict({"path": "a.png"} | entries))
