"""Lists a folder once. Every layout reads the result, and none lists on its own."""

import fnmatch
import functools
import glob
import itertools
import operator
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from beam_tfrec import storage
from beam_tfrec.images.formats import EXTENSIONS, SNIFF_BYTES, looks_like_an_image
from beam_tfrec.manifest import names
from beam_tfrec.manifest.cells import is_image_name, is_video_name
from beam_tfrec.manifest.chunks import Manifest
from beam_tfrec.manifest.embedded.archives import unwrapped
from beam_tfrec.manifest.folders.listing.index import ImageIndex, stem_of
from beam_tfrec.manifest.folders.listing.matcher import ImageMatcher
from beam_tfrec.manifest.folders.listing.tree import FileNames, Folder, NameSorter, extension_of
from beam_tfrec.manifest.folders.split_folders import mark_splits
from beam_tfrec.options import Options
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.storage import paths

START_BYTES = 1 << 16
_IMAGE = "image"
_IMAGE_ENDINGS = {f".{spelled}" for ending in EXTENSIONS for spelled in (ending, ending.upper())}
_CHILDREN_AT_ONCE = 10_000
# The tree is walked by recursion.
_DEEPEST = 100
_NEVER_IMAGES = {".txt", ".json", ".jsonl", ".xml", ".csv", ".tsv", ".yaml", ".yml", ".toml"}
# If none of so many files with one extension is an image, the rest are not opened to see.
_SNIFFED_OF_A_KIND = 32
_PICKLED_BY_NUMPY = re.compile(rb"\x93NUMPY.*'descr': '\|O'", re.DOTALL)
_EMBEDDED = re.compile(r"""!\[[^\]\n]*\]\(<?([^)\s>]+)|\bsrc=["']([^"'\n]+)""")


class _Children(NamedTuple):
    files: dict[str, FileNames]
    """The images, and the other files by extension."""
    folders: list[str]
    passed_over: int


