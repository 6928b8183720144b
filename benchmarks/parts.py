"""Tiles, clips and a model in the job."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import tifffile
from PIL import Image

import beam_tfrec
from benchmarks.bench import PEERS, Bench, judge, show
from benchmarks.inputs import draw_photo, files_of
from benchmarks.measure import Run, check_output, measure, python_of, times_as_long

_TILE, _OVERLAP = 512, 102
_SCENE_SIDE = 40_000
_VIDEOS, _VIDEO_SECONDS, _CLIP_SECONDS = 100, 10, 1


def _in_turn(bench: Bench, commands: dict[str, list[object]]) -> dict[str, Run]:
    """Each writes to a folder of its own name, which stays for comparing."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(bench.runs):
        for name, command in commands.items():
            shutil.rmtree(bench.out / name, ignore_errors=True)
            runs[name].append(measure([*command, bench.out / name]))
    return {name: show(name, found) for name, found in runs.items()}


def _aerial_set(folder: Path, count: int, width: int = 2000, height: int = 1500) -> Path:
    if (path := folder / "coco.json").exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    random, images, objects = np.random.default_rng(0), [], []
    for number in range(count):
        data = draw_photo(number % 20, (width, height), 90) if number < 20 else None
        (folder / f"{number}.jpg").write_bytes(data or (folder / f"{number % 20}.jpg").read_bytes())
        across, down = Image.open(folder / f"{number}.jpg").size
        images.append({"id": number, "file_name": f"{number}.jpg", "width": across, "height": down})
        for _ in range(40):
            box = [
                *random.integers(0, (across - 150, down - 150)).tolist(),
                *random.integers(10, 150, 2).tolist(),
            ]
            objects.append(
                {
                    "id": len(objects),
                    "image_id": number,
                    "category_id": 1,
                    "bbox": box,
                    "area": box[2] * box[3],
                    "segmentation": [],
                    "iscrowd": 0,
                }
            )
    categories = [{"id": 1, "name": "car", "supercategory": "car"}]
    path.write_text(
        json.dumps({"images": images, "annotations": objects, "categories": categories})
    )
    return path


def tiles(bench: Bench) -> None:
    """50 JPEGs of 2,000 x 1,500 with 40 boxes each, to tiles of 512, with each tool's defaults"""
    _against_sahi(bench, _aerial_set(bench.folder / "aerial-50", 50), [], [])


def jpeg_tiles(bench: Bench) -> None:
    """200 such images, to JPEG tiles of quality 75"""
    coco = _aerial_set(bench.folder / "aerial", 200)
    _against_sahi(bench, coco, ["--image-encoding=jpeg", "--quality=75"], [".jpg"])


def _against_sahi(bench: Bench, coco: Path, flags: list[str], extension: list[str]) -> None:
    flags = [f"--tile={_TILE}", f"--tile-overlap={_OVERLAP}", *flags]
    sahi = [python_of("sahi", bench.folder), PEERS / "sahi_slices.py", coco, *extension]
    runs = _in_turn(bench, {"ours": bench.tool("build", coco, *flags, "--output"), "SAHI": sahi})
    ours, theirs = _our_boxes(bench.out / "ours"), _sahis_boxes(bench.out / "SAHI")
    if ours != theirs:
        differing = sorted(it for it in {*ours, *theirs} if ours.get(it) != theirs.get(it))
        raise SystemExit(f"{len(differing)} tiles differ from SAHI's, such as {differing[0]}.")
    print(f"  both have the same {len(ours):,} tiles and {sum(map(len, ours.values())):,} boxes")
    judge("times as fast as SAHI", times_as_long(runs["SAHI"], runs["ours"]), at_least=3)


Boxes = dict[tuple[str, int, int], list[list[int]]]
"""By an image's stem and a tile's corner: left, top, width and height."""


def _our_boxes(folder: Path) -> Boxes:
    found = {}
    for record in beam_tfrec.open_dataset(folder).split("train"):
        corners = np.rint(record["boxes"][:, [1, 0, 3, 2]] * _TILE).astype(int)
        corners[:, 2:] -= corners[:, :2]
        stem = Path(record["source_key"]).stem
        found[stem, int(record["tile/y"]), int(record["tile/x"])] = sorted(corners.tolist())
    return found


def _sahis_boxes(folder: Path) -> Boxes:
    coco, places = json.loads((folder / "sliced_coco.json").read_text()), {}
    for image in coco["images"]:
        stem, *_, left, top, _, _ = Path(image["file_name"]).stem.split("_")
        places[image["id"]] = stem, int(top), int(left)
    found: Boxes = {place: [] for place in places.values()}
    for it in coco["annotations"]:
        found[places[it["image_id"]]].append(list(map(round, it["bbox"])))
    return {place: sorted(boxes) for place, boxes in found.items()}


