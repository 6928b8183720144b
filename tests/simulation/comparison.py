"""Holds a published version, and a build's report, to the model."""

import io
import itertools
from collections import Counter

import numpy as np
from PIL import Image

from tests.simulation.inputs import MASK_COLORS
from tests.simulation.model import classes_in
from tests.simulation.records import IGNORED, mask_class


def read(dataset):
    """Each record, with its split."""
    return [record | {"split": name} for name in dataset.splits for record in dataset.split(name)]


def source_name(record):
    return record["key"].partition("#")[0]


def class_ids(dataset, kind):
    """Of the labels or the boxes."""
    if kind.classes_of == "boxes":
        return {name: number for number, name in dataset.categories.items()}
    return {name: number for number, name in enumerate(dataset.classes or ())}


def check_version(dataset, stored, night):
    rows = night.chosen() if night.is_exact else _rows_within_bounds(stored, night)
    wanted = [record for source in rows for record in night.records_of(source)]
    keys, wanted_keys = Counter(one["key"] for one in stored), Counter(one.key for one in wanted)
    assert keys == wanted_keys, (
        f"wrong keys: too many {list(keys - wanted_keys)}, too few {list(wanted_keys - keys)}"
    )
    by_key = {record.key: record for record in wanted}
    for record in stored:
        expected = by_key[record["key"]]
        _check_arrays(record, expected, night.settings)
        _check_values(record, expected, night.settings)
        _check_classes(record, expected, class_ids(dataset, night.kind), night.kind)
        if night.kind.masks:
            _check_mask(record, expected, _mask_ids(dataset, night), night)
    if night.settings.partition_by:
        days = ((record["split"], by_key[record["key"]].source.day) for record in stored)
        runs = [day for day, _ in itertools.groupby(days)]
        assert len(runs) == len(set(runs)), "the records of a partition are not together"


def _rows_within_bounds(stored, night):
    """The rows that were stored, once they are seen to keep to the limits."""
    counts = Counter(record["key"] for record in stored)
    splits = {source_name(record): record["split"] for record in stored}
    rows = []
    for source in night.eligible():
        if (made := night.records_of(source)) and rows.count(source) < counts[made[0].key]:
            rows.append(source)
    for split in set(splits.values()):
        own = [source for source in rows if splits[source.name] == split]
        assert len(own) <= night.sample_of(len(night.eligible())), "too many rows for --sample"
        classes = Counter(name for source in own for name in classes_in(source))
        most = night.settings.max_per_class or len(own)
        assert max(classes.values(), default=0) <= most, "too many rows for --max-per-class"
    return rows


def _through_jpeg(pixels):
    if pixels.ndim == 4:
        return np.stack([_through_jpeg(frame) for frame in pixels])
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    image.save(file := io.BytesIO(), "JPEG", quality=95, subsampling="4:2:0")
    return np.asarray(Image.open(file)).reshape(pixels.shape)


def _check_arrays(record, expected, settings):
    key = record["key"]
    names = {"image", "frames", "mask", "depth_map", "large"}
    assert record.keys() & names == expected.arrays.keys(), f"{key} has {sorted(record)}"
    for name, array in expected.arrays.items():
        found = record[name]
        assert (found.shape, found.dtype) == (array.shape, array.dtype), f"{key}: shape of {name}"
        if name == "mask":
            continue
        lossy = ("jpeg", "original") if name == "frames" else ("jpeg",)
        if settings.image_encoding in lossy and name != "depth_map":
            is_right = np.abs(found.astype(int) - _through_jpeg(array)).mean() < 3
        else:
            # Libraries round a grey in their own ways.
            leeway = 1 if settings.channels == "gray" and name == expected.main else 0
            is_right = np.abs(found.astype(int) - array).max() <= leeway
        assert is_right, f"{key} has wrong pixels in {name}"


