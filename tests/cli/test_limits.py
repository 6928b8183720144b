"""Input past a limit is refused clearly by a command that may map 2 GB at most."""

import gzip
import os
import resource
import struct
import zlib

import pytest

from tests.support.data import command, encoded, noise, npy, put


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


def claiming(format, side):
    """A small file whose header says that it is side x side."""
    data = bytearray(encoded(noise(0), format))
    if format == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    elif format == "PNG":
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    elif format == "GIF":
        struct.pack_into("<HH", data, 6, side, side)
    elif format == "BMP":
        struct.pack_into("<ii", data, 18, side, side)
    else:
        for tag in (256, 257):
            struct.pack_into("<I", data, data.index(struct.pack("<HHI", tag, 4, 1)) + 8, side)
    return bytes(data)


def test_huge_images_and_files_are_rejects(tmp_path, out):
    for format in ("JPEG", "PNG", "GIF", "BMP", "TIFF"):
        put(tmp_path / f"in/a/huge.{format}", claiming(format, 60_000))
    put(tmp_path / "in/a/huge.pgm", b"P5 60000 60000 255 ...")
    put(tmp_path / "in/a/array.npy", npy(noise(0)).replace(b"(8, 10, 3), }  ", b"(60000, 60000)}"))
    os.truncate(put(tmp_path / "in/a/long.jpg", noise(0)), 5 << 30)
    done = command("build", tmp_path / "in", "--output", out, "--workers=2", preexec_fn=cap_memory)
    assert done.returncode == 1, done.stderr
    assert "8 of 8 rows were rejected (7 too_large, 1 damaged)" in done.stderr
    assert "--max-pixels" in done.stderr


@pytest.mark.parametrize(
    ("start", "filler", "message"),
    [
        (b"path\n", b"a", "longer than the limit"),
        (b'path\n"', b"a\n", "a quote in this row is not closed"),
        (b'[{"path": "', b"a", "limit"),
        (b'[{"path": ', b"[", "nested deeper"),
    ],
)
def test_a_manifest_that_inflates_to_3_gb_is_refused(tmp_path, out, start, filler, message):
    bomb = gzip.compress(start) + gzip.compress(filler * ((3 << 20) // len(filler))) * 1000
    manifest = put(tmp_path / "manifest.gz", bomb)
    done = command("build", manifest, "--output", out, "--workers=2", preexec_fn=cap_memory)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_locale_that_cannot_spell_a_path_is_not_taken_for_a_missing_file(tmp_path, out):
    put(tmp_path / "café.png", noise(0))
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    manifest = put(tmp_path / "m.csv", "path\ncafé.png\n")
    done = command("build", manifest, "--output", out, env=ascii_only)
    assert (done.returncode, "PYTHONUTF8=1" in done.stderr) == (2, True), done.stderr
