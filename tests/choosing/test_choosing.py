"""Rows and classes are chosen before any image is read, and no choice moves a row."""

import json
import shutil
from collections import Counter

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_tfrec
from beam_tfrec import DataError, UsageError, open_dataset
from beam_tfrec.building.choose import limits
from beam_tfrec.building.choose.conditions import CellTest
from beam_tfrec.building.choose.limits import Kind, KindCounts
from beam_tfrec.building.plan import key_ranges
from beam_tfrec.building.write import row_files
from beam_tfrec.fields.class_map import class_map
from beam_tfrec.options import Options
from beam_tfrec.options.choices import condition
from beam_tfrec.transforms import ReadDataset, WriteDataset
from tests.support.data import (
    IN_PROCESS,
    build,
    command,
    digests,
    encoded,
    noise,
    put,
    records,
    smooth,
    validate,
    write_csv,
)
from tests.support.pipelines import pipeline

CLASSES = ["cat"] * 5 + ["dog"] * 3 + ["dgo", "fox"]
SPLITS = {"splits": "train=0.7,test=0.3"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("pets"), []
    for i in range(60):
        put(folder / (name := f"{CLASSES[i % 10]}/{i}.png"), noise(i))
        rows.append({"path": name, "species": CLASSES[i % 10], "age": i or "", "site": "ab"[i % 2]})
    return write_csv(folder / "m.csv", rows)


@pytest.fixture
def read(monkeypatch):
    names, fetch = [], row_files.fetch
    monkeypatch.setattr(
        row_files, "fetch", lambda it, *rest: names.append(it.images[0].path) or fetch(it, *rest)
    )
    return names


def holds(parsed, texts):
    return CellTest(parsed).holds(texts)


def chosen(table, out, **options):
    return build(table, out, label_column="species", **options)


def splits_of(out):
    return {key: split for split in open_dataset(out).splits for key in records(out, split)}


def numbers(keys):
    return sorted({int(key.rpartition("/")[2].partition(".")[0]) for key in keys})


@pytest.mark.parametrize(
    ("spelled", "met", "unmet"),
    [
        ("age>=9", ["9", "10", "1e2"], ["8.5", "", "NA"]),
        ("age = 1", ["1", "1.0"], ["10", "", "one", "01", "1.00", "1e0"]),
        ("ver=1.10,007", ["1.10", "007"], ["1.1", "7", "7.0"]),
        ("age=18.0", ["18", "18.0"], ["018"]),
        ("site!=a, b", ["c", ""], ["a", "b"]),
        ('name="Smith, J",x', ["Smith, J", "x"], ["Smith"]),
        ("day<2024-03", ["2024-02-29"], ["2024-11-01", ""]),
        ("ok==TRUE", ["true", "True"], ["false"]),
        ("note=", [""], ["x"]),
        ("id=9007199254740993", ["9007199254740993"], ["9007199254740992"]),
    ],
)
def test_what_a_condition_means(spelled, met, unmet):
    assert [it for it in met + unmet if holds(condition(spelled), [it])] == met


@pytest.mark.parametrize("seed", range(3))
def test_any_text_is_a_condition_or_a_reason(seed):
    draw = np.random.default_rng(seed)
    for _ in range(500):
        try:
            parsed = condition("".join(draw.choice(list("a1 =!<>,\"'e.\n"), draw.integers(8))))
            assert parsed.column and holds(parsed, ["1e999999999", "a"]) in (True, False)
        except ValueError:
            continue


def test_where_reads_only_the_rows_that_it_keeps(table, out, read):
    report = chosen(table, out, where=["label=cat,fox", "age<25", "site!=b"])
    assert numbers(records(out)) == numbers(read) == [2, 4, 10, 12, 14, 20, 22, 24]
    assert (report.rows, report.skipped, report.skip_reasons) == (60, 52, {"where": 52})
    assert open_dataset(out).classes == ["cat", "dgo", "dog", "fox"] and validate(out).ok
    read.clear()
    report = chosen(
        table, out, where=["label=cat,fox", "age<25"], num_shards=1, image_encoding="raw"
    )
    assert (report.reused, report.decoded) == (8, 8) and numbers(read) == [
        1,
        3,
        9,
        11,
        13,
        19,
        21,
        23,
    ]


def test_where_takes_the_columns_of_a_join_a_layout_a_folder_and_a_dataset(table, tmp_path):
    folder = shutil.copytree(table.parent, tmp_path / "in", ignore=shutil.ignore_patterns("*.csv"))
    scores = write_csv(tmp_path / "s.csv", [{"stem": i, "score": i % 7} for i in range(60)])
    chosen(table, tmp_path / "all", keep_columns="age")
    cases = [
        (folder, {"join": scores, "join_on": "stem", "where": "score>5"}, list(range(6, 60, 7))),
        (folder, {"layout": "{label}/{n}.png", "where": "n<3"}, [0, 1, 2]),
        (folder, {"where": ["folder=fox", "stem!=9,19,29"]}, [39, 49, 59]),
        (folder, {"where": "path=cat/1.png"}, [1]),
        (tmp_path / "all", {"where": ["age>50", "label=dog"]}, [55, 56, 57]),
    ]
    for number, (source, options, expected) in enumerate(cases):
        build(source, tmp_path / str(number), **options)
        assert numbers(records(tmp_path / str(number))) == expected


@pytest.mark.parametrize("stratify", [False, True])
def test_no_choice_moves_a_row_even_in_a_new_folder(table, tmp_path, stratify, read):
    options = SPLITS | {"stratify": stratify}
    chosen(table, tmp_path / "all", **options)
    everyone = splits_of(tmp_path / "all")
    choices = [
        {"where": ["age>17", "label!=fox"]},
        {"where": "split=test"},
        {"exclude": put(tmp_path / "keys.txt", "\n".join(list(everyone)[::3]))},
        {"map_classes": put(tmp_path / "map.csv", "dgo,dog\nfox,dog\ncat,\n")},
        {"max_per_class": 2, "sample": 5},
    ]
    for number, choice in enumerate(choices):
        read.clear()
        report = chosen(table, tmp_path / str(number), **options, **choice)
        found = splits_of(tmp_path / str(number))
        assert found.items() < everyone.items() and numbers(read) == numbers(found)
        assert report.skipped == sum(report.skip_reasons.values()) == 60 - len(found)


def test_limits_hold_in_each_split_whatever_the_buckets_and_grow_by_adding(
    table, tmp_path, out, monkeypatch
):
    everyone = chosen(table, tmp_path / "all", **SPLITS)
    report = chosen(table, out, max_per_class=3, **SPLITS)
    assert report.split_classes == {
        split: {name: min(n, 3) for name, n in of.items()}
        for split, of in everyone.split_classes.items()
    }
    more = chosen(table, out, max_per_class=4, **SPLITS)
    assert (more.removed, more.reused, more.decoded) == (0, report.records, more.added)
    assert chosen(table, out, sample=4, **SPLITS).splits == {"test": 4, "train": 4}
    halves = chosen(table, out, sample="50%", **SPLITS)
    assert halves.splits == {split: -(-n // 2) for split, n in everyone.splits.items()}
    monkeypatch.setattr(key_ranges, "ROWS_IN_A_KEY_RANGE", 7)
    chosen(table, tmp_path / "buckets", sample="50%", **SPLITS)
    assert digests(out) == digests(tmp_path / "buckets")


def test_a_row_counts_for_all_its_classes_and_rare_ones_choose_first():
    rows = {("person",): 50, ("kite", "person"): 2, ("car", "person"): 9, ("car",): 1}
    counts = KindCounts({0: Counter({Kind("train", it): n for it, n in rows.items()})})
    (quota,) = limits.quotas(counts, Options.parse({"max_per_class": 4}).choices).values()
    assert {it.classes: n for it, n in quota.kinds.items()} == {
        ("kite", "person"): 2,
        ("car",): 1,
        ("car", "person"): 2,
    }


def test_merged_classes_leave_with_force_and_the_splits_stay(table, tmp_path, out):
    options = SPLITS | {"stratify": True}
    chosen(table, out, **options)
    before, options["map_classes"] = splits_of(out), put(tmp_path / "map.csv", "dgo,dog\nfox,\n")
    merged = chosen(table, out, **options)
    assert (merged.classes, merged.decoded) == ({"cat": 30, "dog": 24}, 0)
    assert any("--force=classes" in it.message for it in merged.findings)
    assert chosen(table, out, force="classes", **options).decoded == 0
    assert open_dataset(out).classes == ["cat", "dog"] and splits_of(out).items() < before.items()
    assert chosen(table, out, **options).status == "unchanged"
    build(out, tmp_path / "again", map_classes=put(tmp_path / "more.csv", "cat,pet\ndog,pet"))
    assert open_dataset(tmp_path / "again").classes == ["pet"]


@pytest.mark.parametrize(
    "saved",
    [
        b"caf\xc3\xa9,drink\n1,\n",
        b"\xef\xbb\xbfOld,New\r\n\r\n caf\xc3\xa9 , drink \r\n1,\r\n,\r\n",
        b"caf\xe9;drink;\r1;;",
        b"Original Label,mapped_class_name\ncaf\xc3\xa9,drink\n1,\n",
        b"from;to\ncaf\xc3\xa9;drink\n1;\n",
        '"cafe\u0301"\tdrink\n1\t\n'.encode("utf-16"),
    ],
)
def test_a_map_reads_alike_however_it_was_saved(tmp_path, saved):
    options = Options.parse({"map_classes": put(tmp_path / "map.csv", saved)})
    assert class_map(options).new == {"café": "drink", "1": ""}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "label=catt"}, 'no class "catt". Did you mean "cat"'),
        ({"where": "species!=foxx"}, 'no class "foxx". Did you mean "fox"'),
        ({"where": "agee>3"}, 'no column "agee". Did you mean "age"'),
        ({"where": "split=tets", **SPLITS}, 'no split "tets". Did you mean "test"'),
        ({"where": "site>3"}, 'm.csv:2: --where on "site": "a" is not a number'),
        ({"where": "age>ten"}, 'the number 1, but "ten" is not a number'),
        ({"where": "age>3 and site=a"}, "repeat --where"),
        ({"where": "age"}, "expected COLUMN OP VALUE"),
        (
            {"map_classes": "cat,pet\nfoxes,pet"},
            ':2: there is no class "foxes". Did you mean "fox"',
        ),
        ({"map_classes": "cat,pet\ncat,dog"}, ':2: "cat" is on line 1 too'),
        ({"map_classes": "cat"}, "write its name and a comma"),
        ({"exclude": '{"code": "leak"}'}, ":1: this line is neither a key nor"),
    ],
)
def test_what_does_not_exist_is_an_error_with_a_suggestion(table, tmp_path, out, options, message):
    files = {
        name: put(tmp_path / name, options[name])
        for name in options.keys() & {"map_classes", "exclude"}
    }
    with pytest.raises(UsageError) as raised:
        chosen(table, out, **options | files)
    assert message in str(raised.value)


