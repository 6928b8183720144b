"""Objects that a record or a row has already, as the annotations that would give them again."""

from collections.abc import Iterable

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images import outlines
from beam_tfrec.images.formats import decode
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.manifest.tables.nested_objects import LARGEST_FRACTION
from beam_tfrec.model import Annotation, Annotations, Finding, Rejection, Row, Values
from beam_tfrec.model.annotations import fill_of
from beam_tfrec.options import Options
from beam_tfrec.records.example import Features, text

_SIDES = [f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax")]
_KEYPOINTS = [f"image/object/keypoint/{part}" for part in ("y", "x", "visibility")]
_LABELS, _NAMES = "image/object/class/label", "image/object/class/text"
_MASKS, CROWDS, _DIFFICULT = (f"image/object/{name}" for name in ("mask", "is_crowd", "difficult"))
_IMAGENET_LABELS = "image/object/bbox/label"
_ID = "image/source_id"
FEATURES = {*_SIDES, *_KEYPOINTS, _LABELS, _NAMES, _MASKS, CROWDS, _DIFFICULT, _ID}
_AREAS = "image/object/area"
FEATURES |= {_AREAS, _IMAGENET_LABELS}


def are_among(sample: Iterable[Features]) -> bool:
    return any(
        _SIDES[0] in features and (_LABELS in features or _IMAGENET_LABELS in features)
        for features in sample
    )


def add_from_features(row: Row, features: Features, options: Options, notes: ManifestNotes) -> None:
    try:
        add_from_values(row, _as_values(features, options), options, notes)
    except (ValueError, TypeError, Reject):
        row.rejection = Rejection(
            "bad_annotation",
            "its image/object features do not agree, or its boxes are not from 0 to 1.",
        )
    if row.inputs.annotations and isinstance(given := next(iter(features.get(_ID, ())), 0), bytes):
        row.inputs.annotations.image_id = text(given)


def fills_in(features: Features) -> list[float]:
    """The share of its box that each object fills, or [] if that is not known.

    Areas that are fractions, or are those of masks, say nothing new.
    """
    height, width = (
        features.get(name) or features.get(f"image/{name}") for name in ("height", "width")
    )
    areas, sides = features.get(_AREAS, []), [features.get(side, []) for side in _SIDES]
    if not (height and width and areas) or _MASKS in features or max(areas) <= 1:
        return []
    boxes = [(box[2] - box[0]) * (box[3] - box[1]) for box in zip(*sides, strict=True)]
    pixels = int(height[0]) * int(width[0])
    fills = [fill_of(area, box * pixels) for area, box in zip(areas, boxes, strict=True)]
    return fills if any(fills) else []


def _as_values(features: Features, options: Options) -> Values:
    labels = features.get(_LABELS, features.get(_IMAGENET_LABELS, []))
    names = [text(bytes(name)) for name in features.get(_NAMES, ())]
    names = names or ["" if _LABELS in features else str(label) for label in labels]
    found: Values = {
        "boxes": np.array([features.get(side, []) for side in _SIDES], float).T,
        "box_labels": labels,
        "box_fills": fills_in(features),
        "box_details": list(zip(names, features.get(CROWDS) or [0] * len(labels), strict=True)),
    }
    if len(features.get(_DIFFICULT, [None] * (len(labels) + 1))) == len(labels):
        found["box_difficult"] = features[_DIFFICULT]
    if down := features.get(_KEYPOINTS[0]):
        seen = features.get(_KEYPOINTS[2]) or [2] * len(down)
        points = np.array([down, features.get(_KEYPOINTS[1], []), seen], float).T
        found["box_keypoints"] = np.nan_to_num(points).reshape(len(labels), -1, 3)
    if pngs := features.get(_MASKS):
        limit = options.guards.max_pixels
        found["box_masks"] = (decode(png, limit, indices=True).pixels[:, :, 0] for png in pngs)
    return found


def add_from_values(row: Row, given: Values, options: Options, notes: ManifestNotes) -> None:
    """Gives a row the objects in `given`. Raises ValueError if its lists are not equally long."""
    corners = np.asarray(given["boxes"], float).reshape(-1, 4)
    if not (np.abs(corners) <= LARGEST_FRACTION).all():
        raise ValueError("a box is not four fractions")
    details = given.get("box_details", [("", 0)] * len(corners))
    objects = [
        Annotation(left, top, right - left, bottom - top, int(label), name, int(is_crowd))
        for (top, left, bottom, right), label, (name, is_crowd) in zip(
            corners.tolist(), given.get("box_labels", ()), details, strict=True
        )
    ]
    fills = [getattr(detail, "fill", 0) for detail in details]
    if len(given.get("box_fills", ())) == len(objects):
        fills = given.get("box_fills", [])
    for annotation, fill in zip(objects, fills, strict=True):
        annotation.fill = fill
    found = Annotations("", 0, 0, objects, is_relative=True, has_difficult="box_difficult" in given)
    for annotation, difficult in zip(
        objects, given.get("box_difficult", [0] * len(objects)), strict=True
    ):
        annotation.difficult = int(difficult)
    wanted = options.objects
    if _is_wanted("keypoints", "keypoints" in wanted.stored, given, notes):
        for annotation, points in zip(objects, np.asarray(given["box_keypoints"]), strict=True):
            annotation.keypoints = tuple(points[:, [1, 0, 2]].ravel().tolist())
    are_stored = _is_wanted("masks", wanted.needs_outlines, given, notes)
    if are_stored or (options.cuts.tile and "box_masks" in given):
        for annotation, mask in zip(objects, given["box_masks"], strict=True):
            annotation.outlines = (outlines.runs_of(np.asarray(mask)),)
    if wanted.stored:
        row.inputs.annotations = found


def _is_wanted(kind: str, is_asked_for: bool, given: Values, notes: ManifestNotes) -> bool:
    if (name := f"box_{kind}") in given and not is_asked_for and name not in notes.unused_columns:
        notes.unused_columns.add(name)
        message = (
            f"The objects have {kind}, which are left out. To store them, add {kind} to "
            "--annotations."
        )
        notes.findings.append(Finding("unused_data", message, 1, [name]))
    return name in given and is_asked_for
