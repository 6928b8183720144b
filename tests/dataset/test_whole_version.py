"""`validate` vouches for all that a version says, and a rerun mends whatever it refuses."""

import json
import shutil

import pytest

from beam_tfrec import DataError, open_dataset, rollback
from tests.support.data import ROOT, Photos, build, current, digests, put, validate

OPTIONS = {"max_rejects": 1, "num_shards": 2}
INDEX = "meta/index/train-00000-of-00002.idx"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    photos = Photos(tmp_path_factory.mktemp("photos"), 5)
    photos.rows += [{"path": "absent.png", "label": "cat"}]
    photos.add(label=None)
    build(photos.manifest, photos.folder / "out", **OPTIONS)
    return photos


def edit(change, name="dataset.json"):
    def apply(folder):
        change(values := json.loads((folder / name).read_text()))
        put(folder / name, json.dumps(values))

    return apply


def replace(name, old, new):
    def apply(folder):
        text = (folder / name).read_text()
        assert old in text
        put(folder / name, text.replace(old, new))

    return apply


def remove(name):
    return lambda folder: (folder / name).unlink()


def both(*harms):
    return lambda folder: [harm(folder) for harm in harms]


def train(values):
    return values["splits"]["train"]


REVERSE = edit(lambda it: it["classes"].reverse())
HARMS = {
    "reversed classes": REVERSE,
    "shortened classes": edit(lambda it: it["classes"].pop()),
    "both lists of classes": both(
        REVERSE,
        lambda folder: put(
            folder / "meta/classes.txt", "\n".join(open_dataset(folder).classes) + "\n"
        ),
    ),
    "records": edit(lambda it: it["counts"].update(records=99)),
    "written": edit(lambda it: it["counts"].update(written=99, rows=100)),
    "rows": edit(lambda it: it["counts"].update(rows=99)),
    "unlabelled": edit(lambda it: it["counts"].update(unlabelled=3)),
    "class_counts": edit(lambda it: train(it)["class_counts"].update(cat=77)),
    "arrays": edit(lambda it: train(it)["arrays"]["image"]["largest"].insert(0, 500)),
    "conversions": edit(lambda it: it["conversions"].update(cmyk=2)),
    "the order of the shards": edit(lambda it: train(it)["shards"].reverse()),
    "edited classes.txt": replace("meta/classes.txt", "cat", "cow"),
    "no classes.txt": remove("meta/classes.txt"),
    "edited dataset_info.json": edit(lambda it: it["splits"].pop(), "dataset_info.json"),
    "no dataset_info.json": remove("dataset_info.json"),
    "a reject's key": replace("meta/rejects.jsonl", '"key": "', '"key": "x'),
    "a reject's detail": replace("meta/rejects.jsonl", '"detail": "', '"detail": "fine", "x": "'),
    "emptied rejects.jsonl": lambda folder: put(folder / "meta/rejects.jsonl", ""),
    "no rejects.jsonl": remove("meta/rejects.jsonl"),
}
HARMS_TO_FILES = {
    "an index": replace(INDEX, "0 ", "1 "),
    "no index": remove(INDEX),
    "a row table": lambda folder: put(next(folder.glob("meta/rows/*")), "x"),
    "a stray shard": lambda folder: put(folder / "train-00002-of-00002.tfrecord", "x"),
    "the seed": edit(lambda it: it.update(seed=1)),
}


@pytest.mark.parametrize("harm", HARMS | HARMS_TO_FILES)
def test_it_is_refused_and_then_mended(built, out, harm):
    shutil.copytree(built.folder / "out", out, symlinks=True)
    (HARMS | HARMS_TO_FILES)[harm](current(out))
    assert not validate(out).ok
    report = build(built.folder / "manifest.csv", out, **OPTIONS)
    assert (report.status, report.version) == ("published", "v000002")
    assert digests(out) == digests(built.folder / "out")
    assert open_dataset(out).classes == ["cat", "dog"]
    for name in ("meta/classes.txt", "meta/rejects.jsonl", INDEX):
        assert (current(out) / name).read_text() == (
            built.folder / "out/v000001" / name
        ).read_text()


@pytest.mark.parametrize("harm", HARMS)
def test_the_first_format_is_checked_alike(out, harm):
    shutil.copytree(ROOT / "tests/data/format-1/dataset", out, symlinks=True)
    HARMS[harm](current(out))
    assert not validate(out).ok


def test_a_damaged_description_names_the_ways_out(tmp_path, out):
    photos = Photos(tmp_path, 2)
    build(photos.manifest, out)
    photos.add(label="ant")
    build(photos.manifest, out)
    put(current(out) / "dataset.json", "{")
    with pytest.raises(DataError, match=r"damaged.*beam-tfrec rollback.*--force"):
        build(photos.manifest, out)
    shutil.copytree(out, other := tmp_path / "other", symlinks=True)
    assert build(photos.manifest, out, force="metadata").version == "v000003"
    assert open_dataset(out).classes == ["cat", "dog", "ant"]
    rollback(other, 1, pipeline_options=["--direct_running_mode=in_memory"])
    assert build(photos.manifest, other).version == "v000003"


def test_classes_that_differ_in_line_breaks_keep_apart(tmp_path, out):
    photos = Photos(tmp_path, 0)
    for label in ("a b", "a\nb", "a\u2028b", "a\\nb"):
        photos.add(label=label)
    build(photos.manifest, out)
    lines = (current(out) / "meta/classes.txt").read_text().splitlines()
    assert lines == ["a\\nb (0)", "a b", "a\\nb", "a\\u2028b"]
    assert validate(out).ok
