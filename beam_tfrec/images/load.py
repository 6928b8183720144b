"""A file's bytes to the image or the mask that the options ask for."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from beam_tfrec.errors import Reject
from beam_tfrec.images.decoder_support.png_inflating import uncompressed
from beam_tfrec.images.encode import Stored
from beam_tfrec.images.formats import decode, decode_known, format_of, header_of
from beam_tfrec.images.picture import Array, Picture, Request, check_size, upright
from beam_tfrec.images.pixels import geometry, mask_colors, nodata, ruin
from beam_tfrec.images.pixels.convert import convert, fill_color
from beam_tfrec.images.pixels.geometry import Placement
from beam_tfrec.images.pixels.tiles import Rectangle
from beam_tfrec.images.pixels.window import windowed
from beam_tfrec.images.scene import Region
from beam_tfrec.model import MaskColor
from beam_tfrec.options.groups import PixelOptions


class Loaded(Struct, gc=False):
    """A record's image once it is loaded, with the turn and the resize that others follow."""

    pixels: Array | Stored
    """The pixels, or the file itself where that is already as it will be stored."""
    source_size: tuple[int, int]
    """The upright height and width before any resizing."""
    placement: Placement | None
    orientation: int = 1
    """The EXIF turn that was applied."""
    white: float = 255
    region: Rectangle | None = None
    """Where the pixels lie, if they are only a region of a scene."""
    nodata: Array | None = None
    """A pixel that was not measured, as it is stored, if its file has a value for that."""

    def padding(self, background: tuple[int, int, int] | None) -> Array:
        """One pixel of padding. Zeros would pass for measurements, where the file marks nodata."""
        assert isinstance(self.pixels, np.ndarray)
        if self.nodata is not None and not background:
            return self.nodata
        return fill_color(background, self.pixels, self.white)

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of the whole image, after any resizing."""
        return self.placement.canvas if self.placement else self.source_size

    @property
    def held(self) -> Rectangle:
        return self.region or Rectangle(0, 0, *self.size)

    def cut(self, pixels: Array, tile: Rectangle, fill: Array | int) -> Array:
        """Cuts a tile from the image's pixels, or from others that cover them at a multiple."""
        window = tile.counted_from(self.held).times(len(pixels) // self.held.height)
        return window.padded(window.of(pixels), fill)


def load_image(data: bytes, options: PixelOptions, max_pixels: int, notes: set[str]) -> Loaded:
    format = format_of(data)
    header = header_of(data, format, max_pixels)
    if header and format == "png":
        data = uncompressed(data, header)
    if not (header and format == "jpeg" and options.resize):
        white = 65535 if options.dtype == "uint16" else 255
        request = Request(max_pixels, False, header, 1, options.dicom_window, white, options.pages)
        return finish_image(decode_known(data, format, request), options, max_pixels, notes)
    turn = -1 if header.orientation > 4 else 1
    size = header[:2][::turn]
    scaled = geometry.place(size[0], size[1], options.resize).scaled[::turn]
    full, target = header[:2], (scaled[0], scaled[1])
    reduction = geometry.jpeg_reduction(full, target)
    picture = decode_known(data, format, Request(max_pixels, False, header, reduction))
    if picture.pixels.shape[:2] != full:
        picture.pixels = geometry.finish_reduction(
            picture.pixels, full, reduction, target, options.resize_filter
        )
    return finish_image(picture, options, max_pixels, notes, (size[0], size[1]))


def load_region(region: Region, options: PixelOptions, notes: set[str]) -> Loaded:
    picture = region.picture()
    if nodata.missing_in(picture) is not None:
        notes.add("nodata")
    if options.dicom_window and picture.pixels.itemsize > 1:
        picture = windowed(picture, options.dicom_window, options.dtype, notes)
    elif ruin.is_at_risk(picture):
        ruin.check(region.sample(), options)
    pixels, white = convert(picture, options, notes)
    return Loaded(
        pixels, region.size, None, 1, white, region.window, nodata.mark_of(picture, options)
    )


def finish_image(
    picture: Picture,
    options: PixelOptions,
    max_pixels: int,
    notes: set[str],
    size: tuple[int, int] | None = None,
) -> Loaded:
    missing = None if picture.nodata is None else nodata.missing_in(picture)
    if missing is not None:
        notes.add("nodata")
    if options.dicom_window and picture.pixels.itemsize > 1:
        picture = windowed(picture, options.dicom_window, options.dtype, notes)
    ruin.check(picture, options)
    pixels, white = convert(picture, options, notes)
    size = size or pixels.shape[:2]
    mark = None if picture.nodata is None else nodata.mark_of(picture, options)
    loaded = Loaded(pixels, size, None, picture.orientation, white, None, mark)
    if options.resize is None:
        return loaded
    loaded.placement = placement = geometry.place(*size, options.resize)
    check_size(*placement.scaled, max_pixels, pixels.shape[2] * pixels.itemsize)
    if missing is not None and mark is not None:
        pixels = nodata.scaled(pixels, missing, mark, placement.scaled, options.resize_filter)
    fill = loaded.padding(options.background) if options.resize.mode == "pad" else 0
    loaded.pixels = geometry.resize_image(pixels, placement, fill, options.resize_filter)
    return loaded


def load_mask(
    data: bytes | Region,
    image: Loaded,
    ignore_index: int,
    max_pixels: int,
    notes: set[str],
    table: Sequence[MaskColor] = (),
    pages: str | None = None,
) -> Array:
    """Class indices, height x width x 1, in the image's geometry."""
    if isinstance(data, Region):
        picture = data.picture(indices=not table)
    elif format_of(data) == "jpeg":
        raise Reject("bad_mask", "it is a JPEG, which blurs class indices. Save masks as PNG.")
    else:
        picture = decode(data, max_pixels, not table, pages if pages == "first" else None)
    mask = upright(picture.pixels, picture.orientation)
    size = data.size if isinstance(data, Region) else mask.shape[:2]
    if size != image.source_size:
        raise Reject(
            "mask_size",
            "the mask is {} x {}, but its upright image is {} x {}. ".format(
                *size, *image.source_size
            )
            + "Save it at the image's size.",
        )
    if (unlabelled := nodata.unlabelled_in(picture, table)) is not None:
        mask = np.where(unlabelled, mask.dtype.type(0), mask)
    has_alpha = picture.has_alpha
    colors = mask[:, :, :-1] if has_alpha else mask
    if table or (colors != mask[:, :, :1]).any():
        if picture.peak == 1:
            colors = colors * np.uint8(255)
        if has_alpha:
            colors = colors * (mask[:, :, -1:] > 0)
        if not table:
            raise mask_colors.not_indices(colors)
        mask = mask_colors.indices_of(colors, table, unlabelled)
    elif has_alpha and np.ptp(mask[:, :, -1]) > 0:
        raise Reject(
            "bad_mask",
            "it holds colours or alpha, not class indices. Save it as a grey or palette PNG.",
        )
    mask = as_indices(mask[:, :, :1], ignore_index)
    if unlabelled is not None:
        mask = np.where(unlabelled, mask.dtype.type(ignore_index), mask)
        notes.add("nodata")
    return geometry.resize_mask(mask, image.placement, ignore_index) if image.placement else mask


def as_indices(mask: Array, ignore_index: int) -> Array:
    """A mask in the narrowest usual type that holds its values and the ignore index."""
    if mask.dtype.name in ("uint8", "uint16"):
        return mask.astype(np.uint16, copy=False) if ignore_index > 255 else mask
    with np.errstate(invalid="ignore"):
        indices = mask.astype(np.int32)
    if not np.array_equal(indices, mask):
        raise Reject("bad_mask", "its values are not whole numbers, so they are not classes.")
    highest = max(indices.max(), ignore_index)
    if indices.min() < 0 or highest > 65535:
        return indices
    return indices.astype(np.uint8 if highest < 256 else np.uint16)
