"""XML as small trees whose elements know their lines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from beam_tfrec.manifest.objects.rules import Damaged

_MOST_ELEMENTS = 1_000_000
_DEEPEST = 100


@dataclass(slots=True)
class Element:
    """One XML element, with its line, its text in pieces, and its children."""

    tag: str
    """The tag, in lower case."""
    line: int
    attributes: dict[str, str] = field(default_factory=dict)
    pieces: list[str] = field(default_factory=list)
    children: list["Element"] = field(default_factory=list)

    def child(self, tag: str) -> "Element | None":
        """The first direct child with a tag.

        In Pascal VOC, a person's hand has a name and a box of its own.
        """
        return next((child for child in self.children if child.tag == tag), None)

    def below(self, tag: str) -> Iterator["Element"]:
        for child in self.children:
            yield from [child] if child.tag == tag else child.below(tag)

    def text_of(self, tag: str) -> str:
        found = self.child(tag)
        return "".join(found.pieces).strip() if found else ""


class _Parser:
    """Builds elements, and refuses a document type, so that no entity is expanded or fetched."""

    def __init__(self) -> None:
        self._expat = expat.ParserCreate()
        self.open = [Element("", 0)]
        self.held = 0
        self._skipped_lines: int | None = None
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = lambda _: self.open.pop()
        self._expat.CharacterDataHandler = lambda data: self.open[-1].pieces.append(data)
        self._expat.StartDoctypeDeclHandler = self._refuse_doctype

    def feed(self, text: str, is_last: bool) -> None:
        if self._skipped_lines is None:
            body = text.lstrip()
            self._skipped_lines, text = text.count("\n", 0, len(text) - len(body)), body
        try:
            self._expat.Parse(text, is_last)
        except expat.ExpatError as error:
            why = f"{expat.ErrorString(error.code)} at character {error.offset + 1}"
            line = error.lineno + self._skipped_lines
            raise Damaged(line, f"this is not valid XML: {why}") from None

    def _line(self) -> int:
        return self._expat.CurrentLineNumber + (self._skipped_lines or 0)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.held += 1
        if self.held > _MOST_ELEMENTS or len(self.open) > _DEEPEST:
            limits = f"{_MOST_ELEMENTS:,} elements or {_DEEPEST} levels"
            raise Damaged(self._line(), f"the XML is past the limit of {limits}")
        self.open[-1].children.append(element := Element(tag.lower(), self._line(), attributes))
        self.open.append(element)

    def _refuse_doctype(self, *_: object) -> None:
        why = "it has a <!DOCTYPE>, which is not read, for safety. Remove it"
        raise Damaged(self._line(), why)


def parse(text: str) -> Element:
    """The root element of a document. Raises Damaged."""
    parser = _Parser()
    parser.feed(text, is_last=True)
    return parser.open[0].children[0]


def children_of_root(pieces: Iterable[str]) -> Iterator[Element]:
    """Yields the root's children one by one, so a file may exceed memory. Raises Damaged."""
    parser = _Parser()
    for text in pieces:
        parser.feed(text, is_last=False)
        for root in parser.open[0].children:
            is_last_child_open = len(parser.open) > 2
            whole = root.children[:-1] if is_last_child_open else root.children[:]
            del root.children[: len(whole)], root.pieces[:]
            parser.held = 0 if whole else parser.held
            yield from whole
    parser.feed("", is_last=True)
    yield from parser.open[0].children[0].children
