"""From an item's files to its decoded arrays: image or views, mask, boxes, other arrays."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from beam_tfrec.building.items import Source
from beam_tfrec.building.sources import Fetched, files_of
from beam_tfrec.errors import Reject, RunError
from beam_tfrec.images import arrays, geometry
from beam_tfrec.images.combine import combine
from beam_tfrec.images.convert import fill_color
from beam_tfrec.images.load import Loaded, as_indices, finish_image, load_image, load_mask
from beam_tfrec.images.picture import Array
from beam_tfrec.options import Options, values
from beam_tfrec.options.binary import PADDING, BinaryLayout
from beam_tfrec.options.transform import Transform

T = TypeVar("T")
Decoded = dict[str, Any]

_ROW_FIELDS = ("key", "path", "split", "label", "meta")


class Files:
    """Hands out an item's files in order, and pins any reject on the file that caused it."""

    def __init__(self, source: Source, fetched: Fetched) -> None:
        self._files = enumerate(zip(files_of(source), fetched.files, strict=False))
        self._views = len(source["paths"])

    def next(self, use: Callable[[bytes], T]) -> T:
        index, (path, data) = next(self._files)
        try:
            if isinstance(data, Reject):
                raise data
            return use(data)
        except Reject as reject:
            reject.path, reject.view = path, index if index < self._views else 0
            raise


def decode(
    source: Source,
    fetched: Fetched,
    options: Options,
    notes: set[str],
    load: Callable[[bytes], Loaded] | None = None,
) -> Decoded:
    """`load` stands in for decoding an image, where its bytes can be kept as they are."""
    if "offset" in source and options.kinds.binary_record:
        record = fetched.files[0]
        assert isinstance(record, bytes)
        return dict(_binary_fields(record, options.kinds.binary_record, options, notes))
    limit, files = options.guards.max_pixels, Files(source, fetched)
    load = load or (lambda data: load_image(data, options.pixels, limit, notes))
    images = [files.next(load) for _ in source["paths"]]
    decoded: Decoded = {}
    if "is_set" in source:
        decoded["views"] = [image.pixels for image in images]
    elif images:
        decoded["image"] = images[0].pixels
    if len(source) == 1:
        return decoded
    if source.get("mask_path") and images:
        ignore_index = options.kinds.ignore_index
        decoded["mask"] = files.next(lambda data: load_mask(data, images[0], ignore_index, limit))
    elif "mask_path" in source:
        notes.add("no_mask")
    for name in source.get("array_paths", ()):
        decoded[name] = files.next(arrays.read_npy)
    if "features" in source:
        decoded["features"] = np.array(source["features"], np.float32)
    if "annotations" in source:
        decoded |= _boxes(source, images[0], notes)
    return decoded


def _binary_fields(
    record: bytes, layout: BinaryLayout, options: Options, notes: set[str]
) -> Iterator[tuple[str, Array]]:
    for field in layout.fields:
        if field.name in ("label", PADDING):
            continue
        array: Array = np.ndarray(field.shape, field.dtype, record, field.offset)
        if field.name == "image":
            limit = options.guards.max_pixels
            picture = arrays.array_picture(
                np.moveaxis(array, 0, -1) if field.planar else array, limit
            )
            array = finish_image(picture, options.pixels, limit, notes).pixels
        yield field.name, array


def _boxes(source: Source, image: Loaded, notes: set[str]) -> Decoded:
    annotations, (height, width) = source["annotations"], image.source_size
    if all(annotations["size"]) and tuple(annotations["size"]) != (height, width):
        reject = Reject(
            "wrong_size",
            "its boxes are for an image of {} x {}, ".format(*annotations["size"])
            + f"but upright it is {height} x {width}. Correct the annotations or the file.",
        )
        reject.path = source["paths"][0]
        raise reject
    listed = annotations["boxes"]
    left, top, across, down = np.array([box[:4] for box in listed], float).reshape(-1, 4).T
    whole = np.stack([top, left, top + down, left + across], axis=1) / [
        height,
        width,
        height,
        width,
    ]
    boxes = np.clip(whole, 0, 1)
    if annotations["bad"] or not _is_visible(boxes).all():
        notes.add("bad_box")
    # Rounding alone takes a box up to a pixel past the edge.
    if (np.abs(whole - boxes) * [height, width, height, width] > 1).any():
        notes.add("box_clipped")
    kept = _is_visible(boxes)
    if image.placement:
        boxes = geometry.move_boxes(boxes, image.placement)
        if (kept & ~_is_visible(boxes)).any():
            notes.add("box_cropped_out")
    kept = _is_visible(boxes)
    return {
        "boxes": boxes[kept].astype(np.float32),
        "box_labels": np.array([box[4] for box in listed], np.int64)[kept],
        "box_details": [box[5:] for box, is_kept in zip(listed, kept, strict=True) if is_kept],
    }


