"""Optical flow: pixels to the right, pixels down, and if the file has it, 1 for a valid pixel."""

import numpy as np

from beam_tfrec.errors import Reject
from beam_tfrec.images.picture import Array
from beam_tfrec.model.text import counted

LONGEST_KNOWN = 1e9
"""Middlebury's files mark an unknown vector with a component that is larger."""
_ZERO = 32768
_STEPS_IN_A_PIXEL = {"kitti": 64, "dsec": 128}


def from_samples(samples: Array, encoding: str, size: tuple[int, ...]) -> Array:
    """A file's samples as a flow of floats.

    `encoding` says how 16 bits hold a vector. `size` is that of the whole picture in its file.
    """
    if samples.dtype == np.uint16 and samples.shape[2] == 3:
        return _from_16_bits(samples, encoding, size)
    if samples.dtype.kind != "f" or samples.shape[2] not in (2, 3):
        some_channels = counted(samples.shape[2], "channel")
        raise Reject(
            "wrong_dtype",
            f"{some_channels} of {samples.dtype} are no flow, though they may be a "
            "picture of one. Give .flo, PFM, a 16-bit PNG, or floats in TIFF or .npy.",
        )
    return samples.astype(np.float32)


def _from_16_bits(samples: Array, encoding: str, size: tuple[int, ...]) -> Array:
    if not encoding:
        raise Reject(
            "wrong_dtype",
            "it is a flow of 16 bits, which does not say how they hold a vector. In "
            "--image-columns, give its kind as flow-kitti, flow-vkitti or flow-dsec.",
        )
    numbers, is_valid = samples[:, :, :2].astype(np.float32), samples[:, :, 2:] > 0
    if encoding == "vkitti":
        # The bits span every move that stays within the picture, in either direction.
        longest = np.array([size[1] - 1, size[0] - 1])
        vectors = (2 * numbers.astype(np.float64) / 65535 - 1) * longest
    else:
        vectors = (numbers - _ZERO) / _STEPS_IN_A_PIXEL[encoding]
    if encoding != "kitti":
        # Their own readers give zeros there.
        vectors = np.where(is_valid, vectors, 0)
    return np.dstack([vectors, is_valid]).astype(np.float32)


def turned(flow: Array, orientation: int) -> Array:
    """The flow with its vectors given an EXIF turn, which its pixels have had already."""
    if orientation == 1:
        return flow
    vectors = flow[:, :, 1::-1] if orientation > 4 else flow[:, :, :2]
    signs = [-1 if orientation in turns else 1 for turns in ((2, 3, 6, 7), (3, 4, 7, 8))]
    return np.dstack([vectors * np.array(signs, np.float32), flow[:, :, 2:]])


def scaled(flow: Array, factors: Array) -> Array:
    """Scales a flow's vectors. `factors` are down and across; a vector is across and down."""
    product = flow * np.array([factors[1], factors[0], 1], np.float32)[: flow.shape[-1]]
    return np.where(np.abs(flow) > LONGEST_KNOWN, flow, product)
