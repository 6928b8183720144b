"""A project holds a dataset: tells its plots and training runs from the images that it trains on.

Nothing is judged unless a README, programs or training output show that the folder is a project.
Then it takes two signs to set a folder apart, since any one of them may also fit a class.
"""

import functools
import itertools
import re
from collections.abc import Iterator

from beam_tfrec import storage
from beam_tfrec.errors import quoted
from beam_tfrec.manifest import names
from beam_tfrec.manifest.embedded.shard_names import is_shard_name
from beam_tfrec.manifest.folders.companions.masks import masks_of
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.index import stem_of
from beam_tfrec.manifest.folders.listing.tree import Folder, extension_of
from beam_tfrec.model.splits import words_in
from beam_tfrec.storage import paths

_ENOUGH_SIGNS = 2
_MOST_LOOSE_PICTURES = 20
_MOST_TEXTS_READ = 20
_NAMES_FROM_A_FOLDER, _FOLDERS_SAMPLED = 10, 20
_FILES_OF_A_KIND = 50
_TITLE = re.compile(r"\D*[A-Za-z]{4}\D*|[A-Za-z\d]+(?:[_ -][A-Za-z]{3,})+")


def project_of(listing: FolderListing) -> "Project":
    if not isinstance(found := listing.memos.get(Project), Project):
        found = listing.memos[Project] = Project(listing)
    return found


