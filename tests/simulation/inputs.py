"""A user's files and table, and the ways in which they change from one night to the next."""

import os
from dataclasses import dataclass, replace

import av
import numpy as np

from tests.support.data import encoded, put, write_csv

# Pictures are made of squares of one colour, so each resize of a life has one right answer.
SQUARE = 4
SIZES = [(16, 16), (16, 32), (32, 16)]
FRAME_RATE = 10
MOST_SOURCES = 40
PATIENTS = [f"p{number}" for number in range(9)]
CODES = ["007", "7", "7.0", "1.10", "1.1", ""]
CLASSES = ["ant", "bee", "cat"]
MASK_COLORS = {
    "background": (0, 0, 0),
    "tree": (0, 200, 0),
    "road": (90, 90, 90),
    "sky": (0, 0, 250),
}


@dataclass(frozen=True)
class Kind:
    """What a dataset holds, for its whole life."""

    is_video: bool
    classes_of: str | None
    """`labels` or `boxes`."""
    masks: str | None
    """`indices`, `white` (0 and 255, and mostly empty) or `colors`."""
    splits: str
    """`drawn`, `by patient` or `given`."""
    stratify: bool
    has_code: bool
    """Whether users' code may come into it."""

    @classmethod
    def draw(cls, chance):
        is_video = chance.random() < 0.12
        classes_of = chance.choice(["labels", "labels", "labels", "boxes", "boxes", None])
        masks = chance.choice([None, "indices", "indices", "white", "colors"])
        if is_video:
            classes_of, masks = "labels", None
        splits = chance.choice(["drawn", "drawn", "by patient", "given"])
        stratify = bool(classes_of) and splits != "given" and chance.random() < 0.4
        return cls(is_video, classes_of, masks, splits, stratify, chance.random() < 0.5)

    def name(self, number):
        return f"{number}.mov" if self.is_video else f"{number}.png"


@dataclass(frozen=True)
class Box:
    name: str
    top: float
    left: float
    bottom: float
    right: float


@dataclass(frozen=True)
class Source:
    """A row of the table, with the seeds from which its files are drawn."""

    name: str
    size: tuple[int, int]
    picture: int
    mask: int
    depth: int
    label: str | None
    boxes: tuple[Box, ...]
    patient: str
    split: str
    day: int
    code: str
    copies: int = 1


def _squares(seed, size, values, depth=1, side=SQUARE):
    shape = (size[0] // SQUARE, size[1] // SQUARE, depth)
    return np.random.default_rng(seed).choice(values, shape).repeat(side, 0).repeat(side, 1)


def pixels_of(source):
    """Some are black but for a corner, so that they have blank tiles."""
    pixels = _squares(source.picture, source.size, np.arange(256, dtype=np.uint8), 3)
    if source.picture % 4 == 0:
        pixels[SQUARE * 2 :] = 0
        pixels[:, SQUARE * 2 :] = 0
    return pixels


def frames_of(source):
    count = 8 + 4 * (source.picture % 3)
    return np.stack([pixels_of(replace(source, picture=source.picture + n)) for n in range(count)])


def mask_of(source, masks):
    """As the file has it, but that a colour is its line in the list of colours."""
    if masks == "white":
        values = [0, 0, 0, 255] if source.mask % 4 == 0 else [0]
    else:
        values = [0] * 8 + [1, 2, 3] + ([255] if masks == "indices" else [])
    mask = _squares(source.mask, source.size, np.array(values, np.uint8))
    if masks != "white":
        mask[:SQUARE, :SQUARE] = 1
    return mask


def depth_of(source):
    return _squares(source.depth, source.size, np.arange(1, 60_000, 7, dtype=np.uint16))


def large_photo_of(source):
    """Twice the size of the main image."""
    return _squares(source.depth, source.size, np.arange(256, dtype=np.uint8), 3, 2 * SQUARE)


def _write_video(path, frames):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("png", rate=FRAME_RATE)
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], "rgb24"
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


