"""Folders as manifests: class/image and split/class/image."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.errors import quoted
from beam_tfrec.manifest.cells import is_image_name, is_split_word
from beam_tfrec.manifest.chooser import Chooser
from beam_tfrec.manifest.columns import Columns
from beam_tfrec.manifest.model import PART_ROWS, Batch, Manifest, Part
from beam_tfrec.manifest.rows import RowMaker, key_of
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

_SYSTEM_FILE = re.compile(r"\..*|__MACOSX|@eaDir|Thumbs\.db|desktop\.ini|Icon\r", re.IGNORECASE)
_DOCUMENT = re.compile(
    r"(?:readme|licen[cs]e).*|.*\.(?:txt|json|jsonl|xml|csv|tsv|md|ya?ml|toml|py|sh|ipynb|log)",
    re.I,
)
# The first bytes of the image formats. Only a file with an unusual name is opened to look.
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|BM.{4}\0\0\0\0|II[*+]\0|MM\0[*+]|P[1-6]\s+[#\d]"
    rb"|....ftyp(?:avi|hei|mif)|....jP  |\xff\x4f\xff\x51|\x93NUMPY|.{128}DICM",
    re.DOTALL,
)
_OWN_MANIFESTS = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


class FolderPart(NamedTuple):
    manifest: Manifest
    columns: Columns
    folder: str
    number: int
    split: str | None
    label: str | None
    files: list[str] | None
    """None for everything below the folder."""

    def parse(self, options: Options) -> Iterator[Batch]:
        files = iter(self.files or storage.walk(self.folder, follow_links=True))
        maker = RowMaker(self.manifest, self.columns, options)
        count = 0
        while listed := list(itertools.islice(files, PART_ROWS)):
            images = [path for path in listed if self._is_image(path)]
            batch = maker.batch((0, ["-", self.label, self.split]) for _ in images)
            # A file's own name is exact, where a cell's is trimmed and its backslashes turned.
            for row, path in zip(batch.rows, images, strict=False):
                count += 1
                row["position"] = (self.manifest.number, self.number, count)
                row["key"], row["line"] = key_of(path, self.manifest), None
                if row["path"]:
                    row["path"] = path
                if "array_paths" in row:
                    row["array_paths"] = dict.fromkeys(row["array_paths"], path)
            batch.passed_over = len(listed) - len(images)
            yield batch

    def _is_image(self, path: str) -> bool:
        if any(map(_SYSTEM_FILE.fullmatch, paths.relative(path, self.manifest.path).split("/"))):
            return False
        if is_image_name(path) or _DOCUMENT.fullmatch(paths.name(path)):
            return is_image_name(path)
        return bool(storage.stat(path) and _IMAGE_START.match(storage.read_range(path, 0, 132)))


def own_manifests(manifest: Manifest) -> list[Manifest]:
    """The metadata files of a folder laid out as Hugging Face does, which then speak for it."""
    folders = {manifest.path: manifest.split}
    if not manifest.split:
        folders |= {folder: split for split, folder in _split_folders(manifest).items()}
    found = [
        manifest._replace(path=path, split=split, is_alone=False)
        for folder, split in folders.items()
        for name in _OWN_MANIFESTS
        if storage.stat(path := paths.join(folder, name))
    ]
    if found and found[0].split != manifest.split:
        described = {paths.parent(own.path) for own in found}
        rest = [folder for folder in list(folders)[1:] if folder not in described]
        found += [manifest._replace(path=folder, split=folders[folder]) for folder in rest]
    return found


def scan(manifest: Manifest, options: Options) -> Iterator[Part]:
    splits = {} if manifest.split else _split_folders(manifest)
    chooser = Chooser(manifest, options, Columns(["path", "label", "split"], True), [])
    columns = chooser.choose("folders of splits and classes" if splits else "folders of classes")
    yield chooser.news
    numbers = itertools.count()

    def parts(folder: str, split: str | None) -> Iterator[FolderPart]:
        listed = storage.children(folder)
        loose = [paths.join(folder, child.name) for child in listed if not child.is_folder]
        for start in range(0, len(loose), PART_ROWS):
            files = loose[start : start + PART_ROWS]
            yield FolderPart(manifest, columns, folder, next(numbers), split, None, files)
        for child in listed:
            path = paths.join(folder, child.name)
            if split is None and splits.get(child.name) == path:
                yield from parts(path, child.name)
            elif child.is_folder and not _is_output(path):
                yield FolderPart(manifest, columns, path, next(numbers), split, child.name, None)

    yield from parts(manifest.path, None)


def _is_output(folder: str) -> bool:
    return storage.is_folder(paths.join(folder, "_work"))


def _subfolders(folder: str, limit: int | None = None) -> list[str]:
    return [
        child.name
        for child in storage.children(folder, limit)
        if child.is_folder and not _SYSTEM_FILE.fullmatch(child.name)
    ]


def _split_folders(manifest: Manifest) -> dict[str, str]:
    """Empty where the first level holds classes, one of which may well be "train"."""
    folders = {name: paths.join(manifest.path, name) for name in _subfolders(manifest.path)}
    named = [name for name in folders if is_split_word(name.lower().rstrip("0123456789_-"))]
    if not named:
        return {}
    others = [name for name in folders if name not in named and not _is_output(folders[name])]
    if not others:
        return {name: folders[name] for name in named}
    if len(named) > 1 or _subfolders(folders[named[0]], limit=100):
        arguments = " ".join(f"{name.lower()}={folders[name]}" for name in named)
        raise manifest.error(
            None,
            f"{quoted(named[0])} looks like a split, but {quoted(others[0])} does not. "
            f"Name the splits: {arguments}. If they are all classes: train={manifest.path}",
        )
    return {}
