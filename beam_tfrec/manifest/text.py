"""A manifest's text in blocks of whole lines, whatever its compression and encoding."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from beam_tfrec import storage
from beam_tfrec.limits import MAX_LINE_CHARACTERS
from beam_tfrec.manifest.model import Manifest

BLOCK_BYTES = 1 << 19
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Western words have few accented letters in a row. Other scripts have nothing else.
_ANOTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}")
_UTF8_LETTER = re.compile(rb"[\xc3-\xc5][\x80-\xbf]|[\xe2-\xed][\x80-\xbf]{2}")


@contextmanager
def open_bytes(manifest: Manifest) -> Iterator[io.BufferedIOBase]:
    with storage.open_read(manifest.path) as file:
        if file.peek(3)[:3] != b"\x1f\x8b\x08":
            yield file
            return
        try:
            yield gzip.GzipFile(fileobj=file)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise manifest.error(
                None, f"the gzip file is cut or damaged ({error}). Copy it again."
            ) from None


def count_lines(text: str) -> int:
    breaks = text.count("\n")
    return breaks + text.count("\r") - text.count("\r\n") if "\r" in text else breaks


def lines_of(text: str) -> list[str]:
    """Unlike str.splitlines, this breaks at CR, LF and CRLF only."""
    return io.StringIO(text, newline="").readlines()


class Text:
    """Decodes a stream. Until a byte outside ASCII arrives, the encoding need not be known."""

    def __init__(self, manifest: Manifest, stream: io.BufferedIOBase, encoding: str | None) -> None:
        self._manifest = manifest
        self._stream = stream
        self.encoding = encoding
        self._is_guess = encoding is None
        self._line = 1

    def pieces(self) -> Iterator[str]:
        """The text in pieces that end anywhere but inside a CRLF."""
        data = self._stream.read(BLOCK_BYTES)
        self.encoding = self.encoding or _wide_or_marked(data)
        decoder = None
        held = ""
        while data or held or (decoder and decoder.getstate()[0]):
            following = self._stream.read(BLOCK_BYTES)
            if self.encoding is None and not data.isascii():
                self.encoding = _guess(data + following)
            if self.encoding and not decoder:
                decoder = codecs.getincrementaldecoder(self.encoding)()
            text = held + (self._decode(decoder, data, not following) if decoder else data.decode())
            text, held = (text[:-1], "\r") if following and text[-1:] == "\r" else (text, "")
            if "\0" in text:
                raise self._manifest.error(
                    self._line + count_lines(text[: text.index("\0")]),
                    "this is not text. For fixed-length records give --binary-record; "
                    "for text in another encoding, --manifest-encoding.",
                )
            self._line += count_lines(text)
            # Marks also turn up in the middle of files that were joined with `cat`.
            yield text.replace("\ufeff", "")
            data = following

    def _decode(self, decoder: codecs.IncrementalDecoder, data: bytes, is_last: bool) -> str:
        try:
            if self._is_guess and self.encoding == "cp1252":
                if odd := _ANOTHER_SCRIPT.search(data) or _UTF8_LETTER.search(data):
                    raise UnicodeDecodeError("cp1252", data, *odd.span(), "")
            return decoder.decode(data, is_last)
        except UnicodeError as error:
            if b"\0" in data and not str(self.encoding).startswith(("utf-16", "utf-32")):
                return "\0"
            before = data[: getattr(error, "start", 0)].decode(str(self.encoding), "ignore")
            tried = "UTF-8 or Windows-1252" if self._is_guess else self.encoding
            raise self._manifest.error(
                self._line + count_lines(before),
                f"the file is not all {tried} text. Name its encoding with "
                "--manifest-encoding (such as shift_jis, gbk or cp1251), or save it as UTF-8.",
            ) from None


def _wide_or_marked(start: bytes) -> str | None:
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    even, odd = start[:400:2].count(0), start[1:400:2].count(0)
    if max(even, odd) > len(start[:400]) / 4 > 10 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _guess(data: bytes) -> str:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data + b"\n" * (len(data) < BLOCK_BYTES))
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def blocks(manifest: Manifest, pieces: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first."""
    line, rest = 1, ""
    for piece in pieces:
        end = max(piece.rfind("\n"), piece.rfind("\r")) + 1
        first_break = re.search(r"[\r\n]", piece)
        if len(rest) + (first_break.start() if first_break else len(piece)) > MAX_LINE_CHARACTERS:
            raise manifest.error(
                line, f"the line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters."
            )
        if not end:
            rest += piece
            continue
        block, rest = rest + piece[:end], piece[end:]
        yield line, block
        line += count_lines(block)
    if rest:
        yield line, rest
