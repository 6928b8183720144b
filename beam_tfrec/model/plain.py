"""Rows and their inputs as plain dicts: what users' pipelines see, and what row tables store.

The names, their order and their types are part of the format, since the text of `plain_inputs` is
hashed to tell whether a record can be reused. A new entry goes last, and only where it is needed.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from msgspec.structs import astuple

from beam_tfrec.model.annotations import Annotation, Annotations, Outline
from beam_tfrec.model.ref import Ref
from beam_tfrec.model.row import Inputs, Meta, Row

Plain = dict[str, Any]
# The members of Annotations that appear only where they are set.
_RARE = ("is_relative", "has_difficult", "keypoints", "is_partial", "is_format_assumed")
DERIVED_ENTRIES = {"annotations", "problem"}
"""The entries in which rows may differ, if each gives a fragment of one record."""


@dataclass(frozen=True, repr=False)
class EmbeddedInputs:
    """A row's `packed` entry. A path cannot say where in Parquet or TFRecords its bytes are."""

    inputs: Inputs

    def __repr__(self) -> str:
        """Rows that hold the same bytes read alike, wherever in the file those lie."""
        return f"<{', '.join(ref.stamp for ref in self.inputs.files() if ref.stamp)}>"

    def restore(self, stated: Inputs) -> None:
        """Puts the embedded files back into `stated`, except where a user's step named another."""
        own = self.inputs
        if own.images and stated.images and stated.images[0].path == own.images[0].path:
            stated.images, stated.is_set = own.images, own.is_set or stated.is_set
            stated.pixel_options = own.pixel_options
        if own.mask and stated.mask and stated.mask.path == own.mask.path:
            stated.mask = own.mask
        for name, ref in (own.named or {}).items():
            if stated.named and name in stated.named and stated.named[name].path == ref.path:
                stated.named[name] = ref


@dataclass(frozen=True)
class WhereCells:
    """A row's `where_cells` entry: the cells that --where names, on their way to WriteDataset."""

    cells: dict[str, object]


def plain_row(row: Row) -> Plain:
    origin, inputs = row.origin, row.inputs
    plain: Plain = {
        "key": row.key,
        "path": row.path,
        "split": row.split,
        "label": row.label,
        "manifest": origin.manifest,
        "line": origin.line,
        "position": origin.position,
    }
    optional = {
        "checksum": inputs.checksums[0] if inputs.checksums else None,
        "view_paths": [ref.path for ref in inputs.images] if len(inputs.images) > 1 else None,
        "group": row.group,
        "split_by": row.split_by,
        "partition": row.partition,
        "problem": row.rejection and row.rejection[:2],
        "packed": EmbeddedInputs(inputs) if _is_embedded(inputs) or inputs.pixel_options else None,
    }
    plain |= {name: value for name, value in optional.items() if value is not None}
    return _with_attachments(plain | meta_entries(row.meta) | (row.cut_from or {}), inputs)


def users_row(row: Row) -> Plain:
    """A plain row with its links as given, since a user's pipeline has yet to download them."""
    plain, inputs = plain_row(row), row.inputs
    if row.choice:
        plain["where_cells"] = WhereCells(row.choice.cells)
    if any(ref.signed for ref in inputs.files()):
        signed = {
            "path": inputs.images[0].address if inputs.images else None,
            "view_paths": [ref.address for ref in inputs.images],
            "mask_path": inputs.mask and inputs.mask.address,
            "array_paths": {name: ref.address for name, ref in (inputs.named or {}).items()},
        }
        plain |= {name: value for name, value in signed.items() if plain.get(name)}
    return plain


def meta_entries(meta: Meta | None) -> Plain:
    """Each kept value as meta/NAME, its name in every reader."""
    return {f"meta/{name}": copy(value) for name, value in (meta or {}).items()}


