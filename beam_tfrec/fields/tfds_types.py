"""TFDS's descriptions of features, as the JSON that dataset_info.json holds."""

from collections.abc import Sequence

from beam_tfrec.fields.stored import FeatureSpec
from beam_tfrec.model import Extent

Feature = dict[str, object]
Shape = Sequence[int | None]

_PACKAGE = "tensorflow_datasets.core.features"
_TYPES = {"int": "int64", "float": "float32", "text": "string"}


def plain(spec: FeatureSpec) -> Feature:
    return _tensor(_TYPES[spec.type], [None] if spec.is_list else [])


def optional(type: str) -> Feature:
    """A feature of one value. Where it is absent, TFDS gives empty text or the least number."""
    return _tensor(_TYPES[type], [], optional=True)


def class_label(classes: int) -> Feature:
    label = {"numClasses": str(classes)}
    return {"pythonClassName": f"{_PACKAGE}.class_label_feature.ClassLabel", "classLabel": label}


def array(extent: Extent, is_raw: bool) -> Feature:
    """An array's feature.

    TFDS reshapes raw bytes with at most one unknown size; other arrays come flat.
    """
    shape, dtype = extent.shape, extent.dtypes[0]
    if len(extent.dtypes) > 1:
        return _tensor("string", [])
    if is_raw:
        return _tensor(
            dtype, shape if shape is not None and shape.count(None) < 2 else [None], "bytes"
        )
    image = {"dtype": dtype, "shape": _shape(shape or [])}
    return {"pythonClassName": f"{_PACKAGE}.image_feature.Image", "image": image}


def _shape(sizes: Shape) -> Feature:
    return {"dimensions": [str(-1 if size is None else size) for size in sizes]}


def _tensor(dtype: str, shape: Shape, encoding: str = "none", **more: bool) -> Feature:
    tensor = {"dtype": dtype, "shape": _shape(shape), "encoding": encoding, **more}
    return {"pythonClassName": f"{_PACKAGE}.tensor_feature.Tensor", "tensor": tensor}


def sequence(feature: Feature) -> Feature:
    inner = {"feature": feature, "length": "-1"}
    return {"pythonClassName": f"{_PACKAGE}.sequence_feature.Sequence", "sequence": inner}


def dictionary(features: dict[str, Feature]) -> Feature:
    return {
        "pythonClassName": f"{_PACKAGE}.features_dict.FeaturesDict",
        "featuresDict": {"features": features},
    }
