"""A cell, a class and a choice mean the same on every night, and beside every other option."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_tfrec import DataError, UsageError, open_dataset
from beam_tfrec.building.choose import conditions
from beam_tfrec.options import Options
from tests.support.data import build, command, noise, put, records, write_csv
from tests.support.objects import read
from tests.support.parts import HALVES
from tests.support.videos import write_video


def table(folder, name="m.csv", **columns):
    """An image for each row."""
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    for number, row in enumerate(rows):
        row["path"] = f"{number}.png"
        if not (folder / row["path"]).exists():
            put(folder / row["path"], noise(number, 16, 16))
    return write_csv(folder / name, rows)


def numbers(out):
    return sorted(int(key.partition(".")[0]) for key in records(out))


def codes(report):
    return [finding.code for finding in report.findings]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"where": "code=007"}, [0]),
        ({"where": "code!=7"}, [0, 3, 4]),
        ({"where": "code=1.10"}, [3]),
        ({"where": "code=007", "keep_columns": "code:text"}, [0]),
        ({"where": "code=007", "keep_columns": "code:float"}, [0, 1, 2]),
        ({"where": "code<7"}, [3, 4]),
        ({"where": "label=1.10", "label_column": "code", "label_type": "text"}, [3]),
        ({"where": "label=1.10", "label_column": "code", "label_type": "float"}, [3, 4]),
    ],
)
def test_where_compares_text_unless_a_type_is_stated(tmp_path, out, options, kept):
    manifest = table(tmp_path, code=["007", "7", "7.0", "1.10", "1.1"])
    build(manifest, out, **{"label_column": "none"} | options)
    assert numbers(out) == kept


def test_where_compares_the_numbers_of_a_schema_as_numbers(tmp_path, out):
    table(tmp_path, label="ab")
    columns = {"path": ["0.png", "1.png"], "number": [1.1, 2.0], "text": ["1.1", "1.10"]}
    pq.write_table(pa.table(columns), manifest := tmp_path / "m.parquet")
    for where, kept in {"number=1.10": [0], "number=02": [1], "text=1.10": [1]}.items():
        build(manifest, out, where=where, label_column="none")
        assert numbers(out) == kept


def test_where_parses_each_value_once_however_many_rows_there_are(tmp_path, monkeypatch):
    from beam_tfrec.building.choose import early

    manifest = write_csv(tmp_path / "m.csv", [{"path": f"{n}.png", "id": n} for n in range(300)])
    options = {"where": "id=" + ",".join(map(str, range(0, 400, 2))), "label_column": "none"}
    rows, calls, compared = read(manifest, **options)[0], [], conditions._compared_text
    monkeypatch.setattr(conditions, "_compared_text", lambda it: calls.append(it) or compared(it))
    assert len(early.choose(rows, Options.parse(options))[0]) == 150
    assert len(calls) <= 200 + 2 * 300


def test_two_sites_of_one_table_have_the_same_ids(tmp_path):
    sites = ["north", "north", "south", "south"]
    labelled = table(tmp_path, site=sites, label=["cat", "dog", "dog", "fox"])
    corners = {"xmin": [0] * 4, "ymin": [0] * 4, "xmax": [4] * 4, "ymax": [4] * 4}
    boxed = table(tmp_path, "b.csv", site=sites, label=["cat", "dog", "dog", "fox"], **corners)
    for site, dog in (("north", "1.png"), ("south", "2.png")):
        build(labelled, tmp_path / site, where=f"site={site}")
        assert open_dataset(tmp_path / site).classes == ["cat", "dog", "fox"]
        assert records(tmp_path / site)[dog]["label"] == 1
        build(boxed, boxes := tmp_path / f"{site} boxes", where=f"site={site}")
        assert open_dataset(boxes).categories == {1: "cat", 2: "dog", 3: "fox"}
        assert records(boxes)[dog]["box_labels"].tolist() == [2]


def test_a_rolling_window_is_forgiven_only_the_day_that_it_leaves(tmp_path, out):
    def night(days, first, sites="n" * 20):
        manifest = table(tmp_path, day=range(days), site=sites[:days], label="a" * days)
        return build(manifest, out, where=[f"day>={first}", "site=n"], max_shrink="10%")

    night(20, 10)
    with pytest.raises(DataError, match=r"shrink from 10 records in v000001 to 1,"):
        night(12, 11)
    with pytest.raises(DataError, match="would shrink"):
        night(20, 11, sites="n" * 12 + "?" * 8)
    with pytest.raises(DataError, match="would shrink"):
        build(
            table(tmp_path, day=[*range(12), *[""] * 8], site="n" * 20, label="a" * 20),
            out,
            where=["day>=11", "site=n"],
            max_shrink="10%",
        )
    assert night(20, 17).records == 3


@pytest.mark.parametrize(
    "choice", [{"sample": 1}, {"max_per_class": 1}, {"where": "label=1"}, {"exclude": "keys.txt"}]
)
def test_a_new_choice_is_forgiven_all_its_tiles(tmp_path, out, choice, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "keys.txt", "0.png\n1.png\n2.png\n3.png#y0_x0")
    manifest = table(tmp_path, label=[0, 0, 0, 1])
    build(manifest, out, tile=8)
    assert build(manifest, out, tile=8, max_shrink="0%", **choice).records <= 8


def test_an_excluded_tile_takes_what_a_generator_makes_of_it(tmp_path, out):
    options = {"tile": "16x8", "transform": f"{put(tmp_path / 'own.py', HALVES)}:halves"}
    keys = put(tmp_path / "keys.txt", "0.png#y0_x8\n0.png#y0_x8_0\n0.png#y0_x0_1")
    report = build(table(tmp_path, label="a"), out, exclude=keys, **options)
    assert (list(records(out)), report.findings) == (["0.png#y0_x0_0"], [])


@pytest.mark.parametrize("wrong", ["p/0.png#y0_x0", "0.png#y4_x4"])
def test_a_key_of_no_tile_is_told(tmp_path, out, wrong):
    manifest, keys = table(tmp_path, label="ab"), put(tmp_path / "keys.txt", wrong)
    with pytest.raises(DataError, match=f'No key of --exclude names a row, such as "{wrong}"'):
        build(manifest, out, tile=8, exclude=keys)
    put(keys, f"1.png#y0_x0\n{wrong}")
    for seed in (0, 1):
        (finding,) = build(manifest, out, tile=8, exclude=keys, seed=seed).findings[:1]
        assert f'1 key of --exclude names no record, such as "{wrong}"' in finding.message


def test_an_excluded_video_takes_all_its_spans(tmp_path, out):
    rows = []
    for video in ("v0.mp4", "v1.mp4"):
        write_video(tmp_path / video, 20)
        rows += [{"path": video, "label": "a", "start": at, "end": at + 1} for at in (0, 1)]
    keys = put(tmp_path / "keys.txt", "v0.mp4")
    report = build(write_csv(tmp_path / "m.csv", rows), out, clip_frames=2, exclude=keys)
    assert {record["source_key"] for record in records(out).values()} == {"v1.mp4"}
    assert (report.skip_reasons, report.findings) == ({"exclude": 2}, [])


def test_an_excluded_image_takes_its_tiles_from_a_dataset_of_ours(tmp_path, out):
    build(table(tmp_path, label="ab"), tmp_path / "tiles", tile=8)
    build(tmp_path / "tiles", out, exclude=put(tmp_path / "keys.txt", "0.png\n1.png#y0_x0"))
    assert sorted(records(out)) == ["1.png#y0_x8", "1.png#y8_x0", "1.png#y8_x8"]


@pytest.mark.parametrize(("name", "emptied"), [("keys.txt", ""), ("keys.csv", "key,reason\n")])
@pytest.mark.parametrize("key", ["0.png", "0.png#y0_x0"])
def test_a_list_that_has_become_empty_brings_nothing_back(tmp_path, out, name, emptied, key):
    manifest, lists = table(tmp_path, label="ab"), [put(tmp_path / "none.txt", "")]
    lists.append(put(tmp_path / name, key))
    build(manifest, out, tile=8, exclude=lists)
    # The other list was always empty.
    assert build(manifest, out, tile=8, exclude=lists).status == "unchanged"
    put(lists[1], emptied)
    with pytest.raises(DataError, match=f"{name} is empty, but v000001 excluded rows"):
        build(manifest, out, tile=8, exclude=lists)


def test_split_by_that_parts_a_video_is_told(tmp_path, out):
    write_video(tmp_path / "v.mp4", 80)
    rows = [
        {"path": "v.mp4", "label": "a", "start": at, "end": at + 1, "scene": f"s{at}"}
        for at in range(8)
    ]
    options = {"clip_frames": 2, "splits": "train=0.5,test=0.5", "split_by": "scene"}
    with pytest.raises(DataError, match=r'leak: --split-by puts parts of 1 video.*"v.mp4"'):
        build(write_csv(tmp_path / "m.csv", rows), out, fail_on="leak", **options)


@pytest.mark.parametrize("labels", [["250.1", "250.10"], ["250.0", "250.00"], ["1", "+1", "x"]])
def test_two_spellings_of_a_number_do_not_become_one_label(tmp_path, out, labels):
    manifest = table(tmp_path, label=labels)
    with pytest.raises(UsageError, match="may be one number or two classes"):
        build(manifest, out)
    assert len(build(manifest, out, label_type="text").classes) == len(labels)


def test_numbers_that_are_always_written_alike_are_floats(tmp_path, out):
    build(table(tmp_path, label=["0.50", "0.25", "1", "1.0", "0.50"]), out)
    assert {float(record["label"]) for record in records(out).values()} == {0.5, 0.25, 1}
    with pytest.raises(UsageError, match="1700000001 has more digits than float32 holds"):
        build(table(tmp_path, label=["0.5", "1700000001"]), tmp_path / "times")


def test_features_that_float32_would_merge_are_rejects(tmp_path, out):
    manifest = table(tmp_path, t=[1700000001, 1700000030, "1.5e10"], x=[1, 2, 3])
    options = {"feature_columns": "t,x", "label_column": "none"}
    with pytest.raises(DataError, match=r"2 bad_feature(?s:.*)1700000001 has more digits"):
        build(manifest, out, **options)
    assert build(manifest, out, keep_columns="t:float", **options).records == 3


def test_a_late_row_cannot_change_what_separates_labels(tmp_path, out):
    rows = [{"path": f"{number}.png", "labels": "a,b"} for number in range(300)]
    manifest = write_csv(tmp_path / "m.csv", [*rows, {"path": "z.png", "labels": "a;b"}])
    with pytest.raises(UsageError, match=r"m.csv:302.*--label-separator"):
        read(manifest, multi_label=True)


def test_a_label_column_with_no_value_is_a_finding(tmp_path, out):
    (finding,) = build(table(tmp_path, label=["", "", ""]), out).findings
    assert finding.code == "suspect_labels" and '"label" is blank in every row' in finding.message


@pytest.mark.parametrize("twin", ["\uff43\uff41\uff54", "cat.", "Cat"])
def test_classes_that_look_alike_are_a_finding(tmp_path, out, twin):
    assert codes(build(table(tmp_path, label=["cat", twin, "dog"]), out)) == ["suspect_labels"]


def test_a_mark_for_no_label_does_not_renumber_the_others_in_silence(tmp_path, out):
    with pytest.raises(UsageError, match='"NA" is not a number, and all other labels are'):
        build(table(tmp_path, label=[0, 2, 10, "NA"]), out)
    for number, labels in enumerate([[0, 2, "other"], ["cat", "dog", "nan"]]):
        assert codes(build(table(tmp_path, label=labels), tmp_path / str(number))) == [
            "suspect_labels"
        ]


def test_one_hot_cells_of_both_0_and_minus_1_are_a_finding(tmp_path, out):
    report = build(table(tmp_path, a=[1, 0], b=[-1, 1]), out, one_hot_columns="a,b")
    assert "If -1 means uncertain" in report.findings[0].message


def test_a_patient_that_is_written_in_two_ways_is_not_put_in_two_splits(tmp_path, out):
    patients = [f"{number}{end}" for number in range(8) for end in ("", ".0")]
    options = {"splits": "train=0.5,test=0.5", "split_by": "patient"}
    with pytest.raises(DataError, match="written in two ways"):
        build(table(tmp_path, patient=patients, label="ab" * 8), out, **options)


def test_a_bare_force_is_refused_with_its_choices(tmp_path, out):
    done = command("build", table(tmp_path, label="ab"), "--output", out, "--force")
    assert done.returncode == 2 and not out.exists()
    assert all(f"--force={name}" in done.stderr for name in ("rollback", "splits", "classes"))


@pytest.mark.parametrize("choice", [{"map_classes": "map.csv"}, {"where": "label!=fish"}])
def test_a_nightly_job_goes_on_once_the_dropped_class_is_deleted(
    tmp_path, out, choice, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "map.csv", "fish,")
    build(table(tmp_path, label=["cat", "dish", "fish"]), out, **choice)
    report = build(table(tmp_path, label=["cat", "dish"]), out, **choice)
    assert (report.records, codes(report)) == (2, ["ignored_option"])


def test_objects_keep_their_mapped_ids_once_the_dropped_class_is_deleted(tmp_path, out):
    put(tmp_path / "a.png", noise(0))

    def night(categories):
        described = {
            "images": [{"id": 1, "file_name": "a.png"}],
            "annotations": [{"id": 1, "image_id": 1, "category_id": 9, "bbox": [0, 0, 2, 2]}],
            "categories": [{"id": number, "name": name} for number, name in categories.items()],
        }
        manifest = put(tmp_path / "coco.json", json.dumps(described))
        build(manifest, out, map_classes=put(tmp_path / "map.csv", "fish,"))
        return open_dataset(out).categories, records(out)["a.png"]["box_labels"].tolist()

    assert night({4: "fish", 9: "boat"}) == night({9: "boat"}) == ({1: "boat"}, [1])


@pytest.mark.parametrize("odd", [[0, 0, 0, 0], [10, 20, 10, 45], [30, 20, 12, 45]])
@pytest.mark.parametrize("empty_rows", [0, 250])
def test_one_odd_box_does_not_decide_the_format(tmp_path, out, odd, empty_rows):
    put(tmp_path / "a.png", noise(0, 99, 99))
    boxes = [[]] * empty_rows + [[[10, 20, 40, 45]]] * 12 + [[odd]]
    lines = [
        {"key": str(n), "path": "a.png", "objects": {"bbox": of, "category": [1] * len(of)}}
        for n, of in enumerate(boxes)
    ]
    manifest = put(tmp_path / "m.jsonl", "\n".join(map(json.dumps, lines)))
    with pytest.raises(UsageError, match="--box-format xyxy"):
        build(manifest, out)
    build(manifest, out, box_format="xyxy", max_rejects=1)
    assert np.allclose(records(out)[str(empty_rows)]["boxes"] * 99, [[20, 10, 45, 40]])
