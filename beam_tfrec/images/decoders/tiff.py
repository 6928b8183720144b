"""TIFF through tifffile. OpenCV premultiplies alpha, merges bands and accepts damaged strips."""

import io
import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.decoder_support import tiff_chunks, tiff_vendors
from beam_tfrec.images.picture import Array, Picture, Request, check_size, cut
from beam_tfrec.images.pixels.ruin import several_pages
from beam_tfrec.images.pixels.tiles import Rectangle

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

MAGIC = rb"II[*+]\0|MM\0[*+]"
EXTENSIONS = "tif tiff svs"

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_JPEG_COMPRESSIONS = (6, 7)
_MOST_BANDS_AS_PAGES = _PAGES_LOOKED_AT = 64
# As a share of the first page's area. The second level of a pyramid has a quarter.
_LARGEST_THUMBNAIL = 0.3


def decode(data: bytes, request: Request) -> Picture:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        first = file.pages.first
        if not _has_plain_samples(first):
            raise _unsupported("samples")
        if _is_array_written_row_by_row(file):
            height, width, depth = file.series[0].shape
            check_size(height, width, request.max_pixels, depth * first.dtype.itemsize)
            return Picture(file.series[0].asarray(maxworkers=1), is_bands=True)
        picture = _decode_page(first, len(data), request)
        others = _other_pages(file, None if request.pages == "channels" else _PAGES_LOOKED_AT)
        pages = [page for page in others if not _is_thumbnail(page, first)]
        if pages and request.pages == "channels":
            _check_alike(first, pages)
            return _stacked(picture, pages, len(data), request)
        if pages and not request.pages:
            raise several_pages(1 + len(pages))
        if not others and (count := _pages_with_no_directory(file)) > 1:
            if request.pages != "first":
                return _stack_of(file, count, request)
            picture.notes += ("first_frame",)
        if others:
            picture.notes += ("first_frame",)
        return picture


def pages_of_scene(file: "TiffFile", pages: str | None) -> list["TiffPage"] | None:
    """The pages that `decode` would give, or None if it has another way with the file.

    Raises Reject as it would, where there are several and `pages` does not say what to do.
    """
    first = file.pages.first
    if not _has_plain_samples(first) or _is_array_written_row_by_row(file):
        return None
    others = _other_pages(file, None if pages == "channels" else _PAGES_LOOKED_AT)
    if not others and _pages_with_no_directory(file) > 1:
        return None
    full = [page for page in others if not _is_thumbnail(page, first)]
    if full and not pages:
        raise several_pages(1 + len(full))
    if not full or pages == "first":
        return [first]
    _check_alike(first, full)
    return [first, *full]


def _has_plain_samples(page: "TiffPage") -> bool:
    return page.dtype is not None and page.dtype.kind in "buif" and page.imagedepth == 1


def _other_pages(file: "TiffFile", most: int | None) -> list["TiffPage"]:
    later = itertools.islice(file.pages, 1, most)
    return [page.aspage() for page in later if not (page.is_reduced or page.is_mask)]


def _is_thumbnail(page: "TiffPage", first: "TiffPage") -> bool:
    return _area(page) <= _LARGEST_THUMBNAIL * _area(first)


def check_spans(page: "TiffPage", file_size: int) -> None:
    spans = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if len(spans) < math.prod(page.chunked) or any(sum(span) > file_size for span in spans):
        raise cut()


