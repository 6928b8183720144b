"""Labels and values that could be garbled, merged or rounded with no word said."""

import itertools
import json
import struct
import zipfile
import zlib

import apache_beam as beam
import pytest

from beam_tfrec import DataError, UsageError, open_dataset
from beam_tfrec.records import example
from beam_tfrec.records.files import payloads
from beam_tfrec.transforms import (
    BuildExamples,
    DecodeImages,
    ReadDataset,
    ReadManifest,
    WriteDataset,
    WriteShards,
)
from tests.support.data import build, encoded, noise, put, records, shards, validate, write_csv
from tests.support.objects import coco_file, read
from tests.support.pipelines import pipeline

FOREIGN = {
    "cp1251": ["кошка собака", "кот", "да нет", "ёж"],
    "shift_jis": ["ソファ ソース", "猫 犬", "ねこ いぬ", "猫"],
    "gbk": ["猫 狗", "汽车 飞机", "人"],
    "euc_kr": ["고양이 개", "새"],
    "big5": ["貓 狗"],
    "cp1253": ["γάτα σκύλος"],
    "cp1255": ["חתול כלב"],
}
WESTERN = ["café thé", "ação maçã pão", "Größe Bär", "é", "Öl Ü", "20°C 5µm", "pöytä hää", "ÉTÉ"]


def table(names):
    rows = (f"images/img_{i:05}.jpg,{name}\n" for i, name in enumerate(names.split() * 20))
    return "path,label\n" + "".join(rows)


def labels_in(path, **options):
    return {row.label for row in read(path, **options)[0]}


@pytest.mark.parametrize(("encoding", "names"), [(k, it) for k in FOREIGN for it in FOREIGN[k]])
def test_another_script_is_not_read_as_western(tmp_path, encoding, names):
    path = put(tmp_path / "m.csv", table(names).encode(encoding))
    with pytest.raises(UsageError, match=r"m\.csv:[23]: .*--manifest-encoding"):
        read(path)
    assert labels_in(path, manifest_encoding=encoding) == set(names.split())


@pytest.mark.parametrize("names", WESTERN)
def test_western_text_needs_no_option(tmp_path, names):
    assert labels_in(put(tmp_path / "m.csv", table(names).encode("cp1252"))) == set(names.split())


def test_one_western_row_does_not_garble_a_file_of_utf_8(tmp_path):
    path = put(tmp_path / "m.csv", "path,label\na.jpg,café\n".encode() + b"b.jpg,th\xe9\n")
    with pytest.raises(UsageError, match=r"m\.csv:3: this is not utf-8"):
        read(path)


def windows_zip(path, names, encoding, has_unicode_paths=False):
    class Unmarked(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    with zipfile.ZipFile(path, "w") as archive:
        for seed, name in enumerate(names):
            entry = Unmarked(f"{name}/{seed}.png")
            field = struct.pack("<BI", 1, zlib.crc32(entry.filename.encode(encoding)))
            field += entry.filename.encode()
            entry.extra = (struct.pack("<HH", 0x7075, len(field)) + field) * has_unicode_paths
            archive.writestr(entry, encoded(noise(seed)))
    return path


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("cp932", ["ソファ", "ソース", "猫"]), ("gbk", ["狗", "猫"]), ("cp866", ["кот", "пёс"])],
)
def test_the_names_in_a_zip_from_windows(tmp_path, out, encoding, names):
    unmarked = windows_zip(tmp_path / "a.zip", names, encoding)
    with pytest.raises(UsageError, match="--zip-encoding"):
        build(unmarked, out)
    assert build(unmarked, out, zip_encoding=encoding).classes.keys() == set(names)
    assert labels_in(windows_zip(tmp_path / "b.zip", names, encoding, True)) == set(names)


def test_western_names_in_a_zip_need_no_option(tmp_path):
    names = ["café", "Bär", "niño"]
    assert labels_in(windows_zip(tmp_path / "a.zip", names, "cp437")) == set(names)


@pytest.mark.parametrize("names", [["1.1", "1.10", "1.2"], ["-1", "1"], ["1", "1.0"]])
def test_folders_named_like_numbers_are_as_many_classes(tmp_path, out, names):
    for seed, name in enumerate(names):
        put(tmp_path / "set" / name / "a.png", noise(seed))
    assert build(tmp_path / "set", out).classes == dict.fromkeys(names, 1)


def test_a_label_of_minus_one_must_be_explained(photos, out):
    for number, row in enumerate(photos.rows):
        row["label"] = (-1, 1)[number % 2]
    with pytest.raises(UsageError, match=r"-1 is a class, give --label-type text"):
        build(photos.manifest, out)
    build(photos.manifest, out, label_type="text")
    assert {(it["label"], it["label_text"]) for it in records(out).values()} == {
        (0, "-1"),
        (1, "1"),
    }


@pytest.mark.parametrize("times", [[1700000042.5, 1700000043.5], [1700000042, 0.5]])
def test_a_timestamp_is_not_rounded_unasked(photos, out, times):
    lines = (json.dumps(row | {"at": it}) for row, it in zip(photos.rows, times, strict=False))
    path = put(photos.folder / "m.jsonl", "\n".join(lines))
    with pytest.raises(DataError, match=r"would make 1700000000\. Give --keep-columns at:text"):
        build(path, out, keep_columns="at")
    build(path, out, keep_columns="at:text")
    assert sorted(it["meta/at"] for it in records(out).values()) == sorted(map(str, times))
    assert build(path, out, keep_columns="at:float").records == 2


