"""The same work, by us and by other tools."""

from pathlib import Path

from benchmarks.bench import RESIZED, Bench, Contender, judge, show
from benchmarks.measure import check_output, measure, python_of, times_as_long

_BILINEAR = "--resize-filter=bilinear"
_SQUARE = ("--resize=stretch:256x256", "--image-encoding=jpeg", "--quality=75", _BILINEAR)


def _against(
    bench: Bench,
    ours: Contender,
    name: str,
    peer: Contender,
    target: float,
    floor: Contender | None = None,
) -> None:
    """A floor does only the work that no tool can avoid."""
    found = bench.race({"beam_tfrec": ours, name: peer} | ({"floor": floor} if floor else {}))
    judge(f"times as fast as {name}", times_as_long(found[name], found["beam_tfrec"]), target)
    if floor:
        print(f"  -> the floor would be: {times_as_long(found[name], found['floor']):.2f}")
    judge("MB in one process", found["beam_tfrec"].largest_mb, at_most=400)


def raw(bench: Bench) -> None:
    """5,000 photos to raw. Stock Beam neither waits for the disk nor reads back"""
    photos = bench.inputs.photos(5_000)
    peer = bench.peer("beam", "stock_beam.py", photos)
    floor = bench.peer("script", "tuned_script.py", photos)
    _against(bench, bench.ours(photos), "stock Beam", peer, 1.3, floor)


def tiny(bench: Bench) -> None:
    """100,000 PNGs of 32 x 32 to raw"""
    pngs = bench.inputs.tiny(100_000)
    peer = bench.peer("tensorflow", "opencv_loop.py", pngs)
    _against(bench, bench.ours(pngs), "OpenCV loop", peer, 1.3, bench.codecs_alone(pngs, "png"))


def resize(bench: Bench) -> None:
    """5,000 photos to shorter:256 JPEG, quality 95, by area"""
    photos = bench.inputs.photos(5_000)
    ours, peer = bench.ours(photos, *RESIZED), _img2dataset(bench, photos)
    _against(bench, ours, "img2dataset", peer, 1.7, bench.codecs_alone(photos, "area"))


def bilinear(bench: Bench) -> None:
    """The same, with --resize-filter bilinear"""
    photos = bench.inputs.photos(5_000)
    ours, peer = bench.ours(photos, *RESIZED, _BILINEAR), _img2dataset(bench, photos)
    _against(bench, ours, "img2dataset", peer, 2.2, bench.codecs_alone(photos, "bilinear"))


def large(bench: Bench) -> None:
    """200 photos of 12 megapixels to shorter:256 JPEG, quality 95, by area"""
    photos = bench.inputs.large_photos(200)
    _against(bench, bench.ours(photos, *RESIZED), "img2dataset", _img2dataset(bench, photos), 1.8)


def _img2dataset(bench: Bench, photos: Path) -> Contender:
    return bench.peer("img2dataset", "img2dataset_local.py", photos)


def daft(bench: Bench) -> None:
    """5,000 photos to 256 x 256 JPEG, quality 75, bilinear"""
    photos = bench.inputs.photos(5_000)
    peer = bench.peer("daft", "daft_frame.py", photos)
    _against(
        bench, bench.ours(photos, *_SQUARE), "Daft", peer, 1.3, bench.codecs_alone(photos, "square")
    )


def original(bench: Bench) -> None:
    """5,000 photos, original bytes. TFDS does not look for damage in them"""
    photos = bench.inputs.photos(5_000)
    ours = bench.ours(photos, "--image-encoding=original")
    peer = bench.peer("tensorflow", "tfds_builder.py", photos)
    _against(bench, ours, "TFDS", peer, 1.3, bench.codecs_alone(photos, "check"))


def floor(bench: Bench) -> None:
    """50,000 photos, as a share of the speed of the codecs alone, which write nothing"""
    photos = bench.inputs.keyed(bench.inputs.photos(5_000), 50_000)
    for work, flags in {
        "area": RESIZED,
        "bilinear": (*RESIZED, _BILINEAR),
        "check": ("--image-encoding=original",),
    }.items():
        found = bench.race(
            {
                "beam_tfrec": bench.ours(photos, *flags),
                f"floor: {work}": bench.codecs_alone(photos, work),
            }
        )
        judge("share of the floor's speed", times_as_long(*reversed(found.values())), 0.9)


def gzip(bench: Bench) -> None:
    """5,000 photos to raw, gzip"""
    photos = bench.inputs.photos(5_000)
    peer = bench.peer("beam", "stock_beam.py", photos, "gzip")
    _against(bench, bench.ours(photos, "--compression=gzip"), "stock Beam", peer, 3)
    judge("times its size", bench.sizes["beam_tfrec"] / bench.sizes["stock Beam"], at_most=1.1)


def release(bench: Bench) -> None:
    """The work of the cases against peers, by this code and by the last release of 1.0.0"""
    photos, tool = bench.inputs.photos(5_000), Path(python_of("released", bench.folder))
    for name, (manifest, *flags) in {
        "tiny": [bench.inputs.tiny(100_000)],
        "raw": [photos],
        "original": [photos, "--image-encoding=original"],
        "resize": [photos, *RESIZED],
        "bilinear": [photos, *RESIZED, _BILINEAR],
        "daft": [photos, *_SQUARE],
        "large": [bench.inputs.large_photos(200), *RESIZED],
        "gzip": [photos, "--compression=gzip"],
    }.items():
        ours = bench.ours(manifest, *flags)
        released = ours._replace(command=[tool.with_name("beam-tfrec"), *ours.command[1:]])
        found = bench.race({f"{name}: this code": ours, f"{name}: released": released})
        judge(
            "times as long", times_as_long(*found.values()), at_most=1 if name == "tiny" else 1.05
        )


def validate(bench: Bench) -> None:
    """Validating 5,000 raw photos again"""
    bench.once(bench.ours(bench.inputs.photos(5_000)))
    checked = show(
        "validate", [measure(bench.tool("validate", bench.out)) for _ in range(bench.runs)]
    )
    print(f"  -> GB/s: {check_output(bench.out, 5_000) / 1e9 / checked.seconds:.2f}")
