import gzip
import json
import os
import random

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from beam_tfrec import UsageError
from beam_tfrec.manifest import text
from beam_tfrec.manifest.arguments import parse_argument
from beam_tfrec.manifest.find import find, scan
from beam_tfrec.model.plain import plain_row
from beam_tfrec.options import Options
from tests.support.data import encoded, noise, put

CLEAN = "path,label\na.jpg,cat\nmy dir/é b.png,NA\nc[1].jpg,None\n"
ROWS = [("a.jpg", "cat"), ("my dir/é b.png", "NA"), ("c[1].jpg", "None")]
OBJECTS = [{"file_name": path, "label": label} for path, label in ROWS]


def batches(*manifests, **keywords):
    options = Options.parse(keywords)
    found = find(list(map(parse_argument, manifests)), options)
    return [batch for one in found for part in scan(one, options) for batch in part.parse(options)]


def rows_of(*manifests, **options):
    return [plain_row(row) for batch in batches(*manifests, **options) for row in batch.rows]


@pytest.fixture
def read(tmp_path):
    def read(content, *fields, **options):
        rows = rows_of(put(tmp_path / "manifest", content), **options)
        return [row[fields[0]] if len(fields) == 1 else (row["key"], row["label"]) for row in rows]

    return read


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "gzip": gzip.compress(CLEAN.encode()),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "titles": "Images\nExported on 3 May, by the lab\n\n" + CLEAN,
    "padded titles": "Images,\n,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,\n  \n"),
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "leading column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "header case": CLEAN.replace("path,label", " Image Path , LABEL "),
    "unknown path name": CLEAN.replace("path,", "photo,"),
    "commented header": "# " + CLEAN,
    "no header": CLEAN.partition("\n")[2],
    "label first": "".join(f"{label},{path}\n" for path, label in ROWS),
    "pandas index": ",path,label\n" + "".join(f"{i},{p},{c}\n" for i, (p, c) in enumerate(ROWS)),
    "pandas with no names": ",0,1\n" + "".join(f"{i},{p},{c}\n" for i, (p, c) in enumerate(ROWS)),
    "index and no header": "".join(f"{i},{p},{c}\n" for i, (p, c) in enumerate(ROWS)),
    "quoted and padded": "path,label\n" + "".join(f'"{p}" , "{c}" \n' for p, c in ROWS),
    "quoted newlines": "path,note,label\n" + "".join(f'{p},"a, b\nc ""d""",{c}\n' for p, c in ROWS),
    "joined with cat": CLEAN.replace("c[1]", "\ufeffpath,label\nc[1]"),
    "backslashes": CLEAN.replace("/", "\\").replace("a.jpg", ".\\a.jpg"),
    "caffe": "".join(f"{path} {label}\n" for path, label in ROWS),
    "json lines": "\n\n".join(map(json.dumps, OBJECTS)),
    "json array": json.dumps(OBJECTS, indent=2),
    "json array gzip": gzip.compress(json.dumps(OBJECTS).encode("utf-16")),
}


@pytest.mark.parametrize("case", SAME)
def test_an_ordinary_file_reads_like_a_clean_one(read, case):
    assert read(SAME[case]) == ROWS


