"""COCO boxes under the keys of TensorFlow's model garden: python detection.py [FOLDER]"""

from sample import draw, work_folder

import beam_tfrec

folder = work_folder()
annotations = draw(folder / "images").with_name("coco.json")
beam_tfrec.build(annotations, folder / "boxes", schema="model-garden")
record = beam_tfrec.open_dataset(folder / "boxes").split("train")[0]
print("boxes", record["boxes"].shape, "of classes", record["box_labels"])
