"""The field seam: one module for each kind of value that a record can hold.

A field owns all about its kind: its row stats, loading it, its features in an Example,
checking and counting them, decoding them for NumPy and TensorFlow, its TFDS type, and drawing it.
To add one, write a subclass of `FileField` or `ManifestField`, and name it in FIELDS.
"""

from beam_tfrec.fields.field import Field, FileField, ManifestField
from beam_tfrec.fields.field_stats import FieldStats
from beam_tfrec.fields.kinds.array import ArrayField
from beam_tfrec.fields.kinds.clip import ClipField
from beam_tfrec.fields.kinds.garden_ids import GardenIdsField
from beam_tfrec.fields.kinds.image import ImageField
from beam_tfrec.fields.kinds.key import KeyField
from beam_tfrec.fields.kinds.label.field import LabelField
from beam_tfrec.fields.kinds.mask import MaskField
from beam_tfrec.fields.kinds.meta import MetaField
from beam_tfrec.fields.kinds.named_images import NamedImagesField
from beam_tfrec.fields.kinds.objects.field import ObjectsField
from beam_tfrec.fields.kinds.parent import ParentField
from beam_tfrec.fields.kinds.views import ViewsField
from beam_tfrec.fields.loading import KINDS
from beam_tfrec.fields.record_spec import RecordSpec

# A field loads, and draws, after those above it. The order of the manifest's fields is that of
# their bytes in a record, and so is part of the format.
FIELDS: dict[str, type[Field]] = {
    "image": ImageField,
    "views": ViewsField,
    "clip": ClipField,
    "mask": MaskField,
    "objects": ObjectsField,
    "named-images": NamedImagesField,
    "array": ArrayField,
    "label": LabelField,
    "source": ParentField,
    "key": KeyField,
    "meta": MetaField,
    "garden-ids": GardenIdsField,
}


def field_names() -> set[str]:
    """The names in a decoded row that belong to a field. Any other name is the user's."""
    return {"num_views", *(name for field in FIELDS.values() for name in field.names)}


def followers() -> list[str]:
    """The entries of a decoded row that are tied to places in its image."""
    kinds = (field for field in FIELDS.values() if "follow_tile" in vars(field))
    return [name for kind in kinds for name in kind.names if name != KINDS]


def all_fields(record_spec: RecordSpec) -> list[Field]:
    return [kind(record_spec) for kind in FIELDS.values()]


def stored_fields(record_spec: RecordSpec) -> list[Field]:
    """The fields that the records described by `record_spec` have."""
    return [field for field in all_fields(record_spec) if field.is_stored()]


def file_fields(record_spec: RecordSpec) -> list[FileField]:
    """The fields that are made from files, and for which some row has an input."""
    return [
        field
        for field in all_fields(record_spec)
        if isinstance(field, FileField) and field.has_inputs()
    ]


def manifest_fields(record_spec: RecordSpec) -> list[ManifestField]:
    return [field for field in stored_fields(record_spec) if isinstance(field, ManifestField)]


def all_field_stats(record_spec: RecordSpec) -> list[FieldStats]:
    return [kind.field_stats(record_spec) for kind in FIELDS.values() if kind.field_stats]
