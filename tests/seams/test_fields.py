"""What every field promises, tried on each kind of dataset that has it."""

import numpy as np
import pytest
from PIL import Image

from beam_tfrec import read_records
from beam_tfrec.dataset.read.tf_loader import parser_of
from beam_tfrec.dataset_format.metadata import open_version
from beam_tfrec.fields import FIELDS
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import Malformed
from beam_tfrec.options.values import array_name
from beam_tfrec.records import example
from tests.support.data import shards

KINDS_WITH = {
    "image": ["raw", "original", "mixed png"],
    "views": ["views", "png views"],
    "clip": ["clips", "jpeg clips"],
    "named-images": ["depth", "png depth"],
    "source": ["tiles"],
    "mask": ["masks", "garden masks"],
    "array": ["arrays", "signals"],
    "objects": ["boxes", "outlined objects"],
    "label": ["raw", "arrays", "mixed raw"],
    "key": ["raw"],
    "meta": ["mixed raw"],
    "garden-ids": ["boxes"],
}
HOLD_ARRAYS = ("image", "views", "clip", "named-images", "mask", "array")
# Some records of these kinds have no such value.
MAY_BE_ABSENT = ("mask", "meta", "label")


def flat(value):
    """The values of a tensor, an array, a list of arrays or some text, in order."""
    if hasattr(value, "numpy"):
        value = getattr(value, "flat_values", value).numpy()
    if isinstance(value, list):
        return [part for item in value for part in flat(item)]
    return [it.decode() if isinstance(it, bytes) else it for it in np.ravel(value).tolist()]


def assert_it_draws(name, field, record):
    """Some fields make the picture, some mark it, and the others leave it alone."""
    if name in ("image", "views", "clip") or (name == "array" and "image" not in record):
        assert max(field.draw(record, None).size) == 160
        return
    blank = Image.new("RGB", (160, 160), "grey")
    is_marked = field.draw(record, blank.copy()).tobytes() != blank.tobytes()
    marks = {"mask": np.ptp(record.get("mask", 0)) > 0, "objects": len(record.get("boxes", ())) > 0}
    assert is_marked == marks.get(name, name == "named-images")


def assert_it_names_the_image(features):
    """Our readers give nothing of this field. The model garden's need a name and a number."""
    (key,), (file_name,) = features["key"], features["image/filename"]
    assert bytes(key).split(b"/")[-1] == bytes(file_name)
    (source_id,) = features["image/source_id"]
    assert bytes(source_id).isdigit()


def assert_its_program_decodes(tf, name, field, parsed, values):
    """The lines that `inspect` prints for a field give the arrays that `decode` gives."""
    row = dict(parsed)
    exec("\n".join(field.program()), {"tf": tf, "row": row})
    decoded = {key for key in row if row[key] is not parsed.get(key)}
    expected = set()
    if name in HOLD_ARRAYS:
        arrays = (key for key, value in values.items() if isinstance(value, np.ndarray | list))
        expected = {key for key in arrays if not field.record_spec.is_optional(key)}
    assert decoded == expected
    for key in decoded:
        assert flat(row[key]) == flat(values[key])
        if key != "views":
            assert row[key].shape == values[key].shape


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name in FIELDS for kind in KINDS_WITH[name]]
)
def test_the_contract_of_a_field(tf, dataset_of, name, kind):
    metadata = open_version(dataset_of(kind)).metadata
    field = FIELDS[name](RecordSpec.of(metadata, "train"))
    assert field.is_stored()
    assert field.tfds_features().keys() == field.features().keys()
    specs = {
        feature: parser_of(spec)
        for kind in FIELDS.values()
        if (other := kind(field.record_spec)).is_stored()
        for feature, spec in other.features().items()
    }
    for payload in (it for shard in shards(dataset_of(kind)) for it in read_records(shard)):
        features = example.parse(payload)
        field.check(features)
        values = field.decode(features)
        parsed = tf.io.parse_single_example(payload, specs)
        tensors = field.decode_tensors(dict(parsed), None)
        assert {key: flat(tensors[key]) for key in values} == {
            key: flat(it) for key, it in values.items()
        }
        if name == "garden-ids":
            assert_it_names_the_image(features)
        else:
            assert values or name in MAY_BE_ABSENT
        assert_its_program_decodes(tf, name, field, parsed, values)
        assert values.keys() >= set(field.names[:1]) - {"meta", "mask", "image_kinds"}
        assert_it_draws(name, field, RecordReader(metadata.schema).decode(payload))
        for feature, spec in field.features().items():
            if not spec.is_list:
                with pytest.raises(Malformed):
                    RecordReader(metadata.schema).check(features | {feature: []}, deep=False)


@pytest.mark.parametrize(
    "name", sorted({name for field in FIELDS.values() for name in field.names})
)
def test_no_array_can_take_the_name_of_another_fields_value(name):
    with pytest.raises(ValueError, match="cannot be called"):
        array_name(name)
