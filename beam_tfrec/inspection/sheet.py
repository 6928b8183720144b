"""The contact sheet."""

import io

from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from beam_tfrec import storage
from beam_tfrec.errors import UsageError
from beam_tfrec.fields.drawing import PAPER, SIDE, Font, font
from beam_tfrec.fields.kinds.objects.drawing import legend
from beam_tfrec.inspection.profile import Profile
from beam_tfrec.storage import paths

_COLUMNS = 8
_GAP = 12
_CAPTION = 38
SHEET_MARK = "A contact sheet from beam-tfrec inspect"


def write_sheet(profile: Profile, path: str) -> None:
    if not (samples := profile.samples()):
        raise UsageError(f"--sheet: {profile.path} has no image or array that can be drawn.")
    columns = min(_COLUMNS, len(samples))
    step_across, step_down = SIDE + _GAP, SIDE + _CAPTION + _GAP
    size = (columns * step_across + _GAP, -(-len(samples) // columns) * step_down + _GAP)
    colors = legend(names, size[0] - 2 * _GAP) if (names := profile.legend()) else None
    sheet = Image.new("RGB", (size[0], size[1] + (colors.height if colors else 0)), "white")
    if colors:
        sheet.paste(colors, (_GAP, size[1]))
    draw = ImageDraw.Draw(sheet)
    large, small = font(14), font(11)
    for index, (split, (picture, label, key, *_)) in enumerate(samples):
        left, top = _GAP + index % columns * step_across, _GAP + index // columns * step_down
        draw.rectangle((left, top, left + SIDE - 1, top + SIDE - 1), PAPER)
        sheet.paste(
            picture, (left + (SIDE - picture.width) // 2, top + (SIDE - picture.height) // 2)
        )
        draw.text((left, top + SIDE + 4), _shortened(label, large), "#1c1c1a", large)
        draw.text((left, top + SIDE + 23), key_caption(split, key, small), "#6b6b66", small)
    encoded = io.BytesIO()
    format = "JPEG" if path.lower().endswith((".jpg", ".jpeg")) else "PNG"
    (texts := PngInfo()).add_text("Comment", SHEET_MARK)
    sheet.save(encoded, format, comment=SHEET_MARK, pnginfo=texts)
    storage.write(paths.absolute(path), encoded.getvalue())


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def _shortened(text: str, font: Font, width: int = SIDE) -> str:
    shown = _printable(text[:80])
    if font.getlength(shown) <= width:
        return shown
    while font.getlength(f"{shown}...") > width:
        shown = shown[:-1]
    return f"{shown}..."


def key_caption(split: str, key: str, font: Font) -> str:
    """A sample's split and key. A long key loses its start, since the file's name is at its end."""
    start, shown = f"{_shortened(split, font, SIDE // 2)}  ", _printable(key[-80:])
    if font.getlength(start + shown) <= SIDE:
        return start + shown
    while font.getlength(f"{start}...{shown}") > SIDE:
        shown = shown[1:]
    return f"{start}...{shown}"
