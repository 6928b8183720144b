"""Archives as folders. Python's zipfile and tarfile write them, and say what they hold."""

import gzip
import io
import random
import shutil
import tarfile

import pyarrow.parquet
import pytest

from beam_tfrec import UsageError, storage
from beam_tfrec.dataset.upkeep.prune import prune
from beam_tfrec.storage import reading
from beam_tfrec.storage.archives import members
from tests.support.archives import files_in, pack
from tests.support.data import build, digests, encoded, flip, noise, put, rejects, shards

KINDS = ["stored.zip", "deflated.ZIP", "gnu.tar", "pax.tar", "ustar.tar", "a.tgz", "a.tar.xz"]


def contents(archive):
    return {path[len(archive) + 1 :]: storage.read(path) for path in storage.walk(archive)}


@pytest.mark.parametrize("kind", KINDS)
def test_random_trees_read_back(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(reading, "_WHOLE_IN_MEMORY_BYTES", 600)
    rng, words = random.Random(kind), ["a", "a b", "a-", "a0", "é猫", "[x]", "long" * 14]
    for _ in range(4):
        names = ("/".join(rng.choices(words, k=rng.randint(1, 3))) + ".f" for _ in range(20))
        files = {name: rng.randbytes(rng.choice([0, 1, 511, 512, 513, 9000])) for name in names}
        archive = pack(tmp_path / kind, files)
        assert contents(archive) == files
        for name, data in files.items():
            path, start = f"{archive}/{name}", rng.randint(0, len(data))
            assert storage.stat(path).size == len(data)
            assert storage.read_range(path, start, 700) == data[start : start + 700]
            with storage.open_read(path) as file:
                file.seek(start)
                assert file.read() == data[start:]
        assert storage.stat(f"{archive}/a") is None


@pytest.mark.parametrize("kind", ["stored.zip", "deflated.zip", "pax.tar", "a.tgz"])
def test_damage_is_refused_or_harmless_and_a_cut_is_always_refused(tmp_path, kind):
    rng = random.Random(0)
    files = {f"d/{i}.f": rng.randbytes(700) for i in range(4)}
    pack(tmp_path / kind, files)
    whole = (tmp_path / kind).read_bytes()
    for end in range(0, len(whole.rstrip(b"\0")), 256):
        with pytest.raises(UsageError, match=r"cut|not a zip or tar"):
            contents(str(put(tmp_path / f"{end}{kind}", whole[:end])))
    # A plain tar has no checksum of its members' bytes, and a zip none of their names.
    for offset in rng.sample(range(512 if kind == "pax.tar" else len(whole)), 60):
        flip(path := put(tmp_path / f"flipped{offset}{kind}", whole), offset)
        try:
            assert set(contents(str(path)).values()) <= set(files.values())
        except UsageError:
            continue


def test_names_and_links_reach_nothing_outside(tmp_path):
    outside = put(tmp_path / "outside.f", "secret")
    files = {"../up.f": b"1", "/root.f": b"2", "./d/x.f": b"3", "__MACOSX/d/._x.f": b""}
    files |= {"hard": (tarfile.LNKTYPE, "./d/x.f"), "d/soft": (tarfile.SYMTYPE, "x.f")}
    files |= {"e": (tarfile.SYMTYPE, "d"), "d/loop": (tarfile.SYMTYPE, "..")}
    archive = pack(tmp_path / "a.tgz", files | {"out": (tarfile.SYMTYPE, str(outside))})
    found = {
        it[len(archive) + 1 :]: storage.stat(it) and storage.read(it)
        for it in storage.walk(archive)
    }
    same = dict.fromkeys(["d/x.f", "d/soft", "e/x.f", "hard"], b"3")
    assert found == same | {"up.f": b"1", "root.f": b"2", "out": None}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tgz", "outside.f"]


def test_archives_as_other_tools_make_them(tmp_path):
    unmarked = tmp_path / "mac.zip"
    pack(unmarked, {"d\\XX.f": b"1"})
    put(unmarked, unmarked.read_bytes().replace(b"XX", "é".encode()))
    assert contents(str(unmarked)) == {"d/é.f": b"1"}
    assert storage.read(f"{unmarked}/é.f") == b"1"

    pack(tmp_path / "1.tar", {"a": b"1"}), pack(tmp_path / "2.tar", {"b": b"2"})
    joined = (tmp_path / "1.tar").read_bytes() + (tmp_path / "2.tar").read_bytes()
    outer = pack(tmp_path / "o.zip", {"plain.tar.gz": joined, "zipped.tar": gzip.compress(joined)})
    for inner in ("plain.tar.gz", "zipped.tar"):
        assert contents(f"{outer}/{inner}") == {"a": b"1", "b": b"2"}
    assert contents(str(put(tmp_path / "folder.zip/a", "1").parent)) == {"a": b"1"}


def test_encrypted_and_swelling_archives_are_refused(tmp_path, monkeypatch):
    pack(path := tmp_path / "a.zip", {"a": b"1"})
    data = bytearray(path.read_bytes())
    data[data.index(b"PK\x01\x02") + 8] |= 1
    with pytest.raises(UsageError, match=r"a\.zip: the zip file is encrypted"):
        storage.children(str(put(path, bytes(data))))
    monkeypatch.setattr(members, "FREE_EXPANSION_BYTES", 1000)
    for name in ("b.zip", "b.tgz"):
        with pytest.raises(UsageError, match="past the limit of 200 times"):
            storage.children(pack(tmp_path / name, {"a": bytes(2_000_000)}))


@pytest.mark.parametrize("kind", ["a.zip", "a.tar", "a.tar.gz"])
def test_an_archive_builds_as_its_folder_and_only_changes_are_decoded(photos, tmp_path, out, kind):
    build(photos.manifest, tmp_path / "loose")
    archive = pack(tmp_path / kind, files_in(photos.folder))
    build(f"{archive}/manifest.csv", out)
    assert digests(out) == digests(tmp_path / "loose")
    assert not (out / "_work/staged").exists()

    photos.redraw(photos.rows[0]["path"])
    pack(tmp_path / kind, files_in(photos.folder))
    assert build(f"{archive}/manifest.csv", out).decoded == 1


def test_an_unchanged_archive_is_staged_again_only_when_its_bytes_are_needed(
    photos, tmp_path, out, monkeypatch
):
    from beam_tfrec.storage.archives import tars

    passes, list_members = [], tars.list_members
    monkeypatch.setattr(tars, "list_members", lambda *it: passes.append(1) or list_members(*it))
    assert photos.manifest
    manifest = pack(tmp_path / "a.tgz", files_in(photos.folder)) + "/manifest.csv"
    build(manifest, out)
    assert (build(manifest, out).status, len(passes)) == ("unchanged", 1)
    assert (build(manifest, out, full=True).decoded, len(passes)) == (12, 2)


def test_a_damaged_member_is_a_reject_until_the_archive_is_mended(photos, tmp_path, out):
    manifest, files = shutil.copy(photos.manifest, tmp_path), files_in(photos.folder)
    pack(path := tmp_path / "stored.zip", files)
    flip(path, path.read_bytes().index(files["images/000.jpg"]) + 300)
    report = build(manifest, out, image_root=path, max_rejects=1)
    assert [(it["key"], it["reason"]) for it in rejects(report)] == [("images/000.jpg", "damaged")]
    pack(path, files)
    report = build(manifest, out, image_root=path)
    assert (report.decoded, report.rejected) == (1, 0)


@pytest.mark.parametrize("kind", ["a.zip", "a.tgz"])
def test_an_archive_in_a_bucket_is_staged_there(photos, store, tmp_path, kind):
    build(photos.manifest, tmp_path / "loose")
    pack(tmp_path / kind, files_in(photos.folder))
    storage.write(f"{store.root}/{kind}", (tmp_path / kind).read_bytes())
    manifest, out = f"{store.root}/{kind}/manifest.csv", f"{store.root}/out"
    shard = f"{build(manifest, out).path}/train-00000-of-00001.tfrecord"
    assert storage.read(shard) == shards(tmp_path / "loose")[0].read_bytes()
    assert not storage.is_folder(f"{out}/_work/staged")
    assert build(manifest, out).status == "unchanged"


def test_prune_removes_packs_and_the_indexes_of_what_is_gone(photos, tmp_path, out):
    assert photos.manifest
    for name in ("old.tgz", "new.tgz"):
        build(pack(tmp_path / name, files_in(photos.folder)) + "/manifest.csv", out)
    with pytest.raises(UsageError):
        build(f"{tmp_path}/new.tgz/manifest.csv", out, resize="crop:4x4", label_column="typo")
    assert list(out.rglob("*.pack"))
    (tmp_path / "old.tgz").unlink()
    prune(out, keep=1)
    assert (list(out.rglob("*.pack")), len(list(out.rglob("*.index")))) == ([], 1)


def test_parquet_and_our_own_dataset_in_a_bucket(store):
    table = pyarrow.table({"image": [encoded(noise(i)) for i in range(3)], "label": [0, 1, 0]})
    pyarrow.parquet.write_table(table, buffer := io.BytesIO())
    storage.write(f"{store.root}/hf/data/val-0.parquet", buffer.getvalue())
    found = []
    for source, name in (("hf", "first"), ("first", "second")):
        source, out = f"{store.root}/{source}", f"{store.root}/{name}"
        found.append(storage.read(f"{build(source, out).path}/val-00000-of-00001.tfrecord"))
        assert not storage.is_folder(f"{out}/_work/staged")
        assert build(source, out).status == "unchanged"
    assert found[0] == found[1] and noise(2).tobytes() in found[0]
