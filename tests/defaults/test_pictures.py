"""Pictures that the default conversion would destroy, and their ordinary neighbours."""

import io
import random
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import dcmread, uid

from beam_tfrec.errors import Reject
from beam_tfrec.images.encode import original
from beam_tfrec.images.load import load_image
from beam_tfrec.options import Options
from tests.support.data import build, encoded, noise, put, records, shards, smooth
from tests.support.scans import dicom

DEEP = noise(0, 16, 16, 1, np.uint16)


def loaded(data, **options):
    return load_image(data, Options.parse(options).pixels, 1 << 20, set()).pixels


def kept(data, **options):
    return original(data, Options.parse(options).pixels, 1 << 20, set())


def tiff(*pages):
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        for page in pages:
            file.write(page, metadata=None)
    return buffer.getvalue()


@pytest.mark.parametrize("write", [imagecodecs.png_encode, tiff, dicom])
@pytest.mark.parametrize("values", [DEEP >> 6, DEEP >> 4, DEEP >> 2, (DEEP >> 6) + 29_000])
def test_a_few_bits_of_sixteen_are_not_stored_nearly_blank(write, values):
    data = write(values[:, :, 0])
    with pytest.raises(Reject, match=r"--dtype keep.*--dicom-window"):
        loaded(data)
    assert (loaded(data, dtype="keep", channels="keep") == values).all()
    spread = (values - values.min()) / np.ptp(values) * 255
    assert np.abs(loaded(data, dicom_window="minmax") - spread).max() <= 0.5


def test_a_stuck_pixel_does_not_hide_twelve_bits():
    values = noise(0, 64, 64, 1, np.uint16) >> 4
    values[3, 3] = 65535
    with pytest.raises(Reject, match="--dtype keep"):
        loaded(imagecodecs.png_encode(values))


def test_a_window_for_twelve_bits():
    data = imagecodecs.png_encode(DEEP >> 4)
    assert np.abs(loaded(data, dicom_window="2048,4096") - (DEEP >> 4) / 4095 * 255).max() <= 0.5
    assert kept(data, dicom_window="minmax") is None
    with pytest.raises(Reject, match="--dtype keep"):
        kept(data)


@pytest.mark.parametrize("values", [DEEP, DEEP >> 1, (DEEP >> 13) * 257, DEEP * 0])
def test_an_ordinary_deep_photo_keeps_its_highest_bits(values):
    assert (loaded(imagecodecs.png_encode(values)) == values >> 8).all()


@pytest.mark.parametrize(("ink", "ground"), [(0, "white"), (255, "black")])
@pytest.mark.parametrize("depth", [2, 4])
def test_a_drawing_in_its_alpha_does_not_vanish(ink, ground, depth):
    drawing = np.full((16, 16, depth), ink, np.uint8)
    drawing[:, :, -1] = np.eye(16) * 255
    for read in (loaded, kept):
        with pytest.raises(Reject, match=f"--background {ground}"):
            read(encoded(drawing))
    assert np.ptp(loaded(encoded(drawing), background=ground)) == 255
    assert (loaded(encoded(drawing), channels="rgba")[:, :, 3] == drawing[:, :, -1]).all()


def test_a_cut_out_loses_only_its_alpha():
    is_inside = np.tri(16, dtype=np.uint8)[:, :, None]
    cut_out = np.dstack([smooth(16, 16), np.full((16, 16), 255, np.uint8)]) * is_inside
    assert (loaded(encoded(cut_out)) == cut_out[:, :, :3]).all()


PAGES = noise(0, 8, 10, 7).transpose(2, 0, 1).copy()


def imagej(pages):
    tifffile.imwrite(buffer := io.BytesIO(), pages, imagej=True, truncate=True)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "data",
    [tiff(*PAGES), imagej(PAGES), dicom(PAGES, "MONOCHROME2")],
    ids=["tiff", "imagej", "dicom"],
)
def test_several_pages_need_an_option(data):
    with pytest.raises(Reject, match=r"7 pages.*--pages first"):
        loaded(data)
    assert (loaded(data, pages="first", channels="gray")[:, :, 0] == PAGES[0]).all()
    assert (loaded(data, pages="channels", channels="keep") == noise(0, 8, 10, 7)).all()


