"""COCO annotation files: a row for each image, with its objects."""

import json
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from beam_tfrec.errors import as_json, quoted
from beam_tfrec.manifest.cells import Cell, as_whole, folded
from beam_tfrec.manifest.chunks import Batch, Chunk, Manifest, ManifestNotes
from beam_tfrec.manifest.jsontext import JsonStream
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.objects.coco_rows import CocoChunk, CocoImage, packed, plain
from beam_tfrec.manifest.objects.image_columns import flattened, named_by
from beam_tfrec.manifest.objects.image_files import ImageFiles
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.model import Finding

_OBJECT = re.compile(r'\s*\{\s*["}]')
_SECTION = re.compile(r'"(?:images|annotations|categories|licenses)"\s*:\s*\[\s*[{\]]')
_IMAGES_IN_A_CHUNK = 2_000
_OF_AN_IMAGE = {"id", "file_name", "height", "width", "license", "date_captured", "extra"}
_OF_AN_IMAGE |= {"coco_url", "flickr_url", "url"}
_SHAPES = {"bbox", "segmentation"}


def recognises(opened: OpenManifest) -> bool:
    """Whether the text is one large JSON object, and not the first of many lines."""
    if not _OBJECT.match(start := opened.first_text):
        return False
    first_line, *rest = re.split(r"[\r\n]", start.strip(), maxsplit=1)
    try:
        first = json.loads(first_line)
    except (ValueError, RecursionError):
        return first_line.strip() == "{" or bool(_SECTION.search(start))
    return not rest and isinstance(first.get("images"), list)


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    """Yields chunks of a COCO file's images.

    An image's annotations may lie all over the file, so all are held, in a compact form, until
    its end.
    """
    manifest, options = opened.manifest, opened.options
    stream = JsonStream(manifest, opened.text())
    images: dict[str, CocoImage] = {}
    annotations: dict[str, list[msgspec.Raw]] = defaultdict(list)
    notes = ManifestNotes(detected=[f"{manifest.path}: COCO annotations"])
    has_shapes, boxless, unknown = False, dict[str, Cell](), set[str]()
    named, field_names = set(map(folded, named_by(options))), set[str]()
    for section in stream.keys():  # noqa: SIM118 - a stream, not a dict
        if stream.peek() != "[":
            if isinstance(stream.value(), dict) and section != "info":
                unknown.add(section)
            continue
        for line, item in stream.items():
            if section == "images":
                item = _with(manifest, line, item, "id", "file_name")
                image, fields = _add_image(manifest, line, item, images), flattened(item)
                unknown.update(item.keys() - _OF_AN_IMAGE)
                field_names.update(fields)
                if named:
                    kept = {name: cell for name, cell in fields.items() if folded(name) in named}
                    image.fields = pickle.dumps(kept)
            elif section == "annotations":
                item = _with(manifest, line, item, "image_id")
                has_shapes = has_shapes or bool(item.keys() & _SHAPES)
                boxless = boxless or item
                annotations[plain(item["image_id"])].append(packed(line, item, options))
            elif section == "categories":
                item = _with(manifest, line, item, "id", "name")
                if (number := as_whole(str(item["id"]))) is None:
                    raise manifest.error(line, "a category's id must be a whole number.")
                notes.categories[number] = str(item["name"])
            elif section != "licenses":
                unknown.add(section)
    stream.expect_end()
    if not images:
        raise manifest.error(
            None,
            'this JSON object has no "images", so it is not a COCO file. Other JSON manifests '
            "must be an array of objects, or have one object on each line.",
        )
    rules.check_options(manifest, options, "COCO")
    if boxless and not has_shapes:
        raise manifest.error(None, f"{_kind_of(boxless)}. Only boxes and outlines are stored.")
    if unknown and not boxless:
        listed_names = ", ".join(map(quoted, sorted(unknown)[:10]))
        why = (
            f'the file has no "annotations" in COCO\'s form. The data in {listed_names} is ignored.'
        )
        raise manifest.error(None, why)
    listed = list(images.values())
    files = ImageFiles(manifest, options, [_name_of(entry) for entry in listed], notes)
    for start in range(0, len(listed), _IMAGES_IN_A_CHUNK):
        some = [
            (files.take(_name_of(entry)), replace(entry, listed=annotations.pop(entry.id, [])))
            for entry in listed[start : start + _IMAGES_IN_A_CHUNK]
        ]
        taken = [(file, image) for file, image in some if file]
        yield CocoChunk.of(
            manifest._replace(locator=None), notes.categories, taken, frozenset(field_names)
        )
    if annotations:
        count, first = sum(map(len, annotations.values())), next(iter(annotations))
        message = (
            f"{manifest.path}: {count} annotations belong to images that the file does not list, "
            f"such as image {first}."
        )
        notes.findings.append(Finding("unused_data", message, count, [first]))
    yield Batch([], notes)


def _with(manifest: Manifest, line: int, item: Cell, *names: str) -> dict[str, Cell]:
    found = item if isinstance(item, dict) else {}
    for name in names:
        if found.get(name) is None:
            raise manifest.error(line, f'COCO needs "{name}" in {as_json(item)}.')
    return found


def _add_image(
    manifest: Manifest, line: int, item: dict[str, Cell], images: dict[str, CocoImage]
) -> CocoImage:
    if (name := plain(item["id"])) in images:
        raise manifest.error(
            line, f"two images have the id {name}. Give each image a different id."
        )
    height, width = (as_whole(str(item.get(side))) or 0 for side in ("height", "width"))
    file_name = str(item["file_name"]).encode(errors="surrogatepass")
    images[name] = CocoImage(line, len(images), name, file_name, height, width, [])
    return images[name]


def _name_of(image: CocoImage) -> str:
    return image.file_name.decode(errors="surrogatepass")


def _kind_of(annotation: dict[str, Cell]) -> str:
    """Describes a file in which no annotation has a box or an outline, for an error."""
    if "segments_info" in annotation:
        return "this is a panoptic file, whose segments are in separate pictures"
    if "caption" in annotation:
        return "this is a file of captions"
    return f"its annotations have {', '.join(map(quoted, annotation))}, but no bbox"
