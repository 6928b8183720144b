"""The values that options take. Each parser accepts a flag's text, or a Python or TOML value."""

import math
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from beam_tfrec.errors import quoted, suggest
from beam_tfrec.model.problems import FINDING_CODES
from beam_tfrec.model.row import COLUMN_KINDS

T = TypeVar("T")

WHITESPACE = "whitespace"
_SPLIT_NAME = re.compile(r"[a-z0-9_]{1,100}")
_BYTE_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_COLUMN_TYPES = {
    **dict.fromkeys(("int", "int32", "int64"), "int"),
    **dict.fromkeys(("float", "float32"), "float"),
    **dict.fromkeys(("text", "str", "string", "bytes"), "text"),
}


class Allowance(NamedTuple):
    """A count, or a percentage of some total."""

    amount: float
    is_percent: bool

    def of(self, total: int) -> float:
        return self.amount * total / 100 if self.is_percent else self.amount

    def __str__(self) -> str:
        unit = "%" if self.is_percent else ""
        return f"{self.amount:.12g}{unit}"


class Resize(NamedTuple):
    """The value of --resize. For shorter:N and longer:N, both sides are N."""

    mode: str
    height: int
    width: int

    @property
    def is_fixed(self) -> bool:
        return self.mode not in ("shorter", "longer")


class KeptColumn(NamedTuple):
    """One column of --keep-columns, with its type if that was given."""

    name: str
    type: str | None
    is_list: bool


class ImageColumn(NamedTuple):
    """One entry of --image-columns: the image's name in a record, its column and its kind."""

    name: str
    column: str
    kind: str

    @property
    def is_template(self) -> bool:
        return "{" in self.column


def text(value: object) -> str:
    if not isinstance(value, str | int) or value == "":
        raise ValueError("expected some text")
    return str(value)


def switch(value: object) -> bool:
    spelled = str(value).lower()
    if spelled not in ("true", "false", "yes", "no", "1", "0"):
        raise ValueError("expected true or false")
    return spelled in ("true", "yes", "1")


def one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if (choice := str(value).lower()) not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}.{suggest(choice, choices)}")
        return choice

    return parse


def whole(low: int, high: int = 2**63 - 1) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if not re.fullmatch(r"-?\d[\d_]{0,30}", str(value)) or not low <= int(str(value)) <= high:
            bounds = f"of at least {low}" if high == 2**63 - 1 else f"from {low} to {high}"
            raise ValueError(f"expected a whole number {bounds}")
        return int(str(value))

    return parse


def byte_size(value: object) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg]i?|)b?", str(value).lower())
    if not found or (size := int(float(found[1]) * _BYTE_UNITS[found[2]])) < 1:
        raise ValueError("expected a size such as 128MB")
    return size


def allowance(value: object) -> Allowance:
    spelled = str(value)
    if spelled.isdecimal():
        return Allowance(int(spelled), False)
    if not re.fullmatch(r"\d*\.?\d+%", spelled) or float(spelled[:-1]) > 100:
        raise ValueError("expected a count such as 10, or a percentage such as 0.5%")
    return Allowance(float(spelled[:-1]), True)


def percentage(value: object) -> Allowance:
    if not str(value).endswith("%"):
        raise ValueError("expected a percentage such as 50%")
    return allowance(value)


def resize(value: object) -> Resize:
    side = r"([1-9]\d{0,4})"
    if found := re.fullmatch(rf"(shorter|longer):{side}", str(value).lower()):
        return Resize(found[1], int(found[2]), int(found[2]))
    if found := re.fullmatch(rf"(crop|pad|stretch):{side}x{side}", str(value).lower()):
        return Resize(found[1], int(found[2]), int(found[3]))
    raise ValueError("expected shorter:N, longer:N, crop:HxW, pad:HxW or stretch:HxW")


def color(value: object) -> tuple[int, int, int]:
    from PIL import ImageColor

    spelled = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    try:
        red, green, blue, *_ = ImageColor.getrgb(f"rgb({spelled})" if "," in spelled else spelled)
        if max(red, green, blue) <= 255:
            return red, green, blue
    except ValueError:
        pass
    raise ValueError("expected a colour such as white, #808080 or 255,128,0")


def delimiter(value: object) -> str:
    names = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
    character = names.get(str(value).lower(), str(value))
    if len(character) != 1 or character in '"\r\n':
        raise ValueError("expected one character, or tab, comma, semicolon or space")
    return character


def cell_delimiter(value: object) -> str:
    return WHITESPACE if str(value).lower() == WHITESPACE else delimiter(value)


def image_shape(value: object) -> tuple[int, ...]:
    spelled = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value).lower()
    if not re.fullmatch(r"[1-9]\d{0,4}x[1-9]\d{0,4}(x[1-9]\d{0,2})?", spelled):
        raise ValueError("expected HxW or HxWxC, as in 28x28 or 32x32x3")
    return tuple(map(int, spelled.split("x")))


def columns(value: object) -> str:
    """One column or several. They stay one text, since a name may have a comma of its own."""
    return ",".join(names(value)) if isinstance(value, list | tuple) else text(value)


def encoding(value: object) -> str:
    try:
        b"".decode(str(value))
        "a".encode(str(value))
    except LookupError:
        raise ValueError("expected an encoding such as utf-8, cp1252 or shift_jis") from None
    return str(value)


