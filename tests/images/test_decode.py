import io
import random
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from beam_tfrec.errors import Reject
from beam_tfrec.images import encode
from beam_tfrec.images.load import load_image, load_mask
from beam_tfrec.limits import MAX_PIXELS
from beam_tfrec.options import Options
from tests.support.data import encoded, noise, npy, smooth

KEEP = {"channels": "keep", "dtype": "keep"}


def load(data, notes=None, max_pixels=MAX_PIXELS, **options):
    notes = set() if notes is None else notes
    return load_image(data, Options.parse(options).pixels, max_pixels, notes).pixels


def mask_of(data, height, width):
    image = load_image(
        encoded(noise(0, height, width)), Options.parse({}).pixels, MAX_PIXELS, set()
    )
    return load_mask(data, image, 255, MAX_PIXELS, set())[:, :, 0]


def reject_of(data, **options):
    with pytest.raises(Reject) as raised:
        load(data, **options)
    return raised.value.rejection


def tiff(pixels, **options):
    tifffile.imwrite(buffer := io.BytesIO(), pixels, **options)
    return buffer.getvalue()


def png(rows, width, bits, color_type=0):
    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    header = struct.pack(">IIBBBBB", width, len(rows), bits, color_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("alpha", [False, True])
def test_red_stays_red(format, alpha):
    mode = "RGBA" if alpha and format not in ("JPEG", "PPM") else "RGB"
    pixels = load(encoded(Image.new(mode, (24, 16), (255, 0, 0, 200)[: len(mode)]), format))
    assert pixels.shape == (16, 24, 3)
    assert np.abs(pixels - np.array([255, 0, 0])).max() < 6


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    turned = Image.fromarray(smooth(32, 48))
    turned.info["exif"] = exif.tobytes()
    expected = np.asarray(ImageOps.exif_transpose(turned))
    pixels = load(encoded(smooth(32, 48), format, exif=exif))
    assert pixels.shape == expected.shape
    assert np.abs(pixels - expected.astype(int)).mean() < 4


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
@pytest.mark.parametrize(("channels", "target"), [("rgb", "RGB"), ("gray", "L"), ("rgba", "RGBA")])
def test_jpeg_gives_pillows_pixels(mode, options, channels, target):
    data = encoded(Image.fromarray(noise(1, 33, 21)).convert(mode), "JPEG", **options)
    expected = Image.open(io.BytesIO(data)).convert("RGB").convert(target)
    assert np.array_equal(load(data, channels=channels), np.atleast_3d(expected))


WIDE = noise(2, 9, 11, 3, np.uint16)
BANDS = noise(3, 9, 11, 5, np.uint16)
EXACT = {
    "png 16": (imagecodecs.png_encode(WIDE), WIDE),
    "png grey and alpha": (imagecodecs.png_encode(noise(4, depth=2)), noise(4, depth=2)),
    "tiff 16 lzw": (tiff(WIDE, photometric="rgb", compression="lzw"), WIDE),
    "tiff planar": (
        tiff(np.moveaxis(WIDE, 2, 0), photometric="rgb", planarconfig="separate"),
        WIDE,
    ),
    "tiff big-endian": (tiff(WIDE, photometric="rgb", byteorder=">"), WIDE),
    "tiff rgba": (tiff(noise(5, depth=4), photometric="rgb"), noise(5, depth=4)),
    "tiff signed": (tiff(WIDE.view(np.int16)[:, :, 0]), WIDE.view(np.int16)[:, :, :1]),
    "tiff float": (tiff(WIDE[:, :, 0] / np.float32(7)), WIDE[:, :, :1] / np.float32(7)),
    "tiff 2 bands": (
        tiff(BANDS[:, :, :2], photometric="minisblack", planarconfig="contig"),
        BANDS[:, :, :2],
    ),
    "tiff 5 bands": (tiff(BANDS, photometric="minisblack", planarconfig="contig"), BANDS),
    "tiff 5 bands as pages": (tiff(BANDS), BANDS),
    "jpeg 2000 16": (imagecodecs.jpeg2k_encode(WIDE, reversible=True), WIDE),
    "ppm 16": (b"P6 11 9\n# note\n65535\n" + WIDE.astype(">u2").tobytes(), WIDE),
    "pgm text": (b"P2 2 1 1000 7 999", np.array([[[7], [999]]], np.uint16)),
    "npy fortran": (npy(np.asfortranarray(BANDS.astype(">f8"))), BANDS.astype(np.float64)),
}


@pytest.mark.parametrize("case", EXACT)
def test_keep_is_exact(case):
    data, expected = EXACT[case]
    pixels = load(data, **KEEP)
    assert pixels.dtype == expected.dtype
    assert np.array_equal(pixels, expected)


def test_sixteen_bits_keep_their_high_byte_and_say_so():
    assert np.array_equal(load(EXACT["png 16"][0], notes := set()), WIDE >> 8)
    assert notes == {"bits_dropped"}


@pytest.mark.parametrize(
    "data",
    [
        imagecodecs.jpeg2k_encode(
            np.full((8, 8), 4095, np.uint16), bitspersample=12, reversible=True
        ),
        imagecodecs.avif_encode(np.full((8, 8, 3), 1023, np.uint16), bitspersample=10),
        b"P5 1 1 1023 \x03\xff",
        b"P5 1 1 15 \x0f",
        b"P4 1 1 \x00",
        tiff(np.zeros((2, 2), np.uint8), photometric="miniswhite"),
        tiff(np.zeros((2, 2, 4), np.uint8), photometric="separated"),
        encoded(Image.new("1", (2, 2), 1), "TIFF"),
    ],
    ids=lambda data: repr(data[:8]),
)
def test_white_is_white_at_any_bit_depth(data):
    assert load(bytes(data)).min() == 255


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_wider_types_do_not_scale(dtype):
    pixels = load(encoded(noise(1)), dtype=dtype)
    assert pixels.dtype == dtype
    assert np.array_equal(pixels, noise(1))


@pytest.mark.parametrize("case", ["tiff signed", "tiff float"])
def test_samples_with_no_known_range_are_rejected(case):
    assert "--dtype keep" in reject_of(EXACT[case][0]).detail


def test_bands_are_not_taken_for_colours():
    assert "--channels keep" in reject_of(EXACT["tiff 5 bands"][0]).detail


def test_alpha_is_dropped_and_noted_or_blended():
    data = encoded(Image.new("RGBA", (2, 2), (200, 0, 100, 51)))
    assert load(data, notes := set())[0, 0].tolist() == [200, 0, 100]
    assert notes == {"alpha_dropped"}
    assert load(data, notes := set(), background="white")[0, 0].tolist() == [244, 204, 224]
    assert not notes


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG"])
def test_further_frames_are_noted(format):
    first, second = (Image.new("RGB", (8, 8), color) for color in ("red", "blue"))
    data = encoded(first, format, save_all=True, append_images=[second], lossless=True)
    assert load(data, notes := set())[0, 0].tolist() == [255, 0, 0]
    assert notes == {"first_frame"}


@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_file_is_rejected(format):
    data = encoded(noise(1, 64, 64), format)
    assert reject_of(data[: len(data) * 2 // 3]).reason == "damaged"


JPEG = encoded(noise(1, 64, 64), "JPEG")


def test_a_jpeg_that_was_cut_and_closed_or_zeroed_is_rejected():
    assert reject_of(JPEG[:1500] + b"\xff\xd9").reason == "damaged"
    assert reject_of(JPEG[:-900] + bytes(898) + JPEG[-2:]).reason == "damaged"


@pytest.mark.parametrize(
    "data",
    [JPEG[:-2] + bytes(40) + JPEG[-2:], JPEG + b"trailer", JPEG[:20] + b"\0\0" + JPEG[20:]],
    ids=len,
)
def test_harmless_padding_in_a_jpeg_is_accepted(data):
    assert np.array_equal(load(data), load(JPEG))


def test_damaged_lzw_is_rejected():
    data = bytearray(tiff(noise(1, 64, 64), photometric="rgb", compression="lzw"))
    data[2000:2400] = b"\xff" * 400
    assert reject_of(bytes(data)).reason == "damaged"


@pytest.mark.parametrize(
    ("data", "reason", "word"),
    [
        (b"", "empty", "empty"),
        (b"\n<!DOCTYPE html><title>404</title>", "not_an_image", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1", "not_an_image", "git lfs pull"),
        (b"%PDF-1.7", "unsupported_format", "PDF"),
        (npy(np.array([{}]), allow_pickle=True), "unsupported_format", "object"),
        (npy(np.zeros(5, np.uint8)), "wrong_shape", "--array-columns"),
    ],
    ids=str,
)
def test_what_is_not_read_is_named(data, reason, word):
    reject = reject_of(data)
    assert reject.reason == reason
    assert word in reject.detail


@pytest.mark.parametrize("format", FORMATS)
def test_size_is_checked_in_the_header(format):
    assert reject_of(encoded(noise(1, 20, 20), format), max_pixels=399).reason == "too_large"


def test_a_small_jpeg_that_claims_to_be_huge_is_rejected():
    at = JPEG.index(b"\xff\xc0") + 5
    reject = reject_of(JPEG[:at] + struct.pack(">HH", 30000, 30000) + JPEG[at + 4 :])
    assert "30000 x 30000" in reject.detail


@pytest.mark.parametrize("format", ["PNG", "GIF", "BMP", "TIFF"])
def test_palette_masks_keep_indices_that_share_a_colour(format):
    indices = np.array([[0, 1], [15, 255]], np.uint8)
    image = Image.frombytes("P", (2, 2), indices.tobytes())
    image.putpalette([9, 0, 0] * 256)
    assert np.array_equal(mask_of(encoded(image, format, optimize=False), 2, 2), indices)


@pytest.mark.parametrize(
    ("bits", "row", "classes"),
    [(1, b"\x50", [0, 1, 0, 1]), (2, b"\x1b", [0, 1, 2, 3]), (4, b"\x02\x7f", [0, 2, 7, 15])],
)
def test_narrow_grey_masks_are_not_rescaled(bits, row, classes):
    assert mask_of(png([row], 4, bits), 1, 4).tolist() == [classes]


@pytest.mark.parametrize("data", [encoded(noise(1)), encoded(noise(1, depth=1), "JPEG")], ids=len)
def test_colour_and_jpeg_masks_are_rejected(data):
    with pytest.raises(Reject) as raised:
        mask_of(data, 8, 10)
    assert raised.value.rejection.reason == "bad_mask"


@pytest.mark.parametrize("format", [*FORMATS, "npy"])
def test_fuzzed_files_decode_or_are_rejected(format):
    rng = random.Random(format)
    exif = Image.Exif()
    exif[0x0112] = 6
    original = npy(noise(1)) if format == "npy" else encoded(noise(1), format, exif=exif)
    reasons = set()
    for _ in range(3000 if format == "JPEG" else 150):
        data = bytearray(original)
        at = rng.randrange(min(len(data), 300))
        data[at : at + rng.choice([1, 1, 2, 9])] = rng.randbytes(rng.choice([0, 1, 1, 2]))
        try:
            if kept := encode.original(bytes(data), Options.parse({}).pixels, 10**6, set()):
                assert encode.decode_stored(kept.data, 1, "uint8").shape == (*kept.shape[:2], 1)
            assert load(bytes(data), max_pixels=10**6).shape[2] == 3
        except Reject as reject:
            reasons.add(reject.rejection.reason)
    assert "damaged" in reasons


@pytest.mark.parametrize("channels", ["rgb", "gray", "rgba", "keep"])
@pytest.mark.parametrize("dtype", ["uint8", "keep"])
def test_pngsuite_agrees_with_tensorflow(tf, public_data, channels, dtype):
    files = sorted((public_data / "pngsuite").glob("*.png"))
    assert len(files) == 161
    options = Options.parse({"channels": channels, "dtype": dtype}).pixels
    for file in files:
        data = file.read_bytes()
        # Plain blue, with four squares that only its alpha tells apart.
        if file.name == "tm3n3p02.png" and channels in ("rgb", "gray"):
            with pytest.raises(Reject, match="transparency"):
                load(data, channels=channels, dtype=dtype)
            continue
        pixels = load(data, channels=channels, dtype=dtype)
        assert pixels.dtype == ("uint16" if dtype == "keep" and data[24] == 16 else "uint8")
        if channels == "rgb":
            assert np.array_equal(pixels, tf.io.decode_png(data, 3, pixels.dtype.name)), file.name
        if kept := encode.original(data, options, MAX_PIXELS, set()):
            assert np.array_equal(pixels, tf.io.decode_png(data, kept.shape[2], kept.dtype)), (
                file.name
            )


def test_pngsuite_palettes_give_their_indices(public_data):
    files = sorted((public_data / "pngsuite").glob("*3p0?.png"))
    assert len(files) > 50
    for file in files:
        indices = np.asarray(Image.open(file))
        assert np.array_equal(mask_of(file.read_bytes(), *indices.shape), indices), file.name