def test_a_value_or_a_key_that_matches_nothing_is_told(table, tmp_path, out):
    keys = put(tmp_path / "keys.txt", "\ufeffcat/0.png\r\n\r\n1.png")
    report = chosen(table, out, where="site=a,bb", exclude=keys)
    assert report.skip_reasons == {"exclude": 1, "where": 30}
    assert [it.examples for it in report.findings] == [["--where"], ["--exclude"]]
    put(keys, "cat/2.png\ncat/4.png")
    assert chosen(table, out, where="site=a,bb", exclude=keys).skip_reasons["exclude"] == 2
    with pytest.raises(DataError, match=r'all are skipped.*no row.s site is "c"'):
        chosen(table, out, where="site=c")


def test_a_choice_may_shrink_a_dataset_and_a_night_may_not(table, tmp_path, out):
    copy = shutil.copytree(table.parent, tmp_path / "in") / table.name
    chosen(copy, out)
    assert chosen(copy, out, where="age>40").records == 19
    copy.write_text("\n".join(copy.read_text().splitlines()[:45]))
    with pytest.raises(DataError, match="would shrink"):
        chosen(copy, out, where="age>40")


def test_excluding_an_audits_groups_keeps_the_training_copy_and_leaves_it_clean(tmp_path, out):
    from skimage import data

    folder, photo = tmp_path / "in", data.astronaut()[::4, ::4]
    pictures = {"train/a/leak.png": noise(0, 64, 64), "test/a/leak.png": noise(0, 64, 64)}
    pictures |= {
        "train/a/near.png": photo,
        "test/a/near.jpg": photo,
        "test/b/own.png": noise(1, 64, 64),
    }
    pictures |= {f"train/b/twin{i}.png": noise(2, 64, 64) for i in range(3)}
    pictures |= {f"train/{label}/both.png": noise(3, 64, 64) for label in "ab"}
    for name, pixels in (pictures | {"train/b/blank.png": np.zeros((64, 64, 3), np.uint8)}).items():
        put(folder / name, pixels)
    build(folder, out)
    groups = tmp_path / "groups.jsonl"
    assert len(beam_tfrec.audit(out, groups=groups, pipeline_options=IN_PROCESS).findings) == 5
    done = command("build", folder, "--output", out, "--exclude", groups)
    assert "7 rows by --exclude" in done.stdout + done.stderr
    assert sorted(splits_of(out)) == [
        "test/b/own.png",
        "train/a/leak.png",
        "train/a/near.png",
        "train/b/twin0.png",
    ]
    assert beam_tfrec.audit(out, groups=groups, pipeline_options=IN_PROCESS).findings == []
    with pytest.raises(DataError, match="is empty, but v000002 excluded rows"):
        build(folder, out, exclude=groups)
    with pytest.raises(UsageError, match="would replace that file"):
        build(folder, out, exclude=out / "latest/meta/audit.jsonl")


