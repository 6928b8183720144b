"""Splits that keep all views of a thing together: python splits.py [FOLDER]"""

from sample import draw, work_folder

import beam_tfrec

folder = work_folder()
beam_tfrec.build(
    draw(folder / "images"),
    folder / "splits",
    splits="train=0.7,test=0.3",
    split_by="thing",
    keep_columns="thing",
)
dataset = beam_tfrec.open_dataset(folder / "splits")
train, test = (
    {record["meta/thing"] for record in dataset.split(name)} for name in ("train", "test")
)
print(len(train), "things in train,", len(test), "in test,", len(train & test), "in both")
