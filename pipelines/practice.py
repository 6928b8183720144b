"""Lays the sample data out in the forms that the guides use: python practice.py FOLDER"""

import csv
import importlib.util
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from sample import SHAPES, draw

from beam_tfrec.records import wire
from beam_tfrec.records.files import RecordWriter

Rows = list[dict[str, str]]


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _write_table(path: Path, rows: Rows) -> None:
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def class_folders(folder: Path, rows: Rows) -> None:
    for row in rows:
        _copy(Path(row["path"]), folder / "photos" / row["label"] / Path(row["path"]).name)
    shutil.make_archive(str(folder / "photos"), "zip", folder / "photos")


def tables(folder: Path, rows: Rows) -> None:
    """As a competition publishes them: ids in one file, and their labels in another."""
    ids = [Path(row["path"]).stem for row in rows]
    pairs = list(zip(ids, rows, strict=True))
    _write_table(folder / "scans.csv", [{"id": it, "patient": row["thing"]} for it, row in pairs])
    _write_table(folder / "labels.csv", [{"id": it, "shape": row["label"]} for it, row in pairs])
    days = [f"2026-03-0{1 + number // 40}" for number in range(len(rows))]
    dated = [
        {"path": f"sample/images/{it}.png", "label": row["label"], "day": day}
        for (it, row), day in zip(pairs, days, strict=True)
    ]
    _write_table(folder / "yesterday.csv", dated[:80])
    _write_table(folder / "today.csv", dated)
    links = [{"url": f"http://127.0.0.1:8000/{it['path']}", "label": it["label"]} for it in dated]
    _write_table(folder / "urls.csv", links)


def parquet(folder: Path, rows: Rows) -> None:
    """As Hugging Face writes it."""
    names = list(SHAPES)
    images = [{"bytes": Path(it["path"]).read_bytes(), "path": None} for it in rows]
    table = pa.table(
        {
            "image": pa.array(images, pa.struct({"bytes": pa.binary(), "path": pa.string()})),
            "label": [names.index(it["label"]) for it in rows],
        }
    )
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    (folder / "hub/data").mkdir(parents=True, exist_ok=True)
    pq.write_table(table[:100], folder / "hub/data/train-00000-of-00001.parquet")
    pq.write_table(table[100:], folder / "hub/data/test-00000-of-00001.parquet")


def yolo(folder: Path, rows: Rows) -> None:
    for number, row in enumerate(rows):
        split, name = "val" if number % 5 == 0 else "train", Path(row["path"]).stem
        for kind in ("images", "labels"):
            (folder / "yolo" / kind / split).mkdir(parents=True, exist_ok=True)
        with Image.open(row["path"]) as image, Image.open(row["mask"]) as mask:
            image.save(folder / f"yolo/images/{split}/{name}.jpg")
            (left, top, right, bottom), (width, height) = mask.getbbox(), mask.size
        centre = f"{(left + right) / 2 / width} {(top + bottom) / 2 / height}"
        size = f"{(right - left) / width} {(bottom - top) / height}"
        line = f"{list(SHAPES).index(row['label'])} {centre} {size}\n"
        (folder / f"yolo/labels/{split}/{name}.txt").write_text(line)
    listed = f"train: images/train\nval: images/val\nnames: [{', '.join(SHAPES)}]\n"
    (folder / "yolo/data.yaml").write_text(listed)


def untidy(folder: Path, rows: Rows) -> None:
    """One training image is in the test set too, and another under a second label."""
    for number, row in enumerate(rows[:30]):
        split = "test" if number % 3 == 0 else "train"
        _copy(Path(row["path"]), folder / f"untidy/{split}/{row['label']}/{number}.png")
    _copy(Path(rows[1]["path"]), folder / f"untidy/test/{rows[1]['label']}/copy.png")
    other = next(name for name in SHAPES if name != rows[2]["label"])
    _copy(Path(rows[2]["path"]), folder / f"untidy/train/{other}/mislabelled.png")
    Image.new("RGB", (100, 100), "black").save(folder / f"untidy/train/{other}/lens-cap.png")


def image_pairs(folder: Path, rows: Rows) -> None:
    """Each image small and large, and a depth map in millimetres in which its shape is nearest."""
    for name in ("LR", "HR", "depth"):
        (folder / "pairs" / name).mkdir(parents=True, exist_ok=True)
    for number, row in enumerate(rows[:20]):
        with Image.open(row["path"]) as image, Image.open(row["mask"]) as mask:
            image.resize((48, 48)).save(folder / f"pairs/LR/{number}.png")
            image.resize((96, 96)).save(folder / f"pairs/HR/{number}.png")
            is_near = np.asarray(mask.resize((48, 48), Image.Resampling.NEAREST)) > 0
        depth = np.where(is_near, 800, 3000).astype(np.uint16)
        Image.fromarray(depth).save(folder / f"pairs/depth/{number}.png")


def videos(folder: Path, rows: Rows) -> None:
    """Three seconds of a shape that slides left or right. They need the video extra."""
    if not importlib.util.find_spec("av"):
        return
    import av

    lines = ["video,label,start,end"]
    for number, row in enumerate(rows[:8]):
        label, step = (("left", -2), ("right", 2))[number % 2]
        (folder / "videos" / label).mkdir(parents=True, exist_ok=True)
        with Image.open(row["path"]) as image:
            pixels = np.asarray(image.resize((96, 64)))
        with av.open(folder / f"videos/{label}/{number}.mp4", "w") as file:
            stream = file.add_stream("mpeg4", rate=10, width=96, height=64)
            for time in range(30):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(pixels, step * time, 1))))
            file.mux(stream.encode())
        lines += [f"videos/{label}/{number}.mp4,{label},{times}" for times in ("0,1.5", "2,")]
    (folder / "moments.csv").write_text("\n".join(lines) + "\n")


def old_records(folder: Path, rows: Rows) -> None:
    """From a script that took every image for RGB. One has alpha too."""
    with open(folder / "old.tfrecord", "wb") as file:
        writer = RecordWriter(file, "none")
        for number, row in enumerate(rows[:20]):
            with Image.open(row["path"]) as image:
                pixels = image.resize((64, 64)).convert("RGBA" if number == 11 else "RGB").tobytes()
            numbers = {"height": 64, "width": 64, "depth": 3}
            numbers["label"] = list(SHAPES).index(row["label"])
            features = [wire.ints(name, [value]) for name, value in numbers.items()]
            writer.write(wire.example([*wire.blobs("image_raw", [pixels]), *features]))


def lay_out(folder: Path) -> None:
    manifest = draw(folder / "sample")
    with open(manifest) as file:
        rows = [
            row | {name: str(manifest.parent / row[name]) for name in ("path", "mask")}
            for row in csv.DictReader(file)
        ]
    for form in (class_folders, tables, parquet, yolo, untidy, image_pairs, videos, old_records):
        form(folder, rows)


if __name__ == "__main__":
    lay_out(Path(sys.argv[1]))