def test_one_tile_can_be_excluded_and_come_back(tmp_path, out):
    put(tmp_path / "in/a.png", noise(0, 8, 24))
    report = build(tmp_path / "in", out, tile=8, exclude=put(tmp_path / "keys.txt", "a.png#y0_x8"))
    assert (sorted(records(out)), report.left_out) == (
        ["a.png#y0_x0", "a.png#y0_x16"],
        {"exclude": 1},
    )
    assert build(tmp_path / "in", out, tile=8).records == 3


OBJECTS = [["car", "truck"], ["person"], ["truck", "person"], ["car"]]


def as_coco(folder):
    ids = {"person": 1, "car": 3, "truck": 8}
    listed = [(i, name) for i, names in enumerate(OBJECTS) for name in names]
    described = {
        "images": [{"id": i, "file_name": f"{i}.png"} for i in range(4)],
        "annotations": [
            {"id": n, "image_id": i, "category_id": ids[name], "bbox": [n, 0, 2, 2]}
            for n, (i, name) in enumerate(listed)
        ],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
    }
    return put(folder / "coco.json", json.dumps(described))


def as_table(folder):
    listed = enumerate((i, name) for i, names in enumerate(OBJECTS) for name in names)
    rows = [
        {"path": f"{i}.png", "label": it, "xmin": n, "ymin": 0, "xmax": n + 2, "ymax": 2}
        for n, (i, it) in listed
    ]
    return write_csv(folder / "boxes.csv", rows)


