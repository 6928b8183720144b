"""Options that one part of the product reads, and that another must still get right."""

import numpy as np
import pytest

from beam_tfrec import diff
from beam_tfrec.dataset.upkeep import diff as diffing
from beam_tfrec.fields.kinds.label.vocabulary import Vocabulary
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.model import Finding
from tests.support.data import build, noise, put, records, validate, write_csv
from tests.support.trees import COLORS, WHITE, draw


@pytest.mark.parametrize("first", [0.0, -0.0])
def test_the_sign_of_a_zero_does_not_depend_on_which_came_first(first):
    vocabulary = Vocabulary("float")
    assert [str(vocabulary.classes_of(it)[0].value) for it in (first, -first)] == ["0.0", "0.0"]


def test_many_findings_of_one_code_hide_no_other():
    notes = ManifestNotes(findings=[Finding("unused_data", "a mask")])
    for number in range(100):
        notes.merge(ManifestNotes(findings=[Finding("suspect_labels", f"file {number}")]))
    assert {it.code for it in notes.findings} == {"suspect_labels", "unused_data"}
    assert len(notes.findings) < 100


def test_sources_are_compared_under_options_that_need_each_other(tmp_path, out):
    put(tmp_path / "a.png", noise(0)), put(tmp_path / "b.png", noise(1))
    manifest = write_csv(tmp_path / "m.csv", [{"a": "a.png", "b": "b.png", "label": 1}])
    build(manifest, out, path_column="a,b", combine="mean", resize="crop:4x4")
    report = validate(out, compare_sources=1)
    assert (report.ok, report.compared) == (True, 1)


@pytest.mark.parametrize("mask", [COLORS, WHITE], ids=["by a table", "black and white"])
def test_the_colours_of_masks_are_found_from_any_folder(tmp_path, out, monkeypatch, mask):
    root = draw(tmp_path / "project", "set/images/a.jpg", {"set/masks/a.png": mask})
    put(root / "colors.txt", "0 64 0 ground\n128 64 200 kite")
    config = 'manifests = "set"\n' + 'mask_colors = "colors.txt"' * (mask is COLORS)
    monkeypatch.chdir(tmp_path)
    build((), out, config=put(root / "build.toml", config))
    assert np.unique(records(out)["images/a.jpg"]["mask"]).tolist() == [0, 1]
    (root / "colors.txt").unlink()
    report = validate(out, compare_sources=1)
    assert (report.ok, report.compared) == (True, 1)


def test_a_diff_with_no_kept_columns_reads_no_record(photos, out, tmp_path, monkeypatch):
    build(photos.manifest, out)
    photos.add()
    build(photos.manifest, out)
    monkeypatch.setattr(diffing.RecordCursor, "payload", None)
    assert diff(out / "v000001", out, rows=tmp_path / "rows.jsonl").counts["added"] == 1
