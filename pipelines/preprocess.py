"""Your own NumPy preprocessing, run on the workers: python preprocess.py [FOLDER]"""

from typing import Any

import numpy as np
from sample import draw, work_folder

import beam_tfrec


def edges(row: dict[str, Any]) -> Any:
    """Two float channels. What is returned decides the stored shape and type."""
    return np.dstack(np.gradient(row["image"].mean(axis=2))).astype(np.float32)


if __name__ == "__main__":
    folder = work_folder()
    beam_tfrec.build(draw(folder / "images"), folder / "edges", transform="preprocess:edges")
    image = beam_tfrec.open_dataset(folder / "edges").split("train")[0]["image"]
    print("edges", image.shape[2], image.dtype)