@pytest.mark.parametrize("write", [as_coco, as_table])
def test_the_classes_of_objects_are_chosen_and_mapped(tmp_path, out, write):
    for i in range(4):
        put(tmp_path / f"{i}.png", noise(i))

    def objects(out):
        names = open_dataset(out).categories
        return {
            key[0]: [names[it] for it in record["box_labels"]]
            for key, record in records(out).items()
        }

    build(manifest := write(tmp_path), out, where="label=truck")
    assert objects(out) == {"0": OBJECTS[0], "2": OBJECTS[2]}
    assert max(build(manifest, out, max_per_class=1).objects["train"].values()) == 1
    mapping = put(tmp_path / "map.csv", "car,vehicle\ntruck,vehicle\nperson,")
    report = build(manifest, out, map_classes=mapping)
    expected = {"0": ["vehicle"] * 2, "1": [], "2": ["vehicle"], "3": ["vehicle"]}
    assert (objects(out), report.left_out) == (expected, {"map_classes": 2})
    build(manifest, out, map_classes=mapping, force="classes")
    assert (objects(out), open_dataset(out).categories) == (expected, {1: "vehicle"})
    assert build(manifest, out, map_classes=mapping).status == "unchanged" and validate(out).ok


def test_the_classes_of_masks_are_mapped_by_number_or_by_name(tmp_path, out):
    mask, colors = (
        noise(0, 8, 10, 1) % 4,
        np.array([[0, 0, 0], [9, 0, 0], [0, 9, 0], [0, 0, 9]], np.uint8),
    )
    put(tmp_path / "a.png", noise(0)), put(tmp_path / "mask.png", mask)
    put(tmp_path / "color.png", colors[mask[:, :, 0]])
    manifest = write_csv(
        tmp_path / "m.csv", [{"path": "a.png", "mask": "mask.png", "color": "color.png"}]
    )
    options = {"path_column": "path", "map_classes": put(tmp_path / "map.csv", "3,1\n2,")}
    build(manifest, out, mask_column="mask", **options)
    assert np.array_equal(records(out)["a.png"]["mask"], np.array([0, 1, 255, 1])[mask])
    table = put(tmp_path / "colors.txt", "0 0 0 ground\n9 0 0 car\n0 9 0 truck\n0 0 9 tree")
    put(tmp_path / "map.csv", "car,vehicle\ntruck,vehicle")
    build(manifest, out, mask_column="color", mask_colors=table, **options)
    assert np.array_equal(records(out)["a.png"]["mask"], np.array([0, 1, 1, 2])[mask])
    assert open_dataset(out).categories == {0: "ground", 1: "vehicle", 2: "tree"}
    build(out, tmp_path / "again", map_classes=put(tmp_path / "more.csv", "vehicle,ground"))
    assert np.array_equal(
        records(tmp_path / "again")["a.png"]["mask"], np.array([0, 0, 0, 1])[mask]
    )
    put(tmp_path / "map.csv", "tre,plant")
    with pytest.raises(UsageError, match='Did you mean "tree"'):
        build(manifest, out, mask_column="color", mask_colors=table, **options)