def _pages_with_no_directory(file: "TiffFile") -> int:
    """The number of pages in a stack that ImageJ wrote as one page with more pixels after it."""
    if not (file.is_imagej or file.is_shaped):
        return 1
    return int(file.series[0].size // file.pages.first.size)


def _stack_of(file: "TiffFile", count: int, request: Request) -> Picture:
    if not request.pages:
        raise several_pages(count)
    first = file.pages.first
    size = first.imagelength, first.imagewidth
    check_size(*size, request.max_pixels, count * first.samplesperpixel * first.dtype.itemsize)
    pages = file.series[0].asarray(maxworkers=1).reshape(count, *first.shape)
    if "S" in first.axes:
        pages = np.moveaxis(pages, 1 + first.axes.index("S"), -1)
    return Picture(np.dstack(list(pages)), is_bands=True)


def _area(page: "TiffPage") -> int:
    return int(page.imagelength * page.imagewidth)


def _decode_page(page: "TiffPage", file_size: int, request: Request) -> Picture:
    item_size, max_pixels = page.dtype.itemsize, request.max_pixels
    check_size(page.imagelength, page.imagewidth, max_pixels, page.samplesperpixel * item_size)
    check_size(1, max(1, math.prod(page.chunks)), 4 * max_pixels, item_size)
    check_spans(page, file_size)
    if tiff_chunks.needs_our_reading(page):
        pixels = tiff_chunks.pixels_in(page, Rectangle(0, 0, page.imagelength, page.imagewidth))
    else:
        # tifffile fills the chunks that a sparse file leaves out with this.
        page.nodata = tiff_vendors.nodata_of(page) or 0
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        pixels = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    picture = interpret(Picture(pixels), page, request.indices, corner=(0, 0))
    picture.orientation = int(page.tags.valueof("Orientation", 1))
    return picture


def _stacked(first: Picture, others: list["TiffPage"], file_size: int, request: Request) -> Picture:
    height, width, depth = first.pixels.shape
    size = depth * first.pixels.itemsize * (1 + len(others))
    check_size(height, width, request.max_pixels, size)
    return as_bands([first, *(_decode_page(page, file_size, request) for page in others)])


def _check_alike(first: "TiffPage", others: list["TiffPage"]) -> None:
    wanted = first.imagelength, first.imagewidth, others[0].dtype
    if any((page.imagelength, page.imagewidth, page.dtype) != wanted for page in others):
        raise Reject("wrong_shape", "its pages differ in size or type, so they are no channels.")


def as_bands(pages: list[Picture]) -> Picture:
    """One picture, whose channels are those of all the pages."""
    first = pages[0]
    bands = np.dstack([page.pixels for page in pages])
    return Picture(bands, first.orientation, first.peak, is_bands=True, nodata=first.nodata)


def _is_array_written_row_by_row(file: "TiffFile") -> bool:
    """Whether the pages are an array's rows. tifffile.imwrite stores a height x width x 5 array
    as `height` pages of width x 5.
    """
    if not file.is_shaped or not file.pages.is_multipage:
        return False
    shape = file.series[0].shape
    return bool(
        len(shape) == 3
        and file.pages.first.shape == shape[1:]
        and shape[2] < min(*shape[:2], _MOST_BANDS_AS_PAGES)
    )


def interpret(
    picture: Picture, page: "TiffPage", indices: bool, corner: tuple[int, int] | None = None
) -> Picture:
    """The page's samples as colours or bands. `corner` is where they lie, if they are one block."""
    pixels = picture.pixels
    colors = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _PALETTE: 1, _RGB: 3, _CMYK: 4}
    # A codec can turn YCbCr into RGB only if it gets all three planes at once.
    has_one_plane = page.shaped[0] == 1
    if has_one_plane and page.compression in (*_JPEG_COMPRESSIONS, tiff_vendors.APERIO_YCBCR):
        colors[_YCBCR] = 3
    if page.photometric not in colors:
        raise _unsupported("colour space")
    picture.nodata = tiff_vendors.nodata_of(page)
    if indices:
        return picture
    if tiff_vendors.holds_ycbcr(page):
        picture.pixels = tiff_vendors.from_ycbcr(pixels)
    is_unsigned = pixels.dtype.kind == "u"
    white = 2 ** int(np.max(page.bitspersample)) - 1
    if is_unsigned and white < np.iinfo(pixels.dtype).max:
        picture.peak = white
    if page.photometric == _PALETTE:
        shift = 8 if page.colormap.max() > 255 else 0
        return Picture((page.colormap.T >> shift).astype(np.uint8)[pixels[:, :, 0]])
    if page.photometric == _CMYK:
        if not is_unsigned:
            raise _unsupported("colour space")
        return Picture(_from_inks(pixels, white), peak=picture.peak, notes=("cmyk",))
    if page.photometric == _WHITE_IS_ZERO and is_unsigned:
        picture.pixels = np.dstack([white - pixels[:, :, :1], pixels[:, :, 1:]])
        picture.nodata = None if picture.nodata is None else white - picture.nodata
    extra = pixels.shape[2] - colors[page.photometric]
    has_alpha = extra == 1 and tuple(page.extrasamples) != (0,)
    picture.is_bands = extra > 0 and not has_alpha
    if has_alpha:
        picture.nodata = None
    # A tile that GDAL leaves out stands for nodata, or for zeros. Elsewhere it was never seen.
    is_photo = colors[page.photometric] == 3 and not picture.is_bands
    if corner and is_photo and picture.nodata is None and not page.is_geotiff:
        rows, columns = (
            range(start, start + side) for start, side in zip(corner, pixels.shape[:2], strict=True)
        )
        picture.absent = tiff_vendors.absent_in(page, rows, columns)
        picture.is_slide = tiff_vendors.is_slide(page)
    return picture


def _from_inks(pixels: Array, white: int) -> Array:
    paper = (white - pixels[:, :, :4]).astype(np.uint32)
    colors: Array = (paper[:, :, :3] * paper[:, :, 3:] + white // 2) // white
    return colors.astype(pixels.dtype)


def _unsupported(what: str) -> Reject:
    return Reject(
        "unsupported_format", f"this TIFF's {what} cannot be read. Convert it to RGB or grey first."
    )
