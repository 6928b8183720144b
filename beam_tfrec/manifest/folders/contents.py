"""The start of any file as text, in which the names of images can be sought."""

import io
import itertools
import lzma
import tarfile
import zipfile
import zlib
from bz2 import BZ2Decompressor
from contextlib import suppress

from beam_tfrec import storage
from beam_tfrec.errors import UsageError
from beam_tfrec.manifest.folders.survey import START_BYTES, Survey
from beam_tfrec.manifest.packed.parquet_files import open_parquet

_ROWS = 1_000
_MEMBERS = 8


def text_of(listing: Survey, path: str) -> str:
    """The text of a file's first and last block, since it may list its images at the end."""
    start = listing.start_of(path)
    if start.startswith(b"PAR1"):
        return _parquet_rows(listing, path)
    if start.startswith(b"PK\x03\x04"):
        return _inside_a_zip(path)
    if (plain := _decompressed(start)) is not start:
        return _decoded(plain)
    size = found.size if len(start) == START_BYTES and (found := storage.stat(path)) else 0
    if size > START_BYTES and not storage.is_in_archive(path):
        start += b"\n" + storage.read_range(path, max(START_BYTES, size - START_BYTES), START_BYTES)
    return _decoded(start)


def is_binary(listing: Survey, path: str) -> bool:
    start = listing.start_of(path)
    if start.startswith((b"PAR1", b"PK\x03\x04")):
        return not path.lower().endswith((".xlsx", ".parquet"))
    sample = _decompressed(start)[:4096]
    is_wide_text = sample.startswith((b"\xff\xfe", b"\xfe\xff"))
    return not is_wide_text and any(byte < 9 for byte in sample)


def members_of(listing: Survey, archive: str) -> list[str]:
    """A sample of the names of an archive's members.

    Only the start of a tar is read, since listing it takes reading all of it.
    """
    found: list[str] = []
    with suppress(tarfile.TarError, zipfile.BadZipFile, EOFError, ValueError, OSError):
        if listing.start_of(archive).startswith(b"PK"):
            with storage.open_read(archive) as file:
                found = zipfile.ZipFile(file).namelist()
        else:
            start = _decompressed(storage.read_range(archive, 0, 16 * START_BYTES), 4 << 20)
            with tarfile.open(fileobj=io.BytesIO(start), mode="r|") as tar:
                for member in tar:
                    if member.isfile():
                        found.append(member.name)
    files = [name for name in found if not name.endswith("/") and "__MACOSX" not in name]
    return files[:: len(files) // _ROWS + 1]


def _decoded(data: bytes) -> str:
    # Without its zeros, UTF-16 is near enough for finding names.
    return data.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").decode(errors="replace")


def _decompressed(start: bytes, limit: int = START_BYTES) -> bytes:
    with suppress(zlib.error, lzma.LZMAError, OSError):
        if start.startswith(b"\x1f\x8b"):
            return zlib.decompressobj(31).decompress(start, limit)
        if start.startswith(b"\xfd7zXZ"):
            return lzma.LZMADecompressor().decompress(start, limit)
        if start.startswith(b"BZh"):
            return BZ2Decompressor().decompress(start, limit)
    return start


def _parquet_rows(listing: Survey, path: str) -> str:
    with suppress(UsageError), open_parquet(listing.manifest._replace(path=path)) as file:
        columns = [column.name for column in file.schema_arrow if "binary" not in str(column.type)]
        for batch in file.iter_batches(_ROWS, columns=columns, use_threads=False):
            return "\n".join("\t".join(map(str, row.values())) for row in batch.to_pylist())
    return ""


def _inside_a_zip(path: str) -> str:
    """The text inside a zip. Workbooks, NumPy's .npz and PyTorch's files are all zips."""
    with suppress(Exception), storage.open_read(path) as file:
        archive = zipfile.ZipFile(file)
        members = archive.infolist()
        if "xl/workbook.xml" in archive.namelist():
            # Only a small one is opened as a workbook, which reads all of its strings.
            if sum(member.file_size for member in members) < 16 << 20:
                return _sheet_rows(file)
            members.sort(key=lambda member: -member.file_size)
        return "\n".join(
            _decoded(archive.open(member).read(START_BYTES)) for member in members[:_MEMBERS]
        )
    return ""


def _sheet_rows(file: io.BufferedReader) -> str:
    import openpyxl

    sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets[:_MEMBERS]
    rows = (row for sheet in sheets for row in itertools.islice(sheet.values, _ROWS))
    return "\n".join("\t".join(str(cell) for cell in row[:100] if cell is not None) for row in rows)
