"""The file of --mask-colors."""

import re

from beam_tfrec import storage
from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.chunks import Manifest
from beam_tfrec.manifest.text import Text, lines_of, open_bytes
from beam_tfrec.model import MaskColor

_MOST_COLORS = 65_536
_GAP = r"[\s,;:]+"
_RGB = rf"(?P<red>\d{{1,3}}){_GAP}(?P<green>\d{{1,3}}){_GAP}(?P<blue>\d{{1,3}})"
# The second form is that of CamVid's class_dict.csv and CVAT's labelmap.txt.
_LINES = (
    re.compile(rf"{_RGB}(?:{_GAP}(?P<name>.*))?"),
    re.compile(rf"(?P<name>[^\s,;:][^,;:]{{0,200}}?){_GAP}{_RGB}(?::.*)?"),
)
_HEADER = re.compile(
    rf"#.*|(?:\w+{_GAP})?r(?:ed)?{_GAP}g(?:reen)?{_GAP}b(?:lue)?(?:{_GAP}\w+)?", re.I
)


def read_colors(path: str) -> list[MaskColor]:
    if storage.stat(path) is None:
        raise UsageError(f"--mask-colors: there is no file {path}.")
    file = Manifest(path, 0, None, "", True)
    with open_bytes(file) as stream:
        text = "".join(Text(file, stream, None).pieces())
    colors: list[MaskColor] = []
    lines: dict[tuple[int, ...], int] = {}
    for line, content in enumerate(lines_of(text), 1):
        content = " ".join(content.replace('"', "").split()).strip(",;")
        if not content or _HEADER.fullmatch(content):
            continue
        found = next(filter(None, (form.fullmatch(content) for form in _LINES)), None)
        rgb = tuple(map(int, found.group("red", "green", "blue"))) if found else ()
        if not found or max(rgb) > 255 or cells.is_number(found["name"] or ""):
            raise file.error(
                line,
                "expected R G B from 0 to 255, and optionally a name, but found "
                f"{quoted(content)}.",
            )
        if lines.setdefault(rgb, line) != line:
            raise file.error(
                line, f"this colour is on line {lines[rgb]} too. List each colour once."
            )
        if len(colors) == _MOST_COLORS:
            raise file.error(line, f"there are more colours than the limit of {_MOST_COLORS:,}.")
        colors.append(MaskColor(rgb[0], rgb[1], rgb[2], cells.normal(found["name"] or "")))
    if not colors:
        raise file.error(None, "the file is empty. Write a line of R G B for each class.")
    return colors
