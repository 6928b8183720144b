"""A row keeps its split for good."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_tfrec import DataError, open_dataset, rollback
from beam_tfrec.dataset.upkeep.prune import prune
from tests.support.data import IN_PROCESS, Photos, build, command, encoded, noise, records

DEALT = {"splits": "train=0.75,test=0.25", "stratify": True}


def splits(out):
    return {key: name for name in open_dataset(out).splits for key in records(out, name)}


@pytest.mark.parametrize("stratify", [True, False])
@pytest.mark.parametrize("change", [{"splits": "train=0.25,test=0.75"}, {"split_by": "path"}])
def test_other_options_for_splits_need_force(photos, out, stratify, change):
    options = DEALT | {"stratify": stratify}
    build(photos.manifest, out, **options)
    for force in (None, "rollback,metadata"):
        with pytest.raises(DataError, match=r"Rows keep the splits.*--force=splits"):
            build(photos.manifest, out, force=force, **options | change)
    forced = build(photos.manifest, out, force="splits", **options | change)
    clean = build(photos.manifest, out.with_name("clean"), **options | change)
    assert (forced.status, forced.splits) == ("published", clean.splits)
    assert build(photos.manifest, out, **options | change).status == "unchanged"


def test_rows_that_leave_come_back_to_their_split(tmp_path, out):
    photos = Photos(tmp_path, 16)
    build(photos.manifest, out, **DEALT)
    before = splits(out)
    gone = [it for it in photos.rows if before[it["path"]] == "test"]
    photos.rows = [it for it in photos.rows if it not in gone]
    for _ in range(2):
        photos.add(), photos.add()
        build(photos.manifest, out, **DEALT)
    prune(out, 1)
    photos.rows += gone
    build(photos.manifest, out, **DEALT)
    assert before.items() <= splits(out).items()
    assert len(list((out / "splits").iterdir())) == 1


def test_a_group_that_leaves_comes_back_to_its_split_with_other_rows(tmp_path, out):
    photos, options = Photos(tmp_path, 0), DEALT | {"split_by": "patient"}
    for number in range(8):
        photos.add(patient=f"p{number}", label="cat")
    build(photos.manifest, out, **options)
    gone = [it for it in photos.rows if splits(out)[it["path"]] == "test"]
    photos.rows = [it for it in photos.rows if it not in gone]
    for number in range(8, 10):
        photos.add(patient=f"p{number}", label="cat")
    build(photos.manifest, out, **options)
    visits = [photos.add(patient=it["patient"], label="cat") for it in gone]
    build(photos.manifest, out, **options)
    assert [splits(out)[it["path"]] for it in visits] == ["test", "test"]


def test_a_rollback_and_a_prune_forget_no_split(tmp_path, out):
    photos = Photos(tmp_path, 8)
    build(photos.manifest, out, **DEALT)
    for _ in range(24):
        photos.add()
    build(photos.manifest, out, **DEALT)
    before = splits(out)
    rollback(out, 1, pipeline_options=IN_PROCESS), prune(out, 1)
    with pytest.raises(DataError, match=r"add --force=rollback\."):
        build(photos.manifest, out, **DEALT)
    del photos.rows[8:20]
    build(photos.manifest, out, force="rollback", **DEALT)
    assert splits(out).items() <= before.items()


def test_a_rollback_past_a_new_draw_returns_to_the_old_one(photos, out):
    build(photos.manifest, out, **DEALT)
    before, gone = splits(out), photos.rows[:5]
    del photos.rows[:5]
    build(photos.manifest, out, **DEALT)
    photos.rows += gone
    build(photos.manifest, out, force="splits", **DEALT | {"splits": "train=0.1,test=0.9"})
    rollback(out, 2, pipeline_options=IN_PROCESS)
    build(photos.manifest, out, **DEALT)
    assert splits(out) == before


@pytest.mark.parametrize("stratify", [True, False])
def test_a_row_cannot_follow_a_corrected_patient_into_another_split(tmp_path, out, stratify):
    photos = Photos(tmp_path, 0)
    for number in range(16):
        photos.add(patient=f"p{number}")
    options = DEALT | {"split_by": "patient", "stratify": stratify}
    build(photos.manifest, out, **options)
    by_split = {splits(out)[it["path"]]: it for it in photos.rows}
    by_split["test"]["patient"] = by_split["train"]["patient"]
    with pytest.raises(DataError, match=r"belongs to another split.*--force=splits"):
        build(photos.manifest, out, **options)


def test_a_lost_record_of_splits_is_not_passed_over(photos, out):
    build(photos.manifest, out, **DEALT)
    shutil.rmtree(out / "splits")
    photos.add()
    with pytest.raises(DataError, match=r"missing or damaged.*--force=splits"):
        build(photos.manifest, out, **DEALT)
    assert build(photos.manifest, out, force="splits", **DEALT).records == 13


def test_classes_are_numbered_anew_only_by_name(photos, out):
    build(photos.manifest, out, **DEALT)
    before = splits(out)
    for row in photos.rows:
        row["label"] = {"cat": "lion"}.get(row["label"], "dog")
    words = ["build", photos.manifest, "--output", out, "--splits", DEALT["splits"], "--stratify"]
    assert command(*words, "--force=classes", *IN_PROCESS).returncode == 0
    assert (open_dataset(out).classes, splits(out)) == (["dog", "lion"], before)
    photos.rows[0]["label"] = "ant"
    build(photos.manifest, out, force="splits", **DEALT)
    assert open_dataset(out).classes == ["dog", "lion", "ant"]


@pytest.mark.parametrize("stratify", [True, False])
def test_images_in_a_table_keep_their_splits_when_its_rows_shift(tmp_path, out, stratify):
    def by_image(seeds):
        columns = {"image": [encoded(noise(it)) for it in seeds], "label": [0] * len(seeds)}
        pq.write_table(pa.table(columns), tmp_path / "m.parquet")
        build(tmp_path / "m.parquet", out, **DEALT | {"stratify": stratify})
        names = open_dataset(out).splits
        return {it["image"].tobytes(): name for name in names for it in records(out, name).values()}

    assert by_image(range(3, 20)).items() <= by_image(range(20)).items()
