"""Label files as public datasets lay them out: each gives its right values, or says what to do."""

import json

import numpy as np
import pytest

from beam_tfrec import DataError, UsageError, open_dataset
from beam_tfrec.dataset_format.metadata import open_version
from tests.manifest.test_manifests import batches, rows_of
from tests.support.data import IN_PROCESS, build, command, noise, put, records, rejects


@pytest.fixture
def read(tmp_path):
    def read(content, field="label", **options):
        return [row.get(field) for row in rows_of(put(tmp_path / "m", content), **options)]

    return read


def findings_of(*manifests, **options):
    return [it for batch in batches(*manifests, **options) for it in batch.notes.findings]


def draw(folder, *names):
    for number, name in enumerate(names):
        put(folder / name, noise(number))


ATTRIBUTES = "3\nHat Glasses Smiling \n1.jpg -1  1  1\n2.jpg  1 -1 -1\n3.jpg -1 -1  1\n"
LABELS = {
    "a header one name short": (ATTRIBUTES, {"label_column": "Smiling"}, [1, -1, 1]),
    "the same by its delimiter": (
        ATTRIBUTES,
        {"label_column": "Smiling", "delimiter": " "},
        [1, -1, 1],
    ),
    "the same with commas": (
        "Hat,Smiling\na.jpg,0,1\nb.jpg,1,0\n",
        {"label_column": "Smiling"},
        [1, 0],
    ),
    "row names from R": ('"path" "label"\n"1" "a b.jpg" "x"\n"2" "c.jpg" "y"\n', {}, ["x", "y"]),
    "aligned columns": (
        "file\t \tclass   age\na.jpg   x  3\nb.jpg\ty 4\n".replace("\t", " "),
        {},
        ["x", "y"],
    ),
    "labels with spaces": ("a.jpg big cat\nb.jpg small dog\n", {}, ["big cat", "small dog"]),
    "a name that ends in id": ("file,covid\na.png,1\nb.png,0\n", {"label_column": "covid"}, [1, 0]),
    "an id and no label": ("file,PatientID\na.png,1\nb.png,1\n", {}, [None, None]),
    "one-hot": (
        "f,tin,cork\na.jpg,0,1.0\nb.jpg,1.00E+00,0.00\nc.jpg,0,0\n",
        {"one_hot_columns": "tin..cork"},
        ["cork", "tin", None],
    ),
    "multi-hot": (
        ATTRIBUTES,
        {"one_hot_columns": "*", "multi_label": True},
        [["Glasses", "Smiling"], ["Hat"], ["Smiling"]],
    ),
    "a pattern in the path": (
        "t/cat.1.jpg\nt/dog.2.jpg\n",
        {"label_pattern": r"^([a-z]+)\."},
        ["cat", "dog"],
    ),
    "a pattern in the label": ("a.jpg,n01-pug\n", {"label_pattern": "-(.*)"}, ["pug"]),
    "labels by line": ("cat\ndog\n", {"path_template": "{line:03d}.jpg"}, ["cat", "dog"]),
    "a name with a space": (
        "f,labels\na.jpg,Spot\nb.jpg,No Finding\n",
        {"multi_label": True},
        [["Spot"], ["No Finding"]],
    ),
    "tags with spaces": (
        "f,labels\na.jpg,Haze\nb.jpg,Haze Road\n",
        {"multi_label": True},
        [["Haze"], ["Haze", "Road"]],
    ),
}


@pytest.mark.parametrize("case", LABELS)
def test_the_right_labels(read, case):
    content, options, expected = LABELS[case]
    assert read(content, **options) == expected


