"""Tables as a warehouse or a lake writes them: in many files, in partitions, or with a log."""

import csv
import io
import random

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest

import beam_tfrec
from tests.support.archives import files_in
from tests.support.data import build, encoded, noise, put, records
from tests.support.objects import coco_file, picture, read
from tests.support.trees import described, refusal

ROWS = [
    {"path": "a.jpg", "day": "mon", "split": "train", "label": "cat"},
    {"path": "b.jpg", "day": "tue", "split": "train", "label": "big dog"},
    {"path": "c.jpg", "day": "mon", "split": "test", "label": "cat"},
    {"path": "d.jpg", "day": "wed", "split": "test", "label": None},
]
EXPECTED = {"a.jpg": "train cat", "b.jpg": "train big dog", "c.jpg": "test cat", "d.jpg": "test"}


def parquet(path, rows=ROWS):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path)
    return path


def partitioned(folder, format, rows=ROWS):
    """Arrow writes the folders as Hive and Spark do."""
    pyarrow.dataset.write_dataset(
        pa.Table.from_pylist(rows),
        folder,
        format=format,
        partitioning=["split", "label"],
        partitioning_flavor="hive",
    )
    put(folder / "_SUCCESS", "")
    return folder


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize("given", ["", "*/*/part-*"])
def test_folders_above_a_table_are_columns(tmp_path, format, given):
    for row in ROWS:
        picture(tmp_path / row["path"])
    table = partitioned(tmp_path / "table", format)
    assert described(table / given, image_root=tmp_path)[0] == EXPECTED
    rows, notes = read(table / given)
    assert sorted(row.path for row in rows) == [str(tmp_path / name) for name in EXPECTED]
    assert notes.findings == []


def test_such_columns_serve_every_option(tmp_path, out):
    for row in ROWS:
        picture(tmp_path / row["path"])
        put(tmp_path / f"t/day={row['day']}/{row['path']}.csv", f"{row['path']},x\n")
    joined = put(tmp_path / "days.csv", "day,wind\nmon,3\ntue,5\nwed,7")
    options = {"join": joined, "join_on": "day", "keep_columns": "day,wind", "where": "day!=mon"}
    build(tmp_path / "t", out, image_root=tmp_path, **options)
    assert {
        key: (it["label_text"], it["meta/day"], it["meta/wind"]) for key, it in records(out).items()
    } == {
        "b.jpg": ("x", "tue", "5"),
        "d.jpg": ("x", "wed", "7"),
    }


def test_partitions_of_parquet_with_images(tmp_path, out):
    rows = [row | {"image": encoded(noise(0)), "path": None} for row in ROWS[:3]]
    report = build(partitioned(tmp_path / "t", "parquet", rows), out, ignore_columns="day")
    assert report.split_classes == {"train": {"big dog": 1, "cat": 1}, "test": {"cat": 1}}


def test_a_files_own_column_wins_and_a_day_is_no_label(tmp_path):
    (row,), _ = read(put(tmp_path / "label=x/t.csv", "path,label\na.jpg,cat"))
    assert row.label == "cat"
    for day in (1, 2):
        put(tmp_path / f"t/dt=2026-01-0{day}/part-0.csv", f"path\n{day}.jpg")
    assert [row.label for row in read(tmp_path / "t")[0]] == [None, None]


@pytest.mark.parametrize(
    "name", ["part-{:05}-9f3a-c000.csv", "export-{:012}.csv", "part-{:05}", "x-{:012}"]
)
def test_a_folder_of_parts_is_one_table(tmp_path, name):
    for number in range(25):
        put(tmp_path / name.format(number), f"uri,label\n/far/{number}.jpg,{number % 2}\n")
    put(tmp_path / name.format(25), ""), put(tmp_path / "_temporary/0" / name.format(0), "x\ny")
    found, notes = described(tmp_path)
    assert found == {f"/far/{number}.jpg": str(number % 2) for number in range(25)}
    assert notes.files == {"table": 26, "passed_over": 1}


def test_parts_with_no_extension_are_not_read_without_their_partitions(tmp_path, out):
    put(tmp_path / "t/label=cat/part-00000", str(picture(tmp_path / "a.jpg")))
    with pytest.raises(beam_tfrec.DataError, match="no rows"):
        build(tmp_path / "t", out)


def test_two_tables_are_not_merged(tmp_path):
    parquet(tmp_path / "old/part-0.parquet"), parquet(tmp_path / "new/part-0.parquet")
    assert "new/ and old/ may hold different tables" in refusal(tmp_path)


LAKES = {
    "Delta": ("_delta_log/00000000000000000000.json", "day=mon/part-00000-1a.snappy.parquet"),
    "Hudi": (".hoodie/hoodie.properties", "2026/01/02/7c1e-0_0-1-2_20260102.parquet"),
    "Iceberg": ("metadata/00001-9d.metadata.json", "data/day=mon/00000-0-4b.parquet"),
}


@pytest.mark.parametrize("kind", LAKES)
def test_a_table_with_a_log_is_refused_however_it_is_named(tmp_path, kind):
    log, data = LAKES[kind]
    table = tmp_path / "lake/events"
    put(table / log, "{}")
    file, expected = parquet(table / data), f"{table} is a table of {kind}"
    for given in (table, table.parent, file, file.parent, table / "**/*.parquet"):
        assert expected in refusal(given) and "snapshot" in refusal(given)
    listed = put(tmp_path / "t.csv", "path\na.jpg")
    assert expected in refusal(listed, join=file, join_on="path")
    for row in ROWS:
        picture(table.parent / row["path"])
    assert expected in refusal(table.parent)
    assert len(read(parquet(tmp_path / "lake/snapshot.parquet"))[0]) == 4


def test_a_data_file_with_no_extension(tmp_path):
    put(tmp_path / LAKES["Delta"][0], "{}")
    assert "is a table of Delta" in refusal(parquet(tmp_path / "20260102_0001_9f3a"))


def test_exports_under_such_folders_are_not_merged(tmp_path):
    for split in ("train", "test"):
        coco_file(tmp_path / f"split={split}/coco.json", [{}])
    assert "named like splits" in refusal(tmp_path / "*/coco.json")


def test_a_delta_table_in_a_bucket(tmp_path, s3):
    put(tmp_path / LAKES["Delta"][0], "{}"), parquet(tmp_path / LAKES["Delta"][1])
    for name, data in files_in(tmp_path).items():
        beam_tfrec.storage.write(f"{s3}/t/{name}", data)
    assert "is a table of Delta" in refusal(f"{s3}/t/*/*.parquet")


CAPTIONS = ['"Blue" boat', 'a 5" disk', '"never closed', "plain", 'ends "so"', '"a" and "b"']


@pytest.mark.parametrize("is_quoted", [False, True])
@pytest.mark.parametrize("step", [1, -1])
def test_tab_separated_captions_keep_their_quotes(tmp_path, is_quoted, step):
    rng = random.Random(0)
    for _ in range(40):
        captions = rng.choices(CAPTIONS + ["two\nlines", "a\ttab"] * is_quoted, k=4)
        rows = [("caption", "path"), *((text, f"{n}.jpg") for n, text in enumerate(captions))]
        rows = [row[::step] for row in rows]
        if is_quoted:
            csv.writer(text := io.StringIO(), delimiter="\t").writerows(rows)
        content = text.getvalue() if is_quoted else "\n".join(map("\t".join, rows))
        found, _ = read(put(tmp_path / "t.tsv", content), keep_columns="caption")
        assert [row.meta["caption"] for row in found] == captions
