"""Which folders are classes. That needs evidence too, since any tree can be read as classes."""

import re
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.errors import Advice, quoted
from beam_tfrec.manifest import names
from beam_tfrec.manifest.folders.layout_match import Ambiguity
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.tree import Folder
from beam_tfrec.model.splits import split_in, usual_name

_NUMBERED_PART = re.compile(
    r"(?:.*[\W_])?(?:part|shard|chunk|batch|fold|seq|sequence|video|clip)[\W_]?\d+", re.IGNORECASE
)
_NUMBERED_ARCHIVE = re.compile(r"(?:\D*[\W_])?0\d*")
_NO_CLASS = re.compile(r"unknown|unlabell?ed|all(_?classes)?", re.IGNORECASE)
_NO_LABELS = Advice("To store the images with no labels", ["--label-column", "none"])


class ClassPlace(NamedTuple):
    """A folder that holds images, and the class that they belong to, if any."""

    folder: Folder
    label: str | None
    """With a label, the place covers all images below the folder. Without, only those in it."""


class ClassTree:
    """A folder's listing, interpreted as wrapping folders, splits and classes."""

    def __init__(
        self, listing: FolderListing, holds_photos: Callable[[Folder], bool] | None = None
    ):
        self._listing = listing
        self._holds_photos = holds_photos or (lambda folder: folder.images_below > 0)
        self._wrappers: list[Folder] = []
        self.split_ambiguities: list[Ambiguity] = []
        self.label_ambiguities: list[Ambiguity] = []
        self.places = list(self._below(listing.root))
        self.labels = {
            folder: label for top, label in self.places if label for folder in top.walk()
        }
        """The class of each folder that has one."""
        classes = set(self.labels.values())
        self.is_labelled = len(classes) > 1
        self.has_numbers = any(map(_has_digit, classes))
        for wrapper in self._wrappers:
            if wrapper.name in classes and wrapper.folders:
                why = (
                    f"{quoted(wrapper.name)} is a class in one split, and holds folders in another."
                )
                self.label_ambiguities.append(_ambiguity(why, self._by_depth(wrapper)))

    def plain_labels(self) -> dict[Folder, str]:
        """The class of each folder, for images that have annotations already.

        The result is empty unless the folders are plainly classes, which patient_7 is not.
        """
        is_plain = self.is_labelled and not self.label_ambiguities and not self.split_ambiguities
        is_wanted = self._listing.options.columns.label_column != "none"
        return self.labels if is_plain and is_wanted and not self.has_numbers else {}

    def sorts_images(self) -> bool:
        """Whether the folders are classes even though a parallel tree holds their masks.

        Below leftImg8bit or JPEGImages they are cities or sequences, which no two splits share.
        """
        places = [place for place in self.places if place.label]
        if any(names.holds_images(name) for place in places for name in place.folder.parts[:-1]):
            return False
        has_splits = len({place.folder.split for place in places}) > 1
        return not has_splits or len({place.label for place in places}) < len(places)

    def as_a_class(self, folder: Folder, names: tuple[str, ...]) -> str:
        """The --layout which says that one of the folders on the way to this one is a class."""
        depth = folder.parts.index(names[0]) + 1 if names else len(folder.parts)
        found = next(
            candidate
            for candidate in self._listing.folders()
            if candidate.parts == folder.parts[:depth]
        )
        return self._pattern(found, "{label}/**")

    def _inside(self, folder: Folder) -> list[Folder]:
        return list(filter(self._holds_photos, folder.folders))

    def _below(self, folder: Folder) -> Iterator[ClassPlace]:
        if folder.images:
            yield ClassPlace(folder, None)
        inside = self._inside(folder)
        splits = (
            []
            if self._listing.manifest.split
            else [inner for inner in inside if inner.names_its_split]
        )
        if splits:
            yield from self._in_splits(inside, splits)
        elif inside and self._only_wrap(folder, inside):
            self._wrappers += inside
            for wrapper in inside:
                yield from self._below(wrapper)
        else:
            if len(inside) > 1 and (ambiguity := self._against_classes(inside)):
                self.label_ambiguities.append(ambiguity)
            yield from (ClassPlace(inner, inner.name) for inner in inside)

    def _only_wrap(self, parent: Folder, inside: list[Folder]) -> bool:
        if len(inside) > 1:
            return all(names.holds_images(inner.name) for inner in inside)
        (only,) = inside
        is_namesake = bool(parent.parts) and only.name == parent.name
        is_no_class = bool(only.split and _NO_CLASS.fullmatch(only.name))
        says_its_split = bool(only.split) and usual_name(only.name) == usual_name(only.split)
        says_its_split &= only.name != "train" or only.split == "train"
        return (
            not only.images
            or names.says_nothing(only.name)
            or is_namesake
            or is_no_class
            or says_its_split
        )

    def _in_splits(self, inside: list[Folder], splits: list[Folder]) -> Iterator[ClassPlace]:
        rests = {inner: named.rest if (named := split_in(inner.name)) else "" for inner in splits}
        rests = {
            inner: "" if rest.lower() in (inner.split or "").split("_") else rest
            for inner, rest in rests.items()
        }
        are_classes = len({rest.lower() for rest in rests.values() if rest}) > 1
        if others := [inner for inner in inside if inner not in splits]:
            self.split_ambiguities.append(self._not_all_splits(splits, others[0]))
        elif are_classes and any(map(self._inside, splits)):
            why = (
                f"The names of the folders {_some(splits)} each have a split and another word, "
                "which may be a class. But their subfolders may be the classes instead."
            )
            self.label_ambiguities.append(_ambiguity(why, self._by_depth(splits[0])))
        for folder in inside:
            if are_classes and rests.get(folder):
                yield ClassPlace(folder, rests[folder])
            else:
                yield from self._below(folder)

    def _not_all_splits(self, splits: list[Folder], other: Folder) -> Ambiguity:
        named = [f"{folder.split}={folder.path}" for folder in splits]
        advice = [Advice("To read only the splits", manifests=named)]
        if not any(map(self._inside, [*splits, other])):
            pattern = self._pattern(other, "{label}/**")
            advice.append(Advice("If they are all classes", ["--layout", pattern]))
        why = f"{quoted(splits[0].name)} looks like a split, but {quoted(other.name)} does not."
        return _ambiguity(why, advice)

    def _against_classes(self, folders: list[Folder]) -> Ambiguity | None:
        if why := _named_otherwise(folders):
            pattern = self._pattern(folders[0], "{label}/**")
            apart = [folder for folder in folders if names.holds_images(folder.name)]
            advice = [_NO_LABELS]
            if apart and len(folders) - len(apart) > 1:
                ignores = [self._listing.glob_for(folder.path) for folder in apart]
                advice.insert(0, Advice("If the other folders are classes", ignores=ignores))
            return _ambiguity(
                f"{why} If all the folders are classes, give --layout {shlex.quote(pattern)}.",
                advice,
            )
        deep = {folder: self._inner_names(folder) for folder in folders if not folder.images}
        shared = set.intersection(*deep.values()) if len(deep) == len(folders) else set()
        wordy = [
            folder for folder, inner in deep.items() if any(not _has_digit(name) for name in inner)
        ]
        if shared:
            why = (
                f"{_some(folders)} all hold a folder {quoted(min(shared))}, so they may be "
                "domains, splits or versions, and not classes."
            )
        elif 2 * len(wordy) >= len(folders):
            why = (
                f"{_some(wordy)}: these folders hold only subfolders, so the subfolders may be "
                "the classes."
            )
        else:
            return None
        # Classes lie at one depth, so folders that differ in theirs are no set of classes.
        depths = {len(next(below for below in top.walk() if below.images).parts) for top in folders}
        return _ambiguity(why, self._by_depth(next(iter(deep)), may_be_a_class=len(depths) == 1))

    def _inner_names(self, folder: Folder) -> set[str]:
        """The names of the subfolders that could be classes.

        A class may hold its own splits, or a folder called images, and those are looked through.
        """
        found = set()
        for inner in self._inside(folder):
            if inner.names_its_split or names.holds_images(inner.name) or inner.name == folder.name:
                found |= self._inner_names(inner)
            else:
                found.add(inner.name)
        return found

    def _by_depth(self, folder: Folder, may_be_a_class: bool = True) -> list[Advice]:
        """The ways to say at which depth the classes are, if there are any."""
        advice = []
        deepest = next((inner for inner in folder.walk() if inner.images), folder)
        for example in dict.fromkeys([deepest, folder if may_be_a_class else deepest]):
            pattern = self._pattern(example, "{label}/**")
            advice.append(Advice(f"If {quoted(example.name)} is a class", ["--layout", pattern]))
        return [*advice, _NO_LABELS]

    def _pattern(self, folder: Folder, end: str) -> str:
        """A --layout for the folders above this one, and then `end`."""
        pieces, above = [], self._listing.root
        for name in folder.parts[:-1]:
            inner = next(child for child in above.folders if child.name == name)
            piece = "*"
            if inner.names_its_split and not self._listing.manifest.split:
                piece = _with_split_field(name, [sibling.name for sibling in self._inside(above)])
            pieces.append(piece)
            above = inner
        return "/".join([*pieces, end])


