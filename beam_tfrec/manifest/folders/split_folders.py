"""Which folders are splits. A name alone cannot tell: train_station and train may be classes."""

import re
from collections import defaultdict

from beam_tfrec.manifest import names
from beam_tfrec.manifest.folders.tree import Folder
from beam_tfrec.model.splits import short_name, split_in, split_of_folder, usual_name, words_in

_UNLABELLED = re.compile(r"pred(ict(ions?)?)?|unlabell?ed|inference")


def mark_splits(folder: Folder) -> None:
    """Sets the split of every folder below. Inside a split, no name is taken for another."""
    own = {} if folder.split else _splits_among(folder.folders)
    for inner in folder.folders:
        inner.split, inner.names_its_split = own.get(inner, folder.split), inner in own
        mark_splits(inner)


def is_for_testing(split: str | None) -> bool:
    """Such a split often comes without its labels."""
    return usual_name(split) == "test" or bool(_UNLABELLED.fullmatch(split or ""))


def _splits_among(siblings: list[Folder]) -> dict[Folder, str]:
    named = {folder: found for folder in siblings if (found := split_in(folder.name))}
    if not named:
        return {}
    splits_by_rest = defaultdict(set)
    for word, rest in named.values():
        splits_by_rest[rest.lower()].add(usual_name(word))
    splits = {
        folder: split_of_folder(folder.name) or short_name(word)
        for folder, (word, rest) in named.items()
        if not rest or len(splits_by_rest[rest.lower()]) > 1
    }
    others = [it for it in siblings if it not in splits and it.images_below]
    if len(splits) == 1 and not next(iter(splits)).folders:
        if any(not _is_part_of_a_layout(it.name) for it in others):
            return {}
    for folder in others if len(splits) > 1 else ():
        *start, last = [word.lower() for word in words_in(folder.name)] or [""]
        if _UNLABELLED.fullmatch(last) and "_".join(start) in splits_by_rest:
            splits[folder] = last
    return splits


def _is_part_of_a_layout(name: str) -> bool:
    return names.holds_images(name) or names.holds_masks(name)
