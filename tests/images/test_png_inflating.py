"""A PNG that libdeflate has inflated gives libpng's own pixels, and damage is still refused."""

import random
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from beam_tfrec.errors import Reject
from beam_tfrec.images.decoder_support import png_inflating
from beam_tfrec.images.decoder_support.headers import png_header
from beam_tfrec.images.decoder_support.png_inflating import uncompressed
from beam_tfrec.images.decoders.png import _through_libpng
from tests.support.data import build, encoded, noise, put, rejects, smooth, write_csv


def outcome(data):
    try:
        pixels = _through_libpng(data)
    except (imagecodecs.PngError, ValueError):
        return "refused"
    return pixels.shape, pixels.dtype, pixels.tobytes()


def compare(data):
    """Returns whether the file was inflated ahead, and whether it can be read."""
    try:
        ahead = uncompressed(data, png_header(data))
    except Reject:
        return False, False
    expected = outcome(data)
    assert outcome(ahead) == expected
    return ahead is not data, expected != "refused"


def chunk(name, data):
    return len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)


def png_of(stream, height=40, width=50, pieces=1, between=b""):
    """An RGB file around any zlib stream."""
    header = chunk(b"IHDR", width.to_bytes(4) + height.to_bytes(4) + bytes([8, 2, 0, 0, 0]))
    step = -(-len(stream) // pieces) or 1
    chunks = [chunk(b"IDAT", stream[at : at + step]) for at in range(0, len(stream) or 1, step)]
    return b"\x89PNG\r\n\x1a\n" + header + between.join(chunks) + chunk(b"IEND", b"")


def filtered_rows(rng, height=40, width=50):
    lines = [bytes(rng.choices(range(6), k=3 * width)) for _ in range(4)]
    return b"".join(bytes([rng.randrange(5)]) + rng.choice(lines) for _ in range(height))


@pytest.mark.parametrize(
    "image",
    [
        pytest.param(smooth(48, 48), id="one block"),
        pytest.param(smooth(300, 400), id="several blocks"),
        pytest.param(noise(1, 255, 256, 1), id="exactly one full block"),
        pytest.param(noise(2, 200, 300, 4), id="several chunks"),
        pytest.param(noise(3, 50, 60, 2), id="grey and alpha"),
        pytest.param(noise(4, 50, 60, 1, np.uint16), id="16 bits"),
        pytest.param(Image.fromarray(smooth(90, 70)).quantize(13), id="palette"),
        pytest.param(Image.fromarray(smooth(200, 201)).convert("1"), id="1 bit"),
    ],
)
def test_usual_files_are_inflated_ahead(image):
    assert compare(encoded(image)) == (True, True)


def test_pngsuite_gives_the_same(public_data, monkeypatch):
    monkeypatch.setattr(png_inflating, "_FEWEST_BYTES", 0)
    found = [compare(file.read_bytes()) for file in (public_data / "pngsuite").glob("*.png")]
    assert found.count((True, True)) > 100


def test_odd_streams_give_the_same():
    rng = random.Random(0)
    rows = filtered_rows(rng)
    sound = zlib.compress(rows)
    narrow = b"\x08\x1d" + sound[2:]
    assert compare(png_of(sound, pieces=7)) == (True, True)
    for stream in (
        b"",
        sound[:-1],
        sound[:-4],
        sound[:-4] + bytes(4),
        sound + b"more",
        sound + sound,
        narrow,
        zlib.compress(rows[:-1]),
        zlib.compress(rows + b"\0"),
        zlib.compress(rows + rows),
        zlib.compress(b"\x09" + rows[1:]),
        zlib.compress(b""),
    ):
        compare(png_of(stream))
        compare(png_of(stream, pieces=3))
    compare(png_of(sound, pieces=2, between=chunk(b"tEXt", b"a\0b")))
    compare(png_of(sound, pieces=2, between=chunk(b"IDAT", b"")))


def test_damage_gives_the_same():
    rng, found = random.Random(0), set()
    for _ in range(1500):
        rows = filtered_rows(rng)
        stream = bytearray(zlib.compress(rows, rng.choice([0, 1, 9])))
        # Damage inside a sound chunk reaches the inflater. Damage elsewhere meets a CRC first.
        is_inside = rng.random() < 0.7
        data = stream if is_inside else bytearray(png_of(bytes(stream), pieces=2))
        for _ in range(rng.randrange(3)):
            data[rng.randrange(0 if is_inside else 33, len(data))] ^= 1 << rng.randrange(8)
        found.add(compare(png_of(bytes(data), pieces=2) if is_inside else bytes(data)))
    assert {(True, True), (False, False)} <= found


def test_a_file_that_only_libdeflate_reads_is_never_stored_as_it_is(tmp_path, out):
    # A black image, whose runs have a length code that the standard does not define.
    codes = bytes.fromhex("63180363600c8c81313006c6c018180363600c8c0100")
    half = bytes(19 * (1 + 3 * 54))
    packer = zlib.compressobj()
    start = packer.compress(half) + packer.flush(zlib.Z_SYNC_FLUSH)
    odd = png_of(start + codes + zlib.adler32(half + half).to_bytes(4), 38, 54)
    assert outcome(odd) == "refused" != outcome(uncompressed(odd, png_header(odd)))
    put(tmp_path / "odd.png", odd), put(tmp_path / "sound.png", smooth(38, 54))
    manifest = write_csv(tmp_path / "m.csv", [{"path": "odd.png"}, {"path": "sound.png"}])
    report = build(manifest, out, image_encoding="original", max_rejects=1)
    assert [line["key"] for line in rejects(report)] == ["odd.png"]