def test_a_thumbnail_and_an_animation_are_no_pages():
    assert (loaded(tiff(noise(0), noise(1, 4, 5))) == noise(0)).all()
    frames = [Image.new("L", (4, 4), it) for it in (10, 200)]
    assert loaded(encoded(frames[0], "GIF", save_all=True, append_images=frames[1:])).max() == 10


@pytest.mark.parametrize("header", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("is_stored_as_rgb", [False, True])
def test_a_jpeg_stream_decides_the_colours_of_its_dicom(header, is_stored_as_rgb):
    red = np.full((16, 16, 3), (200, 30, 30), np.uint8)
    frame = encoded(red, "JPEG", quality=100, subsampling=0, keep_rgb=is_stored_as_rgb)
    data = dicom(red, header, syntax=uid.JPEGBaseline8Bit, frame=frame)
    assert dcmread(io.BytesIO(data)).PhotometricInterpretation == header
    assert np.abs(loaded(data).astype(int) - red).max() <= 2


def exif(**gps):
    block = Image.Exif()
    block[0x0110] = "Camera 7"
    block.get_ifd(0x8825).update({0: b"\2\2\0\0"} | ({2: (47.0, 22.0, 11.0)} if gps else {}))
    return block.tobytes()


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


PLAIN_PNG = encoded(noise(0))
WITH_A_POSITION = {
    "exif": encoded(noise(0), "JPEG", exif=exif(gps=True)),
    "xmp": encoded(noise(0), "JPEG", xmp=b'<x exif:GPSLatitude="47,22N"/>'),
    "a film after its end": encoded(noise(0), "JPEG", exif=exif(gps=True)) + b"moov +47.3+8.5/",
    "only in a film": encoded(noise(0), "JPEG") + b"moov\xa9xyz+47.3+8.5/",
    "only in a second picture": encoded(noise(0), "JPEG")
    + encoded(noise(1), "JPEG", exif=exif(gps=True)),
    "png": encoded(noise(0), exif=exif(gps=True)),
    "a profile": PLAIN_PNG[:33]
    + chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(b"47"))
    + PLAIN_PNG[33:],
}


@pytest.mark.parametrize("name", WITH_A_POSITION)
def test_a_position_is_cut_out_with_no_recoding(name):
    data = WITH_A_POSITION[name]
    bare = PLAIN_PNG if data.startswith(b"\x89") else encoded(noise(0), "JPEG")
    assert kept(data).data == bare
    assert kept(data, keep_exif=True).data == data


def test_exif_with_no_position_stays():
    data = encoded(noise(0), "JPEG", exif=exif())
    assert kept(data).data is data


def test_damage_around_a_position_is_a_reject_or_nothing():
    chance = random.Random(0)
    for _ in range(1000):
        data = bytearray(chance.choice(list(WITH_A_POSITION.values())))
        for _ in range(3):
            data[chance.randrange(8, 160)] = chance.choice([0, 1, 255, chance.randrange(256)])
        try:
            stored = kept(bytes(data))
        except Reject:
            continue
        assert stored is None or len(stored.data) <= len(data)


def test_the_model_garden_gets_no_position(tmp_path, out):
    put(tmp_path / "set/cat/a.jpg", WITH_A_POSITION["exif"])
    report = build(tmp_path / "set", out, schema="model-garden")
    assert report.conversions == {"position_removed": 1} and len(records(out)) == 1
    assert b"Exif" not in shards(out)[0].read_bytes()
    build(tmp_path / "set", out, schema="model-garden", keep_exif=True)
    assert WITH_A_POSITION["exif"] in shards(out)[0].read_bytes()