def split_name(value: object) -> str:
    """The normal form of a split's name. It becomes part of file names, so it is kept plain."""
    name = re.sub(r"[ -]", "_", str(value).strip().lower())
    if not _SPLIT_NAME.fullmatch(name):
        raise ValueError(
            f"{quoted(value)} cannot name a split: use letters a to z, digits and underscores"
        )
    return name


def names(value: object) -> tuple[str, ...]:
    parts = value if isinstance(value, list | tuple) else text(value).split(",")
    found = tuple(str(part).strip() for part in parts)
    if not all(found) or len(set(found)) < len(found):
        raise ValueError("expected names separated by commas, with none repeated")
    return found


def finding_codes(value: object) -> tuple[str, ...]:
    codes = [code.lower().replace("-", "_") for code in names(value)]
    if "all" in codes:
        return FINDING_CODES
    return tuple(map(one_of(*FINDING_CODES), codes))


FORCES = ("splits", "rollback", "metadata", "classes")


def forced(value: object) -> tuple[str, ...]:
    """Parses --force.

    Each value overrides another guard, and two of them change what the dataset's records mean.
    """
    try:
        is_bare = switch(value)
    except ValueError:
        return tuple(map(one_of(*FORCES), names(value)))
    if is_bare:
        raise ValueError(
            "say what to force. --force=rollback publishes records that were rolled back, "
            "--force=splits draws all splits again, --force=classes renumbers the classes, and "
            "--force=metadata replaces a damaged dataset.json"
        )
    return ()


def shares(value: object) -> tuple[tuple[str, float], ...]:
    if isinstance(value, Mapping):
        value = [f"{name}={share}" for name, share in value.items()]
    found = {}
    for part in names(value):
        match = re.fullmatch(r"(.+?) ?= ?(\d*\.?\d+(?:e-\d+)?)(%?)", part)
        if not match or split_name(match[1]) in found:
            raise ValueError("expected each split once, as in train=0.8,validation=0.1,test=0.1")
        found[split_name(match[1])] = float(match[2]) / (100 if match[3] else 1)
    if not math.isclose(total := sum(found.values()), 1, abs_tol=1e-6):
        raise ValueError(f"the shares add up to {total:g}, and must add up to 1")
    return tuple(found.items())


def kept_columns(value: object) -> tuple[KeptColumn, ...]:
    columns = []
    for part in names(value):
        name, colon, kind = part.rpartition(":")
        if not colon:
            columns.append(KeptColumn(part, None, False))
        elif (base := kind.lower().removesuffix("[]")) in _COLUMN_TYPES:
            columns.append(KeptColumn(name, _COLUMN_TYPES[base], kind.endswith("[]")))
        else:
            raise ValueError(
                f'"{kind}" is not a known type: use int, float or text, with [] for a list'
            )
    names([column.name for column in columns])
    return tuple(columns)


def array_name(name: str) -> str:
    """Checks that an array's features cannot collide with any other feature or field."""
    taken = re.fullmatch(
        r"height|width|depth|dtype|key|label|label_text|num_views|views|path|split|meta|boxes"
        r"|box_(labels|details|crowds|masks|keypoints|difficult)|source_key|image_kinds"
        r"|(image|mask)(_raw|_encoded|_format)?|.*_(shape|dtype)",
        name,
    )
    if taken or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f'an array cannot be called "{name}": choose a plain name such as signal')
    return name


def array_columns(value: object) -> tuple[tuple[str, str], ...]:
    pairs = [part.partition("=") for part in names(value)]
    names([name for name, _, _ in pairs])
    return tuple((array_name(name), column or name) for name, _, column in pairs)


def image_columns(value: object) -> tuple[ImageColumn, ...]:
    if isinstance(value, Mapping):
        value = [f"{name}={column}" for name, column in value.items()]
    found = []
    for part in names(value):
        named, _, kind = part.rpartition(":")
        if not named:
            kinds = ":photo, :values, :disparity or :flow"
            raise ValueError(f"say what {quoted(part)} holds: add {kinds}")
        name, _, column = map(str.strip, named.partition("="))
        # An image's features start with its name and a slash, so the names of sides are free.
        if name in ("frames", "clip", "tile"):
            raise ValueError(f'an image cannot be called "{name}": choose a name such as target')
        if name not in ("height", "depth"):
            array_name(name)
        found.append(ImageColumn(name, column or name, one_of(*COLUMN_KINDS)(kind)))
    names([image.name for image in found])
    return tuple(found)


def each(parse: Callable[[str], T]) -> Callable[[object], tuple[T, ...]]:
    """A parser for an option that may be repeated, which takes one value or a list."""

    def parse_all(value: object) -> tuple[T, ...]:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(parse(str(item)) for item in items)

    return parse_all


class DicomWindow(NamedTuple):
    """The value of --dicom-window: which of an image's values to spread from black to white."""

    source: str
    """header, minmax or given."""
    center: float = 0
    width: float = 0


def window(value: object) -> DicomWindow:
    if value in ("header", "minmax"):
        return DicomWindow(str(value))
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    try:
        center, width = map(float, parts)
    except ValueError:
        raise ValueError("expected header, minmax or CENTER,WIDTH, as in 40,400") from None
    if not math.isfinite(center + width) or width < 1:
        raise ValueError("the width must be at least 1")
    return DicomWindow("given", center, width)
