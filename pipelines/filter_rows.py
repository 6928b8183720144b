"""Your own Beam steps on rows, then the whole tuned path: python filter_rows.py [FOLDER]"""

from typing import Any

import apache_beam as beam
from sample import draw, work_folder

import beam_tfrec
from beam_tfrec.transforms import ReadManifest, WriteDataset


def has_corners(row: dict[str, Any]) -> bool:
    return row["label"] != "circle"


folder = work_folder()
# FnApiRunner is Beam's embedded engine. DirectRunner would first download Prism.
with beam.Pipeline("FnApiRunner", argv=[]) as pipeline:
    _ = (
        pipeline
        | ReadManifest(draw(folder / "images"))
        | beam.Filter(has_corners)
        | WriteDataset(folder / "corners", resize="shorter:64")
    )
print(beam_tfrec.open_dataset(folder / "corners").classes)
