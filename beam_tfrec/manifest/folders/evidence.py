"""Classifies the files that a layout match leaves unread: which of them speak of the images.

Such a file shares an image's stem, names some images, or is data that cannot be shown to be
harmless. A README, a licence, a notebook and a stray file do none of that.
"""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.manifest import names
from beam_tfrec.manifest.cells import MEDIA_EXTENSIONS, is_media_name, normal
from beam_tfrec.manifest.folders.listing import contents
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.index import stem_of
from beam_tfrec.manifest.folders.listing.tree import Folder, extension_of
from beam_tfrec.model.splits import is_split_word, words_in
from beam_tfrec.storage import paths

BY_STEM, BY_CONTENT, AS_DATA = "stem", "content", "data"

# Files of one kind at one depth are judged together if there are more than this.
_MOST_JUDGED_ALONE = 60
_MOST_LINES = 2_000
_MOST_WORDS_IN_A_NAME = 3
_ALWAYS_DATA = re.compile(rb"MATLAB \d|\0\0\x08[\x01-\x03]\0")
_MEDIA = re.compile(r"\.(?:mp[34]|mov|avi|mkv|webm|wav|m4a|exe|dll|so|ttf|otf|ico|lnk|swp)")
_OF_AN_EXPORT = (".csv", ".tsv", ".json", ".jsonl", ".xml", ".xlsx", ".parquet")
_OF_SETTINGS = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".conf", ".config")
_MOST_RESPELLED = 50
_START_OF_A_TABLE = 8_000
_CELL_END = re.compile(r"""[\t\r\n,;|"'<>=:\[\]{}\x00-\x1f\ufffd]""")
_COLUMN_END = re.compile(r"""[\s,;|:"']+""")
_IMAGE_NAME = re.compile(
    rf"(?<![\w.+()-])[\w.+()-]{{1,200}}?\.(?:{MEDIA_EXTENSIONS})(?![a-z]{{2}})", re.IGNORECASE
)
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?(?![\w.])")
_NUMBERED_STEM = re.compile(r"(.*?)(\d+)(\D*)")
_ID_OF_AN_IMAGE = re.compile(
    r"(?<!per_)(?:image|img|frame|photo|picture|file)[_ ]?(?:id|index|idx|no|num|number|name)?"
    r"""["']?\s*[:=>]\s*["']?(\d+)\b""",
    re.I,
)
_CHECKSUM = re.compile(r"[0-9a-f]{32,128} [ *]?\S.*|\w+ \(.*\) = [0-9a-f]{32,128}")


class FileVerdict(NamedTuple):
    """The verdict that a file speaks of the images: what kind of sign shows it, and why."""

    kind: str
    why: str
    """The reason, worded to follow the name of the file in a message."""


