"""A manifest's text in blocks of whole lines, whatever its compression and encoding."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from beam_tfrec import storage
from beam_tfrec.errors import UsageError
from beam_tfrec.limits import MAX_LINE_CHARACTERS
from beam_tfrec.manifest.chunks import Manifest
from beam_tfrec.model.text import is_misread
from beam_tfrec.options import Options
from beam_tfrec.records import framing

BLOCK_BYTES = 1 << 19
# In order of preference, since UTF-8 is valid Windows-1252 too. With more encodings to choose from,
# short files are misread.
_ENCODINGS = ("utf_32", "utf_16", "utf_8", "cp1252", "utf_16_le", "utf_16_be")
# The longest start of a block that does not end inside a character, in any of them.
_WHOLE_CHARACTERS = re.compile(rb"(?:....)*...[\0-\x7f]", re.DOTALL)
_ADVICE = (
    "Name the file's encoding with --manifest-encoding (such as shift_jis, gbk or cp1251), or "
    "save it as UTF-8. For fixed-length records give --binary-record."
)
_GAP = re.compile(r"([\r\n]{500,}+)")


@contextmanager
def open_bytes(manifest: Manifest) -> Iterator[io.BufferedIOBase]:
    with storage.open_read(manifest.path) as file:
        start = file.peek(framing.HEADER_BYTES)[: framing.HEADER_BYTES]
        # The length of a TFRecord can be spelled as gzip starts.
        if not start.startswith(b"\x1f\x8b\x08") or framing.is_header(start):
            yield file
            return
        try:
            yield gzip.GzipFile(fileobj=file)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise manifest.error(
                None, f"the gzip file is truncated or damaged ({error}). Copy it again."
            ) from None


def lines_in(path: str, option: str) -> Iterator[str]:
    """Yields the lines of a file that an option names, as they are read."""
    if storage.stat(path) is None:
        raise UsageError(f"{option}: there is no file {path}.")
    file, unfinished = Manifest(path, 0, None, "", True), ""
    with open_bytes(file) as stream:
        for piece in Text(file, stream, None, "Save it as UTF-8.").pieces():
            *lines, unfinished = lines_of(unfinished + piece) or [""]
            if len(unfinished) > MAX_LINE_CHARACTERS:
                raise file.error(None, f"a line has over {MAX_LINE_CHARACTERS:,} characters.")
            yield from lines
    yield from filter(None, [unfinished])


def count_lines(text: str) -> int:
    breaks = text.count("\n")
    return breaks + text.count("\r") - text.count("\r\n") if "\r" in text else breaks


def lines_of(text: str) -> list[str]:
    """The lines of a text. Unlike str.splitlines, this breaks at CR, LF and CRLF only."""
    return io.StringIO(text, newline="").readlines()


class Text:
    """Decodes a stream. While it is plain ASCII, the encoding need not be known."""

    def __init__(
        self,
        manifest: Manifest,
        stream: io.BufferedIOBase,
        encoding: str | None,
        advice: str = _ADVICE,
    ) -> None:
        self._advice = advice
        self._manifest = manifest
        self._stream = stream
        self.encoding = encoding
        self._line = 1

    def pieces(self) -> Iterator[str]:
        """The text in pieces that end anywhere but inside a CRLF."""
        data = self._stream.read(BLOCK_BYTES)
        decoder = None
        held = ""
        while data:
            following = self._stream.read(BLOCK_BYTES)
            if self.encoding is None and (not data.isascii() or b"\0" in data):
                self.encoding = _encoding_of(data + following, len(following) < BLOCK_BYTES)
            if self.encoding and not decoder:
                decoder = codecs.getincrementaldecoder(self.encoding)()
            text = held + (self._decode(decoder, data, not following) if decoder else data.decode())
            text, held = (text[:-1], "\r") if following and text[-1:] == "\r" else (text, "")
            if "\0" in text:
                raise self._not_text(text[: text.index("\0")])
            self._line += count_lines(text)
            # Marks also turn up in the middle of files that were joined with `cat`.
            yield text.replace("\ufeff", "")
            data = following

    def _decode(self, decoder: codecs.IncrementalDecoder, data: bytes, is_last: bool) -> str:
        try:
            return decoder.decode(data, is_last)
        except UnicodeError as error:
            good = data[: getattr(error, "start", 0)]
            raise self._not_text(good.decode(str(self.encoding), "ignore")) from None

    def _not_text(self, before: str) -> UsageError:
        return self._manifest.error(
            self._line + count_lines(before),
            f"this is not {self.encoding} text. {self._advice}",
        )


def _encoding_of(sample: bytes, is_the_end: bool) -> str:
    import charset_normalizer

    if not is_the_end and (whole := _WHOLE_CHARACTERS.match(sample)):
        sample = whole[0]
    # Almost any bytes decode as UTF-16, but its line ends and commas have zeros.
    allowed = list(_ENCODINGS) if b"\0" in sample else ["utf_8", "cp1252"]
    # Paths and numbers are not prose, which the default threshold expects.
    matches = charset_normalizer.from_bytes(sample, threshold=1, cp_isolation=allowed)
    possible = {name for match in matches for name in match.could_be_from_charset}
    if "utf_8" not in possible and is_misread(sample.decode("cp1252", "ignore")):
        possible.discard("cp1252")
    return codecs.lookup(min(possible, key=_ENCODINGS.index, default="utf_8")).name


def whole_text(path: str, options: Options) -> str:
    """The text of a small file, such as a list of classes."""
    file = Manifest(path, 0, None, "", True)
    with open_bytes(file) as stream:
        return "".join(Text(file, stream, options.columns.manifest_encoding).pieces())


def without_gaps(line: int, text: str) -> Iterator[tuple[int, str]]:
    """A block in pieces that leave out its long runs of blank lines, which cost as rows do."""
    has_gaps = "\n\n" in text or "\n\r" in text or "\r\r" in text or text.isspace()
    pieces = _GAP.split(text) if has_gaps else [text]
    for piece in pieces:
        if piece and not piece.isspace():
            yield line, piece
        line += count_lines(piece)


def line_blocks(manifest: Manifest, pieces: Iterator[str]) -> Iterator[tuple[int, str]]:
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