def test_two_datasets_with_the_same_keys_become_one(tmp_path, out):
    for seed, name in enumerate(("spring", "autumn", "winter")):
        put(tmp_path / f"in/{name}/cat/{1 + seed // 2}.png", noise(seed))
        put(tmp_path / f"in/{name}/dog/{name}.png", noise(seed + 9))
        build(tmp_path / "in" / name, tmp_path / name)
    build([tmp_path / "spring", tmp_path / "autumn"], out)
    assert len(found := records(out)) == 4
    assert np.array_equal(found["spring/cat/1.png"]["image"], noise(0))
    assert np.array_equal(found["autumn/cat/1.png"]["image"], noise(1))
    build([tmp_path / "spring", tmp_path / "winter"], tmp_path / "apart")
    assert "cat/1.png" in records(tmp_path / "apart")


def test_a_filter_keeps_the_bytes_of_untouched_jpegs(tmp_path, out, tf):
    files = {
        "a.jpg": encoded(smooth(20, 30), "JPEG"),
        "grey.jpg": encoded(noise(1, depth=1), "JPEG"),
    }
    for name, data in (files | {"edited.jpg": noise(2), "gone.jpg": noise(3)}).items():
        put(tmp_path / "in" / name, data)
    build(tmp_path / "in", tmp_path / "all", image_encoding="original")

    def edit(row):
        row["image"][0, 0] += row["key"] == "edited.jpg"
        return row

    with pipeline() as p:
        rows = p | ReadDataset(tmp_path / "all") | beam.Filter(lambda it: it["key"] != "gone.jpg")
        rows | beam.Map(edit) | WriteDataset(out, image_encoding="original")
    stored = tf.data.TFRecordDataset(open_dataset(out).split("train").files).as_numpy_iterator()
    features = [tf.train.Example.FromString(it).features.feature for it in stored]
    found = {
        it["key"].bytes_list.value[0].decode(): it["image_encoded"].bytes_list.value[0]
        for it in features
    }
    assert found.pop("edited.jpg").startswith(b"\x89PNG") and found == files
    before = records(tmp_path / "all")
    assert all(
        np.array_equal(it["image"], edit(before[key])["image"]) for key, it in records(out).items()
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("keys.txt", '"cat/0.png"\n"cat/1.png"'),
        ("keys.csv", "key,reason\ncat/0.png,blurred\ncat/1.png,"),
        ("keys.csv", 'path;why\n"cat/0.png";"a, b"\ncat/1.png;c'),
    ],
)
def test_keys_to_exclude_as_a_spreadsheet_saves_them(table, tmp_path, out, name, text):
    report = chosen(table, out, exclude=put(tmp_path / name, text))
    assert (report.skip_reasons, report.findings) == ({"exclude": 2}, [])


def test_a_list_that_excludes_nothing_is_refused_unless_its_rows_have_since_gone(tmp_path, out):
    files = [put(tmp_path / f"in/{i}.png", noise(i)) for i in range(3)]
    with pytest.raises(DataError, match="No key of --exclude names a row"):
        build(tmp_path / "in", out, exclude=put(tmp_path / "keys.txt", str(files[0])))
    assert build(tmp_path / "in", out, exclude=put(tmp_path / "keys.txt", "0.png")).records == 2
    files[0].unlink()
    assert build(tmp_path / "in", out, exclude=tmp_path / "keys.txt").records == 2


def test_a_float32_meets_the_number_that_it_was_made_from(table, tmp_path, out):
    paths = [str(table.with_name("cat") / f"{i}.png") for i in range(4)]
    scores = np.float32([0.1, 0.7, 0.7, 0.9])
    pq.write_table(pa.table({"path": paths, "score": scores}), tmp_path / "m.parquet")
    assert build(tmp_path / "m.parquet", out, where="score>=0.7", label_column="none").records == 3


def test_a_day_includes_its_times_and_other_dates_are_refused():
    noon = ["2026-03-03T12:00"]
    assert holds(condition("at<=2026-03-03"), noon) and not holds(condition("at>2026-03-03"), noon)
    assert holds(condition("at<2026-03-03 13:00"), noon)
    for date in ("10/2/2026", "2.3.26 12:00", "2026-3-10"):
        with pytest.raises(ValueError, match="cannot be compared safely"):
            holds(condition("at>=2026-03-02"), [date])
