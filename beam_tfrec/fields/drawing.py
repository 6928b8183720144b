"""What fields share when they draw a thumbnail. It loads Pillow, so they import it on use."""

import colorsys
import functools
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from beam_tfrec.images.flow import LONGEST_KNOWN
from beam_tfrec.images.picture import Array

SIDE = 160
PAPER = (244, 244, 241)
_INK = (42, 104, 178)

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


@functools.cache
def font(size: int) -> Font:
    """DejaVu if it is installed, since it has far more scripts than Pillow's own font."""
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)
    except OSError:
        return ImageFont.load_default(size)


def color(index: int) -> tuple[int, ...]:
    """The colour of a class. Neighbouring indices get distant hues."""
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.9, 1))


def _unit_range(values: Array) -> Array:
    finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    return np.asarray((finite - finite.min()) / (np.ptp(finite) or 1))


def fitted(pixels: Array, side: int) -> Image.Image:
    shown = pixels[:, :, :3] if pixels.shape[2] >= 3 else pixels[:, :, [0, 0, 0]]
    if shown.dtype != np.uint8:
        shown = (_unit_range(shown) * 255).astype(np.uint8)
    scale = side / max(shown.shape[:2])
    size = (max(1, round(shown.shape[1] * scale)), max(1, round(shown.shape[0] * scale)))
    method = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS
    return Image.fromarray(np.ascontiguousarray(shown)).resize(size, method)


def overlaid(
    picture: Image.Image, mask: Array, ignore_index: int, tint: tuple[int, ...] = ()
) -> Image.Image:
    """The picture, tinted by a mask.

    Class 0 and the ignore index stay clear. An outline tells a tint from the image's colour.
    """
    small = Image.fromarray(mask.astype(np.int32)).resize(picture.size, Image.Resampling.NEAREST)
    indices, pixels = np.asarray(small), np.array(picture)
    for index in set(np.unique(indices).tolist()) - {0, ignore_index}:
        inside = indices == index
        core = np.asarray(Image.fromarray(inside.view(np.uint8)).filter(ImageFilter.MinFilter(5)))
        pixels[inside] = pixels[inside] // 4 * 3 + np.array(tint or color(index)) // 4
        pixels[inside & (core == 0)] = tint or color(index)
    return Image.fromarray(pixels)


def grid(views: list[Array]) -> Image.Image:
    columns = math.isqrt(len(views) - 1) + 1
    cell = SIDE // columns
    sheet = Image.new("RGB", (SIDE, SIDE), PAPER)
    for index, view in enumerate(views):
        sheet.paste(
            fitted(view, cell - 2), (index % columns * cell + 1, index // columns * cell + 1)
        )
    return sheet


def flow_colors(flow: Array) -> Array:
    """Optical flow as RGB. The hue is a vector's direction, and the saturation its length."""
    vectors = flow[:, :, :2]
    across, down = np.moveaxis(np.where(np.abs(vectors) < LONGEST_KNOWN, vectors, 0), 2, 0)
    lengths = np.hypot(across, down)
    hue, strength = np.arctan2(down, across) / (2 * np.pi) % 1, lengths / (lengths.max() or 1)
    planes = [
        Image.fromarray((plane * 255).astype(np.uint8)) for plane in (hue, strength, hue * 0 + 1)
    ]
    return np.asarray(Image.merge("HSV", planes).convert("RGB"))


def plot(array: Array) -> Image.Image:
    sheet = Image.new("RGB", (SIDE, SIDE), PAPER)
    if array.size:
        heights = 8 + (1 - _unit_range(array.ravel()[:1000])) * (SIDE - 16)
        across = np.linspace(4, SIDE - 4, len(heights))
        ImageDraw.Draw(sheet).line(np.stack([across, heights], 1).ravel().tolist(), _INK, 2)
    return sheet


def outline_box(picture: Image.Image, box: Array, category: int, width: int) -> None:
    """Draws a box, which is given as ymin, xmin, ymax and xmax, from 0 to 1."""
    corners = box[[1, 0, 3, 2]] * np.tile(np.subtract(picture.size, 1), 2)
    ImageDraw.Draw(picture).rectangle(corners.tolist(), outline=color(category), width=width)
