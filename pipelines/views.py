"""Sets of views, kept apart or made into one image: python views.py [FOLDER]"""

from sample import draw, work_folder

import beam_tfrec

folder = work_folder()
manifest = draw(folder / "images")

beam_tfrec.build(manifest, folder / "views", group_by="thing")
record = beam_tfrec.open_dataset(folder / "views").split("train").lookup("thing1")
print("views", [view.shape for view in record["views"]])

beam_tfrec.build(
    manifest, folder / "montage", group_by="thing", combine="montage", resize="pad:96x96"
)
print("montage", beam_tfrec.open_dataset(folder / "montage").split("train")[0]["image"].shape)