def test_a_joined_label_must_agree_or_be_chosen(photos, out, tmp_path):
    other = [dict(it) for it in photos.rows]
    options = {"join": write_csv(tmp_path / "j.csv", other), "join_on": "path"}
    assert build(photos.manifest, out, **options).classes == {"cat": 6, "dog": 6}
    other[3]["label"] = "cat"
    write_csv(tmp_path / "j.csv", other)
    with pytest.raises(UsageError, match=r'csv:5: .*"dog".*"cat".*--label-column j\.label'):
        build(photos.manifest, out, **options)
    for column, cats in (("j.label", 7), ("label", 6)):
        assert build(photos.manifest, out, label_column=column, **options).classes["cat"] == cats


def merged(folder, pairs, out):
    put(folder / "a.png", noise(0))
    rows = [{"path": "a.png", "label": label, "w": it} for label, it in pairs]
    return build(write_csv(folder / "m.csv", rows), out, duplicates="merge", keep_columns="w")


def test_merged_lists_line_up_in_any_order_of_the_rows(tmp_path, out):
    orders = list(itertools.permutations([("b", 1), ("a", 3), ("c", 2)]))[::2]
    assert [merged(tmp_path, it, out).status for it in orders] == ["published", *["unchanged"] * 2]
    record = records(out)["a.png"]
    assert (list(record["label_text"]), list(record["meta/w"])) == (
        ["a", "b", "c"],
        ["3", "1", "2"],
    )


@pytest.mark.parametrize(
    "pairs", [[("a", 1), ("b", ""), ("c", 3)], [("cat", 1), ("cat", 2), ("dog", 2)]]
)
def test_merged_lists_that_cannot_line_up_are_refused(tmp_path, out, pairs):
    with pytest.raises(DataError, match=r"is blank at|would not line up"):
        merged(tmp_path, pairs, out)


def areas(out):
    found = (example.parse(it)["image/object/area"] for it in payloads(str(shards(out)[0])))
    return [area for listed in found for area in listed]


def test_an_object_keeps_its_stated_area(tmp_path, out):
    path = coco_file(tmp_path / "coco.json", [{"area": 50}, {"area": 128}, {}])
    build(path, out)
    assert areas(out) == pytest.approx([50, 128, 128])
    build(path, small := tmp_path / "small", resize="shorter:10")
    assert areas(small) == pytest.approx([12.5, 32, 32])
    source = (
        "def f(row): return row | {k: row[k][::-1] for k in ('boxes', 'box_labels', 'box_details')}"
    )
    build(path, turned := tmp_path / "turned", transform=f"{put(tmp_path / 't.py', source)}:f")
    assert areas(turned) == pytest.approx([128, 128, 50])
    build(out, again := tmp_path / "again")
    with pipeline() as p:
        p | ReadDataset(out) | WriteDataset(tmp_path / "piped")
    assert areas(again) == areas(tmp_path / "piped") == areas(out)


def scored(row):
    return row | {"score": 0.5, "seen": True, "by": "model", "top": [1, 2]}


STORED = {"meta/score": 0.5, "meta/seen": 1, "meta/by": "model", "meta/top": [1, 2]}


def meta_of(record):
    return {
        name: getattr(it, "tolist", lambda it=it: it)()
        for name, it in record.items()
        if "/" in name
    }


def test_what_a_transform_adds_is_stored(photos, out, tmp_path):
    options = {"transform": f"{__name__}:scored", "code_version": "1"}
    build(photos.manifest, out, **options)
    photos.add()
    assert build(photos.manifest, out, **options).decoded == 1
    assert [meta_of(it) for it in records(out).values()] == [STORED] * 13
    assert validate(out, deep=True).ok
    assert next(iter(open_dataset(out).split("train").to_tf()))["meta/score"] == 0.5


def test_what_a_transform_adds_must_be_of_one_type(photos, out):
    with pytest.raises(DataError, match='gives "n" as float for some rows and as int'):
        build(photos.manifest, out, transform=lambda row: row | {"n": row["label"] == "cat" or 0.5})


@pytest.mark.parametrize("is_decoded", [False, True])
def test_what_a_step_adds_is_stored(photos, out, is_decoded):
    with pipeline() as p:
        rows = p | ReadManifest(photos.manifest)
        (rows | DecodeImages() if is_decoded else rows) | beam.Map(scored) | WriteDataset(out)
    assert [meta_of(it) for it in records(out).values()] == [STORED] * 12


def test_what_a_step_adds_reaches_loose_examples(photos, tmp_path):
    with pipeline() as p:
        rows = p | ReadManifest(photos.manifest) | DecodeImages() | beam.Map(scored)
        rows | BuildExamples() | WriteShards(tmp_path / "loose/part")
    files = sorted((tmp_path / "loose").glob("part*"))
    found = [example.parse(it) for file in files for it in payloads(str(file))]
    assert [it["meta/score"] for it in found] == [[0.5]] * 12


def test_a_label_that_float32_would_round_must_be_asked_for(tmp_path):
    path = put(tmp_path / "m.csv", "path,label\na.jpg,1700000042.5")
    with pytest.raises(UsageError, match="more digits than float32"):
        read(path)
    assert labels_in(path, label_type="float") == {1700000042.5}
