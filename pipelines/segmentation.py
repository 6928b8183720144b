"""Masks that follow their images: python segmentation.py [FOLDER]"""

import numpy as np
from sample import draw, work_folder

import beam_tfrec

folder = work_folder()
beam_tfrec.build(draw(folder / "images"), folder / "masks", mask_column="mask", resize="pad:96x128")
record = beam_tfrec.open_dataset(folder / "masks").split("train").lookup("images/000.png")
print("mask", record["mask"].shape, "with classes", np.unique(record["mask"]))
