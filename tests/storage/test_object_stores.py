import hashlib
import itertools
import random
import re
import threading
from collections import Counter
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
import tifffile

from beam_tfrec import RunError, events, open_dataset, parallel, storage
from beam_tfrec.dataset.upkeep.lock import LauncherProcess, Lock
from beam_tfrec.dataset.upkeep.prune import prune
from beam_tfrec.inspection.version_stats import survey
from beam_tfrec.storage import retry
from beam_tfrec.storage.clients import store_of
from beam_tfrec.storage.objects import PART_BYTES
from tests.support.data import Photos, build, digests, noise, records, stored_digests, validate
from tests.support.parts import Sources
from tests.support.requests import ask_to_be_forgotten


def upload(photos, store):
    for path in [photos.manifest, *(photos.folder / row["path"] for row in photos.rows)]:
        storage.write(f"{store.root}/{path.relative_to(photos.folder)}", path.read_bytes())
    store.reset()
    return f"{store.root}/manifest.csv"


def test_a_record_is_found_pinned_and_erased(store, tmp_path):
    ask_to_be_forgotten(tmp_path, f"{store.root}/out")


def test_the_whole_life_of_a_dataset(photos, store, tmp_path):
    out = f"{store.root}/out"
    assert build(upload(photos, store), out, num_shards=2).decoded == 12
    assert build(f"{store.root}/man*.csv", out, num_shards=2).status == "unchanged"
    photos.redraw("images/000.jpg")
    storage.write(f"{store.root}/images/000.jpg", (photos.folder / "images/000.jpg").read_bytes())
    storage.delete(f"{store.root}/images/{photos.rows.pop()['path'][7:]}")
    storage.write(
        f"{store.root}/manifest.csv", photos.manifest.read_bytes() + b"images/gone.png,cat\n"
    )
    report = build(f"{store.root}/manifest.csv", out, num_shards=1, max_rejects=1)
    assert (report.decoded, report.reused, report.reject_reasons) == (1, 10, {"missing": 1})
    build(photos.manifest, tmp_path / "local", num_shards=1)
    assert stored_digests(out) == digests(tmp_path / "local")
    assert prune(out, 1).removed == ["v000001"]
    assert validate(out, compare_sources=3).ok
    assert open_dataset(out).split("train").lookup("images/003.png")["label_text"] == "dog"
    assert survey([out]).splits["train"].sampled == 11


@pytest.mark.parametrize("kind", ["tiles", "clips"])
def test_parts_are_cut_from_a_bucket_and_staged_in_one(store, tmp_path, kind):
    sources, out = Sources(tmp_path / "in", kind), f"{store.root}/out"
    options = sources.options | {"splits": "train=1"}
    assert build(upload(sources, store), out, **options).records == 12
    sources.add()
    for path in (sources.manifest, sources.folder / sources.rows[-1]["path"]):
        storage.write(f"{store.root}/{path.name}", path.read_bytes())
    night = build(f"{store.root}/manifest.csv", out, **options)
    assert (night.decoded, night.reused) == (1, 6)
    build(sources.manifest, tmp_path / "local", **options)
    assert stored_digests(out) == digests(tmp_path / "local")


def test_a_scene_in_a_bucket_is_read_by_ranges(store, tmp_path):
    pixels, path = noise(0, 256, 256), tmp_path / "in/scene.tif"
    path.parent.mkdir()
    tifffile.imwrite(path, pixels, tile=(64, 64), compression="zlib")
    storage.write(f"{store.root}/in/scene.tif", path.read_bytes())
    storage.write(f"{store.root}/in/m.csv", b"path\nscene.tif\n")
    build(f"{store.root}/in/m.csv", tmp_path / "out", tile="128x128", max_pixels=20_000)
    assert (records(tmp_path / "out")["scene.tif#y128_x0"]["image"] == pixels[128:, :128]).all()


def test_one_request_for_each_image(tmp_path, store):
    manifest = upload(Photos(tmp_path / "photos", 20), store)
    build(manifest, tmp_path / "out", num_shards=2, image_encoding="png")
    is_emulated_gcs = store.root.startswith("gs")
    # The GCS emulator omits the generation from its answers, which costs a look-up there.
    requests = [
        unquote(path) for _, path in store.requests if not is_emulated_gcs or "alt=media" in path
    ]
    assert list(Counter(path for path in requests if "/images/" in path).values()) == [1] * 20


@pytest.mark.parametrize("fault", [429, 503, "drop"])
def test_passing_faults_are_retried_and_never_rejects(photos, store, tmp_path, fault):
    manifest, seen = upload(photos, store), Counter()

    def every_other(method, path):
        seen[method, path] += 1
        return fault if seen[method, path] % 2 and (fault != "drop" or method == "GET") else None

    store.fault = every_other
    assert build(manifest, f"{store.root}/out", max_rejects="100%").written == 12
    store.reset()
    build(photos.manifest, tmp_path / "local")
    assert stored_digests(f"{store.root}/out") == digests(tmp_path / "local")