def _is_visible(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] > boxes[:, :2]).all(axis=1))


def finish(decoded: Decoded, source: Source, options: Options) -> Decoded:
    """Applies --transform, then --combine."""
    if transform := options.pixels.transform:
        row = {**source["row"], "path": next(iter(source["paths"]), None)}
        decoded = _transformed(writable(decoded), row, transform, options)
    if "views" in decoded and options.kinds.combine != "none":
        views = decoded.pop("views")
        white = 1 if views[0].dtype.kind == "f" else np.iinfo(views[0].dtype).max
        fill = fill_color(options.pixels.background, views[0], white)
        decoded["image"] = combine(views, options.kinds.combine, fill)
    return decoded


def writable(decoded: Decoded) -> Decoded:
    """Users' code may change arrays in place, or hand them to OpenCV."""

    def own(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return np.require(value, value.dtype.newbyteorder("="), ["C", "W"])

    return {
        name: list(map(own, it)) if name == "views" else own(it) for name, it in decoded.items()
    }


def _transformed(decoded: Decoded, row: Decoded, transform: Transform, options: Options) -> Decoded:
    who = f"--transform {transform.name}"
    function = transform.function()
    try:
        result = function({**copy.deepcopy(row), **decoded})
    except (MemoryError, OSError, ImportError) as error:
        # These tell of the machine, not the row: another attempt might store another record.
        raise RunError(f"{row['key']}: {who} raised {type(error).__name__}: {error}") from error
    except Exception as error:
        raise Reject("transform", f"{who} raised {type(error).__name__}: {error}") from None
    main = next(iter(decoded))
    if isinstance(result, np.ndarray):
        others = {name: value for name, value in decoded.items() if name != main}
        result = {"image" if main == "views" else main: result, **others}
    elif isinstance(result, list | tuple) and main == "views":
        result = {"views": result}
    elif not isinstance(result, dict):
        raise Reject(
            "transform", f"{who} returned {type(result).__name__}, not an array or the row."
        )
    elif any(repr(result.get(name, row.get(name))) != repr(row.get(name)) for name in _ROW_FIELDS):
        raise Reject(
            "transform", f"{who} may change a row's arrays, but not its key, label, split or meta."
        )
    if main == "views" and "image" in result:
        result.pop("views", None)
    try:
        found = arrays_in(result, options)
        if main in ("image", "views") and not found.keys() & {"image", "views"}:
            raise Reject("bad_array", "the row has no image")
    except Reject as reject:
        raise Reject("transform", f"after {who}, {reject.detail}") from None
    return found


def arrays_in(row: Decoded, options: Options) -> Decoded:
    """The arrays of a row that has been through users' code, checked."""
    found: Decoded = {}
    for name, value in row.items():
        if name == "views":
            found[name] = [_image(f"view {i}", view) for i, view in enumerate(value)]
        elif name in ("image", "mask"):
            found[name] = _image(name, value)
        elif name in ("boxes", "box_labels", "box_details"):
            found[name] = value
        elif isinstance(value, np.ndarray) and name != "label":
            try:
                found[values.array_name(name)] = _numbers(name, value)
            except ValueError as error:
                raise Reject("bad_array", f"{error}.") from None
    if not found or not found.get("views", True):
        raise Reject("bad_array", "the row has no image, view or array.")
    if "mask" in found:
        wanted = (*found["image"].shape[:2], 1) if "image" in found else None
        if found["mask"].shape != wanted:
            raise Reject("mask_size", f"the mask is {found['mask'].shape}, and should be {wanted}.")
        found["mask"] = as_indices(found["mask"], options.kinds.ignore_index)
    return found


def _numbers(name: str, value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "buif" or array.itemsize > 8:
        raise Reject("bad_array", f"{name} holds {array.dtype} values, not plain numbers.")
    return array


def _image(name: str, value: Any) -> Array:
    array = _numbers(name, value)
    if array.ndim not in (2, 3) or not array.size:
        raise Reject("bad_array", f"{name} has shape {array.shape}, not height x width x depth.")
    return np.atleast_3d(array.astype(np.uint8) if array.dtype.kind == "b" else array)
