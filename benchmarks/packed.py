"""Building from archives, Parquet and URLs. BEAM_TFREC_BENCH_PHOTOS sizes them (default: 5,000)."""

import asyncio
import multiprocessing
import os
import socket
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.bench import RESIZED, Bench, Contender, judge
from benchmarks.inputs import files_of
from benchmarks.measure import times_as_long

PHOTOS = int(os.environ.get("BEAM_TFREC_BENCH_PHOTOS", 5_000))
_DELAY_SECONDS = 0.05
_ORIGINAL = "--image-encoding=original"


def _packed(manifest: Path, suffix: str) -> Path:
    """The manifest's files, in a folder for each class, or as Hugging Face writes them."""
    path = manifest.with_suffix(suffix)
    named = {f"{file.parent.name}/{file.name}": file for file in files_of(manifest)}
    if path.exists():
        return path
    partial = path.with_name(f"partial{suffix}")
    if suffix.endswith(".zip"):
        method = zipfile.ZIP_DEFLATED if "deflated" in suffix else zipfile.ZIP_STORED
        with zipfile.ZipFile(partial, "w", method) as archive:
            for name, file in named.items():
                archive.write(file, name)
    elif suffix == ".parquet":
        _write_parquet(list(named.values()), partial)
    else:
        how = {"mode": "w:gz", "compresslevel": 1} if suffix == ".tgz" else {"mode": "w"}
        with tarfile.open(partial, **how) as archive:
            for name, file in named.items():
                archive.add(file, name)
    return partial.rename(path)


def _write_parquet(files: list[Path], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    image = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    schema = pa.schema({"image": image, "label": pa.int64()})
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, len(files), 100):
            rows = [
                {"image": {"bytes": it.read_bytes(), "path": it.name}, "label": int(it.parent.name)}
                for it in files[start : start + 100]
            ]
            writer.write_table(pa.Table.from_pylist(rows, schema))


def _from(bench: Bench, source: Path, manifest: Path, *flags: str) -> Contender:
    with open(source, "rb") as file:
        while file.read(1 << 24):
            pass
    return bench.ours(source, *flags)._replace(manifest=manifest)


def packed(bench: Bench) -> None:
    """Photos to their original bytes and to 256-pixel JPEG: from files, zip, tar and Parquet"""
    photos = bench.inputs.photos(PHOTOS)
    targets = {".zip": 1.1, ".deflated.zip": 1.1, ".tar": 1.1, ".parquet": 1.3, ".tgz": None}
    for flags in ((_ORIGINAL,), RESIZED):
        print(" ", *flags)
        sources = {"files": photos.with_suffix("")}
        contenders = {"files": bench.ours(sources["files"], *flags)._replace(manifest=photos)}
        contenders |= {it: _from(bench, _packed(photos, it), photos, *flags) for it in targets}
        found = bench.race(contenders)
        for suffix, target in targets.items():
            if target:
                ratio = times_as_long(found[suffix], found["files"])
                judge(f"{suffix}, times the time from files", ratio, at_most=target)


def packed_memory(bench: Bench) -> None:
    """Archives and Parquet of ten times the size"""
    for suffix in (".zip", ".tar", ".tgz", ".parquet"):
        sized = {}
        for count in (2 * PHOTOS // 5, 4 * PHOTOS):
            photos = bench.inputs.photos(count)
            sized[f"{count:,} in {suffix}"] = _from(
                bench, _packed(photos, suffix), photos, _ORIGINAL
            )
        small, large = bench.race(sized).values()
        judge("times the memory", large.total_mb / small.total_mb, at_most=1.2)


def urls(bench: Bench) -> None:
    """Photos from a loopback server with 50 ms of delay, to shorter:256 JPEG"""
    photos = bench.inputs.photos(PHOTOS)
    files, listed = files_of(photos), bench.folder / "urls.csv"
    with _slow_site(files) as site:
        listed.write_text("url\n" + "".join(f"{site}/{i}.jpg\n" for i in range(len(files))))
        contenders = {
            "beam_tfrec": bench.ours(listed, *RESIZED, "--allow-private-urls"),
            "img2dataset": bench.peer("img2dataset", "img2dataset_urls.py", listed),
        }
        found = bench.race({name: it._replace(manifest=photos) for name, it in contenders.items()})
    judge("times as fast", times_as_long(found["img2dataset"], found["beam_tfrec"]), 1.7)


@contextmanager
def _slow_site(files: list[Path]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        server = multiprocessing.get_context("fork").Process(target=_serve, args=(listener, files))
        server.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.kill()


def _serve(listener: socket.socket, files: list[Path]) -> None:
    from aiohttp import web

    async def answer(request: web.Request) -> web.Response:
        await asyncio.sleep(_DELAY_SECONDS)
        body = files[int(request.match_info["number"])].read_bytes()
        return web.Response(body=body, content_type="image/jpeg")

    application = web.Application()
    application.router.add_get("/{number}.jpg", answer)
    web.run_app(application, sock=listener, backlog=4096, print=None, access_log=None)