class Inputs:
    def __init__(self, folder, kind, chance):
        self.folder, self.kind, self._chance = folder, kind, chance
        self.listed, self._unlisted = {}, {}
        folder.mkdir()
        for _ in range(9):
            self.add()

    @property
    def edits(self):
        of_rows = [self.add, self.remove, self.cut_short, self.bring_back, self.repeat_a_row]
        return [*of_rows, self.relabel, self.edit_cells, self.redraw, self.redraw_beside, self.swap]

    def _seed(self):
        return self._chance.randrange(1 << 30)

    def _some(self, count):
        return self._chance.sample(list(self.listed.values()), count)

    def _class(self):
        """New classes keep arriving, and sort among the old."""
        return self._chance.choice([*CLASSES, f"b{len(self.listed | self._unlisted) // 6}"])

    def _box(self, size):
        top, left = (self._chance.randrange(side - 3) for side in size)
        bottom = min(top + self._chance.choice([3, 7, 11]), size[0])
        right = min(left + self._chance.choice([3, 7, 11]), size[1])
        return Box(self._class(), top, left, bottom, right)

    def _with_classes(self, source):
        if self.kind.classes_of == "boxes":
            count = self._chance.choice([0, 1, 1, 2, 3])
            return replace(source, boxes=tuple(self._box(source.size) for _ in range(count)))
        return replace(source, label=self._class() if self.kind.classes_of else None)

    def _put(self, name, pixels):
        """A file that is replaced has the same size and time, as after unzip."""
        os.utime(put(self.folder / name, encoded(pixels, compress_level=0)), (1e9, 1e9))

    def _write_picture(self, source):
        if self.kind.is_video:
            _write_video(self.folder / source.name, frames_of(source))
        else:
            self._put(source.name, pixels_of(source))

    def _write_files_beside(self, source):
        if self.kind.masks:
            mask = mask_of(source, self.kind.masks)
            if self.kind.masks == "colors":
                mask = np.array(list(MASK_COLORS.values()), np.uint8)[mask[:, :, 0]]
            self._put(f"masks/{source.name}", mask)
        if not self.kind.is_video:
            self._put(f"depth/{source.name}", depth_of(source))
            self._put(f"large/{source.name}", large_photo_of(source))

    # The edits.

    def add(self):
        number = len(self.listed | self._unlisted)
        if number == MOST_SOURCES:
            return
        source = Source(
            self.kind.name(number),
            self._chance.choice(SIZES),
            picture=self._seed(),
            mask=self._seed(),
            depth=self._seed(),
            label=None,
            boxes=(),
            patient=self._chance.choice(PATIENTS),
            split=self._chance.choice(["train", "test"]),
            day=number // 3 + 8,
            code=self._chance.choice(CODES),
        )
        self.listed[source.name] = self._with_classes(source)
        self._write_picture(source)
        self._write_files_beside(source)

    def _unlist(self, count):
        for source in self._some(count):
            self._unlisted[source.name] = self.listed.pop(source.name)

    def remove(self):
        if len(self.listed) > 6:
            self._unlist(2)

    def cut_short(self):
        """As when the export of the table failed half way."""
        if len(self.listed) > 8:
            self._unlist(len(self.listed) - 4)

    def bring_back(self):
        for name in list(self._unlisted)[:6]:
            self.listed[name] = self._with_classes(self._unlisted.pop(name))

    def repeat_a_row(self):
        if self.kind.classes_of != "boxes":
            [source] = self._some(1)
            self.listed[source.name] = replace(source, copies=3 - source.copies)

    def relabel(self):
        [source] = self._some(1)
        self.listed[source.name] = self._with_classes(source)

    def edit_cells(self):
        [source] = self._some(1)
        code, day = self._chance.choice(CODES), self._chance.randrange(8, 13)
        self.listed[source.name] = replace(source, code=code, day=day)

    def redraw(self):
        [source] = self._some(1)
        self.listed[source.name] = replace(source, picture=self._seed())
        self._write_picture(self.listed[source.name])

    def redraw_beside(self):
        [source] = self._some(1)
        which = self._chance.choice(["mask", "depth"])
        self.listed[source.name] = replace(source, **{which: self._seed()})
        self._write_files_beside(self.listed[source.name])

    def swap(self):
        [one] = self._some(1)
        alike = [other for other in self.listed.values() if other.size == one.size and other != one]
        for other in alike[:1]:
            for old, new in ((one.name, "held"), (other.name, one.name), ("held", other.name)):
                os.rename(self.folder / old, self.folder / new)
            self.listed[one.name] = replace(one, picture=other.picture)
            self.listed[other.name] = replace(other, picture=one.picture)

    # The table.

    def _rows_of(self, source, has_splits):
        row = {"path": source.name, "patient": source.patient, "day": source.day}
        row["code"] = source.code
        if has_splits:
            row["split"] = source.split
        if self.kind.masks:
            row["mask"] = f"masks/{source.name}"
        if self.kind.classes_of == "labels":
            row["label"] = source.label
        if self.kind.classes_of != "boxes":
            return [row] * source.copies
        columns = ("label", "ymin", "xmin", "ymax", "xmax")
        boxes = [vars(box).values() for box in source.boxes] or [[""] * len(columns)]
        return [row | dict(zip(columns, cells, strict=True)) for cells in boxes]

    def write_table(self, name, sources, has_splits):
        rows = [row for source in sources for row in self._rows_of(source, has_splits)]
        self._chance.shuffle(rows)
        return write_csv(self.folder / name, rows)
