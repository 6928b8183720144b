"""A slide's tiles have the colours that OpenSlide reads from it."""

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile

from tests.support.data import build, put, records, smooth
from tests.support.videos import ffmpeg

SIDE, CHUNK = 128, 64
PIXELS = smooth(SIDE, SIDE)
APERIO = "Aperio Image Library v12.0.15\n128x128 [0,0 128x128] (64x64) |AppMag = 20"
PHILIPS = (
    '<?xml version="1.0" encoding="UTF-8" ?><DataObject ObjectType="DPUfsImport"></DataObject>'
)
YCBCR_J2K, RGB_J2K = 33003, 33005


def ycbcr_by_ffmpeg(folder, pixels, sampling):
    """A bare JPEG 2000 stream, as a scanner writes it."""
    luma, red, blue = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))
    step = 2 if sampling == "yuv422p" else 1
    planes = b"".join(plane.tobytes() for plane in (luma, blue[:, ::step], red[:, ::step]))
    form = ["-f", "rawvideo", "-pix_fmt", sampling, "-s", f"{CHUNK}x{CHUNK}"]
    saving = ["-c:v", "libopenjpeg", "-format", "j2k", "-f", "image2pipe", "-"]
    return ffmpeg(*form, "-i", put(folder / "chunk.yuv", planes), *saving)


CODINGS = {
    "full chroma": (YCBCR_J2K, lambda folder, chunk: ycbcr_by_ffmpeg(folder, chunk, "yuv444p")),
    "half chroma": (YCBCR_J2K, lambda folder, chunk: ycbcr_by_ffmpeg(folder, chunk, "yuv422p")),
    "rgb": (RGB_J2K, lambda _, chunk: imagecodecs.jpeg2k_encode(chunk, codecformat="j2k")),
    "jpeg": (7, lambda _, chunk: imagecodecs.jpeg8_encode(chunk, 95, subsampling="420")),
}


def slide(folder, coding, absent=(), photometric="rgb", name="a.svs", **tags):
    compression, encode = CODINGS[coding]
    corners = [(top, left) for top in (0, CHUNK) for left in (0, CHUNK)]
    chunks = [
        b""
        if (top, left) in absent
        else encode(folder, PIXELS[top : top + CHUNK, left : left + CHUNK].copy())
        for top, left in corners
    ]
    tifffile.imwrite(
        path := put(folder / "in" / name, b""),
        iter(chunks),
        shape=PIXELS.shape,
        dtype=np.uint8,
        tile=(CHUNK, CHUNK),
        compression=compression,
        photometric=photometric,
        metadata=None,
        **{"description": APERIO} | tags,
    )
    return path


def ours(path, out, **options):
    """The slide put together from its tiles, which must be what it gives when it is read whole."""
    build(path.parent, out / "whole", **options)
    (whole,) = records(out / "whole").values()
    build(path.parent, out / "tiles", tile=48, **options)
    tiles = records(out / "tiles")
    assert len(tiles) == 9
    for tile in tiles.values():
        top, left = tile["tile/y"], tile["tile/x"]
        assert np.array_equal(tile["image"], whole["image"][top : top + 48, left : left + 48])
    return whole["image"]


def by_openslide(path, vendor="aperio"):
    import openslide

    with openslide.OpenSlide(path) as opened:
        assert opened.properties[openslide.PROPERTY_NAME_VENDOR] == vendor
        return np.asarray(opened.read_region((0, 0), 0, opened.dimensions)).astype(int)


@pytest.mark.parametrize("coding", ["full chroma", "half chroma"])
def test_aperios_ycbcr_comes_out_in_the_colours_that_were_drawn(tmp_path, out, coding):
    assert np.abs(ours(slide(tmp_path, coding), out).astype(int) - PIXELS).max() <= 6


def test_a_tile_that_was_not_scanned_is_white(tmp_path, out):
    expected = PIXELS.copy()
    expected[:CHUNK, CHUNK:] = 255
    assert np.array_equal(ours(slide(tmp_path, "rgb", absent=[(0, CHUNK)]), out), expected)


@pytest.mark.readers
@pytest.mark.parametrize("photometric", ["rgb", "ycbcr"])
@pytest.mark.parametrize("coding", ["full chroma", "half chroma", "jpeg"])
def test_colours_are_openslides(tmp_path, out, coding, photometric):
    path = slide(tmp_path, coding, photometric=photometric)
    assert np.abs(ours(path, out) - by_openslide(path)[:, :, :3]).max() <= 2


@pytest.mark.readers
@pytest.mark.parametrize(
    ("options", "ground"),
    [
        ({}, (255, 255, 255)),
        ({"background": "10,20,30"}, (10, 20, 30)),
        ({"channels": "rgba"}, (255, 255, 255, 0)),
    ],
)
@pytest.mark.parametrize("coding", ["rgb", "full chroma"])
def test_what_openslide_leaves_clear_is_the_background(tmp_path, out, coding, options, ground):
    path = slide(tmp_path, coding, absent=[(CHUNK, 0)])
    found, theirs = ours(path, out, **options), by_openslide(path)
    is_clear = theirs[:, :, 3] == 0
    assert is_clear.sum() == CHUNK**2 and (found[is_clear] == ground).all()
    assert np.abs(found - theirs[:, :, : len(ground)])[~is_clear].max() <= 2


def test_philips_slides_are_white_too_and_other_tiffs_only_take_a_background(tmp_path):
    def corner(name, description, **options):
        tags = {"description": description, "software": "Philips DP v1.0"}
        path = slide(tmp_path / name, "jpeg", [(0, 0)], name="a.tif", **tags)
        return ours(path, tmp_path / name, **options)[0, 0].tolist()

    assert corner("philips", PHILIPS) == [255, 255, 255]
    assert corner("plain", "a drawing") == [0, 0, 0]
    assert corner("given", "a drawing", background="white") == [255, 255, 255]
