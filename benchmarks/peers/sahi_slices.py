"""SAHI's slicing of a COCO set, with its default overlap of a fifth."""

import sys
from pathlib import Path

from sahi.slicing import slice_coco

coco, *extension, out = sys.argv[1:]
size = {"slice_height": 512, "slice_width": 512}
slice_coco(coco, str(Path(coco).parent), "sliced", out, out_ext="".join(extension), **size)
