"""Draws the sample data that the demo and the examples use: python sample.py FOLDER"""

import csv
import json
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

SHAPES = {"circle": 48, "square": 4, "triangle": 3}
COLORS = ["#d1495b", "#00798c", "#edae49", "#30638e", "#66a182"]


def draw(folder: Path, count: int = 120) -> Path:
    """Writes images/, masks/, manifest.csv and coco.json, unless they are there already."""
    if (manifest := folder / "manifest.csv").exists():
        return manifest
    rng = random.Random(0)
    rows: list[dict[str, Any]] = []
    coco: dict[str, list[Any]] = {"images": [], "annotations": []}
    coco["categories"] = [{"id": i, "name": name} for i, name in enumerate(SHAPES, 1)]
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    thing = 0
    for index in range(count):
        # Neighbouring rows are often views of one thing.
        thing += rng.random() < 0.35
        category, label = thing % 3 + 1, list(SHAPES)[thing % 3]
        image, mask = _scene(rng, SHAPES[label], COLORS[thing % 5], category)
        row = {"path": f"images/{index:03}.png", "mask": f"masks/{index:03}.png"}
        image.save(folder / row["path"])
        mask.save(folder / row["mask"])
        rows.append(row | {"label": label, "thing": f"thing{thing}"})
        left, top, right, bottom = mask.getbbox()
        size = {"height": image.height, "width": image.width}
        coco["images"].append({"id": index, "file_name": row["path"], **size})
        box = [left, top, right - left, bottom - top]
        coco["annotations"].append(
            {"id": index, "image_id": index, "category_id": category, "bbox": box}
        )
    (folder / "coco.json").write_text(json.dumps(coco))
    with open(manifest, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return manifest


def _scene(rng: random.Random, sides: int, color: str, category: int) -> tuple[Any, Any]:
    width, height = rng.randint(96, 160), rng.randint(96, 160)
    radius = rng.randint(22, 42)
    circle = (rng.randint(radius, width - radius), rng.randint(radius, height - radius), radius)
    turn = rng.randrange(360)
    grain = np.random.default_rng(turn).integers(-9, 10, (height, width, 1))
    image = Image.fromarray((grain + [rng.randint(205, 240) for _ in "rgb"]).astype(np.uint8))
    mask = Image.new("L", image.size)
    ImageDraw.Draw(image).regular_polygon(circle, sides, turn, color)
    ImageDraw.Draw(mask).regular_polygon(circle, sides, turn, category)
    return image, mask


def work_folder() -> Path:
    """Where an example works: its argument, or demo/."""
    return Path(sys.argv[1] if len(sys.argv) > 1 else "demo")


if __name__ == "__main__":
    print(draw(work_folder()))
