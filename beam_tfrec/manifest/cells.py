"""What a cell's text means: a number, a label, a list, the name of an image."""

import json
import math
import re
import unicodedata

from beam_tfrec.errors import quoted
from beam_tfrec.images import video
from beam_tfrec.images.formats import EXTENSIONS
from beam_tfrec.model import Label, MetaValue
from beam_tfrec.options.values import KeptColumn

MEDIA_EXTENSIONS = "|".join([*EXTENSIONS, *video.EXTENSIONS.split()])
LIST_SEPARATORS = ";|,"
_IMAGE_NAME = re.compile(rf"\.(?:{'|'.join(EXTENSIONS)})\s*$", re.IGNORECASE)
_VIDEO_NAME = re.compile(rf"\.(?:{video.EXTENSIONS.replace(' ', '|')})\s*$", re.IGNORECASE)
_WHOLE = re.compile(r"[+-]?\d{1,30}(?:\.0*)?", re.ASCII)
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_LOOKS_LIKE_AN_ID = re.compile(r"0\d+|\d+[eE]\d+|\d{19,}", re.ASCII)
_COMMA_NUMBER = re.compile(r"[+-]?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)
_ZERO_FRACTION = re.compile(r"-?(?:0|[1-9]\d*)\.0", re.ASCII)
_NO_VALUE = {"na", "n/a", "null", "none", "#n/a"}
FLOAT32_MAX = 3.4028234663852886e38


class Number(str):
    """A number from JSON or Parquet, kept as text so that an id like 1e5 survives."""

    __slots__ = ()


Cell = str | bool | list["Cell"] | dict[str, "Cell"] | None
"""The value of one cell. Delimited tables hold only text. JSON and Parquet hold the rest too."""


def as_it_was_typed(number: Number) -> Number:
    """The short spelling of a float32, so that 0.699999988079071 is 0.7 again."""
    if len(number) < 15 or not is_number(number) or not abs(value := float(number)) < 2**24:
        return number
    import numpy as np

    return Number(np.float32(value)) if float(np.float32(value)) == value else number


def without_zero_fraction(text: str) -> str:
    """Turns 18.0 back into 18. pandas writes whole numbers so in a column that has a blank."""
    return text[:-2] if _ZERO_FRACTION.fullmatch(text) else text


def float32_hides(number: float) -> bool:
    """Whether float32 would store a large number as another, as it does most timestamps."""
    if not 2**24 < abs(number) < 2**63:
        return False
    import numpy as np

    stored = np.float32(number)
    return number not in (float(stored), float(str(stored)))


def is_image_name(text: str) -> bool:
    return _IMAGE_NAME.search(text[-32:]) is not None


def is_video_name(text: str) -> bool:
    return _VIDEO_NAME.search(text[-32:]) is not None


def is_media_name(text: str) -> bool:
    """Whether the text names an image or a video, which tables and lists name alike."""
    return is_image_name(text) or is_video_name(text)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def normal(text: str) -> str:
    """The text in Unicode's NFC, since macOS and other systems encode some letters differently."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def folded(name: str) -> str:
    """A name without case, spaces, hyphens or underscores, for comparing columns and folders."""
    return re.sub(r"[\s_-]+", "", normal(name)).casefold()


def as_text(cell: Cell) -> str:
    if cell is None:
        return ""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, bool):
        return str(cell).lower()
    raise ValueError(f"expected one value, found {quoted(cell)}")


def as_whole(text: str) -> int | None:
    """The value of 3, 3.0, 003 or 3e0, if it fits 64 bits."""
    if _WHOLE.fullmatch(text):
        value = int(text.partition(".")[0])
    elif is_number(text) and (number := float(text)).is_integer() and abs(number) < 2**53:
        value = int(number)
    else:
        return None
    return value if -(2**63) <= value < 2**63 else None


def with_decimal_point(text: str, delimiter: str) -> str:
    """Rewrites a decimal comma. Only files with semicolons are sure never to mean thousands."""
    if not _COMMA_NUMBER.fullmatch(text):
        return text
    if delimiter != ";" and _MAYBE_THOUSANDS.fullmatch(text):
        raise ValueError(
            f"{quoted(text)} may mean {text.replace(',', '')} or {text.replace(',', '.')}. "
            "Write the number without a comma"
        )
    return text.replace(".", "").replace(",", ".")


def as_float(text: str, delimiter: str) -> float:
    spelled = with_decimal_point(text, delimiter)
    if not is_number(spelled) and spelled.lower().lstrip("+-") not in ("nan", "inf", "infinity"):
        raise ValueError(f"{quoted(text)} is not a number")
    if is_number(spelled) and abs(float(spelled)) > FLOAT32_MAX:
        raise ValueError(f"{quoted(text)} is too large for float32")
    return float(spelled)


def as_label(text: str, label_type: str, delimiter: str) -> Label:
    """The label in a text: a number where it is plainly one, and else the text.

    Whether 007 is a number depends on the other labels.
    """
    if label_type == "text" or (label_type == "auto" and _LOOKS_LIKE_AN_ID.fullmatch(text)):
        return normal(text)
    if label_type == "auto" and delimiter not in ";\t" and _COMMA_NUMBER.fullmatch(text):
        raise ValueError(
            f"the label {quoted(text)} may be a number or a list. "
            "Say which: --label-type float, --multi-label or --label-type text"
        )
    spelled = with_decimal_point(text, delimiter)
    if label_type != "float" and (whole := as_whole(spelled)) is not None:
        return whole
    if not (is_number(spelled) and math.isfinite(number := float(spelled))):
        return normal(text)
    if label_type == "auto" and 2**24 < abs(number) < 2**53:
        raise ValueError(
            f"the label {quoted(text)} has more digits than float32 holds. Give --label-type float "
            "to round it, or store it with --keep-columns"
        )
    return number


def as_class_name(text: str, label_type: str) -> Label:
    """The label for a folder's name. Only plain digits are a number, since 1.1 and 1.10 differ."""
    is_a_name = label_type == "auto" and not (text.isascii() and text.isdigit())
    return as_label(text, "text" if is_a_name else label_type, ",")


def as_list(cell: Cell, separator: str | None) -> list[Cell]:
    """A JSON or Python list, or values between separators (by default the first kind found)."""
    if isinstance(cell, list):
        return cell
    text = as_text(cell)
    if text[:1] == "[" and text[-1:] == "]":
        try:
            return list(json.loads(text, parse_int=Number, parse_float=Number))
        except (ValueError, RecursionError):
            if strings := re.findall(r"""'([^']*)'|"([^"]*)\"""", text):
                return [single or double for single, double in strings]
            text, separator = text[1:-1], None
    separator = separator or next((mark for mark in LIST_SEPARATORS if mark in text), " ")
    return [part for part in text.split(None if separator == " " else separator) if part.strip()]


def as_kept(cell: Cell, column: KeptColumn, delimiter: str) -> MetaValue | None:
    """The value of a --keep-columns cell, or None for a blank."""
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return None
    is_number_list = column.type in ("int", "float") and isinstance(cell, str) and "[" in cell
    if not (isinstance(cell, list) or column.is_list or is_number_list):
        return _kept_value(cell, column.type, delimiter)
    has_decimal_commas = delimiter == ";" and column.type == "float"
    separator = " " if has_decimal_commas and isinstance(cell, str) and " " in cell else None
    listed = [_kept_value(part, column.type, delimiter) for part in as_list(cell, separator)]
    if None in listed:
        raise ValueError("a list cannot hold a blank")
    return [value for value in listed if value is not None]


def _kept_value(cell: Cell, kind: str | None, delimiter: str) -> Label | None:
    if isinstance(cell, dict | list):
        raise ValueError("only values and flat lists can be kept")
    if cell is None or (isinstance(cell, bool) and kind != "text"):
        return cell if cell is None else float(cell) if kind == "float" else int(cell)
    text = as_text(cell)
    if kind is None and isinstance(cell, Number):
        is_whole = text.lstrip("-").isdigit()
        kind = "float" if not is_whole else "text" if as_whole(text) is None else "int"
    if kind in (None, "text"):
        return str(text)
    if text.lower() in _NO_VALUE:
        return None
    if kind == "float":
        return as_float(text, delimiter)
    spelled = {"true": "1", "false": "0"}.get(text.lower()) or with_decimal_point(text, delimiter)
    if (whole := as_whole(spelled)) is None:
        raise ValueError(f"{quoted(text)} is not a whole number")
    return whole


def numbers_in(cell: Cell) -> list[Cell]:
    """The parts of a cell that may hold a whole vector, such as "0 10 20" or "[1, 2]"."""
    if isinstance(cell, list):
        return [part for inner in cell for part in numbers_in(inner)]
    if not isinstance(cell, str) or not (cell.count(",") > 1 or re.search(r"[\s;[]", cell.strip())):
        return [cell]
    return [part for part in re.split(r"[\s,;[\]]+", cell) if part]


def id_text(cell: Cell) -> str:
    """A cell as an id. pandas turns whole numbers with a gap to floats, so 17.0 is the id 17."""
    text = as_text(cell)
    return text.removesuffix(".0") if isinstance(cell, Number) else text