def scene(bench: Bench) -> None:
    """One tiled TIFF of 40,000 x 40,000, to JPEG tiles of 512. One run."""
    if not (path := bench.folder / "scene/scene.tif").exists():
        path.parent.mkdir(exist_ok=True)
        from skimage import data

        def chunks() -> Iterator[np.ndarray]:
            photo = data.astronaut()
            for number in range((-(-_SCENE_SIDE // 512)) ** 2):
                yield np.roll(photo, number, axis=1)

        shape, unfinished = (_SCENE_SIDE, _SCENE_SIDE, 3), path.with_suffix(".part")
        saving = {"tile": (512, 512), "compression": "jpeg", "photometric": "rgb", "bigtiff": True}
        tifffile.imwrite(unfinished, chunks(), shape=shape, dtype="uint8", **saving)
        unfinished.rename(path)
    shutil.rmtree(bench.out, ignore_errors=True)
    flags = (f"--tile={_TILE}", "--image-encoding=jpeg", "--output", bench.out)
    run = show("ours", [measure(bench.tool("build", path.parent, *flags))])
    check_output(bench.out, (-(-_SCENE_SIDE // _TILE)) ** 2)
    judge("MB in one process", run.largest_mb, at_most=500)


def _videos(folder: Path) -> Path:
    """As UCF101's: 320 x 240 at 25 frames a second. The table has a row for each second."""
    if (table := folder / "clips.csv").exists():
        return table
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["path,label,start,end"]
    for number in range(_VIDEOS):
        (still := folder / "still.jpg").write_bytes(draw_photo(number, (800, 800)))
        moving = "crop=320:240:n:n/2,noise=alls=6:allf=t"
        source = ["-loop", "1", "-i", still, "-t", str(_VIDEO_SECONDS), "-vf", moving]
        saving = [
            "-pix_fmt",
            "yuv420p",
            "-preset",
            "veryfast",
            "-g",
            "12",
            folder / f"{number}.mp4",
        ]
        subprocess.run(
            [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *source, *saving], check=True
        )
        starts = range(0, _VIDEO_SECONDS, _CLIP_SECONDS)
        lines += [f"{number}.mp4,{number % 10},{it},{it + _CLIP_SECONDS}" for it in starts]
    table.write_text("\n".join(lines) + "\n")
    return table


def clips(bench: Bench) -> None:
    """1,000 clips of 16 JPEG frames from 100 videos, against FFmpeg run for each clip."""
    table = _videos(bench.folder / "videos")
    flags = ("--clip-frames=16", "--clips=first", "--schema=model-garden", "--output")
    peer = [
        python_of("ours", bench.folder),
        PEERS / "ffmpeg_clips.py",
        imageio_ffmpeg.get_ffmpeg_exe(),
        table,
    ]
    commands = {"FFmpeg": [*peer, 1], "FFmpeg, two at once": [*peer, 2]}
    runs = _in_turn(bench, {"ours": bench.tool("build", table, *flags), **commands})
    for name in runs:
        check_output(bench.out / name, _VIDEOS * _VIDEO_SECONDS // _CLIP_SECONDS)
    judge("times as fast as FFmpeg", times_as_long(runs["FFmpeg"], runs["ours"]), at_least=2)
    print(
        f"  -> and as two at once: {times_as_long(runs['FFmpeg, two at once'], runs['ours']):.2f}"
    )


def model(bench: Bench) -> None:
    """2,000 photos through ResNet-18, against decoding them and calling it in one process."""
    python, photos = Path(python_of("torch", bench.folder)), bench.inputs.photos(2_020)
    files, table = files_of(photos), bench.out.with_name("photos.csv")
    table.write_text("\n".join(["path", *map(str, files[:2_000])]))
    flags = ["--resize=crop:224x224", f"--batch-transform={PEERS / 'resnet.py'}:embed", "--output"]
    build = [python.with_name("beam-tfrec"), "build", table, "--json", "--code-version=1", *flags]
    runs = _in_turn(
        bench, {"ours": build, "the model and decoding": [python, PEERS / "resnet.py", table]}
    )
    judge(
        "times as long", times_as_long(runs["ours"], runs["the model and decoding"]), at_most=1.15
    )
    table.write_text("\n".join(["path", *map(str, files)]))
    night = measure([*build, bench.out / "ours"])
    rows = json.loads(night.stdout)["decoded"]
    print(
        f"  a night that adds 20 has {rows} new rows, and checks 32 old, in {night.seconds:.1f} s"
    )