QUESTIONS = {
    "attributes": (ATTRIBUTES, {}, '"Smiling". Name the label .*--one-hot-columns Hat..Smiling'),
    "covid": ("filename,covid\na.png,1\nb.png,0\n", {}, '"covid". Name the label'),
    "several numbers": ("a.jpg 1 20\nb.jpg 0 31\n", {}, "--label-column 3"),
    "row numbers": ("0,a.jpg\n1,b.jpg\n2,c.jpg\n", {}, "looks like a row number"),
    "a second image": ("a.jpg,m/a.png\n", {"path_column": 1}, "--mask-column 2"),
    "a comma in every last cell": ("photo,label\na.jpg,dog,big\nb.jpg,cat,big\n", {}, "3 cells"),
    "ids with no header": ("2031_12\n2031_17\n", {"header": False}, r"'\{1\}.jpg'"),
    "no image at all": ("label,pixels\n0,1 2\n", {"path_column": "none"}, "--image-shape"),
    "several hot": ("f,a,b\nx.jpg,1,1\n", {"one_hot_columns": "a,b"}, ":2: .*--multi-label"),
    "labels as a list": ("f,a,b\nx.jpg,1,0\n", {"label_column": "a,b"}, "--one-hot-columns a,b"),
}


@pytest.mark.parametrize("case", QUESTIONS)
def test_what_is_unclear_is_asked(read, case):
    content, options, message = QUESTIONS[case]
    with pytest.raises(UsageError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("column", "cell", "option"),
    [
        ("mask", "masks/a.png", "--mask-column mask"),
        ("caption", "A dog.", "--keep-columns caption"),
        ("captions", ["A dog."], "--keep-columns captions"),
        ("depth", "depth/a.png", "--path-column"),
        ("category", "x", "--label-column category"),
    ],
)
def test_a_column_that_is_surely_wanted_gets_a_finding(tmp_path, column, cell, option):
    rows = [{"image": f"{i}.png", "label": i, column: cell} for i in range(2)]
    manifest = put(tmp_path / "m", "".join(f"{json.dumps(row)}\n" for row in rows))
    (finding,) = findings_of(manifest)
    assert (finding.code, finding.examples, option in finding.message) == (
        "unused_data",
        [column],
        True,
    )
    assert findings_of(manifest, ignore_columns=column) == []


def test_ordinary_columns_get_no_finding(tmp_path):
    content = ",id,path,file_name,label,class_name,width,url,mask\n"
    content += "".join(
        f"{i},{i},d/{i}.jpg,{i}.jpg,{i % 2},{'ab'[i % 2]},9,h/x.jpg,1\n" for i in range(4)
    )
    (first, _) = batches(put(tmp_path / "m", content))
    assert first.notes.findings == []
    assert first.notes.stored_columns == {"path": "path", "label": "label"}
    assert first.notes.unused_columns == {"id", "file_name", "class_name", "width", "url", "mask"}


def test_vertex_ai_rows(tmp_path):
    row = {
        "imageGcsUri": "gs://b/a.jpg",
        "classificationAnnotation": {"displayName": "daisy"},
        "dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": "test"},
    }
    (found,) = rows_of(put(tmp_path / "m", json.dumps(row)))
    assert (found["path"], found["label"], found["split"]) == ("gs://b/a.jpg", "daisy", "test")


def test_templates_prefixes_and_several_columns(read, tmp_path):
    templates = {"path_template": "J/{1}.jpg", "mask_template": "S/{1}.png"}
    assert read("2031_12\n2031_17\n", "mask_path", **templates)[1] == f"{tmp_path}/S/2031_17.png"
    for prefix, key in ((r"D:\run\IMG=", "c.jpg"), (["C:=x", "D:/run=in"], "in/IMG/c.jpg")):
        assert read(r"D:\run\IMG\c.jpg,0.5", "key", replace_prefix=prefix) == [key]
    table = "path,label,site,patient\na.png,0,A,1\nb.png,0,B,1\n"
    assert read(table, "split_by", split_by="site,patient") == ["A, 1", "B, 1"]


