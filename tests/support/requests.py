"""A person asks to be erased from a dataset, which may be on a disk or in a bucket."""

import gzip

from beam_tfrec import erase, find, open_dataset, pin, storage, versions
from beam_tfrec.dataset.upkeep.prune import prune
from tests.support.data import build, noise, put, validate

DEALT = {"splits": "train=0.5,test=0.5", "stratify": True}


def people(folder):
    put(folder / "in/cat/alice.png", noise(0, 16, 16))
    for number in range(1, 8):
        put(folder / f"in/{('dog', 'cat')[number % 2]}/{number}.png", noise(number, 16, 16))
    return folder / "in"


def places(out):
    dataset = open_dataset(out)
    return {
        record["key"]: (split, int(record["label"]))
        for split in dataset.splits
        for record in dataset.split(split)
    }


def traces(out):
    """The files that hold her name, or eight of her pixels."""
    found = []
    for path in storage.walk(out):
        data = storage.read(path)
        data = gzip.decompress(data) if data[:3] == b"\x1f\x8b\x08" else data
        if b"alice" in data or noise(0, 16, 16)[0, :8].tobytes() in data:
            found.append(path)
    return found


def ask_to_be_forgotten(tmp_path, out, **options):
    folder, keys = people(tmp_path), put(tmp_path / "keys.txt", "cat/alice.png")
    options = DEALT | options
    (folder / "cat/alice.png").rename(tmp_path / "alice.png")
    build(folder, out, **options)
    pin(out, 1)
    (tmp_path / "alice.png").rename(folder / "cat/alice.png")
    build(folder, out, **options)
    others = {key: place for key, place in places(out).items() if "alice" not in key}
    build(folder, out, exclude=keys, **options)
    assert {match.version for match in find(out, keys=keys).matches} == {"v000002"}
    assert traces(out)
    report = erase(out, keys=keys)
    assert (report.removed, report.kept) == (["v000002"], ["v000001", "v000003"])
    assert traces(out) == [] and find(out, keys=keys).not_found == ["cat/alice.png"]
    assert erase(out, keys=keys).removed == []
    put(folder / "dog/new.png", noise(9, 16, 16))
    assert build(folder, out, **options).skip_reasons == {"erased": 1}
    assert traces(out) == [] and others.items() < places(out).items()
    prune(out, 1)
    assert [version.version for version in versions(out)] == ["v000001", "v000004"]
    assert validate(out).ok
    assert find(out, "dog/new.png", output=tmp_path / "sent").written
