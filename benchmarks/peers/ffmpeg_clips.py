"""Runs FFmpeg for each clip, and writes its JPEG frames as a SequenceExample."""

import csv
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from beam_tfrec.records import wire
from beam_tfrec.records.files import RecordWriter

ffmpeg, table, at_once, out = sys.argv[1:]


def example(row):
    source = ["-ss", row["start"], "-i", Path(table).with_name(row["path"]), "-frames:v", "16"]
    command = [ffmpeg, "-v", "error", *source, "-q:v", "2", "-f", "image2pipe", "-"]
    data = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout
    frames = [b"\xff\xd8" + it for it in data.split(b"\xff\xd8")[1:]]
    assert len(frames) == 16
    label = wire.ints("clip/label/index", [int(row["label"])])
    return wire.example([*wire.steps("image/encoded", frames), label])


Path(out).mkdir(parents=True)
with open(table) as rows, open(Path(out, "clips.tfrecord"), "wb") as file:
    writer = RecordWriter(file, "none")
    for pieces in ThreadPoolExecutor(int(at_once)).map(example, csv.DictReader(rows)):
        writer.write(pieces)