def _check_values(record, expected, settings):
    key, source = record["key"], expected.source
    assert ("embedding" in record) == settings.has_model, f"{key} has a stale embedding"
    for name, value in expected.values.items():
        if name == "embedding":
            assert np.allclose(record[name], value, atol=1), f"{key} has a wrong embedding"
        else:
            assert record[name] == value, f"{key} has a wrong {name}"
    cells = {"code": source.code, "day:int": source.day}
    wanted = {f"meta/{name.partition(':')[0]}": cells[name] for name in settings.kept_columns}
    found = {name: cell for name, cell in record.items() if name.startswith("meta/")}
    assert _filled(found) == _filled(wanted), f"{key} has wrong columns: {found}"


def _filled(cells):
    return {name: cell for name, cell in cells.items() if cell not in ("", None)}


def _check_classes(record, expected, ids, kind):
    key, label = record["key"], expected.source.label
    assert record.get("label_text") == label, f"{key} has a wrong label"
    assert record.get("label") == ids.get(label), f"{key} has a wrong id"
    if kind.classes_of == "boxes":
        height, width = expected.size
        corners = np.round(record["boxes"].astype(float) * [height, width, height, width], 3)
        found = sorted(zip(record["box_labels"].tolist(), *corners.T.tolist(), strict=True))
        wanted = sorted(
            (ids[box.name], box.top, box.left, box.bottom, box.right) for box in expected.boxes
        )
        assert found == wanted, f"{key} has wrong boxes: {found}, not {wanted}"


def _mask_ids(dataset, night):
    """What each class of the masks is stored as."""
    if night.kind.masks != "colors":
        return {str(number): number for number in range(4)}
    if night.kind.classes_of != "boxes":
        return {name: number for number, name in dataset.categories.items()}
    # The dataset lists the boxes' classes. Those of the masks are in their old order, without gaps.
    names = (mask_class(line, night.kind, night.settings) for line in range(len(MASK_COLORS)))
    return {name: number for number, name in enumerate(dict.fromkeys(filter(None, names)))}


def _check_mask(record, expected, ids, night):
    mask = expected.arrays["mask"]
    for value in np.unique(mask):
        name = mask_class(value, night.kind, night.settings)
        found = np.unique(record["mask"][mask == value]).tolist()
        wanted = IGNORED if name is None else ids.get(name)
        assert found == [wanted], f"{record['key']} has a wrong mask: {found} for {name} ({wanted})"


def check_new_ids(ids, night):
    """In a new dataset, the whole input's classes are numbered in order, whatever is chosen."""
    if night.kind.classes_of == "labels":
        wanted = {name: number for number, name in enumerate(sorted(night.classes))}
    elif night.kind.classes_of == "boxes":
        class_map = dict(night.settings.class_map)
        old = sorted({name for source in night.sources for name in classes_in(source)})
        new = dict.fromkeys(filter(None, (class_map.get(name, name) for name in old)))
        wanted = {name: number for number, name in enumerate(new, 1)}
    else:
        wanted = {}
    assert ids == wanted, f"wrong class ids: {ids}, not {wanted}"


def check_report(report, stored, night):
    parts = ("written", "rejected", "duplicates", "skipped")
    assert report["rows"] == sum(report[part] for part in parts), "the rows do not add up"
    assert report["written"] == report["decoded"] + report["reused"], "the rows do not add up"
    assert (report["records"], report["rejected"]) == (len(stored), 0), "wrong count of records"
    splits = {name: count for name, count in report["splits"].items() if count}
    assert splits == Counter(record["split"] for record in stored), "wrong counts of splits"
    if night.kind.classes_of == "labels":
        classes = {name: count for name, count in report["classes"].items() if count}
        assert classes == Counter(one["label_text"] for one in stored), "wrong counts of classes"
    if night.kind.classes_of != "boxes":
        rows = report["rows"] - report["skip_reasons"].get("erased", 0)
        assert rows == sum(source.copies for source in night.sources), "wrong row count"
        if night.is_exact:
            written = [source for source in night.chosen() if night.records_of(source)]
            assert report["written"] == len(written), "wrong count of written rows"