class FolderListing:
    """The listing of the tree below one manifest, without the files that are hidden or ignored."""

    def __init__(self, manifest: Manifest, options: Options) -> None:
        self.manifest, self.options = manifest, options
        self.root = Folder(manifest.path, ())
        self.passed_over = 0
        """The number of files that are left out of the tree."""
        self.memos: dict[type, object] = {}
        """What has been worked out from the listing, by type."""
        self._ignored = _any_of(options.tables.ignore_files)
        self._wants_videos = bool(options.cuts.clip_frames)
        """If so, videos take the place of the images, which are then files like any other."""
        self.start_of = functools.lru_cache(512)(_start_of)
        """A file's first bytes, which several layouts may ask for."""
        self._grow([self.root])
        self._set_illustrations_aside()
        self._finish_tree()

    def folders(self) -> Iterator[Folder]:
        return self.root.walk()

    def files(self, *extensions: str) -> Iterator[str]:
        """The paths of the files that are no images: all, or those with these extensions."""
        return (path for folder in self.folders() for path in folder.files(*extensions))

    def relative(self, path: str) -> str:
        return "" if path == self.root.path else paths.relative(path, self.root.path)

    def folder_at(self, path: str) -> Folder | None:
        return self._by_path.get(path)

    def is_ignored(self, path: str) -> bool:
        """Whether --ignore-files names the path, or a folder that it lies in."""
        return _is_ignored(path, self.root.path, self._ignored)

    def would_ignore(self, path: str, top: str, options: Options) -> bool:
        """Whether another command, with the folder `top` and these options, ignores the path."""
        return _is_ignored(path, top, _any_of(options.tables.ignore_files))

    def lacks(self, path: str) -> bool:
        """Whether there is no such file. A file outside the listing is not looked for."""
        if self.index.at(path) or paths.is_url(path) or not path.startswith(self.root.file("")):
            return False
        return storage.stat(path) is None

    @functools.cached_property
    def matcher(self) -> ImageMatcher:
        return ImageMatcher(self.index)

    def glob_for(self, path: str) -> str:
        """The pattern for --ignore-files that names just this file or folder."""
        relative = self.relative(path)
        is_shared = "/" not in relative and (
            relative in self._names_below or self.index.count(stem_of(relative)) > 1
        )
        prefix = "./" if is_shared or relative[:1] == "-" else ""
        return prefix + glob.escape(relative)

    @functools.cached_property
    def _names_below(self) -> set[str]:
        inner = [folder for top in self.root.folders for folder in top.walk()]
        files = (paths.name(path) for folder in inner for path in folder.files())
        return {*files, *(child.name for folder in inner for child in folder.folders)}

    @functools.cached_property
    def index(self) -> ImageIndex:
        """The index of the images. A folder of annotations has its images under --image-root."""
        folders, image_root = list(self.folders()), self.options.columns.image_root
        if image_root and not self.root.images_below and image_root != self.root.path:
            self._grow([elsewhere := Folder(unwrapped(image_root), ())], counts=False)
            _count_images(elsewhere)
            mark_splits(elsewhere)
            folders += elsewhere.walk()
        return ImageIndex(folders)

    def open_archives(self, archives: Iterable[str]) -> None:
        """Replaces each archive with the folder that it would unpack to."""
        opened = {path: self._by_path[paths.parent(path)] for path in archives}
        new = []
        for path, parent in opened.items():
            name = storage.ARCHIVE_SUFFIX.split(paths.name(path))[0]
            new.append(Folder(unwrapped(path), (*parent.parts, name)))
            parent.folders.append(new[-1])
        for parent in set(opened.values()):
            parent.folders.sort(key=lambda folder: folder.name)
            for kind, listed in parent.others.items():
                parent.others[kind] = FileNames(
                    file for file in listed if parent.file(file) not in opened
                )
        self._grow(new)
        self._finish_tree()

    def _finish_tree(self) -> None:
        _count_images(self.root)
        mark_splits(self.root)
        self._by_path = {folder.path: folder for folder in self.folders()}

    def _grow(self, level: list[Folder], counts: bool = True) -> None:
        """Lists the tree a level at a time, so that a bucket's folders are listed side by side."""
        while level:
            if len(level[0].parts) > _DEEPEST:
                start = "/".join(level[0].parts[:3])
                raise self.manifest.error(
                    None,
                    f"the folders below {start}/ go deeper than the limit of {_DEEPEST}. Give a "
                    "folder further down, or ignore the deep folders with --ignore-files.",
                )
            # On a disk the time goes to sorting names, which threads only slow down.
            listed = (fetch_ahead if paths.scheme(level[0].path) else map)(self._list, level)
            for folder, children in zip(level, listed, strict=True):
                folder.images = children.files.pop(_IMAGE, folder.images)
                folder.others = children.files
                folder.folders = [
                    Folder(folder.file(name), (*folder.parts, name)) for name in children.folders
                ]
                if counts:
                    self.passed_over += children.passed_over
            level = [inner for folder in level for inner in folder.folders]

    def _list(self, folder: Folder) -> _Children:
        sort = functools.partial(self._sort_children, folder)
        files, folders, left_out = storage.reduce_children(folder.path, sort)
        if folder.parts and _is_an_output(folders):
            return _Children({}, [], 0)
        passed_over = sum(
            _count_files(folder.file(child.name)) if child.is_folder else 1 for child in left_out
        )
        files = files if self._wants_videos else _with_unnamed_images(folder, files)
        return _Children(files, folders, passed_over)

    def _sort_children(
        self, folder: Folder, children: Iterable[storage.Child]
    ) -> tuple[dict[str, FileNames], list[str], list[storage.Child]]:
        sorters, folders, left_out = defaultdict[str, NameSorter](NameSorter), set(), []
        remaining = iter(children)
        while some := list(itertools.islice(remaining, _CHILDREN_AT_ONCE)):
            # Nearly all are images, which are picked out in one quick pass.
            is_plain = [
                not is_folder and name[0] != "." and name[name.rfind(".") :] in _IMAGE_ENDINGS
                for name, is_folder in some
            ]
            if self._ignored or self._wants_videos:
                is_plain = [False] * len(some)
            sorters[_IMAGE].add(name for name, _ in itertools.compress(some, is_plain))
            for child in itertools.compress(some, map(operator.not_, is_plain)):
                name = child.name
                if names.is_hidden(name) or self.is_ignored(folder.file(name)):
                    left_out.append(child)
                elif child.is_folder:
                    folders.add(name)
                elif (_may_move if self._wants_videos else is_image_name)(name):
                    sorters[_IMAGE].add([name])
                else:
                    sorters[extension_of(name)].add([name])
        return (
            {kind: sorter.finish() for kind, sorter in sorters.items()},
            sorted(folders),
            left_out,
        )

    def _set_illustrations_aside(self) -> None:
        """Drops the pictures that a README shows, unless they lie among samples."""
        readmes = [
            path for path in self.files(".md") if names.is_about_the_dataset(paths.name(path))
        ]
        links = {
            (unquote((link or source).partition("?")[0]), paths.parent(path))
            for path in readmes[:10]
            for link, source in _EMBEDDED.findall(self.start_of(path).decode(errors="replace"))
        }
        shown = {paths.absolute(link, home) for link, home in links}
        # A forge's address for a picture ends in its path within the repository.
        for link, home in links:
            steps = link.split("/")[3:] if paths.is_url(link) else []
            shown.update(paths.join(home, *steps[start:]) for start in range(len(steps)))
        if not shown:
            return
        for folder in self.folders():
            is_apart = names.is_of_a_project(folder.name) or (
                folder.folders and folder.path in map(paths.parent, readmes)
            )
            if is_apart and all(folder.file(name) in shown for name in folder.images):
                self.passed_over += len(folder.images)
                folder.images = FileNames()


