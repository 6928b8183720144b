import io

import numpy as np
import pytest
from PIL import Image

from beam_tfrec.images.load import load_image, load_mask
from beam_tfrec.images.pixels.combine import combine
from beam_tfrec.limits import MAX_PIXELS
from beam_tfrec.options import Options
from tests.support.data import build, encoded, noise, npy, smooth, validate

MODES = {
    "shorter:30": (30, 60),
    "longer:30": (15, 30),
    "crop:20x24": (20, 24),
    "pad:30x24": (30, 24),
    "stretch:80x24": (80, 24),
    "shorter:90": (90, 180),
}


def load(data, **options):
    return load_image(data, Options.parse(options).pixels, MAX_PIXELS, set())


def disc():
    down, across = np.ogrid[-29.5:30, -59.5:60]
    return (down**2 + across**2 < 25**2).astype(np.uint8)[:, :, None]


@pytest.mark.parametrize("filter", ["area", "bilinear"])
@pytest.mark.parametrize(("resize", "size"), MODES.items())
def test_only_stretch_warps_and_the_mask_follows(resize, size, filter):
    image = load(encoded(disc() * 255), resize=resize, channels="gray", resize_filter=filter)
    mask = load_mask(encoded(disc() * 7), image, 255, MAX_PIXELS, set())
    assert image.pixels.shape == mask.shape == (*size, 1)
    inside = image.pixels[:, :, 0] > 127
    is_round = abs(inside.any(0).sum() - inside.any(1).sum()) <= 1
    assert is_round == (not resize.startswith("stretch"))
    assert set(np.unique(mask)) == ({0, 7, 255} if resize.startswith("pad") else {0, 7})
    assert ((mask[:, :, 0] == 7) != inside).mean() < 0.02


def test_padding_takes_the_background():
    pixels = load(encoded(smooth(10, 20)), resize="pad:20x20", background="10,20,30").pixels
    assert np.array_equal(pixels[5:15], smooth(10, 20))
    assert (pixels[:5] == [10, 20, 30]).all()
    assert (pixels[15:] == [10, 20, 30]).all()


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize("resize", ["shorter:37", "stretch:900x37"])
@pytest.mark.parametrize("filter", ["area", "bilinear"])
def test_shrinking_does_not_alias(format, resize, filter):
    stripes = np.tile(np.array([0, 255], np.uint8), (600, 300))[:, :, None]
    assert load(encoded(stripes, format), resize=resize, resize_filter=filter).pixels.std() < 8


@pytest.mark.parametrize("side", [40, 100, 200])
@pytest.mark.parametrize(("filter", "pillows"), [("area", Image.BOX), ("bilinear", Image.BILINEAR)])
def test_reduced_jpeg_decoding_does_no_visible_harm(side, filter, pillows):
    detail = np.asarray(Image.fromarray(noise(1, 30, 40)).resize((1203, 901), Image.BICUBIC))
    data = encoded(detail, "JPEG", quality=95)
    pixels = load(data, resize=f"shorter:{side}", resize_filter=filter).pixels
    expected = Image.open(io.BytesIO(data)).resize(pixels.shape[1::-1], pillows)
    assert np.abs(pixels - np.asarray(expected, int)).mean() < 3


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float16"])
@pytest.mark.parametrize("filter", ["area", "bilinear"])
def test_bands_of_any_type_resize(dtype, filter):
    bands = np.broadcast_to(np.arange(6, dtype=dtype), (9, 12, 6))
    pixels = load(
        npy(bands), resize="shorter:4", resize_filter=filter, channels="keep", dtype="keep"
    ).pixels
    assert pixels.dtype == dtype
    assert np.array_equal(pixels, bands[:4, :5])


@pytest.mark.parametrize("depth", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("size", [(23, 31), (1, 1), (61, 20), (130, 200)])
def test_bilinear_agrees_with_pillow(depth, size):
    source = noise(depth, 61, 83, depth)
    options = {"resize": "stretch:{}x{}".format(*size), "resize_filter": "bilinear"}
    pixels = load(npy(source), channels="keep", **options).pixels
    planes = [Image.fromarray(source[:, :, i]) for i in range(depth)]
    expected = np.dstack([it.resize(size[::-1], Image.BILINEAR) for it in planes])
    assert np.abs(pixels - expected.astype(int)).max() <= 2
    assert pixels.flags.writeable


def test_the_filter_decides_what_can_be_reused(photos, out):
    build(photos.manifest, out, resize="shorter:5")
    assert build(photos.manifest, out, resize="shorter:5", resize_filter="area").decoded == 0
    assert build(photos.manifest, out, resize="shorter:5", resize_filter="bilinear").decoded == 12
    assert validate(out, compare_sources=12).compared == 12


def test_combining():
    views = [np.full((8, 8, 1), value, np.uint8) for value in (10, 200, 251)]
    assert (combine(views, "mean", 0) == 154).all()
    assert (combine(views, "max", 0) == 251).all()
    assert np.array_equal(
        combine(views, "montage", 0)[:, :, 0], np.kron([[10, 200], [251, 0]], np.ones((4, 4)))
    )
