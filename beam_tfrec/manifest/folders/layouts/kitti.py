"""KITTI's object labels: a text file for each image, with a line for each object."""

import re
from collections.abc import Iterator

from beam_tfrec.errors import quoted
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.folders import sidecar_files
from beam_tfrec.manifest.folders.evidence import Judge
from beam_tfrec.manifest.folders.reading import PASSED_OVER, Ledger, Reading
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.objects.image_columns import Fields
from beam_tfrec.manifest.objects.rules import Damaged, Remarks
from beam_tfrec.manifest.objects.sidecars import parts_of
from beam_tfrec.manifest.parts import Batch, Part
from beam_tfrec.manifest.text import lines_of
from beam_tfrec.model import Annotation, Annotations, Row
from beam_tfrec.options import Options

_LINE = re.compile(
    rb"(?:\xef\xbb\xbf|\xff\xfe)?\s*[^\s\d,:][^\s,:]*"
    rb"(?:[ \t]+-?[\d.]+(?:e-?\d+)?){14,15}[ \t]*(?:[\r\n]|$)"
)
_NUMBERS = 14
_UNSTORED = {"truncated", "occluded", "alpha", "dimensions", "location", "rotation_y"}
_NO_OBJECT = "dontcare"


class KittiReader:
    """Reads the objects of one image from its KITTI label file."""

    def nothing(self) -> Annotations:
        return Annotations("", 0, 0, [])

    def read(self, text: str, row: Row, remarks: Remarks, options: Options) -> Fields:
        row.inputs.annotations = found = self.nothing()
        for line, content in enumerate(lines_of(text), 1):
            if not content.strip():
                continue
            name, *numbers = content.split()
            if len(numbers) - _NUMBERS not in (0, 1) or not all(map(cells.is_number, numbers)):
                why = f"expected a class and {_NUMBERS} numbers, found {quoted(content.strip())}"
                raise Damaged(line, why)
            remarks.notes.unused_columns |= _UNSTORED
            if name.lower() == _NO_OBJECT:
                remarks.notes.unused_columns.add(name)
                continue
            left, top, right, bottom = map(float, numbers[3:7])
            new = Annotation(left, top, right - left, bottom - top, None, cells.normal(name), 0)
            remarks.add(found, new, f"{row.origin.manifest}:{line}")
        return {}


def read(listing: Survey, classifier: Judge) -> Reading | None:
    if not (pairing := sidecar_files.pair(listing, ".txt", _LINE.match)):
        return None
    members = sidecar_files.Members(listing, pairing)
    cameras = [
        path
        for folder in listing.folders()
        if folder.name == "calib"
        for path in folder.files(".txt")
    ]

    def parts(ledger: Ledger) -> Iterator[Part]:
        rules.check_options(members.manifest, listing.options, "KITTI")
        sidecars = members.sidecars(ledger, bare_are_empty=False)
        members.report_orphans()
        members.notes.detected = [f"{listing.root.path}: KITTI"]
        members.notes.unused_columns |= {"calib"} if cameras else set()
        yield Batch([], members.notes)
        yield from parts_of(members.manifest, KittiReader(), sidecars)

    claims = dict.fromkeys(cameras, PASSED_OVER) | members.claims
    return Reading("KITTI", claims, parts, has_objects=True)
