"""Objects on a thumbnail, and the legend of their colours. It loads Pillow."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from beam_tfrec.fields.drawing import color, font, outline_box, overlaid
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Values

_LONGEST_TAG = 16
_LONGEST_IN_LEGEND = 40
_LEGEND_LINE = 22


def with_objects(picture: Image.Image, values: Values, names: Mapping[int, str]) -> Image.Image:
    labels = values["box_labels"].tolist()
    for mask, label in zip(values.get("box_masks", ()), labels, strict=False):
        picture = overlaid(picture, mask, 0, color(label))
    for box, label in zip(values["boxes"], labels, strict=True):
        outline_box(picture, box, label, 1 if "box_masks" in values else 2)
    for box, label in zip(values["boxes"], labels, strict=True):
        _tag(picture, box, _printable(names.get(label, str(label)), _LONGEST_TAG), label)
    for points, label in zip(values.get("box_keypoints", ()), labels, strict=False):
        _dots(picture, points, label)
    return picture


def legend(names: Mapping[int, str], width: int) -> Image.Image:
    """Each class beside its colour, in as many lines as `width` needs."""
    letters, places, left, top = font(13), {}, 0.0, 0
    texts = {label: _printable(name, _LONGEST_IN_LEGEND) for label, name in names.items()}
    for label, text in texts.items():
        length = 34 + letters.getlength(text)
        if left and left + length > width:
            left, top = 0, top + _LEGEND_LINE
        places[label], left = (left, top), left + length
    picture = Image.new("RGB", (width, top + _LEGEND_LINE), "white")
    draw = ImageDraw.Draw(picture)
    for label, (left, top) in places.items():
        draw.rectangle((left, top + 2, left + 12, top + 14), color(label))
        draw.text((left + 18, top), texts[label], "#1c1c1a", letters)
    return picture


def _printable(name: str, length: int) -> str:
    return "".join(c if c.isprintable() else " " for c in name[:length])


def _tag(picture: Image.Image, box: Array, text: str, label: int) -> None:
    """Draws a class's name, above the box if there is room, so that it hides no small object."""
    draw, letters = ImageDraw.Draw(picture), font(9)
    width, height = letters.getlength(text) + 3, 11
    left = max(0, min(box[1] * picture.width, picture.width - width))
    top = max(0, box[0] * picture.height - height)
    draw.rectangle((left, top, left + width, top + height - 1), color(label))
    is_light = np.dot(color(label), (0.3, 0.59, 0.11)) > 130
    draw.text((left + 2, top), text, "black" if is_light else "white", letters)


def _dots(picture: Image.Image, points: Array, label: int) -> None:
    """Draws keypoints. A point that is labelled but hidden is hollow."""
    draw = ImageDraw.Draw(picture)
    for down, across, visibility in points[points[:, 2] > 0].tolist():
        x, y = across * (picture.width - 1), down * (picture.height - 1)
        draw.ellipse(
            (x - 2, y - 2, x + 2, y + 2), color(label) if visibility == 2 else None, "white"
        )