@pytest.mark.parametrize(
    ("status", "attempts"), [(500, 7), (403, 1), (429, retry.THROTTLED_ATTEMPTS)]
)
def test_lasting_faults_fail_the_build(photos, store, out, status, attempts):
    manifest = upload(photos, store)
    store.fault = lambda _, path: status if "003.png" in path else None
    with pytest.raises(RunError, match=r"Could not read .*003.png"):
        build(manifest, out, max_rejects="100%")
    # Once other reads have run ahead, obstore has a try of its own, beside our attempts.
    agents = [it.headers["User-Agent"] for it in store.details if "003.png" in it.path]
    assert sum(not agent.startswith("ob") for agent in agents) == attempts


def test_throttling_is_ridden_out_for_minutes_and_announced(store, monkeypatch):
    storage.write(f"{store.root}/a", b"worth the wait")
    monkeypatch.setattr(retry, "FIRST_BACKOFF_SECONDS", 0.25)
    slept, heard = [], []
    monkeypatch.setattr(retry, "time", SimpleNamespace(sleep=slept.append))
    store.fault = lambda *_: 503 if sum(slept) < 180 else None
    with events.listening(heard.append):
        assert storage.read(f"{store.root}/a") == b"worth the wait"
    assert sum(slept) >= 180
    assert max(slept) <= 32
    assert heard == [events.Throttled(seconds) for seconds in slept]


@pytest.mark.parametrize("fault", [500, 429])
def test_a_part_that_fails_is_sent_again_alone(store, fault):
    if store.server == "gcs":
        pytest.skip("This emulator keeps only the last part of an upload in parts.")
    data, turns = random.Random(0).randbytes(2 * PART_BYTES + (2 << 20)), itertools.count()

    def last_part_thrice(method, path):
        is_last = any(it.size == 2 << 20 and it.path == path for it in store.details[-4:])
        return fault if is_last and next(turns) < 3 else None

    store.fault = last_part_thrice
    storage.write(f"{store.root}/a", data)
    sizes = Counter(it.size for it in store.details if it.size > 1 << 20)
    assert sizes == {PART_BYTES: 2, 2 << 20: 4}
    assert storage.read(f"{store.root}/a") == data


@pytest.mark.stores
@pytest.mark.parametrize("store", ["minio", "fake_gcs", "azurite"], indirect=True)
def test_an_upload_may_take_much_longer_than_the_time_out(store, monkeypatch):
    module = {"minio": "s3", "fake_gcs": "gcs", "azurite": "azure"}[store.server]
    monkeypatch.setattr(f"beam_tfrec.storage.{module}.TIMEOUT_SECONDS", 4)
    store.uplink_bytes_per_second = PART_BYTES / 5
    storage.write(f"{store.root}/a", bytes(PART_BYTES + 1))
    assert storage.stat(f"{store.root}/a").size == PART_BYTES + 1


def test_a_time_out_is_retried(s3_server, monkeypatch):
    from beam_tfrec.storage import s3

    storage.write("s3://bucket/slow", b"late")
    monkeypatch.setattr(s3, "TIMEOUT_SECONDS", 0.5)
    storage.configure({"s3_endpoint_url": s3_server.url})
    turns, answered = itertools.count(), threading.Event()
    s3_server.fault = lambda *_: answered.wait(30) and None if next(turns) == 0 else None
    try:
        assert storage.read("s3://bucket/slow") == b"late"
        assert next(turns) >= 2
    finally:
        answered.set()
        s3_server.reset()
        storage.configure({})


def test_a_failed_upload_leaves_no_object(store):
    with pytest.raises(ZeroDivisionError), storage.create(f"{store.root}/a") as file:
        file.write(b"half")
        file.write(1 / 0)
    store.fault = lambda method, path: (
        500 if method == "PUT" and "partNumber=1" not in path else None
    )
    with pytest.raises(RunError, match=f"Could not write {store.root}/b"):
        storage.write(f"{store.root}/b", bytes(9 << 20))
    assert len(store.requests) < 20
    store.reset()
    assert storage.children(store.root) == []


