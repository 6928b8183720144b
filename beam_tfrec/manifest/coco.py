"""COCO annotation files: a row for each image, with its boxes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from beam_tfrec.errors import quoted
from beam_tfrec.manifest.cells import as_whole
from beam_tfrec.manifest.jsontext import JsonStream
from beam_tfrec.manifest.model import PART_ROWS, Batch, Manifest, Part, Row
from beam_tfrec.manifest.rows import key_of, new_row, resolve_path
from beam_tfrec.options import Options, flag
from beam_tfrec.storage import paths

_UNUSABLE_OPTIONS = ("transform", "group_by", "mask_column", "keep_columns", "split_by", "classes")
_KEPT_FIELDS = ("id", "bbox", "category_id", "iscrowd")


def scan(manifest: Manifest, stream: JsonStream, options: Options) -> Iterator[Part]:
    """Outlines, the bulk of such a file, are dropped as they stream past."""
    images: list[tuple[int, dict[str, Any]]] = []
    annotations: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    news = Batch(detected=[f"{manifest.path}: COCO annotations"])
    for section in stream.keys():  # noqa: SIM118 - a stream, not a dict
        if stream.peek() != "[":
            stream.value()
            continue
        for line, item in stream.items():
            if section == "images":
                images.append((line, _with(manifest, line, item, "id", "file_name")))
            elif section == "annotations":
                owner = str(_with(manifest, line, item, "image_id")["image_id"])
                annotations[owner].append((line, *map(item.get, _KEPT_FIELDS)))
            elif section == "categories":
                number = as_whole(str(_with(manifest, line, item, "id", "name")["id"]))
                if number is None:
                    raise manifest.error(line, "a category's id must be a whole number.")
                news.categories[number] = str(item["name"])
    stream.expect_end()
    if not images:
        raise manifest.error(
            None,
            'this JSON object is not a COCO file with "images". Other manifests are an array of '
            "objects, or one object a line.",
        )
    for name in _UNUSABLE_OPTIONS:
        if name in options.given:
            raise manifest.error(None, f"{flag(name)} cannot be used with COCO annotations.")
    seen: set[str] = set()
    for start in range(0, len(images), PART_ROWS):
        batch = Batch()
        for position, (line, image) in enumerate(images[start : start + PART_ROWS], start):
            if (name := str(image["id"])) in seen:
                raise manifest.error(line, f"two images have the id {name}. Give each its own.")
            seen.add(name)
            boxes = annotations.pop(name, [])
            batch.rows.append(_row(manifest, line, image, boxes, news, options))
            batch.rows[-1]["position"] = (manifest.number, 0, position)
        yield batch
    if annotations:
        news.warnings.append(
            f"{manifest.path}: {sum(map(len, annotations.values()))} annotations belong to images "
            f"that the file does not list, such as image {next(iter(annotations))}."
        )
    yield news


def _with(manifest: Manifest, line: int, item: Any, *names: str) -> dict[str, Any]:
    for name in names:
        if not isinstance(item, dict) or item.get(name) is None:
            raise manifest.error(line, f'COCO needs "{name}" in {quoted(item)}.')
    return dict(item)


def _row(
    manifest: Manifest,
    line: int,
    image: dict[str, Any],
    annotations: list[tuple[Any, ...]],
    news: Batch,
    options: Options,
) -> Row:
    base = options.columns.image_root or paths.parent(manifest.path)
    path = resolve_path(str(image["file_name"]), base)
    row = new_row(manifest, line, key_of(path, manifest), path, None)
    height, width = (as_whole(str(image.get(side))) or 0 for side in ("height", "width"))
    boxes, bad = [], 0
    for at, name, bbox, category_id, is_crowd in annotations:
        category = as_whole(str(category_id))
        fault = _fault(bbox, height or math.inf, width or math.inf)
        if category is None or category not in news.categories:
            fault = f"its category {category_id} is not among the categories"
        if category is None or fault:
            bad += 1
            if len(news.warnings) < 10:
                news.warnings.append(
                    f"{manifest.path}:{at}: annotation {name} of {row['key']} is left out: {fault}."
                )
        else:
            crowd = int(str(is_crowd).lower() in ("1", "true"))
            boxes.append([*map(float, bbox), category, news.categories[category], crowd])
    row["annotations"] = {
        "id": str(image["id"]),
        "size": [height, width],
        "boxes": boxes,
        "bad": bad,
    }
    return row


def _fault(bbox: Any, image_height: float, image_width: float) -> str | None:
    try:
        left, top, width, height = map(float, bbox if isinstance(bbox, list) else [])
    except (TypeError, ValueError):
        return "its bbox is not four numbers"
    if not math.isfinite(left + top + width + height) or min(width, height) <= 0:
        return f"its box is {width:g} wide and {height:g} high"
    if left >= image_width or top >= image_height or left + width <= 0 or top + height <= 0:
        return "its box lies outside the image"
    return None
