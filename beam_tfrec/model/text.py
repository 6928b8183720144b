"""Text on its way to a terminal or a log."""

import re

_LONGEST_LINE = 2_000
# Controls, line separators, marks that reorder text, and bytes that are no characters.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMS = re.compile(r"\[(?:([^|\]]*)\|)?([^\]]*)\]")
_NOT_ASCII = re.compile(r"[^\0-\x7f]")
_FOREIGN = re.compile(
    r"[^\0-\x7f]{3,}|(?<![A-Za-z])[^\0-\x7f]{2}(?![A-Za-z])"
    r"|[\u0192\u0370-\u03ff\u2020\u2021\u02c6\u2200-\u25ff]"
    r"|(?<![A-Za-z])[\xe0-\xff\u201d][@-^`{-~]"
)
_UTF_8_AS_1252 = re.compile("\xc3[\xa1-\xbf]")


def one_line(text: str) -> str:
    """The text as one safe line: control characters are spelled out, and a long text is cut."""
    if len(text) > _LONGEST_LINE:
        text = f"{text[: _LONGEST_LINE // 2]} ... {text[-_LONGEST_LINE // 2 :]}"
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(count: int, phrase: str) -> str:
    """A number and a noun, or words that agree with it: "box[es] [is|are] empty".

    The phrase is always our own text, since a user's may have brackets.
    """
    agreed, marks = _FORMS.subn(lambda forms: (forms[1] or "") if count == 1 else forms[2], phrase)
    plural = "s" if count != 1 and not marks else ""
    return f"{count:,} {agreed}{plural}"


def printable(text: str) -> str:
    """Applies `one_line` to each line of a message whose line breaks are our own."""
    return "\n".join(map(one_line, text.split("\n")))


def is_misread(text: str) -> bool:
    """Whether text in a Western code page, such as Windows-1252, was written in another one.

    Western accents stand alone or in pairs, inside Latin words. Other scripts come out as runs of
    them, or as stray signs. charset-normalizer's own measure passes a table of paths and "кот".
    """
    foreign = sum(1 for run in _FOREIGN.findall(text) for char in run if not char.isascii())
    return 3 * foreign > len(_NOT_ASCII.findall(text)) or _UTF_8_AS_1252.search(text) is not None
