"""Applies --dtype, --background and --channels, and notes whatever they lose."""

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.picture import Array, Picture, upright
from beam_tfrec.options.groups import PixelOptions

_DEPTHS = {"gray": 1, "rgb": 3, "rgba": 4}
_WHITE = (255, 255, 255)
_UINT8 = np.dtype(np.uint8)
# ITU-R 601 in 16-bit fixed point, as Pillow and libjpeg round it.
_LUMA = np.array([19595, 38470, 7471])


def convert(picture: Picture, options: PixelOptions, notes: set[str]) -> tuple[Array, float]:
    """The upright pixels as they will be stored, and the value of white among them."""
    notes.update(picture.notes)
    pixels = (
        picture.pixels if picture.orientation == 1 else upright(picture.pixels, picture.orientation)
    )
    if picture.is_bands and options.channels != "keep":
        pixels = _colors_among(pixels, notes)
    pixels, white = _with_dtype(pixels, picture.peak, options.dtype, notes)
    if options.background and picture.has_alpha:
        pixels = _blended(pixels, options.background, white)
    if options.channels != "keep" and pixels.shape[2] != _DEPTHS[options.channels]:
        pixels = _with_depth(pixels, _DEPTHS[options.channels], white, notes)
    if picture.absent is not None and (picture.is_slide or options.background):
        notes.add("absent_tiles")
        ground = fill_color(options.background or _WHITE, pixels, white)
        if pixels.shape[2] == 4 and not options.background:
            ground[3] = 0
        absent = upright(picture.absent, picture.orientation)
        pixels = np.where(absent[:, :, np.newaxis], ground, pixels)
    return pixels, white


def _colors_among(bands: Array, notes: set[str]) -> Array:
    if bands.shape[2] not in (3, 4):
        raise Reject(
            "wrong_channels",
            f"it has {bands.shape[2]} bands, which are not colours. Use --channels keep.",
        )
    if bands.shape[2] == 4:
        notes.add("band_dropped")
    return bands[:, :, :3]


def _with_dtype(
    pixels: Array, peak: int | None, dtype: str, notes: set[str]
) -> tuple[Array, float]:
    if pixels.dtype is _UINT8 and peak is None and dtype == "uint8":
        return pixels, 255
    white = peak or (1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max)
    if dtype == "keep":
        return pixels, white
    if dtype == "float32":
        with np.errstate(over="ignore"):
            widened = pixels.astype(np.float32)
        if pixels.itemsize > 2 and not np.array_equal(widened, pixels, equal_nan=True):
            notes.add("precision_lost")
        return widened, white
    if pixels.dtype.kind != "u" or pixels.itemsize > 2:
        raise Reject(
            "wrong_dtype",
            f"its samples are {pixels.dtype.name}, which have no known range to fit into {dtype}. "
            "Use --dtype keep or --dicom-window.",
        )
    if dtype == "uint16":
        return pixels.astype(np.uint16, copy=False), white
    if white <= 255:
        return ((pixels.astype(np.uint16) * 255 + white // 2) // white).astype(np.uint8), 255
    notes.add("bits_dropped")
    return (pixels.astype(np.uint32) * 256 // (white + 1)).astype(np.uint8), 255


def _blended(pixels: Array, background: tuple[int, int, int], white: float) -> Array:
    is_grey = pixels.shape[2] == 2 and len(set(background)) == 1
    behind = np.array(background[:1] if is_grey else background, np.float32) * (white / 255)
    opacity = pixels[:, :, -1:].astype(np.float32) / white
    return rounded(pixels[:, :, :-1] * opacity + behind * (1 - opacity), pixels.dtype)


def _with_depth(pixels: Array, depth: int, white: float, notes: set[str]) -> Array:
    colors, alpha = pixels, None
    if pixels.shape[2] in (2, 4):
        colors, alpha = pixels[:, :, :-1], pixels[:, :, -1:]
        if depth != 4 and alpha.min() < white:
            notes.add("alpha_dropped")
    if depth == 1 and colors.shape[2] == 3:
        if (colors != colors[:, :, :1]).any():
            notes.add("color_dropped")
        return luma(colors)
    if depth > 1 and colors.shape[2] == 1:
        colors = np.concatenate([colors] * 3, axis=2)
    if depth < 4:
        return colors
    if alpha is None:
        alpha = np.full_like(colors[:, :, :1], white)
    return np.concatenate([colors, alpha], axis=2)


def luma(colors: Array) -> Array:
    if colors.dtype.kind == "u" and colors.itemsize <= 2:
        total = sum(colors[..., i : i + 1] * _LUMA[i : i + 1].astype(np.uint32) for i in range(3))
        return np.asarray((total + 32768) >> 16).astype(colors.dtype)
    return rounded((colors * (_LUMA / 65536)).sum(axis=-1, keepdims=True), colors.dtype)


def rounded(values: Array, dtype: np.dtype[np.generic]) -> Array:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


def fill_color(background: tuple[int, int, int] | None, like: Array, white: float) -> Array:
    """One pixel of padding for an image: zeros, or the opaque background."""
    depth = like.shape[2]
    if background is None or depth > 4:
        return np.zeros(depth, like.dtype)
    color = np.array(background) * (white / 255)
    color = color if depth > 2 else luma(color)
    return rounded(np.append(color, white)[:depth], like.dtype)
