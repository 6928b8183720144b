"""The features of a record that are made from files. They are what regeneration reuses."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import xxhash

from beam_tfrec.building import decoded as decoding
from beam_tfrec.building.decoded import Decoded
from beam_tfrec.building.items import Source
from beam_tfrec.building.sources import Fetched
from beam_tfrec.dataset import features
from beam_tfrec.errors import Reject
from beam_tfrec.images import encode
from beam_tfrec.images.encode import Stored
from beam_tfrec.images.load import Loaded, load_image
from beam_tfrec.limits import MAX_RECORD_BYTES
from beam_tfrec.options import Options
from beam_tfrec.records import wire
from beam_tfrec.records.framing import Buffer

# Raise this with any change of ours that alters a record's content, so that none is reused.
_REVISION = 1

NOTES = {
    "alpha_dropped": "had transparency, which was dropped (--channels rgba or --background)",
    "color_dropped": "had colour, which was dropped (--channels rgb)",
    "band_dropped": "had a fourth band, which was dropped (--channels keep)",
    "bits_dropped": "had more than 8 bits a sample, and kept the highest 8 (--dtype keep)",
    "precision_lost": "had values that float32 rounds (--dtype keep)",
    "cmyk": "were CMYK, and became RGB without a colour profile",
    "first_frame": "had several pages or frames, of which the first is stored",
    "unchecked_jpeg": "had odd JPEG headers, so only a cut would have been noticed",
    "reencoded": "could not stay as they were, and became PNG (--image-encoding jpeg is smaller)",
    "no_mask": "have no mask",
    "bad_box": "had boxes that are empty, outside the image or of no category; those were left out",
    "box_clipped": "had boxes that reach past the image, and were clipped",
    "box_cropped_out": "lost boxes to the crop (--resize pad:HxW keeps them)",
}


class Content(NamedTuple):
    pieces: Sequence[Buffer]
    length: int
    content_hash: int
    image_hash: int
    notes: Sequence[str]


def recipe(options: Options, libraries: dict[str, str]) -> str:
    """A hash of everything besides its files that decides a row's content."""
    pixels, storage, kinds = options.pixels, options.storage, options.kinds
    ingredients = [
        [_REVISION, libraries, options.guards.max_pixels],
        [pixels.channels, pixels.dtype, pixels.background, pixels.resize],
        pixels.transform and [pixels.transform.name.rpartition(":")[2], pixels.transform.digest],
        [storage.image_encoding, storage.quality, storage.schema],
        [kinds.ignore_index, kinds.combine, kinds.binary_record],
    ]
    return xxhash.xxh3_128_hexdigest(json.dumps(ingredients, sort_keys=True).encode())


def make_content(source: Source, fetched: Fetched, options: Options) -> Content:
    """Raises Reject."""
    notes: set[str] = set()
    pixels, limit = options.pixels, options.guards.max_pixels

    def keep_or_load(data: bytes) -> Loaded:
        kept: Any = encode.original(data, pixels, limit, notes)
        return (
            Loaded(kept, kept.shape[:2], None) if kept else load_image(data, pixels, limit, notes)
        )

    may_keep = options.storage.image_encoding == "original" and not pixels.transform
    load = keep_or_load if may_keep and options.kinds.combine == "none" else None
    decoded = decoding.decode(source, fetched, options, notes, load)
    return pack_content(decoding.finish(decoded, source, options), options, notes)


def pack_content(decoded: Decoded, options: Options, notes: set[str]) -> Content:
    """An image in `decoded` is an array, or a file that is already as it will be stored."""
    storage, images = options.storage, []
    pieces: list[Buffer] = []
    identity = xxhash.xxh3_64()
    if "image" in decoded or "views" in decoded:
        images = [_stored(it, options, notes) for it in decoded.get("views") or [decoded["image"]]]
        if len(images) > 1 and len(dtypes := sorted({image.dtype for image in images})) > 1:
            raise Reject(
                "views_differ", f"its views are {' and '.join(dtypes)}. Choose one --dtype."
            )
        pieces = features.pack_images(images, storage.schema)
        for piece in pieces:
            identity.update(piece)
    image_hash = identity.intdigest()
    if len(decoded) > 1 or "image" not in decoded:
        for piece in (others := _other_pieces(decoded, images, options)):
            identity.update(piece)
        pieces += others
    if (length := sum(map(len, pieces))) > MAX_RECORD_BYTES:
        raise Reject(
            "too_large",
            f"its record would take {length:,} bytes, over the limit of {MAX_RECORD_BYTES:,}. "
            "Use --resize or --image-encoding.",
        )
    content_hash = identity.intdigest()
    return Content(
        pieces, length, content_hash, image_hash if images else content_hash, sorted(notes)
    )


def _stored(image: Any, options: Options, notes: set[str]) -> Stored:
    if isinstance(image, Stored):
        return image
    if options.storage.image_encoding != "original":
        return encode.encode(image, options.storage.image_encoding, options.storage.quality)
    notes.add("reencoded")
    return encode.encode(image, "png")


def _other_pieces(decoded: Decoded, images: list[Stored], options: Options) -> list[Buffer]:
    pieces: list[Buffer] = []
    has_dtype = bool(images)
    for name, value in sorted(decoded.items()):
        if name == "views":
            pieces.append(wire.ints("num_views", [len(value)]))
        elif name == "mask":
            mask = encode.encode(value, "raw" if options.storage.image_encoding == "raw" else "png")
            pieces += features.pack_mask(mask, options.storage.schema)
        elif name == "boxes":
            pieces += _box_pieces(decoded, images[0].shape[0] * images[0].shape[1])
        elif name not in ("image", "box_labels", "box_details"):
            pieces += features.pack_array(name, array := encode.raw(value))
            if not has_dtype:
                pieces.append(wire.texts("dtype", [array.dtype]))
                has_dtype = True
    return pieces


def _box_pieces(decoded: Decoded, pixel_count: int) -> list[Buffer]:
    boxes, labels = decoded["boxes"], decoded["box_labels"]
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) * pixel_count
    pieces: list[Buffer] = [
        *map(wire.floats, features.BOX_SIDES, boxes.T.tolist()),
        wire.ints(features.BOX_LABELS, labels.tolist()),
        wire.floats("image/object/area", areas.tolist()),
    ]
    details = decoded.get("box_details", ())
    if len(details) != len(boxes) or len(labels) != len(boxes):
        raise Reject("bad_array", "boxes, box_labels and box_details must be equally long.")
    pieces.append(wire.texts("image/object/class/text", [name for name, _ in details]))
    pieces.append(wire.ints("image/object/is_crowd", [is_crowd for _, is_crowd in details]))
    return pieces
