"""img2dataset on local files, to tar shards, which spares it TensorFlow's import: MANIFEST OUT"""

import csv
import sys

from img2dataset import download

if __name__ == "__main__":
    manifest, out = sys.argv[1:]
    with open(manifest) as file, open(f"{out}/urls.txt", "w") as urls:
        count = sum(bool(urls.write(f"file://{row['path']}\n")) for row in csv.DictReader(file))
    download(
        f"{out}/urls.txt",
        output_folder=f"{out}/shards",
        output_format="webdataset",
        image_size=256,
        resize_mode="keep_ratio",
        encode_quality=95,
        processes_count=2,
        thread_count=2,
        number_sample_per_shard=-(-count // 2),
        compute_hash=None,
        extract_exif=False,
        disallowed_header_directives=[],
        enable_wandb=False,
    )
