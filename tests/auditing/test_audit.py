import html.parser
import json
from collections import defaultdict
from pathlib import Path

import pytest

import beam_tfrec
from beam_tfrec import DataError, UsageError
from tests.support.data import IN_PROCESS, build, flip, python, shards
from tests.support.planted import COPIES, COUNTS, PLANTED, clean, jpeg, planted, tiles


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    build(planted(folder), folder / "out", image_encoding="original", num_shards=2)
    return folder / "out"


def audit(path, **options):
    return beam_tfrec.audit(path, pipeline_options=IN_PROCESS, **options)


def counts(report):
    return {finding.code: finding.count for finding in report.findings}


def groups(path):
    found = defaultdict(list)
    for group in map(json.loads, Path(path).read_text().splitlines()):
        found[group["code"]].append(group["keys"])
    return found


def shown_groups(page):
    """The keys of the pictures in each group of a page."""
    found, is_in_group = [], False

    def start(tag, attributes):
        nonlocal is_in_group
        if tag == "div" and (is_in_group := dict(attributes).get("class") == "group"):
            found.append([])
        elif tag == "img" and is_in_group:
            found[-1].append(dict(attributes)["alt"])

    parser = html.parser.HTMLParser()
    parser.handle_starttag = start
    parser.feed(Path(page).read_text())
    return found


def test_every_planted_problem_is_found_listed_and_shown(faulty):
    report = audit(faulty, html="page.html")
    assert (report.ok, report.splits, counts(report)) == (True, {"test": 9, "train": 19}, COUNTS)
    assert groups(report.groups_path) == PLANTED
    assert report.warnings == [finding.message for finding in report.findings]
    by_weight = sorted(PLANTED, key=lambda code: "duplicate" in code)
    assert shown_groups("page.html") == [keys for code in by_weight for keys in PLANTED[code]]


def test_a_clean_dataset_has_no_findings_and_no_stale_groups(tmp_path, out):
    build(clean(tmp_path), out, compression="gzip")
    (stale := tmp_path / "audit-groups.jsonl").write_text('{"code": "leak", "keys": []}\n')
    report = audit(out, fail_on="all")
    assert (report.records, report.findings, report.warnings, stale.read_text()) == (20, [], [], "")


def test_fail_on_refuses_after_listing_the_groups(faulty):
    with pytest.raises(DataError, match="near_leak") as raised:
        audit(faulty, fail_on=["near_leak"], groups="mine.jsonl")
    assert (counts(raised.value.report), groups("mine.jsonl")) == (COUNTS, PLANTED)
    with pytest.raises(UsageError, match="none of an audit's"):
        audit(faulty, fail_on="unused_data")


def write_examples(tf, path, rows):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for name, value in row.items():
                feature = example.features.feature[name]
                (feature.int64_list if isinstance(value, int) else feature.bytes_list).value.append(
                    value
                )
            writer.write(example.SerializeToString())


def test_anyones_tfrecords(tf, tmp_path):
    photos = tiles()
    files = {
        "pets-train.tfrecord": [
            jpeg(photos[0]),
            jpeg(photos[1]),
            b"\xff\xd8\xff cut",
            jpeg(photos[2]),
        ],
        "pets-val.tfrecord": [jpeg(photos[2]), COPIES["stretched"](photos[1])],
    }
    for name, images in files.items():
        rows = [{"image/encoded": image, "image/class/label": 1} for image in images]
        write_examples(tf, tmp_path / name, rows)
    with pytest.raises(DataError, match=r"pets-train\.tfrecord, record 2") as raised:
        audit("pets-*", html="page.html")
    expected = {
        "leak": [["pets-train.tfrecord#3", "pets-val.tfrecord#0"]],
        "near_leak": [["pets-train.tfrecord#1", "pets-val.tfrecord#1"]],
    }
    assert groups(raised.value.report.groups_path) == expected
    assert shown_groups("page.html") == [*expected["leak"], *expected["near_leak"]]


def test_files_with_no_image_do_not_pass_as_clean(tf, tmp_path):
    write_examples(tf, tmp_path / "table.tfrecord", [{"age": 3}])
    with pytest.raises(UsageError, match="no image"):
        audit("table.tfrecord")


def test_a_damaged_shard_fails_the_audit(photos, out):
    build(photos.manifest, out, num_shards=2)
    flip(shards(out)[0], 100)
    with pytest.raises(DataError, match="train-00000-of-00002"):
        audit(out)


@pytest.mark.parametrize("kind", ["views", "signals", "mixed png"])
def test_other_kinds_of_record(dataset_of, kind):
    report = audit(dataset_of(kind))
    assert (report.findings, bool(report.warnings)) == ([], kind == "signals")


def test_the_functions_are_not_shadowed_by_submodules():
    python(
        "import importlib, pkgutil, types, beam_tfrec\n"
        "for it in pkgutil.iter_modules(beam_tfrec.__path__):\n"
        "    assert it.name not in beam_tfrec.__all__, it.name\n"
        "for name in ('audit', 'export', 'inspect') * 2:\n"
        "    assert isinstance(getattr(beam_tfrec, name), types.FunctionType)"
    )
