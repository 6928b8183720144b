"""The values are release 054e04a's. If one changes, an upgrade decodes every dataset again."""

import pytest

from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.dataset_format import provenance
from beam_tfrec.fields.class_ids import ClassIds
from beam_tfrec.fields.kinds.label.vocabulary import Vocabulary
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import (
    Annotation,
    Annotations,
    Inputs,
    MetaColumn,
    Origin,
    Ref,
    Rejection,
    Row,
    Schema,
)
from beam_tfrec.model.plain import plain_inputs, typed_inputs
from beam_tfrec.options import Options

IMAGE = (Ref("/d/a.jpg"),)
STAMPS = ["5:17", None]
BOXES = Annotations("7", 20, 40, [Annotation(1.0, 2.0, 3.0, 4.5, 18, "dog", 0)], 1)
SOURCES = {
    0xB271C897FD317658: Inputs((Ref("/d/é.jpg"),)),
    0x9E10E75D54BFBDFB: Inputs((*IMAGE, Ref("/d/b.jpg")), is_set=True, checksums=("x", "y")),
    0xFD778068570657EC: Inputs(IMAGE, expects_mask=True),
    0x3C9868D766F505E4: Inputs(
        IMAGE,
        expects_mask=True,
        mask=Ref("/d/m.png"),
        named={"scan": Ref("/d/s.npy")},
        features=[0.5, 2.0],
    ),
    0x8D59E2678A3489B7: Inputs(IMAGE, annotations=BOXES),
    0xEE03BBDDD72403DD: Inputs(
        checksums=("ab",), binary_record=Ref("/d/e.bin", "inline", 44, data=b"\0\1")
    ),
    0x1EEE460CDCF60CFA: Inputs(checksums=("ab",), binary_record=Ref("/d/e.bin", "range", 44, 9)),
}
RECIPES = {
    "7f749a1d32f6227e4f840607973a2d13": {},
    "805efd9a2a9f80c0335d6b0d68bc02ca": {
        "resize": "pad:8x9",
        "background": "white",
        "image_encoding": "jpeg",
        "quality": 80,
        "max_pixels": 99,
    },
    "f1ae4fab4743f65d715edd39063a666c": {"binary_record": "label:uint8,image:uint8[3,32,32]"},
    "cab5cad53d657dc47d9c445e56444bc6": {
        "schema": "model-garden",
        "mask_column": "m",
        "ignore_index": 0,
    },
}


@pytest.mark.parametrize("expected", SOURCES)
def test_source_hashes(expected):
    inputs = SOURCES[expected]
    source = provenance.source_of(Row("k", "train", 1, inputs, Origin()), Options.parse({}))
    assert provenance.source_hash(source, STAMPS) == expected
    assert typed_inputs(plain_inputs(inputs), record_bytes=9) == inputs


def test_what_a_transform_sees_is_part_of_the_source():
    row = Row("k", "train", ["a", 1], Inputs(IMAGE), Origin(), {"age": 3})
    source = provenance.source_of(row, Options.parse({"transform": abs}))
    assert provenance.source_hash(source, STAMPS) == 0x498E1772BA9F44A4


@pytest.mark.parametrize("expected", RECIPES)
def test_recipes(expected):
    assert provenance.recipe(Options.parse(RECIPES[expected]), {"numpy": "2"}) == expected


def test_tags_hashes():
    schema = Schema(
        "model-garden", label_type="text", meta={"age": MetaColumn("float", False, False)}
    )
    maker = RecordMaker(
        RecordSpec(schema, vocabulary=Vocabulary("text", False, ClassIds.of(["cat", "dog"])))
    )
    row = Row("k", "train", "dog", Inputs((Ref("/d/é.jpg"),)), Origin(), {"age": 3})
    assert provenance.tags_hash(maker.manifest_features(row), None) == 0xDAA31A75015EBFCA
    assert provenance.tags_hash(b"", Rejection("blank", "é")) == 0x7785DB9011F1B24E


def test_an_option_that_declares_content_is_part_of_the_recipe():
    """These two are not named in `recipe`."""
    given = [{}, {"pages": "first"}, {"keep_exif": True}, {"seed": 1}]
    plain, *changed, other_seed = (provenance.recipe(Options.parse(it), {}) for it in given)
    assert len({plain, *changed}) == 3 and other_seed == plain
