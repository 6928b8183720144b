"""The objects in an image: a box and a class for each, and perhaps a mask and keypoints."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from beam_tfrec.errors import Reject
from beam_tfrec.fields.field import Encoded, FileField, Joined
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.kinds.objects import features as object_features
from beam_tfrec.fields.kinds.objects import fragments
from beam_tfrec.fields.kinds.objects.features import (
    CROWDS,
    DIFFICULT,
    KEYPOINTS,
    LABELS,
    MASKS,
    SIDES,
)
from beam_tfrec.fields.kinds.objects.geometry import geometry_of
from beam_tfrec.fields.kinds.objects.row_stats import ObjectRowStats
from beam_tfrec.fields.kinds.objects.stats import ObjectStats
from beam_tfrec.fields.loading import Loading, as_numbers
from beam_tfrec.fields.stored import FeatureSpec
from beam_tfrec.images.picture import Array
from beam_tfrec.images.pixels.tiles import Rectangle
from beam_tfrec.model import Annotations, Record, Row, Values
from beam_tfrec.model.annotations import Details
from beam_tfrec.records.example import Features

if TYPE_CHECKING:
    from PIL.Image import Image

    from beam_tfrec.fields.tensors import Tensor, TensorFit, Tensors


_LEAST_SHARE = 0.1


class ObjectsField(FileField):
    """The field of an image's objects.

    `boxes` is N x 4, from 0 to 1. `box_details` has each object's name, and whether it is a
    crowd.
    """

    names = (
        *("boxes", "box_labels", "box_details", "box_crowds"),
        *("box_masks", "box_keypoints", "box_difficult"),
    )
    with_categories = ("box_labels",)
    inputs = ("annotations",)
    row_stats, field_stats = ObjectRowStats, ObjectStats
    joins_rows = True

    def join(self, rows: list[Row]) -> Joined | None:
        return fragments.joined(rows)

    def complete(self, row: Row) -> None:
        """Gives the row's objects their ids, and all that the dataset's other objects have."""
        if found := row.inputs.annotations:
            found.keypoints, found.has_difficult = self.record_spec.inferred["objects"]
            categories = self.record_spec.categories
            if new_ids := self.record_spec.inferred.get("new ids"):
                row.inputs.annotations = found = _renumbered(found, new_ids)
            for thing in found.things:
                if thing.category is None:
                    thing.category = int(categories.find(thing.name).value)
                thing.name = categories.names.get(thing.category, thing.name)

    def classes_in(self, row: Row) -> list[str]:
        found = row.inputs.annotations
        return sorted({thing.name for thing in found.things}) if found else []

    def load(self, loading: Loading) -> None:
        annotations, options = loading.inputs.annotations, self.record_spec.options
        if annotations is None or loading.image is None or "boxes" not in options.objects.stored:
            return
        loaded = loading.record.values
        with geometry_of(loading, options.objects.annotated_on) as geometry:
            boxes, kept = geometry.visible
            loaded["boxes"] = boxes.astype(np.float32)
            loaded["box_labels"] = np.array([thing.category for thing in kept], np.int64)
            loaded["box_details"] = [
                Details.of(thing.name, thing.is_crowd, thing.fill) for thing in kept
            ]
            if annotations.has_difficult:
                loaded["box_difficult"] = np.array([thing.difficult for thing in kept], np.int64)
            if "keypoints" in options.objects.stored:
                loaded["box_keypoints"] = geometry.keypoints(kept)
            if "masks" in options.objects.stored and not options.cuts.tile:
                loaded["box_masks"] = self._gathered(geometry.masks(kept), loading.image.size)

    def _gathered(self, masks: Iterable[Array], size: tuple[int, int]) -> object:
        if self.record_spec.needs_pixels or self.record_spec.options.has_users_code:
            return np.array(list(masks), np.uint8).reshape(-1, *size)
        return list(map(object_features.pack_mask, masks))

    def follow_tile(self, loading: Loading, tile: Rectangle) -> Values:
        """The objects in a tile.

        One stays if a tenth remains: of its outline, or else of its box.
        """
        whole, options = loading.record.values, self.record_spec.options.objects
        if "boxes" not in whole or not loading.image:
            return {}
        with geometry_of(loading, options.annotated_on) as geometry:
            touched = geometry.in_tile(tile, with_masks="masks" in options.stored)
        loading.left_out += [
            "cut_object" for fragment in touched if 0 < fragment.share < _LEAST_SHARE
        ]
        staying = [fragment for fragment in touched if fragment.share >= _LEAST_SHARE]
        kept = np.array([fragment.number for fragment in staying], np.int64)
        values: Values = {
            name: whole[name][kept] for name in ("box_labels", "box_difficult") if name in whole
        }
        boxes = np.reshape([fragment.box for fragment in staying], (-1, 4))
        values["boxes"] = (boxes / (*tile.size, *tile.size)).astype(np.float32)
        values["box_details"] = []
        for fragment in staying:
            name, is_crowd = whole["box_details"][fragment.number]
            values["box_details"].append(Details.of(name, is_crowd, fragment.fill))
        if "box_keypoints" in whole:
            values["box_keypoints"] = _in_tile(
                whole["box_keypoints"][kept], loading.image.size, tile
            )
        if "masks" in options.stored:
            masks = [fragment.mask for fragment in staying if fragment.mask is not None]
            values["box_masks"] = self._gathered(masks, tile.size)
        return values

    def is_marked(self, values: Values) -> bool:
        return len(values.get("boxes", ())) > 0

    def accept(self, given: Values, accepted: Values) -> None:
        if not given.keys() & set(self.names):
            return
        if lacking := [name for name in ("image", "boxes", "box_labels") if name not in given]:
            raise _bad(f"the row has no {lacking[0]}. Objects need an image, boxes and box_labels.")
        boxes, labels = (as_numbers(name, given[name]) for name in ("boxes", "box_labels"))
        boxes = boxes if boxes.size else boxes.reshape(0, 4)
        is_sound = boxes.shape[1:] == (4,) and _are_fractions(boxes)
        if not is_sound or (boxes[:, :2] > boxes[:, 2:]).any():
            raise _bad("boxes must be N x 4: ymin, xmin, ymax, xmax, from 0 to 1.")
        details = given.get("box_details", [["", 0]] * len(boxes))
        if labels.shape != (len(boxes),) or len(details) != len(boxes):
            raise _bad("boxes, box_labels and box_details must be equally long.")
        if (labels % 1).any():
            raise _bad("box_labels must be whole numbers.")
        labels = labels.astype(np.int64)
        accepted |= {"boxes": boxes, "box_labels": labels}
        accepted["box_details"] = list(map(self._named, labels.tolist(), details))
        if "box_crowds" in given:
            crowds = as_numbers("box_crowds", given["box_crowds"])
            if crowds.shape != labels.shape:
                raise _bad("box_crowds must have a 0 or a 1 for each box.")
            for found, is_crowd in zip(accepted["box_details"], crowds.tolist(), strict=True):
                found[1] = int(is_crowd != 0)
        if "box_masks" in given:
            shape = (len(boxes), *accepted["image"].shape[:2])
            accepted["box_masks"] = _as_masks(given["box_masks"], shape)
        if "box_keypoints" in given:
            accepted["box_keypoints"] = _as_keypoints(given["box_keypoints"], len(boxes))
        if "box_difficult" in given:
            flags = as_numbers("box_difficult", given["box_difficult"])
            if flags.shape != labels.shape:
                raise _bad("box_difficult must have a 0 or a 1 for each box.")
            accepted["box_difficult"] = (flags != 0).astype(np.int64)

    def _named(self, label: int, details: Sequence[object]) -> list[object]:
        """An object's details. One that users' code gave another class takes that class's name."""
        name, is_crowd = details
        categories = self.record_spec.categories
        if not name or name in categories.ids:
            name = categories.names.get(label, "")
        return Details.of(name, is_crowd, getattr(details, "fill", 0))

    def encode(self, record: Record) -> Iterator[Encoded]:
        if "boxes" in record.values:
            yield Encoded("boxes", list(object_features.encode(record.values)))

    def is_stored(self) -> bool:
        return self.schema.has_boxes

    def features(self) -> dict[str, FeatureSpec]:
        types = dict.fromkeys(SIDES, "float") | {LABELS: "int", CROWDS: "int"}
        if self.schema.has_box_masks:
            types[MASKS] = "text"
        if self.schema.keypoints:
            types |= zip(KEYPOINTS, ("float", "float", "int"), strict=True)
        if self.schema.has_difficult:
            types[DIFFICULT] = "int"
        return {name: FeatureSpec(kind, True) for name, kind in types.items()}

    def check(self, features: Features) -> None:
        if self.schema.has_boxes or LABELS in features:
            object_features.check(features, self.schema)

    def decode(self, features: Features) -> Values:
        return object_features.decode(features, self.schema) if LABELS in features else {}

    def decode_tensors(self, parsed: "Tensors", fit: "TensorFit | None") -> "Tensors":
        import tensorflow as tf

        size = tf.cast([parsed["height"], parsed["width"]], tf.int32)
        boxes = tf.stack([parsed[side] for side in SIDES], axis=1)
        found = {"boxes": fit.boxes(boxes, size) if fit else boxes, "box_labels": parsed[LABELS]}
        found["box_crowds"] = parsed[CROWDS]
        if self.schema.has_box_masks:
            found["box_masks"] = self._mask_tensors(parsed[MASKS], size, fit)
        if self.schema.keypoints:
            points = tf.stack([tf.cast(parsed[name], tf.float32) for name in KEYPOINTS], axis=1)
            points = tf.reshape(points, [-1, self.schema.keypoints, 3])
            found["box_keypoints"] = fit.keypoints(points, size) if fit else points
        if self.schema.has_difficult:
            found["box_difficult"] = parsed[DIFFICULT]
        if not fit:
            return found
        is_visible = tf.reduce_all(found["boxes"][:, 2:] > found["boxes"][:, :2], axis=1)
        return {name: tensor[is_visible] for name, tensor in found.items()}

    def _mask_tensors(self, pngs: "Tensor", size: "Tensor", fit: "TensorFit | None") -> "Tensor":
        import tensorflow as tf

        def decode(png: "Tensor") -> "Tensor":
            mask = tf.io.decode_png(png, 1)
            return (fit.mask(mask, 0) if fit else mask)[:, :, 0]

        shape = tf.concat([tf.shape(pngs), fit.size if fit else size], 0)
        masks = tf.cond(
            tf.size(pngs) > 0,
            lambda: tf.map_fn(decode, pngs, fn_output_signature=tf.uint8),
            lambda: tf.zeros(shape, tf.uint8),
        )
        known = fit.size if fit else (self.record_spec.arrays["image"].shape or [None, None])[:2]
        return tf.ensure_shape(masks, [None, *known])

    def fit_values(self, values: Values, fit: ArrayFit | None) -> Values:
        if not fit:
            return {}
        size = values["image"].shape[:2]
        boxes = fit.boxes(values["boxes"], size)
        is_visible = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        kept = {name: values[name][is_visible] for name in self.names if name in values}
        kept["boxes"] = boxes[is_visible]
        if "box_masks" in kept:
            kept["box_masks"] = fit.mask(kept["box_masks"][..., np.newaxis], 0)[..., 0]
        if "box_keypoints" in kept:
            kept["box_keypoints"] = fit.keypoints(kept["box_keypoints"], size)
        return kept

    def batch_padding(self) -> dict[str, int]:
        return {"box_labels": -1}

    def draw(self, values: Values, picture: "Image | None") -> "Image | None":
        from beam_tfrec.fields.kinds.objects.drawing import with_objects

        if picture is None or "boxes" not in values:
            return picture
        return with_objects(picture, values, self.record_spec.categories.names)


