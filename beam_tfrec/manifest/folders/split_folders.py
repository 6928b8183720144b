"""Which folders are splits. A name alone cannot tell: train_station and train may be classes."""

import re
from collections import defaultdict

from beam_tfrec.manifest import names
from beam_tfrec.manifest.folders.tree import Folder
from beam_tfrec.model.splits import (
    short_name,
    split_in,
    split_of_file,
    split_of_folder,
    usual_name,
    words_in,
)

_UNLABELLED = re.compile(r"pred(ict(ions?)?)?|unlabell?ed|inference")
_QUALIFIED = re.compile(r"test_(public|private|seen|unseen)|[a-z]_(test|val)|query|gallery|probe")
_ABBREVIATIONS = {"tr": "train", "te": "test", "ts": "test"}


def mark_splits(folder: Folder) -> None:
    """Sets the split of every folder below. Inside a split, no name is taken for another."""
    folder.has_splits_in_names = not folder.split and _has_splits_in_names(folder)
    own = {} if folder.split else _splits_among(folder.folders)
    for inner in folder.folders:
        inner.split, inner.names_its_split = own.get(inner, folder.split), inner in own
        mark_splits(inner)


def is_for_testing(split: str | None) -> bool:
    """Whether a split is for testing or predicting, and so often comes without its labels."""
    return usual_name(split) == "test" or bool(_UNLABELLED.fullmatch(split or ""))


def _has_splits_in_names(folder: Folder) -> bool:
    if not (folder.images and split_of_file(next(iter(folder.images)))):
        return False
    found = set(map(split_of_file, folder.images))
    return None not in found and len(set(map(usual_name, found))) > 1


def _abbreviated(siblings: list[Folder]) -> dict[Folder, str]:
    """The splits of folders such as DUTS-TR and DUTS-TE, or imagesTr and imagesTs.

    It takes both, since TR alone could be Turkey.
    """
    by_start: dict[tuple[str, ...], dict[Folder, str]] = defaultdict(dict)
    for folder in siblings:
        *start, last = [word.lower() for word in words_in(folder.name)] or [""]
        if start:
            by_start[tuple(start)][folder] = _ABBREVIATIONS.get(last, "")
    if not any(set(alike.values()) == {"train", "test"} for alike in by_start.values()):
        return {}
    return {
        folder: split for alike in by_start.values() for folder, split in alike.items() if split
    }


def _splits_among(siblings: list[Folder]) -> dict[Folder, str]:
    named = {folder: found for folder in siblings if (found := split_in(folder.name))}
    if not named:
        return _abbreviated(siblings)
    splits_by_rest = defaultdict(set)
    for word, rest in named.values():
        splits_by_rest[rest.lower()].add(usual_name(word))
    splits = {
        folder: split_of_folder(folder.name) or short_name(word)
        for folder, (word, rest) in named.items()
        if not rest or len(splits_by_rest[rest.lower()]) > 1
    }
    others = [sibling for sibling in siblings if sibling not in splits and sibling.images_below]
    if splits and (qualified := _qualified(others)):
        return splits | qualified
    # A folder called train may be a class of vehicles, but one called test seldom is a class.
    if list(splits.values()) == ["train"] and not next(iter(splits)).folders:
        if any(not _is_part_of_a_layout(other.name) for other in others):
            return {}
    if len(splits) > 1:
        for folder in others:
            *start, last = [word.lower() for word in words_in(folder.name)] or [""]
            if _UNLABELLED.fullmatch(last) and "_".join(start) in splits_by_rest:
                splits[folder] = last
    return splits


def _qualified(others: list[Folder]) -> dict[Folder, str]:
    """The splits of folders beside a plain split: PublicTest and test_A, or query and gallery."""
    words = {folder: [word.lower() for word in words_in(folder.name)] for folder in others}
    if all(_QUALIFIED.fullmatch("_".join(sorted(own, key=len))) for own in words.values()):
        return {folder: "_".join(own) for folder, own in words.items()}
    return {}


def _is_part_of_a_layout(name: str) -> bool:
    return names.holds_images(name) or names.holds_masks(name)