REFUSED = {
    "stray quote": ('path,label\na.jpg,cat\n"b.jpg,dog\nc.jpg,cat\n', ":3: a quote"),
    "stray quote in the first row": ('path,label\n"a.jpg,cat\nb.jpg,dog\n', ":2: a quote"),
    "two stray quotes": ('path,label\na.jpg,"cat\nb.jpg,dog"\nc.jpg,cat\n', ":2: a quote"),
    "cut gzip": (gzip.compress(CLEAN.encode() * 99)[:-12], "gzip file is truncated"),
    "unquoted comma": ("path,label\na.jpg,cat\nb.jpg,dog,big\n", ":3: the row has 3 cells"),
    "cut row": ("path,label\na.jpg,cat\nb.j", ":3: the row has 1 of"),
    "two path columns": ("left,right,label\na.jpg,b.jpg,1\n", "--path-column"),
    "two label columns": ("path,class,category\na.jpg,1,2\n", "--label-column"),
    "twice one name": ("path,label,label\na.jpg,1,2\n", "both called"),
    "unknown label name": ("path,breed\na.jpg,pug\n", "--label-column"),
    "unknown split name": ("path,label,part\na.jpg,pug,test\n", "--split-column"),
    "no header and two labels": ("a.jpg,1,x\nb.jpg,2,y\n", "--label-column 3"),
    "bare ids": ("id,label\n1,2\n", "--path-template"),
    "another script": (
        "path,label\na.jpg,猫と犬、鳥\n".encode("sjis"),
        ":2: .*--manifest-encoding",
    ),
    "another encoding further down": (
        (CLEAN + "a.jpg,x\n" * 150_000).encode() + "é.jpg,x\n".encode("cp1252"),
        ":150005: .*--manifest-encoding",
    ),
    "split as a path": ("path,split\na.jpg,../x\n", ':2: "../x" cannot name a split'),
    "comma in a label": ('path,label\na.jpg,"1,5"\n', ":2: .*--label-type float, --multi-label"),
    "thousands": ("path\tlabel\na.jpg\t1,234\n", ":2: .*may mean 1234 or 1.234"),
    "several labels": ('{"path": "a.jpg", "label": [1, 2]}', ":1: .*--multi-label"),
    "bad json line": ('{"path": "a.jpg"}\n{"path": "b.jpg"\n', ":2: this is not valid JSON"),
    "a remark before json": ('# made on Monday\n{"path": "a.jpg"}', ":1: this is not valid JSON"),
    "cut json array": (json.dumps(OBJECTS, indent=1)[:-2], ":13: .*cut short"),
    "deep json": ('{"path": "a.jpg", "x": ' + "[" * 100_000, "nested deeper"),
    "long line": ("path\n" + "a" * 17_000_000, ":2: the line is longer"),
    "an image": (encoded(noise(0)), "this is an image"),
    "binary": (bytes(range(256)), "--binary-record"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_an_ambiguous_file_names_its_cause(read, case):
    content, message = REFUSED[case]
    with pytest.raises(UsageError, match=message):
        read(content)


def test_options_settle_ambiguity(read):
    assert read(REFUSED["another script"][0], "label", manifest_encoding="sjis") == ["猫と犬、鳥"]
    assert read(REFUSED["no header and two labels"][0], "label", label_column=3) == ["x", "y"]
    assert read(REFUSED["comma in a label"][0], "label", label_type="float") == [1.5]
    assert read(REFUSED["unknown label name"][0], "label", label_column="none") == [None]
    with pytest.raises(UsageError, match='Did you mean "label"'):
        read(CLEAN, label_column="lable")


def test_numbers_in_labels(read):
    assert read("path,label\na.jpg,3.0\nb.jpg,-2\nc.jpg,1.0e+00\nd.jpg,\n", "label") == [
        3,
        -2,
        1,
        None,
    ]
    assert read("path;label\na.jpg;0,5\nb.jpg;1.234,5\n", "label") == [0.5, 1234.5]
    assert read("path,label\na.jpg,1.10\n", "label", label_type="text") == ["1.10"]


@pytest.mark.parametrize(
    "content",
    [
        "patient,id,label\np1,000123,1\np2,1e5,0\n",
        '{"patient":"p1","id":"000123"}\n{"patient":"p2","id":1e5}',
    ],
)
def test_ids_stay_text(read, content):
    assert read(content, "key", path_template="{patient}/{id}.png") == [
        "p1/000123.png",
        "p2/1e5.png",
    ]
    assert read(content, "key", path_template="{id}.png", key_column="id") == ["000123", "1e5"]


@pytest.mark.parametrize("header", ["", "split,image_uri,label\n"])
def test_automl_tables(tmp_path, header):
    splits = ["TRAIN", "VALIDATION", "TEST", "UNASSIGNED", "DISCARD"]
    content = header + "".join(f"{split},gs://b/{i}.jpg,cat\n" for i, split in enumerate(splits))
    batch = batches(put(tmp_path / "m.csv", content))[-1]
    assert [row.split for row in batch.rows] == ["train", "validation", "test", None]
    assert (batch.notes.skipped, batch.rows[0].key, batch.rows[0].label) == (
        1,
        "gs://b/0.jpg",
        "cat",
    )


def test_lists_of_paths_may_hold_commas(read):
    assert read("a, b.jpg\nc.jpg\nd e.jpg\n", "key") == ["a, b.jpg", "c.jpg", "d e.jpg"]
    assert read("my dir/a, b.jpg 3\nc.jpg 4\n") == [("my dir/a, b.jpg", 3), ("c.jpg", 4)]


def test_a_first_row_with_an_odd_path_is_not_a_header(read):
    assert read("images/first,cat\nb.jpg,dog\n") == [("images/first", "cat"), ("b.jpg", "dog")]


@pytest.mark.parametrize(
    "cell", ["a b", "a;b", "a|b", '"a, b"', "\"['a', 'b']\"", '"[""a"",""b""]"']
)
def test_several_labels(read, cell):
    assert read(f"path,labels\nx.jpg,{cell}\ny.jpg,\n", "label", multi_label=True) == [
        ["a", "b"],
        [],
    ]


def test_several_labels_in_columns_of_their_own(read):
    content = "TRAIN,x.jpg,big cat,b\nTEST,y.jpg,c\n"
    assert read(content, "label", multi_label=True) == [["big cat", "b"], ["c"]]


def test_kept_columns_have_types_and_a_blank_is_not_zero(read, tmp_path):
    def kept_of(content, columns):
        found = batches(put(tmp_path / "manifest", content), keep_columns=columns)
        return [row.meta for batch in found for row in batch.rows]

    content = 'path,id,age,box\na.jpg,007,0,"[1, 2.5]"\nb.jpg,,,\n'
    kept = kept_of(content, "id,age:int,box:float")
    assert kept == [{"id": "007", "age": 0, "box": [1.0, 2.5]}, {}]
    with pytest.raises(UsageError, match=r':2: column "box"'):
        read(content, keep_columns="box:int")
    content = '{"path":"a.jpg","n":1,"v":[0.5],"s":"1"}\n{"path":"b.jpg","n":null}'
    assert kept_of(content, "n,v,s") == [{"n": 1, "v": [0.5], "s": "1"}, {}]


def test_paths_are_relative_to_the_manifest(tmp_path, monkeypatch):
    put(tmp_path / "in[1]/m.csv", f"path\n../x/a.jpg\nfile://{tmp_path}/in%5B1%5D/b%20c.jpg\n")
    monkeypatch.chdir(tmp_path)
    assert [(row["key"], row["path"]) for row in rows_of("in[1]/m.csv")] == [
        ("../x/a.jpg", f"{tmp_path}/x/a.jpg"),
        ("b c.jpg", f"{tmp_path}/in[1]/b c.jpg"),
    ]


def test_manifests_named_like_splits_are_not_merged(tmp_path):
    train, test = put(tmp_path / "train.csv", CLEAN), put(tmp_path / "test.csv", "path\nz.jpg\n")
    with pytest.raises(UsageError, match=f"test={test} train={train}"):
        rows_of(tmp_path / "*.csv")
    rows = rows_of(f"Train={train}", f"test={test}", label_column="label")
    assert [(row["split"], row["label"]) for row in rows[2:]] == [("train", "None"), ("test", None)]
    with pytest.raises(UsageError, match="cannot name a split"):
        rows_of(f"a/b={train}")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_parts_end_between_records_and_know_their_lines(tmp_path, monkeypatch, newline):
    monkeypatch.setattr(text, "BLOCK_BYTES", 101)
    lines = ["path,note,label", *(f'{i}.jpg,"é{newline}{"x" * (i % 150)}",{i}' for i in range(400))]
    found = batches(put(tmp_path / "m", newline.join(lines)))
    assert len(found) > 50
    assert [(row.label, row.origin.line) for it in found for row in it.rows] == [
        (i, 2 + 2 * i) for i in range(400)
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_block_of_short_lines_is_shared_out(tmp_path, monkeypatch, newline):
    monkeypatch.setattr("beam_tfrec.manifest.tables.formats.delimited.CHUNK_ROWS", 150)
    lines = ["path,label", *(f"{i}.jpg,{i}" for i in range(400))]
    found = [it.rows for it in batches(put(tmp_path / "m", newline.join(lines))) if it.rows]
    assert len(found) >= 3 and max(map(len, found)) <= 150
    assert [(row.label, row.origin.line) for rows in found for row in rows] == [
        (i, 2 + i) for i in range(400)
    ]


def test_a_late_accent_decides_the_encoding(read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    assert read(("path,label\n" + "a.jpg,x\n" * 99 + "b.jpg,café\n").encode("cp1252"))[-1] == (
        "b.jpg",
        "café",
    )


@pytest.mark.parametrize("word", ["é", "Größe", "€5", "it’s", "°C", "Žižek", "猫", "кошка", "😀"])  # noqa: RUF001
@pytest.mark.parametrize("rows", [1, 300])
def test_words_survive_every_encoding_that_is_read_unaided(read, word, rows):
    content = "path,label\n" + "".join(f"{i}.jpg,{word}\n" for i in range(rows))
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        if content.encode(encoding, "replace").decode(encoding) == content:
            assert read(content.encode(encoding), "label") == [word] * rows, encoding


def test_a_block_may_end_inside_a_character(read, monkeypatch):
    for size in range(40, 80, 4):
        monkeypatch.setattr(text, "BLOCK_BYTES", size)
        assert read("path,label\n" + "a.jpg,ねこ\n" * 40, "label") == ["ねこ"] * 40


def test_rows_on_one_line_have_their_own_places_and_keys(tmp_path):
    manifest = put(tmp_path / "m.json", json.dumps([{"f": i, "label": i} for i in range(2500)]))
    rows = rows_of(manifest, feature_columns="f")
    assert [row["label"] for row in sorted(rows, key=lambda row: row["position"])] == [*range(2500)]
    assert len({row["position"] for row in rows}) == len({row["key"] for row in rows}) == 2500
    assert [row["key"] for row in rows[:2]] == ["m.json:1", "m.json:1#2"]


def test_json_arrays_stream_across_blocks(read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 7)
    assert read(
        json.dumps([{"path": "é.jpg", "label": 1234567 + i} for i in range(30)]), "label"
    ) == [1234567 + i for i in range(30)]


def test_parquet_is_read_by_row_group(tmp_path):
    table = pyarrow.table({"path": [f"{i}.jpg" for i in range(5)], "label": [1.0, None, 3, 4, 5]})
    pyarrow.parquet.write_table(table, tmp_path / "m", row_group_size=2)
    found = [[(row.origin.line, row.label) for row in it.rows] for it in batches(tmp_path / "m")]
    assert found == [[], [(1, 1), (2, None)], [(3, 3), (4, 4)], [(5, 5)]]
    with pytest.raises(UsageError, match="truncated or damaged"):
        rows_of(put(tmp_path / "cut", (tmp_path / "m").read_bytes()[:-20]))


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this export"])
    sheet = book.create_sheet("data")
    for row in (["Images"], [], ["ID", "Label"], [123, 3.0], ["1e5"]):
        sheet.append(row)
    sheet["A4"].number_format = "000000"
    book.save(path := tmp_path / "m.xlsx")
    rows = rows_of(path, path_template="{id}.png")
    assert [(it["key"], it["label"], it["line"]) for it in rows] == [
        ("000123.png", 3, 4),
        ("1e5.png", None, 5),
    ]
    sheet["B5"] = "=1+1"
    book.save(path)
    with pytest.raises(UsageError, match=r":5: .*formula"):
        rows_of(path, path_template="{id}.png")


def test_class_folders(tmp_path):
    names = [
        "cat/a.JPG",
        "cat/deep/b.png",
        "train/c",
        "cat/.DS_Store",
        "cat/._a.JPG",
        "cat/Thumbs.db",
    ]
    for name in [*(f"in/{name}" for name in names), "elsewhere/d.jpeg"]:
        put(tmp_path / name, b"junk" if "Thumbs" in name else encoded(noise(0)))
    os.symlink(tmp_path / "elsewhere", tmp_path / "in/dog")
    os.symlink(tmp_path / "in/cat", tmp_path / "in/cat/loop")
    found = batches(tmp_path / "in")
    assert [(row.key, row.label, row.split) for it in found for row in it.rows] == [
        ("cat/a.JPG", "cat", None),
        ("cat/deep/b.png", "cat", None),
        ("dog/d.jpeg", "dog", None),
        ("train/c", "train", None),
    ]
    assert sum(batch.notes.passed_over for batch in found) == 3


def test_split_folders(tmp_path):
    for name in ("Train/cat/a.jpg", "val/cat/a.jpg", "test/a.jpg"):
        put(tmp_path / name, b"")
    found = [(row["split"], row["label"]) for row in rows_of(tmp_path)]
    assert found == [("train", "cat"), ("test", None), ("val", "cat")]
    put(tmp_path / "extra/cat/a.jpg", b"")
    with pytest.raises(UsageError, match="looks like a split"):
        rows_of(tmp_path)


def test_a_folders_metadata_speaks_for_it(tmp_path):
    put(tmp_path / "train/metadata.jsonl", '{"file_name": "a.jpg", "label": "x"}')
    put(tmp_path / "test/b.jpg", b"")
    found = [(row["key"], row["split"], row["label"]) for row in rows_of(tmp_path)]
    assert sorted(found) == [("test/b.jpg", "test", None), ("train/a.jpg", "train", "x")]


@pytest.mark.parametrize("case", SAME)
def test_fuzzed_manifests_are_read_or_refused(read, case):
    rng = random.Random(case)
    original = SAME[case] if isinstance(SAME[case], bytes) else SAME[case].encode()
    for _ in range(40):
        data = bytearray(original)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 1, 9])] = bytes(
                rng.choices(b'",;\t\n\r{}[]\\ 0.\xff\0', k=rng.randint(0, 2))
            )
        try:
            assert all(read(bytes(data), "key", multi_label=rng.random() < 0.3))
        except UsageError as error:
            assert "manifest" in str(error)


def test_long_cells_are_read_whole(read):
    labels = list(range(2000))
    assert read(f"a.jpg {' '.join(map(str, labels))}\n", "label", multi_label=True) == [labels]
    # A pattern that backtracks would take hours over this.
    assert read(f"path,label\na.jpg,{'9' * 500_000}x\n", "label") == ["9" * 500_000 + "x"]