def _renumbered(found: Annotations, new_ids: Mapping[int | str, int | None]) -> Annotations:
    """The annotations under --map-classes. `new_ids` are by the old id, and by the old name."""
    kept = []
    for thing in found.objects:
        new_id = new_ids.get(thing.name if thing.category is None else thing.category)
        if thing.paints or new_id is not None:
            kept.append(thing if thing.paints else replace(thing, category=new_id))
    return replace(found, objects=kept)


def _in_tile(keypoints: Array, size: tuple[int, int], tile: Rectangle) -> Array:
    """Moves keypoints onto a tile. A point that is not on the tile becomes all zeros."""
    # float32 has moved each by a little, which must not take one off the edge of a tile.
    places = np.round(keypoints[..., :2].astype(np.float64) * size, 2) - tile[:2]
    is_seen = (keypoints[..., 2] > 0) & ((places >= 0) & (places <= tile.size)).all(axis=-1)
    moved = np.concatenate([places / tile.size, keypoints[..., 2:]], axis=-1)
    return np.where(is_seen[..., np.newaxis], moved, 0).astype(np.float32)


def _bad(why: str) -> Reject:
    return Reject("bad_array", why)


def _are_fractions(numbers: Array) -> bool:
    return bool(((numbers >= 0) & (numbers <= 1)).all())


def _as_masks(given: object, shape: tuple[int, ...]) -> Array:
    masks = as_numbers("box_masks", given)
    if not masks.size and not shape[0]:
        return np.zeros(shape, np.uint8)
    if masks.shape != shape:
        raise _bad(
            f"box_masks must have a mask for each box, of the image's size: {shape}, "
            f"and not {masks.shape}."
        )
    if ((masks != 0) & (masks != 1)).any():
        raise _bad("box_masks must hold only 0 and 1.")
    return masks.astype(np.uint8, copy=False)


def _as_keypoints(given: object, count: int) -> Array:
    points = as_numbers("box_keypoints", given)
    if not points.size and not count:
        return np.zeros((0, 0, 3), np.float32)
    is_sound = points.ndim == 3 and points.shape[::2] == (count, 3)
    if not (
        is_sound and _are_fractions(points[..., :2]) and np.isin(points[..., 2], (0, 1, 2)).all()
    ):
        raise _bad("box_keypoints must be N x K x 3: y and x from 0 to 1, then 0, 1 or 2.")
    return points