class FileClassifier:
    """Tells which of a folder's other files speak of the images, and so may hold labels."""

    def __init__(self, listing: FolderListing) -> None:
        self._listing = listing
        self.about = functools.cache(self._about)
        """What one file says of the images, if anything, given whether they have labels."""

    def speaking(self, explained: Collection[str], has_labels: bool) -> dict[str, FileVerdict]:
        groups: dict[tuple[int, str], list[str]] = defaultdict(list)
        for folder in self._listing.folders():
            for kind in folder.others:
                left = (path for path in folder.files(kind) if path not in explained)
                groups[len(folder.parts), kind] += left
        found: dict[str, FileVerdict] = {}
        for files in groups.values():
            found |= self._speaking_among(files, has_labels)
        return found

    def _speaking_among(self, files: list[str], has_labels: bool) -> dict[str, FileVerdict]:
        if len(files) <= _MOST_JUDGED_ALONE:
            found = {path: verdict for path in files if (verdict := self.about(path, has_labels))}
            return found or self._as_a_series(files)
        named_alike = (path for path in files if self._image_named_like(path))
        sample = [*itertools.islice(named_alike, 20), *files[:: len(files) // 20 + 1]]
        evidence = next(filter(None, (self.about(path, has_labels) for path in sample)), None)
        if evidence:
            return {
                path: evidence for path in files if not names.is_about_the_dataset(paths.name(path))
            }
        return self._as_a_series(files)

    def has_the_name_of_an_image(self, path: str) -> bool:
        text = contents.text_of(self._listing, path)
        written = (name for name in _phrases_in(text[:_START_OF_A_TABLE]) if is_media_name(name))
        return any(self._listing.matcher.knows(stem_of(name)) for name in written)

    def _as_a_series(self, files: list[str]) -> dict[str, FileVerdict]:
        """Verdicts for files that say nothing one by one, but of which each image has one."""
        files = [path for path in files if not names.is_about_the_dataset(paths.name(path))]
        images = self._listing.root.images_below
        if len(files) < 2 or not any(map(self._listing.start_of, files[:20])):
            return {}
        sample = files[:: len(files) // 200 + 1]
        numbered = [_NUMBERED_STEM.fullmatch(names.stem(paths.name(path))) for path in sample]
        alike = sum(1 for match in numbered if match and self._with_number(match[2]))
        is_most = 2 * len(files) >= min(images, 20)
        if is_most and 2 * sum(bool(self._image_named_like(path)) for path in sample) > len(sample):
            return dict.fromkeys(files, FileVerdict(BY_STEM, "is named like an image"))
        if names.is_document(paths.name(files[0])):
            return {}
        if is_most and 2 * alike > len(sample):
            return dict.fromkeys(files, FileVerdict(BY_STEM, "is numbered like the images"))
        folders = [self._folder_of(path) for path in sample]
        if (
            is_most
            and all(folder.images_below == 1 for folder in folders)
            and len(set(folders)) > 1
        ):
            return dict.fromkeys(
                files, FileVerdict(BY_STEM, "is in a folder with exactly one image")
            )
        return {}

    def _about(self, path: str, has_labels: bool) -> FileVerdict | None:
        listing, name = self._listing, paths.name(path)
        if names.is_document(name) or names.is_an_example(name) or extension_of(name) == ".pbtxt":
            return None
        if not (start := listing.start_of(path)):
            is_missed = not has_labels and extension_of(name) in _OF_AN_EXPORT
            return (
                FileVerdict(AS_DATA, "is empty, which suggests a failed export")
                if is_missed
                else None
            )
        if storage.is_archive(path):
            return self._about_an_archive(path)
        if image := self._image_named_like(path):
            return FileVerdict(BY_STEM, f"is named like the image {image}")
        if _MEDIA.fullmatch(extension_of(name)):
            return None
        text, is_binary = contents.text_of(listing, path), contents.is_binary(listing, path)
        lines = [line for line in text.splitlines()[:_MOST_LINES] if line.strip()]
        if lines and all(map(_CHECKSUM.fullmatch, lines[:20])):
            return None
        phrases = _phrases_in(text)
        named = self._image_named_in(text, phrases) or self._stem_listed_in(text, phrases)
        if not (named or is_binary):
            named = self._number_listed_in(text, lines, has_labels) or self._every_number_in(text)
        if named and has_labels and self._is_a_setting(name, phrases):
            return None
        if named:
            return FileVerdict(BY_CONTENT, f"names the image {named}")
        if folder := self._folder_listed_in(path, lines):
            return FileVerdict(AS_DATA, f"puts the folder {folder} in a split")
        why = self._as_data(path, start, lines, is_binary, has_labels)
        return FileVerdict(AS_DATA, why) if why else None

    def _is_a_setting(self, name: str, phrases: set[str]) -> bool:
        """A program's configuration may name one image, to try a model on."""
        if extension_of(name) not in _OF_SETTINGS or names.mentions_annotations(name):
            return False
        index = self._listing.index
        named = {
            stem_of(phrase)
            for phrase in phrases
            if is_media_name(phrase) or _is_distinctive(phrase)
        }
        return sum(1 for stem in named if index.count(stem)) == 1 and len(index) > 2

    def _folder_listed_in(self, path: str, lines: list[str]) -> str | None:
        """A folder that this file puts in a split, as a val.txt of classes or sequences does."""
        if not any(is_split_word(word.lower()) for word in words_in(paths.name(path))):
            return None
        free = {
            folder.name
            for folder in self._listing.folders()
            if folder.images_below and not folder.split
        }
        listed = free.intersection(_last_part(_CELL_END.split(line)[0]) for line in lines)
        if not listed or 2 * len(listed) < len(lines):
            return None
        parents = (
            folder
            for folder in self._listing.folders()
            if listed & {i.name for i in folder.folders}
        )
        beside = {
            inner.name for parent in parents for inner in parent.folders if inner.images_below
        }
        return min(listed) if beside - listed else None

    def _about_an_archive(self, path: str) -> FileVerdict | None:
        """The verdict on an archive. An archive that has been unpacked here is only a copy."""
        folder, index = self._folder_of(path), self._listing.index
        members = [paths.name(member) for member in contents.members_of(self._listing, path)]
        present = {paths.name(file) for file in self._listing.files()}
        for name in members:
            if names.is_hidden(name) or names.is_document(name) or name in present:
                continue
            if not is_media_name(name):
                is_a_label = names.mentions_annotations(f"{name} {paths.name(path)}")
                if is_a_label or self._image_named_like(folder.file(name)):
                    return FileVerdict(AS_DATA, f"holds {name}, which is not unpacked")
            elif not any(image.name == name for image in index.with_stem(stem_of(name))[:100]):
                return FileVerdict(AS_DATA, f"holds other images, such as {name}")
        return None

    def _as_data(
        self, path: str, start: bytes, lines: list[str], is_binary: bool, has_labels: bool
    ) -> str | None:
        """Why a file that names no image may still hold labels, perhaps in the images' order."""
        folder, relative = self._folder_of(path), self._listing.relative(path)
        is_hinted = names.mentions_annotations(" ".join(relative.split("/")[-2:]))
        if names.is_training_output(paths.name(path)):
            return None
        if _ALWAYS_DATA.match(start) or (is_binary and (is_hinted or not has_labels)):
            return "holds data in an unsupported format"
        if is_binary or not lines:
            return None
        counts = [len(_NUMBER.findall(line[:1000])) for line in lines[:200]]
        has_coordinates = 2 * sum(count >= 4 for count in counts) >= len(counts)
        is_of_a_folder = names.stem(paths.name(path)) in self._listing.index.folder_names
        if has_coordinates and (is_hinted or is_of_a_folder or not has_labels):
            return "holds rows of numbers, which may be boxes or points"
        sizes = {len(nearby.images) for nearby in self._near(folder)} | {
            self._listing.root.images_below
        }
        is_as_long = bool({len(lines), len(lines) - 1} & sizes - {0, 1})
        words = {word for line in lines for word in _COLUMN_END.split(line)}
        lists_classes = (
            has_labels
            and len(set(lines)) == len(lines)
            and (
                words & self._listing.index.folder_names.keys()
                or not self._listing.index.folder_names
            )
        )
        if is_as_long and not lists_classes and (is_hinted or not has_labels):
            is_prose = sum(map(len, map(str.split, lines))) > 4 * len(lines) and not is_hinted
            return None if is_prose else "has a line for each image"
        return "is named like a file of labels" if is_hinted and not has_labels else None

    def _near(self, folder: Folder) -> Iterator[Folder]:
        parent = self._listing.folder_at(paths.parent(folder.path))
        return itertools.chain([folder], folder.folders, parent.folders if parent else ())

    def _folder_of(self, path: str) -> Folder:
        return self._listing.folder_at(paths.parent(path)) or self._listing.root

    def _first_with(self, stem: str) -> str | None:
        index = self._listing.index
        return index.with_stem(stem)[0].name if stem and index.count(stem) else None

    def _image_named_like(self, path: str) -> str | None:
        """The image that a file is named after, as a.txt, a.jpg.json and gt_a1.txt are."""
        name = normal(paths.name(path))
        whole = [name, names.stem(name), stem_of(names.stem(name)), name.partition(".")[0]]
        if found := next(filter(self._listing.index.count, whole), None):
            return self._first_with(found)
        words = re.split(r"([_\-. ])", names.stem(name))[:40]
        for first, end in itertools.combinations(range(0, len(words) + 2, 2), 2):
            part = "".join(words[first : end - 1])
            rest = "".join([*words[:first], " ", *words[end:]])
            if self._listing.index.count(part) and (
                _is_distinctive(part) or names.mentions_annotations(rest)
            ):
                return self._first_with(part)
        return None

    def _image_named_in(self, text: str, phrases: set[str]) -> str | None:
        """An image that the text names, by its whole name or by a distinctive stem."""
        # In a binary file, the byte before a name may be any letter.
        cuts = (0, 1) if "\ufffd" in text else (0,)
        glued = {name[cut:] for name in _IMAGE_NAME.findall(text) for cut in cuts}
        stems = (
            stem_of(phrase)
            for phrase in phrases | glued
            if is_media_name(phrase) or _is_distinctive(phrase)
        )
        if found := min(filter(self._listing.index.count, stems), default=""):
            return self._first_with(found)
        whole = sorted(filter(is_media_name, phrases))[:_MOST_RESPELLED]
        others = [
            spellings
            for name in whole
            if (spellings := self._listing.matcher.other_spellings(stem_of(name)))
        ]
        return self._first_with(others[0][0]) if 4 * len(others) > len(whole) else None

    def _stem_listed_in(self, text: str, phrases: set[str]) -> str | None:
        """An image whose stem the text lists.

        Stems such as "rose" are words too, so it takes several.
        """
        index = self._listing.index
        cells = {_last_part(cell) for cell in _CELL_END.split(text)}
        cells |= {_last_part(line.split()[0]) for line in text.splitlines() if line.strip()}
        found = [
            phrase
            for phrase in phrases - index.folder_names.keys()
            if (len(phrase) > 3 or phrase in cells)
            and not phrase.isdecimal()
            and index.count(phrase)
        ]
        is_enough = len(cells.intersection(found)) >= min(2, len(index) or 2)
        is_enough |= len(found) > 1 and 2 * len(found) >= min(len(index), 20)
        return self._first_with(min(found)) if is_enough else None

    def _every_number_in(self, text: str) -> str | None:
        """An image's name, if the text is numbers among which nearly every image's occurs."""
        numbers, images = _NUMBER.findall(text), len(self._listing.index)
        whole = {number for number in numbers if number.isdecimal() and len(number) < 30}
        found = set(filter(None, map(self._with_number, whole)))
        is_complete = len(found) >= 0.9 * min(images, 200) and len(numbers) >= 5 * len(found)
        return self._first_with(min(found)) if found and is_complete else None

    def _number_listed_in(self, text: str, lines: list[str], has_labels: bool) -> str | None:
        """An image that a column of ids names by its number.

        Any table has small numbers, so nearly all of a column's values must name images.
        """
        index = self._listing.index
        rows = [_COLUMN_END.split(line.strip(" \t\"'")[:200]) for line in lines]
        columns = [[row[i] for row in rows if len(row) > i] for i in range(3)]
        columns.append(re.findall(r'"(\d+)"\s*:', text))
        stated = _ID_OF_AN_IMAGE.findall(text)[:_MOST_LINES]
        in_paths = [_last_part(cell) for cell in columns[0] if "/" in cell]
        for place, column in enumerate([*columns, stated, in_paths]):
            stems = [
                self._with_number(cell) for cell in column if cell.isdecimal() and len(cell) < 30
            ]
            found = set(filter(None, stems))
            if not found or sum(map(bool, stems)) < 0.8 * (len(column) - 1):
                continue
            # One number after a word such as image may as well be a setting.
            is_sure = column is in_paths or (column is stated and len(found) >= min(2, len(index)))
            is_padded = any(
                len(cell) > 2 and cell[0] == "0" and index.count(cell) for cell in column
            )
            # Beside classes, only a row for each image tells ids from any other numbers.
            is_complete = len(found) >= 0.9 * min(len(index), _MOST_LINES // 2)
            if is_sure or is_padded or is_complete:
                return self._first_with(min(found))
            if not has_labels and len(found) > 1 and (place == 0 or len(found) >= len(stems)):
                return self._first_with(min(found))
        return None

    def _with_number(self, number: str) -> str | None:
        """The stem of an image that has this number, however it is padded or prefixed."""
        stems = (f"{start}{int(number):0{size}}{end}" for start, size, end in self._numberings)
        return next(filter(self._listing.index.count, itertools.chain([number], stems)), None)

    @functools.cached_property
    def _numberings(self) -> list[tuple[str, int, str]]:
        folders = self._listing.index.folders
        sample = (
            name
            for folder in folders[:: len(folders) // 20 + 1]
            for name in folder.images.spread(5)
        )
        found = filter(None, (_NUMBERED_STEM.fullmatch(stem_of(name)) for name in sample))
        forms = Counter[tuple[str, int, str]]()
        for match in found:
            start, digits, end = match.groups()
            padded_width = len(digits) if digits[0] == "0" else 0
            forms[start, padded_width, end] += 1
        return [form for form, _ in forms.most_common(4)]


def _phrases_in(text: str) -> set[str]:
    """The phrases that could be file names: each cell, and each run of a few words in a cell."""
    cells = {cell.strip() for cell in _CELL_END.split(text)}
    runs = {
        " ".join(words[first : first + size])
        for words in map(str.split, cells)
        for size in range(1, _MOST_WORDS_IN_A_NAME + 1)
        for first in range(len(words) - size + 1)
    }
    return {_last_part(phrase) for phrase in cells | runs if 0 < len(phrase) < 1000}


def _last_part(text: str) -> str:
    return normal(text.strip().replace("\\", "/").rpartition("/")[2])


def _is_distinctive(stem: str) -> bool:
    """Whether a stem is unlikely to turn up in a file by chance, as "1" or "cat" would."""
    digits = sum(map(str.isdigit, stem))
    return digits >= 6 or (0 < digits < len(stem) and len(stem) >= 4 and stem[0] != "-")
