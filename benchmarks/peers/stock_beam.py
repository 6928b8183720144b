"""The Beam pipeline that people write: stock_beam.py MANIFEST OUT [gzip]"""

import sys

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


def to_example(line: str) -> bytes:
    import cv2
    from tfrecord import example_pb2  # TensorFlow's messages, without its slow import

    cv2.setNumThreads(1)
    path, label = line.rsplit(",", 1)
    image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    example = example_pb2.Example()
    feature = example.features.feature
    feature["image_raw"].bytes_list.value.append(image.tobytes())
    names = ("height", "width", "depth", "label")
    for name, value in zip(names, (*image.shape, int(label)), strict=True):
        feature[name].int64_list.value.append(value)
    return example.SerializeToString()


if __name__ == "__main__":
    manifest, out, *gzip = sys.argv[1:]
    options = PipelineOptions([], direct_num_workers=2, direct_running_mode="multi_processing")
    with beam.Pipeline("FnApiRunner", options) as pipeline:
        _ = (
            pipeline
            | beam.io.ReadFromText(manifest, skip_header_lines=1)
            | beam.Reshuffle()
            | beam.Map(to_example)
            | beam.io.WriteToTFRecord(
                f"{out}/train", file_name_suffix=".tfrecord" + ".gz" * len(gzip)
            )
        )
