"""Outlines give pycocotools' pixels, and objects stay on theirs through any turn and resize."""

import itertools

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as coco

from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.errors import Reject
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.images import outlines
from beam_tfrec.model import Annotation, Annotations, Inputs, Origin, Ref, Row
from beam_tfrec.options import Options
from tests.support.data import encoded, put
from tests.support.objects import coco_mask, drawn_mask


def test_polygons_are_drawn_as_pycocotools_draws_them():
    random = np.random.default_rng(0)
    for _ in range(500):
        size = tuple(random.integers(1, 60, 2).tolist())
        polygons = [
            random.uniform(-10, 70, 2 * random.integers(3, 9)).round(random.integers(4)).tolist()
            for _ in range(random.integers(1, 4))
        ]
        drawn = drawn_mask(map(outlines.polygon, polygons), size)
        assert np.array_equal(drawn, coco_mask(*polygons, size=size))


def test_run_lengths_give_back_their_mask():
    random = np.random.default_rng(1)
    for _ in range(300):
        size = tuple(random.integers(1, 200, 2).tolist())
        mask = (random.random(size) < random.choice([0, 0.001, 0.5, 0.999, 1])).astype(np.uint8)
        packed = coco.encode(np.asfortranarray(mask))["counts"].decode()
        assert np.array_equal(drawn_mask([outlines.coco_runs(packed, *size)], size), mask)
        assert np.array_equal(drawn_mask([outlines.runs_of(mask)], size), mask)


def test_any_text_as_run_lengths_is_a_mask_or_a_reason():
    random, refused = np.random.default_rng(2), 0
    for _ in range(2000):
        text = "".join(map(chr, random.integers(46, 114, random.integers(12))))
        try:
            assert drawn_mask([outlines.coco_runs(text, 4, 5)], (4, 5)).shape == (4, 5)
        except ValueError as fault:
            assert "run lengths" in str(fault)
            refused += 1
    assert refused > 1900


def test_an_endless_polygon_is_refused_before_it_takes_memory():
    with pytest.raises(ValueError, match="longer than the limit"):
        drawn_mask([outlines.polygon([0, 0, 9e6, 0, 0, 9e6])], (4, 4))


def load(tmp_path, orientation, drawn_on, stated=None, **keywords):
    """A white patch in a black photo, annotated on the upright or on the unturned picture."""
    pixels = np.zeros((40, 80), np.uint8)
    pixels[8:16, 32:48] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = put(tmp_path / "a.png", encoded(Image.fromarray(pixels), exif=exif))
    shown = ImageOps.exif_transpose(Image.open(path)) if drawn_on == "upright" else Image.open(path)
    left, top, right, bottom = shown.getbbox()
    outline = outlines.polygon([left, top, right, top, right, bottom, left, bottom])
    points = ((left + right) / 2, (top + bottom) / 2, 2)
    patch = Annotation(left, top, right - left, bottom - top, 3, "patch", 0, 0, (outline,), points)
    annotations = Annotations("", *(stated or shown.size[::-1]), [patch], keypoints=1)
    row = Row("a", "train", None, Inputs((Ref(str(path)),), annotations=annotations), Origin())
    options = Options.parse({"annotations": "masks,keypoints,semantic", **keywords})
    maker = RecordMaker(RecordSpec(options=options, needs_pixels=True))
    return maker.load(row, row_files.fetch(row.inputs, options))


RESIZES = [None, "shorter:20", "longer:40", "crop:20x30", "pad:40x40", "stretch:20x40"]


@pytest.mark.parametrize("drawn_on", ["upright", "unturned"])
def test_objects_stay_on_their_pixels(tmp_path, drawn_on):
    for orientation, resize in itertools.product(range(1, 9), RESIZES):
        values = load(tmp_path, orientation, drawn_on, resize=resize, annotated_on=drawn_on).values
        is_white = values["image"][:, :, 0] > 127
        left, top, right, bottom = Image.fromarray(is_white).getbbox()
        assert np.allclose(
            values["boxes"] * np.tile(is_white.shape, 2), [top, left, bottom, right], atol=0.51
        )
        assert np.array_equal(values["box_masks"], [is_white])
        assert np.array_equal(values["mask"][:, :, 0] == 3, is_white)
        centre = [(top + bottom) / 2, (left + right) / 2, 2]
        assert np.allclose(values["box_keypoints"] * [*is_white.shape, 1], centre, atol=0.51)


def test_a_size_that_is_the_unturned_one_needs_the_option(tmp_path):
    with pytest.raises(Reject, match=r"a\.png: .*--annotated-on unturned"):
        load(tmp_path, 6, "unturned")
    with pytest.raises(Reject, match="Correct the annotations"):
        load(tmp_path, 1, "upright", stated=(80, 40), annotated_on="unturned")
    assert not load(tmp_path, 6, "upright").notes
    assert load(tmp_path, 3, "upright").notes == {"taken_as_upright"}
