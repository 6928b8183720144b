"""Masks of 0 and 255 mean the same whatever type their files have."""

import numpy as np
import pytest

from tests.support.data import build, encoded, noise, npy, put, records, write_csv


@pytest.mark.parametrize(
    ("name", "dtype"), [("mask.png", "uint16"), ("mask.npy", "int64"), ("mask.npy", "float32")]
)
def test_white_is_the_foreground(tmp_path, out, name, dtype):
    mask = np.eye(8, 10, dtype=dtype) * 255
    put(tmp_path / name, npy(mask) if name.endswith(".npy") else encoded(mask))
    put(tmp_path / "a.png", noise(0))
    build(write_csv(tmp_path / "m.csv", [{"path": "a.png", "mask": name}]), out, mask_column="mask")
    assert (records(out)["a.png"]["mask"][:, :, 0] == np.eye(8, 10)).all()
