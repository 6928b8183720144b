"""The --image-columns that would store a picture with its companions, such as depth or flow."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from beam_tfrec.errors import Advice
from beam_tfrec.images import named
from beam_tfrec.manifest.folders import mirrors
from beam_tfrec.manifest.folders.index import Image, stem_of
from beam_tfrec.manifest.folders.looks import Look, look_at
from beam_tfrec.manifest.folders.mirrors import Relation
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import Folder, extension_of
from beam_tfrec.model.splits import split_in, words_in
from beam_tfrec.options.values import array_name
from beam_tfrec.storage import paths

_MASK, _PHOTO = "mask", "photo"
_KINDS_BY_WORD = {"flow": "flow", "disp": "disparity", "disparity": "disparity"}
_KINDS_BY_WORD |= dict.fromkeys(("depth", "depths", "normals"), "values")
_LAST_WORD = re.compile(r"(.+?)[_.-][A-Za-z][A-Za-z\d]*")
_MOST_SIDES = 6
_PURPOSE = "To store them together in one record"


class _Side(NamedTuple):
    """One of the files that make a sample."""

    folder: Folder
    name: str
    kind: str
    look: Look | None

    @property
    def pixels(self) -> int:
        return self.look.size[0] * self.look.size[1] if self.look else 0


def for_relations(
    listing: Survey, relations: Sequence[Relation], labels: Mapping[Folder, str]
) -> Iterator[Advice]:
    """Yields the options that store related pictures together.

    `labels` has the class of each folder that is one.
    """
    first = next(relation for relation in relations if relation.kind != mirrors.MASKS)
    photo, companion = (listing.index.at(path) for path in first.example)
    if not (photo and companion):
        return
    marks = [mark for relation in relations for mark in (relation.photo, relation.mirror)]
    core = first.photo.core_of(photo.name) or ""
    masks = [relation.mirror for relation in relations if relation.kind == mirrors.MASKS]
    family = dict.fromkeys([photo, companion])
    for mark in marks:
        namesakes = listing.index.with_stem(mark.prefix + core + mark.suffix)
        fitting = [
            namesake
            for namesake in namesakes
            if mark.covers(namesake.folder) and _is_near(namesake, photo, mark)
        ]
        family |= dict.fromkeys(fitting[:1])
    family |= dict.fromkeys(namesakes_beside(listing, first))
    sides = []
    for image in list(family)[:_MOST_SIDES]:
        is_a_mask = any(
            mask.covers(image.folder) and mask.core_of(image.name) == core for mask in masks
        )
        sides.append(_side(image.folder, image.name, core, is_a_mask and image != photo))
    yield from _advice(listing, sides, core, labels)


def namesakes_beside(listing: Survey, relation: Relation) -> list[Image]:
    """The further companions in sibling folders.

    Beside RGB/1.png and Depth/1.png, Normals/1.png is a third view and no class.
    """
    photo, companion = (listing.index.at(path) for path in relation.example)
    if not (photo and companion) or photo.folder is companion.folder:
        return []
    if photo.folder.parts[:-1] != companion.folder.parts[:-1]:
        return []
    return [
        image
        for image in listing.index.with_stem(stem_of(photo.name))
        if image.folder.parts[:-1] == photo.folder.parts[:-1] and image.split == photo.split
        if image not in (photo, companion)
    ]


def _is_near(image: Image, photo: Image, mark: mirrors.Mark) -> bool:
    """Whether the image lies where the photo does, apart from the folders that mark it."""
    others = [name for name in image.folder.parts if name not in mark.folders]
    return image.split == photo.split and set(others) <= set(photo.folder.parts)


def for_unread_files(listing: Survey, files: Collection[str]) -> Iterator[Advice]:
    """Yields options for flow and disparity files, which are not listed as images."""
    path = min((file for file in files if file.lower().endswith(named.EXTENSIONS)), default=None)
    if not path or not (folder := listing.folder_at(paths.parent(path))):
        return
    name = paths.name(path)
    core = name.rpartition(".")[0]
    images = listing.index.nearest(core, folder, lambda image: True)
    if not images and (word := _LAST_WORD.fullmatch(core)):
        core = word[1]
        starts = tuple(core + mark for mark in "_.-")
        images = [
            image for image in listing.index.images_in(folder) if image.name.startswith(starts)
        ]
    sides = [_side(image.folder, image.name, core) for image in images[:_MOST_SIDES]]
    yield from _advice(listing, [*sides, _side(folder, name, core)], core, {})


def _side(folder: Folder, name: str, core: str, is_a_mask: bool = False) -> _Side:
    is_an_image = not name.lower().endswith(named.EXTENSIONS)
    look = look_at(folder.file(name)) if is_an_image else None
    words = [
        word.lower() for word in words_in(" ".join([*folder.parts[-2:], name.replace(core, " ")]))
    ]
    by_word = [_KINDS_BY_WORD[word] for word in words if word in _KINDS_BY_WORD]
    if is_a_mask:
        kind = _MASK
    elif extension_of(name) == ".flo":
        kind = "flow"
    elif by_word:
        kind = by_word[-1]
    else:
        kind = _PHOTO if look and not look.is_deep and extension_of(name) != ".npy" else "values"
    return _Side(folder, name, kind, look)


def _advice(
    listing: Survey, sides: list[_Side], core: str, labels: Mapping[Folder, str]
) -> Iterator[Advice]:
    """Yields the options that store the sides in one record.

    The smallest photo is the record's image, since the others must be whole multiples of it.
    """
    photos = [side for side in sides if side.kind == _PHOTO and side.look]
    if not photos or not core:
        return
    main = min(photos, key=lambda side: side.pixels)
    others = [side for side in sides if side is not main and _can_follow(side, main)]
    if all(side.kind == _MASK for side in others):
        return
    dropped = [side for side in sides if side is not main and side not in others]
    if not dropped and (flags := _by_folders(main, others, core)):
        yield Advice(_PURPOSE, flags)
    else:
        yield Advice(_PURPOSE, _by_templates(listing, main, others, core, labels))


def _can_follow(side: _Side, main: _Side) -> bool:
    if not (side.look and main.look):
        return side.name.lower().endswith(named.EXTENSIONS)
    times = side.look.size[0] // main.look.size[0]
    return side.look.size == (main.look.size[0] * times, main.look.size[1] * times)


def _by_folders(main: _Side, others: list[_Side], core: str) -> list[str] | None:
    """The flags for sides that each have a folder of their own, named alike in every split."""
    flags, columns = list[str](), dict[str, str]()
    for side in others:
        own = [name for name in side.folder.parts if name not in main.folder.parts]
        if len(own) != 1 or split_in(own[0]) or set(own[0]) & set(",:{}=") or own[0][0] == "-":
            return None
        if len(main.folder.parts) > len(side.folder.parts):
            return None
        if side.kind == _MASK:
            flags = ["--mask-column", own[0]]
        else:
            columns[_name_for(side, main, core, columns)] = f"{own[0]}:{side.kind}"
    return ["--image-columns", ",".join(map("=".join, columns.items())), *flags]


def _by_templates(
    listing: Survey, main: _Side, others: list[_Side], core: str, labels: Mapping[Folder, str]
) -> list[str]:
    fields = _fields_of(listing, main, others, labels)

    def template(side: _Side) -> str:
        folders = [fields.get(name) or _with_split(name, side.folder) for name in side.folder.parts]
        return "/".join([*folders, side.name.replace(core, "{id}", 1)])

    flags, columns = ["--layout", template(main)], dict[str, str]()
    for side in others:
        if side.kind == _MASK:
            flags[2:] = ["--mask-template", template(side)]
        else:
            columns[_name_for(side, main, core, columns)] = f"{template(side)}:{side.kind}"
    return [*flags, "--image-columns", ",".join(map("=".join, columns.items()))]


def _fields_of(
    listing: Survey, main: _Side, others: list[_Side], labels: Mapping[Folder, str]
) -> dict[str, str]:
    """A field of --layout for each folder that all sides share, and that has a sibling."""
    fields: dict[str, str] = {}
    folder = listing.root
    for name in main.folder.parts:
        has_siblings = sum(1 for inner in folder.folders if inner.images_below) > 1
        folder = next(inner for inner in folder.folders if inner.name == name)
        is_shared = all(name in side.folder.parts for side in others)
        if is_shared and has_siblings and not folder.names_its_split:
            is_a_class = labels.get(main.folder) == name
            fields[name] = "{label}" if is_a_class else f"{{folder{len(fields) + 1}}}"
    return fields


def _with_split(name: str, folder: Folder) -> str:
    """DIV2K_{split}_HR for DIV2K_train_HR."""
    found = split_in(name) if folder.split else None
    return re.sub(found.word, "{split}", name, count=1, flags=re.IGNORECASE) if found else name


def _name_for(side: _Side, main: _Side, core: str, taken: Collection[str]) -> str:
    """A name for a side's column: the words by which its path differs from the main image's."""

    def words(of: _Side) -> list[str]:
        text = " ".join([*of.folder.parts, stem_of(of.name).replace(core, " ", 1)])
        return re.findall(r"[a-z][a-z\d]*", text.lower().removesuffix(extension_of(of.name)))

    name = "_".join(dict.fromkeys(word for word in words(side) if word not in words(main)))
    try:
        is_fit = name not in (*taken, "frames", "clip", "tile") and (
            name == "depth" or array_name(name)
        )
    except ValueError:
        is_fit = False
    return name if is_fit else f"{side.kind}{len(taken) + 1}"
