"""A TFDS builder that stores each file's bytes unread, its fastest way: MANIFEST OUT"""

import csv
import sys
from collections.abc import Iterator
from typing import Any

import tensorflow_datasets as tfds

manifest, out = sys.argv[1:]
tfds.core.utils.gcs_utils._is_gcs_disabled = True
tfds.disable_progress_bar()


class Photos(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self) -> Any:
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(num_classes=1000),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, _: Any) -> dict[str, Any]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[Any]:
        with open(manifest) as file:
            for index, row in enumerate(csv.DictReader(file)):
                yield index, {"image": row["path"], "label": int(row["label"])}


Photos(data_dir=out).download_and_prepare(
    download_config=tfds.download.DownloadConfig(try_download_gcs=False)
)
