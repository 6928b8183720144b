"""One label file of YOLO: a line for each object, in fractions of the image's sides."""

from typing import NamedTuple

from beam_tfrec.errors import quoted
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.objects.image_columns import Fields
from beam_tfrec.manifest.objects.rules import Damaged, Remarks
from beam_tfrec.manifest.parts import Manifest
from beam_tfrec.manifest.text import lines_of
from beam_tfrec.model import Annotation, Annotations, Row
from beam_tfrec.options import Options
from beam_tfrec.options.objects import KeypointShape

# Tools round, so a number may pass the edge by this much.
_OVERSHOOT = 0.01
_VISIBLE = 2.0


class YoloReader(NamedTuple):
    """Reads the objects of one image from its YOLO label file."""

    manifest: Manifest
    names: list[str]
    shape: KeypointShape | None
    """The keypoints' shape, or None if nothing says whether long rows are outlines or keypoints."""
    channels: int = 3

    def nothing(self) -> Annotations:
        return Annotations("", 0, 0, [], is_relative=True)

    def read(self, text: str, row: Row, remarks: Remarks, options: Options) -> Fields:
        row.inputs.annotations = found = self.nothing()
        if self.channels not in (1, 3):
            # Ultralytics keeps the bands of such an image as the pages of a TIFF.
            row.inputs.pixel_options = {"pages": "channels"}
        seen = set()
        for line, content in enumerate(lines_of(text), 1):
            if not (numbers := _numbers(content, line)):
                continue
            place = f"{row.origin.manifest}:{line}"
            if numbers in seen:
                remarks.leave_out(found, place, "the row", "it repeats an earlier one")
                continue
            seen.add(numbers)
            if len(numbers) > 6 and self.shape is None:
                raise self.manifest.error(
                    None,
                    f"{place} has {len(numbers)} numbers, which may be an outline or keypoints. "
                    "Say which: --annotations masks, or --keypoint-shape (such as 17x3, or none).",
                )
            new = self._object(numbers, line)
            if new.outlines and not options.objects.needs_outlines:
                new.outlines = new.outlines if options.cuts.tile else ()
                remarks.unstored("outlines", rules.OUTLINES_UNSTORED, row.key)
            if new.keypoints and "keypoints" not in options.objects.stored:
                new.keypoints = ()
                remarks.unstored("keypoints", rules.KEYPOINTS_UNSTORED, row.key)
            remarks.add(found, new, place)
        return {}

    def _object(self, numbers: tuple[float, ...], line: int) -> Annotation:
        name, rest = self._name(numbers[0], line), numbers[1:]
        points, each = self.shape or (0, 0)
        if len(rest) == 4 or (points and len(rest) == 4 + points * each):
            x, y, width, height = _fractions(rest[:4], line)
            box = Annotation(x - width / 2, y - height / 2, width, height, None, name, 0)
            box.keypoints = _keypoints(rest[4:], each, line)
            return box
        if points or len(rest) < 6 or len(rest) % 2:
            others = (
                f"{5 + points * each} with its keypoints"
                if points
                else "an outline an odd number from 7. For keypoints give --keypoint-shape"
            )
            raise Damaged(line, f"the row has {len(numbers)} numbers. A box has 5, and {others}")
        # An oriented box is an outline with four corners.
        found = rules.outlined(rest, name, is_relative=True)
        # As Ultralytics has it, corners may lie outside the image, but not the centre.
        centre = (found.left + found.width / 2, found.top + found.height / 2)
        _fractions((*centre, found.width, found.height), line)
        return found

    def _name(self, number: float, line: int) -> str:
        if not (number.is_integer() and 0 <= number < len(self.names)):
            raise Damaged(
                line, f"its class is {number:g}, but they run from 0 to {len(self.names) - 1}"
            )
        return self.names[int(number)]


def _numbers(content: str, line: int) -> tuple[float, ...]:
    words = content.split()
    if "," in content:
        words = [cells.with_decimal_point(word, ";") for word in words]
    if not all(map(cells.is_number, words)):
        word = next(word for word in words if not cells.is_number(word))
        raise Damaged(line, f"expected numbers with spaces between them, found {quoted(word)}")
    return tuple(map(float, words))


def _fractions(numbers: tuple[float, ...], line: int) -> tuple[float, ...]:
    if min(numbers) < -_OVERSHOOT or max(numbers) > 1 + _OVERSHOOT:
        raise Damaged(
            line,
            f"its numbers run from {min(numbers):g} to {max(numbers):g}, and should be fractions "
            "of the image's sides. If some are keypoints, give --keypoint-shape",
        )
    return numbers


def _keypoints(numbers: tuple[float, ...], each: int, line: int) -> tuple[float, ...]:
    points: list[float] = []
    for start in range(0, len(numbers), each or 1):
        x, y, *stated = numbers[start : start + each]
        if stated:
            visibility = stated[0]
        else:
            # With no visibility, tools put a point that is not labelled at 0, 0 or below.
            is_labelled = min(x, y) >= 0 and max(x, y) > 0
            visibility = _VISIBLE if is_labelled else 0.0
        if visibility not in (0, 1, 2):
            raise Damaged(line, f"a keypoint's visibility is {visibility:g}, and not 0, 1 or 2")
        if visibility and max(x, y) > 2:
            raise Damaged(line, "its keypoints should be fractions of the image's sides")
        points += (x, y, visibility)
    return tuple(points)
