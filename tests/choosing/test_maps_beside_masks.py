"""--map-classes where rows have a mask, and a label or boxes too."""

import numpy as np
import pytest

from beam_tfrec import DataError
from tests.support.data import build, noise, put, records, write_csv

BOX = {"xmin": 1, "ymin": 1, "xmax": 4, "ymax": 4}


def built(folder, rows, class_map, **options):
    """Every mask holds 0, 1 and 2."""
    put(folder / "a.png", noise(0, 6, 6))
    put(folder / "mask.png", np.arange(36, dtype=np.uint8).reshape(6, 6, 1) % 3)
    rows = [{"key": key, "path": "a.png", "mask": "mask.png"} | row for key, row in enumerate(rows)]
    table, lines = write_csv(folder / "m.csv", rows), put(folder / "map.csv", class_map)
    return build(table, folder / "out", mask_column="mask", map_classes=lines, **options)


def mask_values(folder):
    return np.unique(records(folder / "out")["0"]["mask"]).tolist()


def test_a_map_of_labels_leaves_the_masks_alone(tmp_path):
    report = built(tmp_path, [{"label": "cat"}, {"label": "dog"}], "cat,dog")
    assert (report.classes, mask_values(tmp_path)) == ({"dog": 2}, [0, 1, 2])


def test_numbers_that_both_labels_and_masks_have_give_a_finding(tmp_path):
    report = built(tmp_path, [{"label": 1}, {"label": 2}], "2,1")
    assert mask_values(tmp_path) == [0, 1]
    assert [finding.examples for finding in report.findings] == [["--map-classes"]]


@pytest.mark.parametrize("more", ["", "\nbus,car"])
def test_named_masks_are_mapped_beside_boxes(tmp_path, more):
    colors = put(tmp_path / "colors.txt", "0 0 0 background\n1 1 1 tree\n2 2 2 bush")
    rows = [{"label": "bus"} | BOX, {"label": "car"} | BOX]
    built(tmp_path, rows, f"bush,tree{more}", mask_colors=colors)
    assert mask_values(tmp_path) == [0, 1]


def test_a_nightly_job_goes_on_when_every_box_has_gone(tmp_path):
    built(tmp_path, [{"label": "fish"} | BOX], "fish,cod")
    report = built(tmp_path, [dict.fromkeys(["label", *BOX], "")], "fish,cod")
    assert (report.status, mask_values(tmp_path)) == ("published", [0, 1, 2])


def test_the_ids_of_masks_do_not_move_when_the_map_is_taken_away(tmp_path):
    colors = put(tmp_path / "colors.txt", "0 0 0 background\n1 1 1 tree\n2 2 2 bush")
    built(tmp_path, [{"label": "park"}], "tree,", mask_colors=colors)
    options = {"mask_column": "mask", "mask_colors": colors}
    with pytest.raises(DataError, match='"bush" would get id 2, but it has id 1'):
        build(tmp_path / "m.csv", tmp_path / "out", **options)
    build(tmp_path / "m.csv", tmp_path / "out", force="classes", **options)
    assert mask_values(tmp_path) == [0, 1, 2]