def test_two_images_in_a_row_are_views(tmp_path, out):
    draw(tmp_path, "a.png", "b.png", "c.png")
    manifest = put(tmp_path / "m.csv", "after,before,text\nb.png,a.png,hat\nc.png,a.png,blue\n")
    build(manifest, out, path_column="before,after", keep_columns="text")
    record = records(out)["a.png,c.png"]
    assert (record["meta/text"], np.array_equal(record["views"], [noise(0), noise(2)])) == (
        "blue",
        True,
    )


@pytest.mark.parametrize(
    "table", ["label,pixels\n3,0 1 2 3 4 250\n", "label,a,b,c,d,e,f\n3,0,1,2,3,4,250\n"]
)
def test_pixels_in_the_table(tmp_path, out, table):
    build(put(tmp_path / "m.csv", table), out, image_shape="2x3", channels="gray")
    (record,) = records(out).values()
    assert (record["image"][:, :, 0].tolist(), record["image"].dtype) == (
        [[0, 1, 2], [3, 4, 250]],
        "uint8",
    )
    assert record.keys() == {"key", "image", "label"}


def test_rows_that_share_a_key(tmp_path, out):
    draw(tmp_path, "a.png", "b.png")
    table = "path,label,who\na.png,cat,x\na.png,{},y\na.png,cat,x\nb.png,cat,z\n"
    report = build(put(tmp_path / "m.csv", table.format("cat")), out, dry_run=True)
    assert [(it.code, it.count, it.examples) for it in report.findings] == [
        ("unused_data", 1, ["a.png"])
    ]
    with pytest.raises(DataError, match="--duplicates merge makes one record"):
        build(manifest := put(tmp_path / "m.csv", table.format("dog")), out)
    report = build(manifest, out, duplicates="merge", keep_columns="who")
    assert (report.written, report.duplicates, report.records, report.findings) == (3, 1, 2, [])
    found = {key: (it["label_text"], it["meta/who"]) for key, it in records(out).items()}
    assert found == {"a.png": (["cat", "dog"], ["x", "y"]), "b.png": (["cat"], ["z"])}


def test_findings_are_kept_and_can_refuse(tmp_path, out):
    draw(tmp_path, *(f"{i}.png" for i in range(9)))
    manifest = put(tmp_path / "m.txt", "".join(f"{i}.png {100 + i}\n" for i in range(9)))
    done = command(
        "build", manifest, "--output", out, "--labels=a.csv", "--fail-on=all", "--json", *IN_PROCESS
    )
    assert [it["code"] for it in json.loads(done.stdout)["findings"]] == [
        "ignored_option",
        "suspect_labels",
    ]
    assert (done.returncode, (out / "CURRENT").exists()) == (1, False)
    report = build(manifest, out, fail_on="unused_data")
    assert report.findings == open_version(out).metadata.findings
    assert report.warnings == [report.findings[0].message]
    assert build(manifest, out, label_type="int").findings == []


def test_joins_of_tables_with_no_header(tmp_path, out):
    draw(tmp_path, "birds/a.png", "birds/b.png", "birds/c.png")
    tables = {
        "images": "1 birds/a.png\n2 birds/b.png\n3 birds/c.png\n",
        "labels": "3 2\n1 1\n2 2\n",
        "classes": "1 Auklet\n2 Wren\n",
        "parts": "1 train\n2 test\n3 train\n",
    }
    first, *others = (put(tmp_path / f"{name}.txt", text) for name, text in tables.items())
    report = build(
        first, out, join=others, join_on=["1", "labels.2=1", "1"], label_column="classes.2"
    )
    found = {
        it["key"]: (name, it["label_text"])
        for name in report.splits
        for it in open_dataset(out).split(name)
    }
    assert found == {
        "birds/a.png": ("train", "Auklet"),
        "birds/b.png": ("test", "Wren"),
        "birds/c.png": ("train", "Wren"),
    }


