"""What each encoding costs, and resizing: python compact_images.py [FOLDER]"""

from sample import draw, work_folder

import beam_tfrec

folder = work_folder()
for name, options in {
    "raw": {},
    "original": {"image_encoding": "original"},
    "small": {"image_encoding": "jpeg", "quality": 90, "resize": "shorter:64"},
}.items():
    report = beam_tfrec.build(draw(folder / "images"), folder / name, **options)
    print(f"{name}: {report.bytes // report.records:,} bytes a record")
