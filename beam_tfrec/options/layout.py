"""--layout: a pattern that says what the parts of a path mean."""

import re
from typing import NamedTuple

from beam_tfrec.options import values

_PIECE = re.compile(r"\{([^{}]*)\}|\*\*/|\*\*|[*?]|[^{}*?]+|[{}]")
_WILDCARDS = {"**/": "(?:[^/]+/)*", "**": ".+", "*": "[^/]*", "?": "[^/]"}
# Matching takes a name's length to the power of the wildcards in it.
_MOST_IN_A_NAME = 5


class LayoutPattern(NamedTuple):
    """A --layout pattern: its text, the columns that it names, and its regular expression."""

    text: str
    columns: tuple[str, ...]
    pattern: re.Pattern[str]
    """The regular expression, with a group for each column."""


def layout(value: object) -> LayoutPattern:
    text = values.text(value).replace("\\", "/").removeprefix("./")
    if text.endswith("/"):
        text += "**"
    if text.count("**") > 2 or any(
        len(re.findall(r"\*+|\{", name)) > _MOST_IN_A_NAME for name in text.split("/")
    ):
        raise ValueError(
            f"a name in the pattern may have at most {_MOST_IN_A_NAME} wildcards, and the whole "
            "pattern at most two **"
        )
    columns: list[str] = []
    pieces = []
    for piece in _PIECE.finditer(text):
        name = piece[1]
        if piece[0] in "{}" or (name is not None and not name.isidentifier()):
            raise ValueError("put one word in each pair of braces, as in '{split}/{label}/*'")
        if name is None:
            pieces.append(_WILDCARDS.get(piece[0]) or re.escape(piece[0]))
        elif name in columns:
            pieces.append(f"(?P={name})")
        else:
            columns.append(name)
            pieces.append(f"(?P<{name}>[^/]+?)")
    return LayoutPattern(text, tuple(columns), re.compile("".join(pieces), re.DOTALL))
