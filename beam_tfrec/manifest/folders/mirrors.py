"""Finds the companions of pictures: masks, maps of depth, the same scenes again.

Names give the candidates, and content decides. Two images are relatives if their stems agree but
for a word at either end. Each way in which relatives differ, such as images/ against masks/ or
nothing against _L, is a relation. A few pairs of each relation are decoded, and what they show is
taken to hold for all of it. So a class of files numbered like the next class's costs a few reads.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from beam_tfrec.manifest import names
from beam_tfrec.manifest.folders.index import stem_of
from beam_tfrec.manifest.folders.looks import Look, look_at
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import Folder, extension_of
from beam_tfrec.model.splits import usual_name, words_in
from beam_tfrec.parallel import fetch_ahead

_SAMPLED_IMAGES = 1_200
_FEWEST_FROM_A_FOLDER = 12
# In a larger family of relatives, each is compared with its neighbours only.
_SMALL_FAMILY = 8
_PAIRS_LOOKED_AT = 3
_MOST_FRUITLESS_RELATIONS = 8
_PREFIX = re.compile(r"[A-Za-z]+(?:[_\-. ]+|(?=\d))")
_SUFFIX_START = re.compile(
    r"[_\-. ]+(?=[A-Za-z]|\d+(?:st|nd|rd|th))|(?<=\d)(?=[A-Za-z]{1,12}\d?$)"
    r"|(?<=[A-Za-z])(?=[xX]\d$)"
)
_OTHER_KINDS = {"depth", "depths", "disparity", "disp", "flow", "lr", "hr", "normals"}
_SCALE = re.compile(r"[_.-]?[xX]\d")
_OF_THE_PHOTO = {"rgb", "color", "colour", "lr", "hr"}


class Mark(NamedTuple):
    """What tells the files of one side of a relation from those of the other."""

    folders: tuple[str, ...]
    prefix: str
    suffix: str
    extension: str

    @property
    def text(self) -> str:
        return " ".join([*self.folders, self.prefix, self.suffix])

    @property
    def name(self) -> str:
        """The name by which --mask-column chooses the files with this mark."""
        affix = (self.prefix + self.suffix).strip("_-. ")
        return affix or "/".join(self.folders) or self.extension.lstrip(".")

    def covers(self, folder: Folder) -> bool:
        size, parts = len(self.folders), folder.parts
        return any(parts[i : i + size] == self.folders for i in range(len(parts) - size + 1))

    def core_of(self, name: str) -> str | None:
        """The stem without the affixes, if the name has this mark."""
        stem = stem_of(name)
        if not (stem.startswith(self.prefix) and stem[len(self.prefix) :].endswith(self.suffix)):
            return None
        is_marked = extension_of(name) == self.extension
        return stem[len(self.prefix) : len(stem) - len(self.suffix)] if is_marked else None


class Relation(NamedTuple):
    """How a set of photos is paired with their companions, and what kind those are."""

    photo: Mark
    mirror: Mark
    example: tuple[str, str]
    """The paths of one photo and of its companion."""
    kind: str
    """MASKS, or what else the companion may be, in words."""


MASKS, PERHAPS_MASKS = "masks", "masks, or pictures of another class"
SCENES, OTHER_VALUES = "the same scenes again", "other values for the same pixels"


class _Member(NamedTuple):
    folder: Folder
    name: str
    prefix: str
    suffix: str

    @property
    def path(self) -> str:
        return self.folder.file(self.name)


_Pair = tuple[_Member, _Member]


def find_relations(listing: Survey) -> list[Relation]:
    families = _families(_sample(listing.root, _SAMPLED_IMAGES))
    candidates = _candidates(families)
    look = functools.cache(look_at)
    found: list[Relation] = []
    companions: set[str] = set()
    fruitless = 0
    first_round = len(candidates)
    for number, (marks, pairs) in enumerate(candidates):
        pairs = [
            pair
            for pair in pairs
            if pair[0].path not in companions and pair[1].path not in companions
        ]
        is_hinted = any(names.mentions_masks(mark.text) for mark in marks)
        most_fruitless = _MOST_FRUITLESS_RELATIONS * (2 if is_hinted else 1)
        if not pairs or fruitless >= most_fruitless:
            continue
        some = pairs[:: -(-len(pairs) // _PAIRS_LOOKED_AT)]
        looks = list(fetch_ahead(look, [member.path for pair in some for member in pair]))
        if number < first_round and all(seen and seen.is_flat for seen in looks):
            # Both may be masks of a third picture, which another relation will show.
            if _stands_out(*marks):
                candidates.append((marks, pairs))
            else:
                fruitless += 1
            continue
        relation = _classify(listing, marks, pairs, some[0], (looks[::2], looks[1::2]))
        if not relation:
            fruitless += 1
            continue
        found.append(relation)
        companions.update(_companions_among(families, relation))
    return found


def _sample(folder: Folder, budget: int) -> Iterator[tuple[Folder, str]]:
    """Yields the first names of each folder, so that parallel folders give the same names."""
    inside = [child for child in folder.folders if child.images_below]
    holders = len(inside) + (1 if folder.images else 0)
    share = max(_FEWEST_FROM_A_FOLDER, budget // (holders or 1))
    taken = defaultdict[str, int](int)
    # Names such as image_1 and mask_1 sort far apart, so each first letter has a share of its own.
    for letter, listed in itertools.groupby(
        folder.images, lambda name: name[0].isalpha() and name[0]
    ):
        wanted = min(share, 100) // (1 + len(taken) // 4) + 1
        taken[str(letter)] += 1
        yield from ((folder, name) for name in itertools.islice(listed, wanted))
        if len(taken) == 8:
            break
    most = max(2, budget // share)
    hinted = [child for child in inside[most:] if names.holds_masks(child.name)]
    for inner in inside[:most] + hinted:
        yield from _sample(inner, share)


def _families(sample: Iterator[tuple[Folder, str]]) -> dict[object, list[_Member]]:
    """The images by the cores that their stems can have."""
    families: dict[object, list[_Member]] = defaultdict(list)
    for folder, name in sample:
        stem = stem_of(name)
        starts = [0]
        while len(starts) < 3 and (word := _PREFIX.match(stem, starts[-1])):
            starts.append(word.end())
        ends = [len(stem), *[match.start() for match in _SUFFIX_START.finditer(stem)][-3:]]
        for start, end in itertools.product(starts, ends):
            if start < end:
                families[stem[start:end]].append(_Member(folder, name, stem[:start], stem[end:]))
        if len(folder.images) <= 4 and folder.parts and not stem[:1].isdigit():
            # A folder for each sample, as in 17/image.png and 17/mask.png.
            families[folder].append(_Member(folder, name, stem, ""))
    return families


def _candidates(
    families: dict[object, list[_Member]],
) -> list[tuple[tuple[Mark, Mark], list[_Pair]]]:
    """The relations that names suggest, the likeliest first."""
    pairs: dict[tuple[Mark, Mark], dict[_Pair, None]] = defaultdict(dict)
    for family in families.values():
        for one, other in _pairs_in(family):
            has_same_affix = (one.prefix and one.prefix == other.prefix) or (
                one.suffix and one.suffix == other.suffix
            )
            splits = {usual_name(one.folder.split), usual_name(other.folder.split)} - {None}
            if one[:2] == other[:2] or has_same_affix or len(splits) > 1:
                continue
            marks = _marks_of(one, other)
            if marks[0] < marks[1]:
                pairs[marks][one, other] = None
            else:
                pairs[marks[1], marks[0]][other, one] = None

    def rank(marks: tuple[Mark, Mark]) -> tuple[int, int, int, tuple[Mark, Mark]]:
        affixes = [{*words_in(mark.prefix), *words_in(mark.suffix)} for mark in marks]
        folders = sum(len(mark.folders) for mark in marks)
        return len(affixes[0] ^ affixes[1]), folders, -len(pairs[marks]), marks

    # Folders of one kind of file under one name, such as two classes, are the least likely.
    ranked = sorted(sorted(pairs, key=rank), key=lambda sides: not _stands_out(*sides))
    return [(marks, list(pairs[marks])) for marks in ranked]


def _stands_out(one: Mark, other: Mark) -> bool:
    is_hinted = names.mentions_masks(one.text) != names.mentions_masks(other.text)
    return is_hinted or one.extension != other.extension or one.suffix != other.suffix


def _pairs_in(family: list[_Member]) -> Iterator[_Pair]:
    if len(family) <= _SMALL_FAMILY:
        yield from itertools.combinations(family, 2)
        return
    for step in (1, -1):
        ordered = sorted(family, key=lambda member: (member.folder.parts[::step], member.name))
        yield from itertools.pairwise(ordered)


def _marks_of(one: _Member, other: _Member) -> tuple[Mark, Mark]:
    ours, theirs = one.folder.parts, other.folder.parts
    while ours and theirs and ours[0] == theirs[0]:
        ours, theirs = ours[1:], theirs[1:]
    while ours and theirs and ours[-1] == theirs[-1]:
        ours, theirs = ours[:-1], theirs[:-1]
    return (
        Mark(ours, one.prefix, one.suffix, extension_of(one.name)),
        Mark(theirs, other.prefix, other.suffix, extension_of(other.name)),
    )


def _companions_among(families: dict[object, list[_Member]], relation: Relation) -> Iterator[str]:
    photo, companion = relation.photo, relation.mirror
    for family in families.values():
        marked = [
            member
            for member in family
            if member[2:] == companion[1:3]
            and extension_of(member.name) == companion.extension
            and companion.covers(member.folder)
        ]
        if marked and any(member[2:] == photo[1:3] and member not in marked for member in family):
            yield from (member.path for member in marked)


def _classify(
    listing: Survey,
    marks: tuple[Mark, Mark],
    pairs: list[_Pair],
    example: _Pair,
    looks: tuple[list[Look | None], list[Look | None]],
) -> Relation | None:
    """The relation that the pairs show, if any.

    Either side may be the companion. Masks are the firmest finding, so they are tried first.
    """
    for test in (_are_masks, _are_other_pictures):
        for ours, theirs in ((0, 1), (1, 0)):
            seen = [(a, b) for a, b in zip(looks[ours], looks[theirs], strict=True) if a and b]
            sides = [(pair[ours], pair[theirs]) for pair in pairs]
            if kind := test(_Evidence(listing, marks[ours], marks[theirs], sides, seen)):
                shown = (example[ours].path, example[theirs].path)
                return Relation(marks[ours], marks[theirs], shown, kind)
    return None


class _Evidence(NamedTuple):
    survey: Survey
    photo: Mark
    mirror: Mark
    pairs: list[_Pair]
    looks: list[tuple[Look, Look]]
    """The traits of each photo and its companion, for the pairs that could be decoded."""

    @property
    def fits(self) -> bool:
        return bool(self.looks) and all(a.size == b.size for a, b in self.looks)

    @property
    def are_scaled(self) -> bool:
        """One side is always the same number of times larger than the other."""
        ratios = {a.size[axis] / b.size[axis] for a, b in self.looks for axis in (0, 1)}
        return len(ratios) == 1 and ratios != {1}

    @property
    def may_be_classes(self) -> bool:
        """Whether the sides differ only by their folders, or by the first words of their names."""
        return self.photo.suffix == self.mirror.suffix and (
            self.photo.folders != self.mirror.folders or self.photo.prefix != self.mirror.prefix
        )

    @property
    def has_rivals(self) -> bool:
        """A third folder beside the two has images, as in a set of classes."""
        parent = self.survey.folder_at(self.pairs[0][1].folder.path.rpartition("/")[0])
        siblings = [folder for folder in parent.folders if folder.images] if parent else []
        return len(siblings) > 2 and self.pairs[0][0].folder in siblings

    @property
    def are_twin_folders(self) -> bool:
        """Two folders, with no third beside them, have as many images under the same stems."""
        photo, companion = self.pairs[0]
        ours, theirs = photo.folder.images, companion.folder.images
        if photo.folder is companion.folder or self.has_rivals or len(ours) != len(theirs):
            return False
        return all(stem_of(one) == stem_of(other) for one, other in zip(ours, theirs, strict=True))


def _are_masks(evidence: _Evidence) -> str | None:
    photo, companion = evidence.photo, evidence.mirror
    if evidence.survey.options.kinds.mask_column == companion.name:
        return MASKS
    is_hinted = names.mentions_masks(companion.text) and not names.mentions_masks(photo.text)
    is_flat = any(b.is_flat for _, b in evidence.looks) and not any(
        b.is_busy for _, b in evidence.looks
    )
    is_photo = all(a.is_busy for a, _ in evidence.looks)
    is_greyer = bool(evidence.looks) and all(b.is_grey and not a.is_grey for a, b in evidence.looks)
    if is_hinted:
        is_named_outright = names.mentions_masks(companion.suffix) or (
            any(map(names.holds_masks, companion.folders))
            and any(map(names.holds_images, photo.folders))
        )
        is_unlike = is_photo or is_greyer or not any(a.is_flat for a, _ in evidence.looks)
        if (is_flat and is_unlike) or (is_greyer and evidence.fits):
            return MASKS
        return MASKS if is_named_outright and (is_flat or not _show_the_same(evidence)) else None
    if not (is_flat and evidence.fits):
        return None
    if any(b.has_indices for _, b in evidence.looks) and not any(
        a.has_indices for a, _ in evidence.looks
    ):
        is_clear = is_photo or is_greyer or not evidence.has_rivals
        return MASKS if is_clear else None
    if not is_photo or (evidence.has_rivals and evidence.may_be_classes):
        return None
    return PERHAPS_MASKS if evidence.may_be_classes else MASKS


def _are_other_pictures(evidence: _Evidence) -> str | None:
    photo, companion = evidence.photo, evidence.mirror
    if companion.extension == ".npy" != photo.extension and not evidence.has_rivals:
        return OTHER_VALUES
    words = [{word.lower() for word in words_in(side.text)} for side in (photo, companion)]
    is_deeper = evidence.fits and all(
        b.is_deep and b.is_grey and not a.is_deep for a, b in evidence.looks
    )
    is_greyer = evidence.fits and all(b.is_grey and not a.is_grey for a, b in evidence.looks)
    # Among other folders, a name such as depth may be a class's, and so needs a second sign.
    is_unlike = is_deeper or is_greyer or evidence.are_scaled or bool(words[0] & _OF_THE_PHOTO)
    is_named = bool(words[1] & _OTHER_KINDS) and (is_unlike or not evidence.has_rivals)
    is_in_images = any(map(names.says_nothing, photo.folders)) and not any(
        map(names.says_nothing, companion.folders)
    )
    is_resized = evidence.are_scaled and _SCALE.fullmatch(companion.suffix)
    is_another_band = is_greyer and (is_in_images or evidence.are_twin_folders)
    if is_named or is_deeper or is_resized or is_another_band:
        return OTHER_VALUES
    return SCENES if _show_the_same(evidence) else None


def _show_the_same(evidence: _Evidence) -> bool:
    """Whether each pair is far more alike than its two pictures are like the other pairs.

    Exact copies are not meant: one image in two classes is for an audit to report.
    """
    if len(evidence.looks) < 2 or all(
        a.size == b.size and a.likeness(b) > 1 - 1e-9 for a, b in evidence.looks
    ):
        return False
    if all(a.is_flat and b.is_flat for a, b in evidence.looks):
        return False
    paired = min(a.likeness(b) for a, b in evidence.looks)
    crossed = max(a.likeness(b) for (a, _), (_, b) in itertools.permutations(evidence.looks, 2))
    return paired > 0.8 and 1 - paired < (1 - crossed) / 3