def plain_inputs(inputs: Inputs) -> Plain:
    refs = (inputs.binary_record,) if inputs.binary_record else inputs.images
    plain: Plain = {"paths": [ref.path for ref in refs]}
    if inputs.is_set:
        plain["is_set"] = True
    if inputs.checksums:
        plain["checksums"] = list(inputs.checksums)
    _with_attachments(plain, inputs)
    if _is_embedded(inputs):
        plain["is_packed"] = True
    if inputs.without_parts:
        plain["without_parts"] = list(inputs.without_parts)
    if inputs.pixel_options:
        plain["pixel_options"] = inputs.pixel_options
    return plain


def _is_embedded(inputs: Inputs) -> bool:
    for ref in inputs.files():  # noqa: SIM110 - a generator would cost more than all the rest
        if ref.source == "packed":
            return True
    return False


def _with_attachments(plain: Plain, inputs: Inputs) -> Plain:
    if inputs.expects_mask:
        plain["mask_path"] = inputs.mask and inputs.mask.path
    if inputs.named is not None:
        plain["array_paths"] = {name: ref.path for name, ref in inputs.named.items()}
    if inputs.features is not None:
        plain["features"] = inputs.features
    if annotations := inputs.annotations:
        plain["annotations"] = {
            "id": annotations.image_id,
            "size": [annotations.height, annotations.width],
            "boxes": list(map(_plain_object, annotations.objects)),
            "bad": annotations.left_out,
            **{name: value for name in _RARE if (value := getattr(annotations, name))},
        }
    if record := inputs.binary_record:
        plain["offset"] = record.offset
        if record.data:
            plain["record"] = record.data
    if inputs.span:
        plain["span"] = list(inputs.span)
    return plain


def _plain_object(annotation: Annotation) -> list[object]:
    """An object as a list, which leaves out the later members where they are not set."""
    *box, difficult, outlines, keypoints, paints, fill = astuple(annotation)
    if not (difficult or outlines or keypoints or fill):
        return box
    plain = [*box, difficult, list(map(list, outlines)), list(keypoints)]
    if paints or fill:
        plain.append(paints)
    if fill:
        plain.append(fill)
    return plain


def _typed_object(plain: Sequence[Any]) -> Annotation:
    annotation = Annotation(*plain)
    annotation.outlines = tuple(map(Outline._make, annotation.outlines))
    annotation.keypoints = tuple(annotation.keypoints)
    return annotation


def _image_at(path: str) -> Ref:
    """The Ref for an image's path. An image embedded in a LabelMe file has that file's path."""
    return Ref(path, "labelme" if path[:1] != "h" and path.lower().endswith(".json") else "file")


def typed_inputs(plain: Mapping[str, Any], record_bytes: int) -> Inputs:
    """The inverse of `plain_inputs`, given the size of a binary record."""
    paths: Sequence[str] = plain["paths"]
    inputs = Inputs(is_set="is_set" in plain, checksums=tuple(plain.get("checksums", ())))
    if "offset" not in plain:
        inputs.images = tuple(map(_image_at, paths))
    elif "record" in plain:
        inputs.binary_record = Ref(paths[0], "inline", plain["offset"], data=plain["record"])
    else:
        inputs.binary_record = Ref(paths[0], "range", plain["offset"], record_bytes)
    if "mask_path" in plain:
        inputs.expects_mask = True
        inputs.mask = Ref(plain["mask_path"]) if plain["mask_path"] else None
    if "array_paths" in plain:
        inputs.named = {name: Ref(path) for name, path in plain["array_paths"].items()}
    inputs.features = plain.get("features")
    inputs.span = tuple(plain["span"]) if plain.get("span") else None
    if found := plain.get("annotations"):
        objects = list(map(_typed_object, found["boxes"]))
        height, width = found["size"]
        rare = {name: found[name] for name in _RARE if name in found}
        inputs.annotations = Annotations(found["id"], height, width, objects, found["bad"], **rare)
    return inputs