class Project:
    """The folders and pictures of a listing that belong to a project, and not to its dataset."""

    def __init__(self, listing: FolderListing) -> None:
        self._listing = listing
        self.folders: list[Folder] = []
        """The folders that are the project's own, and no part of its dataset."""
        self.pictures: list[str] = []
        """The single images at the project's top that are no part of its dataset."""
        self.top = listing.root
        """The project's top folder, below any folders that only wrap it."""
        files = list(_some_files(listing.root))
        self._programs = [path for path in files if names.is_a_program(paths.name(path))]
        self._readmes = [path for path in files if paths.name(path).lower().startswith("readme")]
        self._output = [path for path in files if self._is_training_output(path)]
        self.is_worked_in = bool(self._programs or self._output)
        """Whether there are programs or training output. Many a plain dataset has a README."""
        if (self.is_worked_in or self._readmes) and not listing.options.tables.layout:
            self._look_from(listing.root)

    def owns(self, path: str) -> bool:
        return path in self.pictures or _lies_in(path, self.folders)

    def was_trained_into(self, path: str) -> bool:
        """Whether a file lies in a folder of training output, whose labels may be a model's."""
        trained = [folder for folder in self.folders if self._holds(folder, self._output)]
        return _lies_in(path, trained)

    def why(self) -> str:
        relative = self._listing.relative
        own = [f"{relative(folder.path)}/" for folder in self.folders if folder.images_below]
        own = [*own, *map(relative, self.pictures)] or [relative(self.folders[0].path)]
        sign = relative(min([*self._programs, *self._output] or self._readmes, key=len))
        listed = ", ".join(map(quoted, own[:4])) + (" and others" if own[4:] else "")
        return (
            f"The folder seems to be a project, because it has {sign}. So {listed} may not be "
            "part of the dataset. If every image is a sample, say what the paths mean, as in "
            "--layout '{label}/**'."
        )

    def _look_from(self, top: Folder) -> None:
        """Finds the project's own files, going down for as long as one folder holds all images."""
        self.top = top
        own = self._own_folders(top)
        rest = [inner for inner in top.folders if inner.images_below and inner not in own]
        self.folders += own
        self.pictures += self._own_pictures(top, rest)
        is_wrapper = len(rest) == 1 and not (own or top.images or rest[0].split)
        if is_wrapper and self._holds(rest[0], [*self._programs, *self._output, *self._readmes]):
            self._look_from(rest[0])

    def _own_folders(self, top: Folder) -> list[Folder]:
        suspects = {inner: count for inner in top.folders if (count := self._signs_within(inner))}
        plain = [inner for inner in top.folders if inner.images_below and inner not in suspects]
        largest = sorted(plain, key=lambda inner: -inner.images_below)[:_FOLDERS_SAMPLED]
        datasets = [
            inner for inner in largest if self._is_a_dataset(inner) or self._has_most(inner, plain)
        ]
        signs = dict(suspects)
        for inner in top.folders:
            others = [other for other in plain[:_FOLDERS_SAMPLED] if other is not inner]
            if inner.images_below and not self._is_part_of_a_layout(inner):
                is_beside_the_dataset = len(datasets) == 1 and inner not in datasets
                signs[inner] = signs.get(inner, 0) + self._signs_against(inner, top, others)
                signs[inner] += _ENOUGH_SIGNS if is_beside_the_dataset else 0
        own = [inner for inner in top.folders if signs.get(inner, 0) >= _ENOUGH_SIGNS]
        if sum(inner.images_below for inner in own) == top.images_below and not _has_shards(top):
            # The dataset is somewhere, even if it is called samples.
            untrained = [inner for inner in own if not self._holds(inner, self._output)] or own
            dataset = max(untrained, key=lambda inner: inner.images_below, default=None)
            own = [inner for inner in own if inner is not dataset]
        return own

    def _signs_within(self, folder: Folder) -> int:
        if folder.names_its_split:
            return 0
        if self._holds(folder, self._output) and not self._is_a_dataset(folder):
            return _ENOUGH_SIGNS
        holders = [inner for inner in folder.walk() if inner.images] or [folder]
        depth = len(folder.parts) - 1
        if all(any(map(names.is_of_a_project, inner.parts[depth:])) for inner in holders):
            return _ENOUGH_SIGNS if self.is_worked_in else 1
        return 0

    def _signs_against(self, folder: Folder, top: Folder, others: list[Folder]) -> int:
        """Counts the signs that a folder's images are unlike the others.

        Extensions cannot be the first sign.
        """
        ours = _some_images(folder)
        is_suspect = self._signs_within(folder) or self._is_singled_out(folder, others)
        if not (_are_titled(ours) or is_suspect):
            return 0
        theirs = [*map(_some_images, others), top.images.spread(_NAMES_FROM_A_FOLDER)]
        theirs = list(filter(None, theirs))
        are_titled = _are_titled(ours) and not all(map(_are_titled, theirs))
        if not (are_titled or is_suspect):
            return 0
        extensions = {extension_of(name) for some in theirs for name in some}
        signs = [
            are_titled,
            bool(theirs) and extensions.isdisjoint(map(extension_of, ours)),
            self._is_mentioned(f"{folder.name}/") or any(map(self._is_mentioned, ours)),
            self._holds(folder, self._programs),
        ]
        # Two classes may well differ in their extensions and names.
        return signs.count(True) - (0 if self.is_worked_in or self._signs_within(folder) else 1)

    def _is_singled_out(self, folder: Folder, others: list[Folder]) -> bool:
        """Whether the project names this folder and none of the several beside it, as it would
        not name one class.
        """
        if not self.is_worked_in or len(others) < 2 or not self._is_mentioned(f"{folder.name}/"):
            return False
        return not any(self._is_mentioned(f"{other.name}/") for other in others)

    def _is_part_of_a_layout(self, folder: Folder) -> bool:
        return bool(folder.split) or not masks_of(self._listing).holds_photos(folder)

    def _is_a_dataset(self, folder: Folder) -> bool:
        """Whether the folder has masks of its own, or else classes and a name such as data."""
        if not self.is_worked_in or folder.split or names.is_of_a_project(folder.name):
            return False
        if sum(1 for inner in folder.walk() if inner.images) < 2 or folder.images:
            return False
        masks = masks_of(self._listing).of
        # Photos come in order of name, so the first and the last stand for all.
        ends = [next(iter(masks)), next(reversed(masks))] if masks else []
        pairs = [*ends, *(masks[photo].path for photo in ends)]
        has_masks = bool(pairs) and all(_lies_in(path, [folder]) for path in pairs)
        return has_masks or (not masks and names.says_nothing(folder.name))

    def _has_most(self, folder: Folder, siblings: list[Folder]) -> bool:
        """Whether the folder has subfolders named like classes, and two thirds of all images."""
        if not self.is_worked_in or folder.split or folder.images or masks_of(self._listing).of:
            return False
        if 3 * folder.images_below < 2 * sum(sibling.images_below for sibling in siblings):
            return False
        words = [
            inner
            for inner in folder.folders
            if inner.images_below and not re.search(r"\d", inner.name)
        ]
        others = (sibling for sibling in siblings if sibling is not folder)
        return len(words) > 1 and not any(map(self._may_hold_classes, others))

    def _may_hold_classes(self, folder: Folder) -> bool:
        is_of_a_project = any(names.is_of_a_project(inner.name) for inner in folder.folders)
        return not (folder.images or is_of_a_project or self._holds(folder, self._programs))

    def _own_pictures(self, top: Folder, rest: list[Folder]) -> list[str]:
        masks = masks_of(self._listing)
        stems = {names.stem(paths.name(path)) for path in _some_files(top, is_deep=False)}
        loose = [
            name
            for name in itertools.islice(top.images, 100 * _MOST_LOOSE_PICTURES)
            if not (top.file(name) in masks.of or top.file(name) in masks.files)
            and stem_of(name) not in stems
        ]
        odd = [name for name in loose if _are_titled([name]) or self._is_mentioned(name)]
        if any(map(masks.holds_photos, rest)) and len(top.images) <= _MOST_LOOSE_PICTURES:
            is_all_loose = self.is_worked_in and len(loose) == len(top.images)
            return list(map(top.file, loose if is_all_loose else odd))
        if not self.is_worked_in or len(odd) > _MOST_LOOSE_PICTURES:
            return []
        samples = [name for name in top.images.spread(200) if name not in odd]
        usual = {extension_of(name) for name in samples if top.file(name) not in masks.files}

        def is_unlike_them(name: str) -> bool:
            is_a_plot = extension_of(name) == ".png" and len(words_in(stem_of(name))) > 1
            return is_a_plot or bool(masks.of) or extension_of(name) not in usual

        return [top.file(name) for name in odd if usual and is_unlike_them(name)]

    def _is_training_output(self, path: str) -> bool:
        name = paths.name(path)
        return names.is_training_output(name) and not self._listing.index.count(names.stem(name))

    def _holds(self, folder: Folder, files: list[str]) -> bool:
        return any(path.startswith(folder.file("")) for path in files)

    def _is_mentioned(self, text: str) -> bool:
        return re.search(rf"(?<![\w.-]){re.escape(text)}", self._texts) is not None

    @functools.cached_property
    def _texts(self) -> str:
        files = sorted([*self._readmes, *self._programs], key=lambda path: path.count("/"))
        starts = map(self._listing.start_of, files[:_MOST_TEXTS_READ])
        return b"\n".join(starts).decode(errors="replace")


def _lies_in(path: str, folders: list[Folder]) -> bool:
    return path.startswith(tuple(folder.file("") for folder in folders))


def _some_files(top: Folder, is_deep: bool = True) -> Iterator[str]:
    """Yields a few files of each kind from each folder, since every image may have one."""
    folders = top.walk() if is_deep else [top]
    for folder in folders:
        for listed in folder.others.values():
            yield from map(folder.file, itertools.islice(listed, _FILES_OF_A_KIND))


def _some_images(top: Folder) -> list[str]:
    holders = itertools.islice((folder for folder in top.walk() if folder.images), _FOLDERS_SAMPLED)
    return [
        name for folder in holders for name in itertools.islice(folder.images, _NAMES_FROM_A_FOLDER)
    ]


def _are_titled(images: list[str]) -> bool:
    """Whether most of the images have titles, such as loss_curve, where samples have numbers."""
    titled = [name for name in images if _TITLE.fullmatch(stem_of(name))]
    return 2 * len(titled) > len(images)


def _has_shards(top: Folder) -> bool:
    return any(is_shard_name(path) or storage.is_archive(path) for path in _some_files(top))