def _ambiguity(why: str, advice: list[Advice]) -> Ambiguity:
    return Ambiguity(why, advice, is_of_labels=False, is_of_folders=True)


def _named_otherwise(folders: list[Folder]) -> str | None:
    if image_folder := next(
        (folder for folder in folders if names.holds_images(folder.name)), None
    ):
        other = next(folder for folder in folders if not names.holds_images(folder.name))
        return (
            f"{quoted(image_folder.name)} is not a class name, so {quoted(other.name)} may not be "
            "a class either."
        )
    if all(map(_is_a_numbered_part, folders)):
        return f"{_some(folders)} are named like the parts of one dataset, and not like classes."
    return None


def _is_a_numbered_part(folder: Folder) -> bool:
    is_archive = f"/{folder.name}." in folder.path and storage.ARCHIVE_SUFFIX.search(folder.path)
    pattern = _NUMBERED_ARCHIVE if is_archive else _NUMBERED_PART
    return bool(pattern.fullmatch(folder.name) or _NUMBERED_PART.fullmatch(folder.name))


def _with_split_field(name: str, siblings: list[str]) -> str:
    """The --layout field for a split's folder: seg_{split} for seg_train.

    If the siblings are not named alike, the whole name is the split.
    """
    named = split_in(name)
    start = name.lower().rfind(named.word) if named else 0
    before, after = name[:start], name[start + len(named.word) :] if named else ""
    fits = all(sibling.startswith(before) and sibling.endswith(after) for sibling in siblings)
    return f"{before}{{split}}{after}" if fits and not set(name) & set("{}*?") else "{split}"


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))


def _some(folders: list[Folder]) -> str:
    listed = [quoted(folder.name) for folder in folders[:3]]
    return ", ".join(listed) + " and others" if len(folders) > 3 else " and ".join(listed)
