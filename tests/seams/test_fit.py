"""The two `Fit`s, NumPy's and TensorFlow's, place every array alike."""

import numpy as np
import pytest
import tensorflow as tf

from beam_tfrec.fields import tensors
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import Extent
from tests.support.data import encoded, noise

MODES = ["random_crop", "center_crop", "pad", "resize"]


def both(mode, size, only_crops=False):
    draw = (1234567, 7654321)
    return ArrayFit(mode, size, only_crops, draw), tensors.TensorFit(
        mode, size, only_crops, tf.constant(draw)
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [(8, 10), (30, 12), (40, 50)])
@pytest.mark.parametrize("shape", [(20, 26, 3), (2, 20, 26, 1)])
def test_the_two_agree(mode, size, shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    ours, theirs = both(mode, size)
    image = ours.image(pixels)
    assert image.shape == (*shape[:-3], *size, shape[-1])
    np.testing.assert_allclose(image, theirs.image(tf.constant(pixels)).numpy().astype(int), atol=1)
    np.testing.assert_array_equal(ours.mask(pixels, 9), theirs.mask(tf.constant(pixels), 9))
    np.testing.assert_allclose(ours.scale((20, 26)), theirs.scale(tf.constant([20, 26])))


@pytest.mark.parametrize("mode", ["random_crop", "center_crop"])
@pytest.mark.parametrize(("size", "only_crops"), [((8, 10), True), ((30, 12), False)])
def test_a_multiple_of_the_image_is_cropped_over_the_same_region(mode, size, only_crops):
    small = np.arange(20 * 26, dtype=np.float32).reshape(20, 26, 1)
    large = small.repeat(3, 0).repeat(3, 1)
    for fit, convert in zip(both(mode, size, only_crops), (np.array, tf.constant), strict=True):
        wanted = np.array(fit.mask(convert(small), -1)).repeat(3, 0).repeat(3, 1)
        followed = fit.follow(convert(large), convert([20, 26]), True, -1, multiple=3)
        np.testing.assert_array_equal(followed, wanted)


def test_the_scale_is_that_of_the_image():
    assert ArrayFit("resize", (10, 52), False).scale((20, 26)).tolist() == [0.5, 2]
    assert ArrayFit("pad", (10, 52), False).scale((20, 26)).tolist() == [0.5, 0.5]
    assert ArrayFit("center_crop", (10, 52), False).scale((20, 26)).tolist() == [1, 1]


def test_frames_set_the_default_size():
    record_spec = RecordSpec(
        arrays={"frames": Extent(2, ["uint8"], [4, 20, 26, 3], [4, 30, 40, 3])}
    )
    assert ArrayFit.of(record_spec, "center_crop", None).size == (20, 26)
    assert ArrayFit.of(record_spec, "pad", None).size == (30, 40)


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(
    "options",
    [{"subsampling": it} for it in (0, 1, 2)] + [{"progressive": True}, {"format": "PNG"}],
)
def test_decoding_only_a_crop_gives_the_same_pixels(options, depth):
    data = tf.constant(encoded(noise(0, 51, 53), **{"format": "JPEG"} | options))
    extent, shape = (
        Extent(1, ["uint8"], [51, 53, depth], [51, 53, depth]),
        tf.constant([51, 53, depth]),
    )
    whole = tf.io.decode_jpeg(data, depth, dct_method="INTEGER_ACCURATE").numpy()
    for top in range(36):
        left = top * 7 % 37
        fit = tensors.TensorFit("random_crop", (16, 17), True, tf.constant([top, left]))
        crop = fit.decoded_image(data, shape, None, extent, "original")
        np.testing.assert_array_equal(crop, whole[top : top + 16, left : left + 17])