def test_a_join_never_guesses(tmp_path, out):
    draw(tmp_path / "in", "a.png", "b.png", "c.png", "d.png")
    table = put(tmp_path / "t.csv", "id;label\na;cat\na;cat\nb;cat\nb;dog\nd;dog\nx;cat\ny;cat\n")
    words = ["build", tmp_path / "in", "--output", out, "--join", table, "--join-on", "stem=id"]
    assert command(*words, *IN_PROCESS).returncode == 1
    report = build(tmp_path / "in", out, join=table, join_on="stem=id", max_rejects=2)
    assert {it["key"]: it["reason"] for it in rejects(report)} == {
        "b.png": "several_partners",
        "c.png": "no_partner",
    }
    assert [(it.code, it.count, it.examples) for it in report.findings] == [
        ("unused_data", 2, ["x", "y"])
    ]
    assert {key: it["label_text"] for key, it in records(out).items()} == {
        "a.png": "cat",
        "d.png": "dog",
    }
    merged = build(
        tmp_path / "in",
        tmp_path / "merged",
        join=table,
        join_on="stem=id",
        max_rejects=1,
        duplicates="merge",
    )
    assert (merged.records, records(tmp_path / "merged")["b.png"]["label_text"]) == (
        3,
        ["cat", "dog"],
    )


def test_a_join_across_many_buckets(tmp_path, out):
    draw(tmp_path, "a.png")
    left = put(tmp_path / "l.csv", "key,path\n" + "".join(f"k{i},a.png\n" for i in range(4000)))
    right = put(
        tmp_path / "r.jsonl",
        "".join(f'{{"key":"k{i}","label":{i % 7}}}\n' for i in range(4000)[::-1]),
    )
    build(left, out, join=right, join_on="key")
    assert {key: it["label"] for key, it in records(out).items()} == {
        f"k{i}": i % 7 for i in range(4000)
    }


@pytest.mark.parametrize(
    ("image", "mask", "split"),
    [
        ("images/{}.jpg", "masks/{}.png", None),
        ("val/imgs/{}.png", "val/labels/{}_mask.png", "val"),
        ("images/training/{}.jpg", "annotations/training/{}.png", "training"),
    ],
)
def test_parallel_folders_are_paired_by_stem(tmp_path, image, mask, split):
    draw(tmp_path, *(form.format(stem) for form in (image, mask) for stem in "ab"))
    found = [(it["key"], it["mask_path"], it["label"], it["split"]) for it in rows_of(tmp_path)]
    assert found == [
        (image.format(it), f"{tmp_path}/{mask.format(it)}", None, split) for it in "ab"
    ]
    assert findings_of(tmp_path) == []
    draw(tmp_path, image.format("c"), mask.format("d"))
    assert [it.examples for it in findings_of(tmp_path)] == [
        [mask.format("d")],
        [image.format("c")],
    ]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["images/cat/a.jpg", "images/dog/a.jpg"], [(None, "cat"), (None, "dog")]),
        (["data/test/cat/a.jpg", "data/train/cat/a.jpg"], [("test", "cat"), ("train", "cat")]),
        (["mask/a.jpg", "no_mask/a.jpg"], [(None, "mask"), (None, "no_mask")]),
    ],
)
def test_the_folders_of_a_layout_are_not_classes(tmp_path, files, expected):
    for name in files:
        put(tmp_path / name, b"x")
    assert [(it["split"], it["label"]) for it in rows_of(tmp_path)] == expected
    assert findings_of(tmp_path) == []


@pytest.mark.parametrize("folder", ["train", "train/images", "data/train", "train/part1"])
def test_metadata_speaks_for_its_folder_at_any_usual_depth(tmp_path, folder):
    put(tmp_path / folder / "metadata.csv", "file_name,label\na.jpg,cat\n")
    put(tmp_path / folder / "a.jpg", b"x")
    assert [(it["key"], it["split"], it["label"]) for it in rows_of(tmp_path)] == [
        (f"{folder}/a.jpg", "train", "cat")
    ]
