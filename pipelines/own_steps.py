"""Your own Beam steps on pixels, between ours: python own_steps.py [FOLDER]"""

from typing import Any

import apache_beam as beam
from sample import draw, work_folder

from beam_tfrec.transforms import (
    BuildExamples,
    DecodeImages,
    ReadManifest,
    ValidateShards,
    WriteShards,
)


def mirror(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"image": row["image"][:, ::-1]}


folder = work_folder()
# FnApiRunner is Beam's embedded engine. DirectRunner would first download Prism.
with beam.Pipeline("FnApiRunner", argv=[]) as pipeline:
    _ = (
        pipeline
        | ReadManifest(draw(folder / "images"))
        | DecodeImages()
        | beam.Map(mirror)
        | BuildExamples()
        | WriteShards(folder / "mirrored/train")
        | ValidateShards()
        | beam.Map(lambda report: print(report.records, "valid records"))
    )
