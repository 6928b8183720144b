"""A user's transform, generator and model. A life copies this module, and builds with the copy."""

from pathlib import Path

import numpy as np

from beam_tfrec import SkipRow


def _amount():
    return int(Path("amount.txt").read_text())


def _pixels(row):
    return "frames" if "frames" in row else "image"


def brighten(row):
    """It skips all that comes from the second file."""
    if row["key"].startswith("1."):
        raise SkipRow
    name = _pixels(row)
    return row | {name: row[name] // 2 + 20 * _amount()}


def both_ways(row):
    yield row
    mirrored = dict(row)
    for name in ("image", "frames", "mask", "depth_map", "large"):
        if name in row:
            mirrored[name] = row[name][..., ::-1, :]
    if "boxes" in row:
        top, left, bottom, right = row["boxes"].T
        mirrored["boxes"] = np.stack([top, 1 - right, bottom, 1 - left], axis=1)
    yield mirrored


def embed(rows):
    """It answers in another order than it was asked."""
    results = []
    for row in reversed(rows):
        embedding = np.array([row[_pixels(row)].mean(), 10 * _amount()], np.float32)
        results.append(row | {"embedding": embedding})
    return results
