"""A file of epochs, each a label and 64 float32 features: python signals.py [FOLDER]"""

import numpy as np
from sample import work_folder

import beam_tfrec

folder = work_folder()
folder.mkdir(parents=True, exist_ok=True)
epochs = np.zeros(200, [("label", "<i4"), ("features", "<f4", 64)])
epochs["label"] = np.arange(200) % 3
epochs["features"] = np.sin(np.outer(epochs["label"] + 1, np.linspace(0, 6, 64)))
epochs.tofile(folder / "epochs.bin")

beam_tfrec.build(
    folder / "epochs.bin", folder / "signals", binary_record="label:int32,features:float32[64]"
)
record = beam_tfrec.open_dataset(folder / "signals").split("train").lookup("epochs.bin:5")
print("label", record["label"], "features", record["features"].shape)
