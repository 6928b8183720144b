"""What every decoder promises. A new one needs a writer here, from another library."""

import gc
import sys
from contextlib import suppress

import numpy as np
import pytest

from beam_tfrec.errors import Reject
from beam_tfrec.images.decoders import DECODERS
from beam_tfrec.images.formats import decode, format_of
from beam_tfrec.manifest.cells import is_image_name
from tests.support.data import encoded, npy, smooth
from tests.support.scans import dicom, heic

PIXELS = smooth(48, 64)


def by_pillow(format, **options):
    return lambda pixels: encoded(pixels, format, **options)


WRITERS = {
    "jpeg": by_pillow("JPEG", quality=98),
    "png": by_pillow("PNG"),
    "gif": by_pillow("GIF"),
    "webp": by_pillow("WEBP", lossless=True),
    "bmp": by_pillow("BMP"),
    "tiff": by_pillow("TIFF"),
    "avif": by_pillow("AVIF", quality=95),
    "jpeg2000": by_pillow("JPEG2000"),
    "pnm": by_pillow("PPM"),
    "npy": npy,
    "dicom": dicom,
    "heic": heic,
}


@pytest.mark.parametrize("name", DECODERS)
def test_the_contract_of_a_decoder(name):
    data = WRITERS[name](PIXELS)
    assert format_of(data) == name
    assert all(is_image_name(f"a.{it.upper()}") for it in DECODERS[name].EXTENSIONS.split())

    picture = decode(data, max_pixels=48 * 64)
    assert (picture.pixels.shape, picture.pixels.dtype) == (PIXELS.shape, np.uint8)
    assert np.abs(picture.pixels.astype(int) - PIXELS).mean() < 4

    for content, limit, reason in (
        (data, 48 * 64 - 1, "too_large"),
        (data[: len(data) // 2], 9999, "damaged"),
    ):
        with pytest.raises(Reject) as raised:
            decode(content, limit)
        assert raised.value.rejection.reason == reason


@pytest.mark.parametrize("name", DECODERS)
def test_damaged_files_do_not_use_up_the_references_to_none(name):
    """Before Python 3.12, the process aborts when a codec has dropped the last reference."""
    data = WRITERS[name](PIXELS)
    middle = len(data) // 2
    damaged = data[:middle] + bytes([data[middle] ^ 0xFF]) + data[middle + 1 :]

    def references_after(decodes):
        for _ in range(decodes):
            with suppress(Reject):
                decode(damaged, 9999)
        return sys.getrefcount(None)

    gc.disable()
    try:
        before, after = references_after(5), references_after(30)
    finally:
        gc.enable()
    assert after > before - 15