def test_empty_and_large_objects(store):
    for size in (0, 9 << 20):
        data = bytes(range(256)) * (size // 256)
        storage.write(f"{store.root}/[{size}]", data)
        storage.clone(f"{store.root}/[{size}]", f"{store.root}/copy")
        with storage.open_read(f"{store.root}/copy") as file:
            assert b"".join(iter(lambda: file.read(1 << 20), b"")) == data


def test_listings_longer_than_a_page_are_complete(store):
    names = [f"{store.root}/{number:04}" for number in range(1003)]
    list(parallel.map_ahead(lambda name: storage.write(name, b"x"), names, 4))
    assert list(storage.walk(store.root)) == names
    assert len(storage.stats_in(store.root)) == 1003


ODD_NAMES = ["a b+c", "100%", "%41", "é", "q?x=1#y", "[1]*", "a&b;c", "~$@!'", "dot."]


def test_listings_look_ups_and_reads_agree_on_size_and_stamp(store):
    for name in [*ODD_NAMES, "below/other"]:
        storage.write(f"{store.root}/{name}", name.encode())
    store.reset()
    listed = storage.stats_in(store.root)
    # A real bucket has no proxy that counts.
    assert store.server == "cloud" or len(store.requests) == 1
    assert listed.keys() == set(ODD_NAMES)
    for name, found in listed.items():
        assert storage.stat(f"{store.root}/{name}") == found
        assert storage.read_stamped(f"{store.root}/{name}") == (name.encode(), found.stamp)
        assert found.size == len(name.encode())
    assert storage.stats_in(f"{store.root}/nothing") == {}


def test_stamps_are_the_strings_that_datasets_already_hold(store):
    storage.write(path := f"{store.root}/a", b"abc")
    stamp = storage.stat(path).stamp
    if store.root.startswith("s3"):
        assert stamp == f'"{hashlib.md5(b"abc").hexdigest()}"'
    else:
        assert re.fullmatch(r"\d+" if store.root.startswith("gs") else r'"0x[0-9A-F]+"', stamp)


def test_what_is_missing_too_large_or_past_the_end(store):
    storage.write(path := f"{store.root}/a", b"abcdef")
    assert storage.stat(f"{path}/b") is None
    for read in (storage.read, lambda it: storage.read_range(it, 0, 1)):
        with pytest.raises(FileNotFoundError):
            read(f"{path}b")
    with pytest.raises(FileNotFoundError):
        storage.clone(f"{path}b", f"{path}c")
    with pytest.raises(storage.TooLarge) as large:
        storage.read_stamped(path, 5)
    assert large.value.stat == storage.stat(path)
    assert storage.read_range(path, 4, 10) == b"ef"
    storage.delete(f"{path}b")


def test_keys_with_a_doubled_slash_are_found(store):
    if store.server == "minio":
        pytest.skip("MinIO refuses such keys.")
    names = [f"{store.root}/cat/{name}" for name in ("//a.png", "/b.png", "/c/d.png", "e.png")]
    for name in names:
        storage.write(name, name.encode())
    assert list(storage.walk(store.root)) == names
    assert [storage.read(name).decode() for name in names] == names


def test_the_lock_and_conditional_writes(store):
    Lock.take(store.root, LauncherProcess.here())
    with pytest.raises(RunError, match="Another build"):
        Lock.take(store.root, LauncherProcess.here())
    path = f"{store.root}/pointer"
    assert storage.swap(path, None, b"1")
    stamp = storage.stat(path).stamp
    assert storage.swap(path, stamp, b"2")
    if store.server != "gcs":
        assert not storage.swap(path, stamp, b"3")
        assert not storage.swap(path, None, b"3")
    else:
        # The emulator ignores conditions, so all that can be seen is that they are sent.
        sent = " ".join(path for _, path in store.requests)
        assert "ifGenerationMatch=0" in sent
        assert f"ifGenerationMatch={stamp}" in sent


@pytest.mark.parametrize(("weight", "most_ahead"), [(parallel.AHEAD_BYTES // 3 - 1, 3), (1, 16)])
def test_working_ahead_is_in_order_and_bounded_in_bytes(weight, most_ahead):
    taken = []
    inputs = (taken.append(number) or number for number in range(100))
    results = parallel.map_ahead(lambda number: number, inputs, 8, lambda _: weight)
    ahead = [(number, len(taken) - number) for number in results]
    assert [number for number, _ in ahead] == list(range(100))
    assert max(count for _, count in ahead) == most_ahead


def ask_for_pages_of_two(store, monkeypatch):
    from azure.storage.blob import ContainerClient

    client = store_of(store.root)
    kind, method, size = {
        "s3": lambda: (client.client, "list_objects_v2", "MaxKeys"),
        "gs": lambda: (client.client, "list_blobs", "page_size"),
        "az": lambda: (ContainerClient, "walk_blobs", "results_per_page"),
    }[store.root[:2]]()
    ask = getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda *given, **named: ask(*given, **named, **{size: 2}))


def test_a_listing_goes_on_from_the_page_that_failed(store, monkeypatch):
    """Every other request fails, so no listing of several pages could get through in one go."""
    monkeypatch.setattr(retry, "FIRST_BACKOFF_SECONDS", 0.001)
    names = [f"{number}.png" for number in range(9)]
    for name in [*names, "z/inner"]:
        storage.write(f"{store.root}/{name}", b"x")
    store.reset()
    ask_for_pages_of_two(store, monkeypatch)
    store.fault = lambda method, path: 500 if len(store.requests) % 2 else None
    assert [it.name for it in storage.children(store.root)] == [*names, "z"]
    # The emulator for GCS gives all in one page.
    assert len(store.requests) >= (2 if store.server == "gcs" else 10)
