"""What 255 means in a dataset's masks is decided by the masks that can tell, and then kept."""

import json

import numpy as np
import pytest

from beam_tfrec import DataError
from beam_tfrec.fields.kinds.mask_colors import MaskRowStats
from tests.support.data import build, current, encoded, noise, put, records, write_csv
from tests.support.web import web_site


def painted(*values):
    mask = np.zeros((8, 10, 1), np.uint8)
    mask[: len(values), :, 0] = np.array(values, np.uint8)[:, np.newaxis]
    return mask


def listed(folder, masks, **cells):
    put(folder / "a.png", noise(0))
    rows = []
    for number, mask in enumerate(masks):
        name = put(folder / f"mask{number}.png", mask).name
        rows.append({"key": number, "path": "a.png", "mask": name} | cells)
    return write_csv(folder / "m.csv", rows)


def values(out):
    return {value for record in records(out).values() for value in record["mask"].ravel().tolist()}


@pytest.mark.parametrize("place", [0, 57, 119])
def test_one_white_mask_among_many_empty_ones_is_the_foreground(tmp_path, out, place):
    masks = [painted(255) if number == place else painted() for number in range(120)]
    build(listed(tmp_path, masks), out, mask_column="mask")
    assert values(out) == {0, 1}


def test_sparse_class_indices_keep_their_ignored_pixels(tmp_path, out):
    report = build(listed(tmp_path, [painted()] * 80 + [painted(2, 255)]), out, mask_column="mask")
    assert (values(out), report.findings) == ({0, 2, 255}, [])


def test_a_dataset_keeps_its_decision_as_it_grows_and_shrinks(tmp_path, out):
    def night(out, masks):
        build(listed(tmp_path, masks), out, mask_column="mask", max_shrink="100%")
        return values(out)

    assert night(out, [painted()] * 3) == {0}
    assert night(out, [painted()] * 3 + [painted(255)]) == {0, 1}
    with pytest.raises(DataError, match=r"mask4.png.*--ignore-index 255"):
        night(out, [painted()] * 3 + [painted(255), painted(7)])
    assert night(tmp_path / "indices", [painted(3, 255)] * 2 + [painted(255)]) == {0, 3, 255}
    assert night(tmp_path / "indices", [painted(255)]) == {0, 255}


def test_a_decided_dataset_reads_no_mask_to_decide_again(tmp_path, out, monkeypatch):
    manifest = listed(tmp_path, [painted(), painted(2)])
    build(manifest, out, mask_column="mask")
    monkeypatch.setattr("beam_tfrec.fields.kinds.mask_colors._what_it_holds", None)
    assert build(manifest, out, mask_column="mask").status == "unchanged"


def test_a_dataset_that_lost_its_foreground_is_mended(tmp_path, out, monkeypatch):
    manifest = listed(tmp_path, [painted(), painted(255)])
    with monkeypatch.context() as as_an_earlier_release:
        as_an_earlier_release.setattr(MaskRowStats, "look_at_files", lambda *_: None)
        build(manifest, out, mask_column="mask")
    assert values(out) == {0, 255}
    build(manifest, out, mask_column="mask")
    assert values(out) == {0, 1}
    assert json.loads((current(out) / "dataset.json").read_text())["decisions"] == {
        "mask": "black_and_white"
    }


def test_white_masks_beside_one_of_classes_are_refused(tmp_path, out):
    manifest = listed(tmp_path, [painted(255)] * 5 + [painted(254)])
    with pytest.raises(DataError, match=r'that of "5" holds other values.*--ignore-index 255'):
        build(manifest, out, mask_column="mask")
    assert not build(manifest, out, mask_column="mask", ignore_index=255).findings


def test_white_masks_that_join_masks_of_classes_are_a_finding(tmp_path, out):
    build(listed(tmp_path, [painted(1)]), out, mask_column="mask")
    report = build(listed(tmp_path, [painted(1)] + [painted(255)] * 3), out, mask_column="mask")
    assert report.findings[0].message.startswith("3 masks hold only 0 and 255")


def test_masks_behind_links_are_looked_at_too(tmp_path, out):
    put(tmp_path / "a.png", noise(0))
    with web_site() as site:
        site.pages = {"/0.png": encoded(painted()), "/1.png": encoded(painted(255))}
        rows = [{"key": page, "path": "a.png", "mask": site.url + page} for page in site.pages]
        build(write_csv(tmp_path / "m.csv", rows), out, mask_column="mask", allow_private_urls=True)
    assert values(out) == {0, 1}


def boxed(folder, labels):
    put(folder / "a.png", noise(0)), put(folder / "mask.png", painted(1, 2, 3))
    box = {"path": "a.png", "mask": "mask.png", "xmin": 0, "ymin": 0, "xmax": 4, "ymax": 4}
    return write_csv(folder / "m.csv", [box | {"label": label} for label in labels])


@pytest.mark.parametrize("line", ["bus,car", "bus,"])
def test_a_map_of_the_boxes_classes_leaves_an_unnamed_mask_alone(tmp_path, out, line):
    manifest, mapping = boxed(tmp_path, ["bus", "car", "person"]), put(tmp_path / "map.csv", line)
    report = build(manifest, out, mask_column="mask", map_classes=mapping)
    assert np.array_equal(records(out)["a.png"]["mask"], painted(1, 2, 3))
    assert "but not the masks" in report.findings[0].message
    build(manifest, tmp_path / "plain", mask_column="mask")
    build(tmp_path / "plain", tmp_path / "mapped", map_classes=mapping)
    assert np.array_equal(records(tmp_path / "mapped")["a.png"]["mask"], painted(1, 2, 3))


def test_a_named_mask_beside_boxes_follows_its_own_names(tmp_path, out):
    colors = put(tmp_path / "colors.txt", "0 0 0 road\n1 1 1 person\n2 2 2 car\n3 3 3 bus")
    options = {"mask_colors": colors, "map_classes": put(tmp_path / "map.csv", "bus,car")}
    build(boxed(tmp_path, ["bus", "car", "person"]), out, mask_column="mask", **options)
    assert np.array_equal(records(out)["a.png"]["mask"], painted(1, 2, 2))