@functools.lru_cache(16)
def _any_of(globs: tuple[str, ...]) -> re.Pattern[str] | None:
    bare = [pattern.rstrip("/") for pattern in globs]
    forms = [*map(fnmatch.translate, bare), *(re.escape(pattern) + r"\Z" for pattern in bare)]
    return re.compile("|".join(forms)) if forms else None


def _is_ignored(path: str, top: str, ignored: re.Pattern[str] | None) -> bool:
    if not ignored or not path.startswith(f"{top.rstrip('/')}/"):
        return False
    relative = paths.relative(path, top)
    if any(map(ignored.match, (paths.name(path), relative, f"./{relative}", path))):
        return True
    return "/" in relative and _is_ignored(paths.parent(path), top, ignored)


def _start_of(path: str, length: int = START_BYTES) -> bytes:
    try:
        return storage.read_range(path, 0, length) if storage.stat(path) else b""
    except FileNotFoundError:
        return b""


def _count_files(top: str) -> int:
    """Counts the files of a folder that is left out, at any depth. Links are not followed."""
    count, waiting = 0, [top]
    while waiting:
        folder = waiting.pop()
        for child in storage.children(folder):
            path = paths.join(folder, child.name)
            if not child.is_folder:
                count += 1
            elif not os.path.islink(path):
                waiting.append(path)
    return count


def _is_an_output(folders: list[str]) -> bool:
    return "_work" in folders


def _with_unnamed_images(folder: Folder, files: dict[str, FileNames]) -> dict[str, FileNames]:
    """Moves the files that have unusual names but turn out to be images among the images."""

    def is_image(name: str) -> bool:
        if names.is_document(name):
            return False
        start = _start_of(folder.file(name), SNIFF_BYTES)
        return looks_like_an_image(start) and not _PICKLED_BY_NUMPY.match(start)

    for kind in sorted(files.keys() - _NEVER_IMAGES - {_IMAGE}):
        if kind and not any(fetch_ahead(is_image, files[kind].spread(_SNIFFED_OF_A_KIND))):
            continue
        images, others = NameSorter(), NameSorter()
        images.add(files.get(_IMAGE, ()))
        for name, found in zip(files[kind], fetch_ahead(is_image, files[kind]), strict=True):
            (images if found else others).add([name])
        files[_IMAGE], files[kind] = images.finish(), others.finish()
    return {kind: listed for kind, listed in files.items() if listed}


def _count_images(folder: Folder) -> int:
    """Sets and returns `images_below`, and drops the folders that hold no file."""
    folder.images_below = len(folder.images) + sum(map(_count_images, folder.folders))
    folder.folders = [
        inner for inner in folder.folders if inner.images or inner.others or inner.folders
    ]
    return folder.images_below


def _may_move(name: str) -> bool:
    return is_video_name(name) or name.lower().endswith(".gif")
