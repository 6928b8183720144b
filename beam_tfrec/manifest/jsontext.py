"""JSON that is read a value at a time, with numbers left as text and lines counted."""

import json
import re
from collections.abc import Iterator

from beam_tfrec.limits import MAX_JSON_DEPTH, MAX_LINE_CHARACTERS
from beam_tfrec.manifest.cells import Cell, Number
from beam_tfrec.manifest.chunks import Manifest

_DECODER = json.JSONDecoder(
    parse_int=Number,
    parse_float=Number,
    # pandas and Python write NaN for a blank.
    parse_constant=lambda name: None if name == "NaN" else Number(name),
)
_SPACE = re.compile(r"\s*")
_TOO_DEEP = f"the JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels."


def _decode(manifest: Manifest, line: int, text: str, start: int) -> tuple[Cell, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise manifest.error(line, _TOO_DEEP) from None
    if text.count("[", start, end) + text.count("{", start, end) > MAX_JSON_DEPTH:
        level = [value]
        for _ in range(MAX_JSON_DEPTH):
            inner = (item.values() if isinstance(item, dict) else item for item in level)
            level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if level:
            raise manifest.error(line, _TOO_DEEP)
    return value, end


def parse_line(manifest: Manifest, line: int, text: str) -> Cell:
    try:
        value, end = _decode(manifest, line, text, 0)
    except json.JSONDecodeError as error:
        raise manifest.error(
            line, f"this is not valid JSON: {error.msg} at character {error.pos + 1}."
        ) from None
    if end < len(text):
        raise manifest.error(line, "there is more after the object. Write one object a line.")
    return value


class JsonStream:
    """Walks the outer arrays and objects of a document, holding one inner value at a time."""

    def __init__(self, manifest: Manifest, pieces: Iterator[str]) -> None:
        self._manifest = manifest
        self._pieces = pieces
        self._text = ""
        self._position = 0
        self.line = 1

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while True:
            spaces = _SPACE.match(self._text, self._position)
            self._advance(spaces.end() if spaces else self._position)
            if self._position < len(self._text) or not self._extend():
                return self._text[self._position : self._position + 1]

    def value(self) -> Cell:
        self.peek()
        while True:
            try:
                value, end = _decode(self._manifest, self.line, self._text, self._position)
            except json.JSONDecodeError as error:
                line = self.line + self._text.count("\n", self._position, error.pos)
                may_go_on = error.pos > len(self._text) - 16 or "Unterminated" in error.msg
                if not (may_go_on and self._extend()):
                    why = "the file is cut short" if may_go_on else error.msg
                    raise self._manifest.error(line, f"this is not valid JSON: {why}.") from None
                continue
            # A number at the very end may have more digits to come.
            if not isinstance(value, Number) or end < len(self._text) - 2 or not self._extend():
                self._check_length(end)
                self._advance(end)
                return value

    def items(self) -> Iterator[tuple[int, Cell]]:
        """The values of the array that comes next, each with its line."""
        for _ in self._members("[", "]"):
            yield self.line, self.value()

    def keys(self) -> Iterator[str]:
        """The keys of the object that comes next. The caller reads each one's value."""
        for _ in self._members("{", "}"):
            key = self.value()
            self._expect(":")
            yield str(key)

    def expect_end(self) -> None:
        if self.peek():
            raise self._manifest.error(self.line, "there is more after the end of the JSON.")

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        is_first = True
        while self.peek() != closing:
            if not is_first:
                self._expect(",")
                self.peek()
            is_first = False
            yield
        self._expect(closing)

    def _expect(self, character: str) -> None:
        if (found := self.peek()) != character:
            why = f"expected {character!r}, found {found!r}" if found else "the file is cut short"
            raise self._manifest.error(self.line, f"this is not valid JSON: {why}.")
        self._position += 1

    def _advance(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def _check_length(self, end: int) -> None:
        if end - self._position > MAX_LINE_CHARACTERS:
            raise self._manifest.error(
                self.line,
                f"a value is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.",
            )

    def _extend(self) -> bool:
        self._check_length(len(self._text))
        if (piece := next(self._pieces, None)) is None:
            return False
        self._text, self._position = self._text[self._position :] + piece, 0
        return True
