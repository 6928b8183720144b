"""Finished shards whose records may be reused: published ones, and those that a build left."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.dataset.upkeep.last_check import ShardFacts
from beam_tfrec.dataset.upkeep.prune import work_files
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Shard
from beam_tfrec.errors import RunError
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.records.files import digest_of
from beam_tfrec.storage import paths

_RECEIPT = ".receipt"
_IN_A_RECEIPT = ("records", "size", "digest", "table_digest", "compression")


class ReadBack(NamedTuple):
    """What was found in a sound shard as soon as it was written."""

    stamp: str
    """The file's stamp from before it was read. The facts hold for no file with another stamp."""
    facts: ShardFacts
    index_file: str


@dataclass(frozen=True)
class ShardFiles:
    """A finished shard and its row table, wherever they lie."""

    file: str
    table: str
    records: int
    size: int
    digest: str
    table_digest: str
    compression: str
    published: Shard | None = None
    """If `file` is in the published version, what dataset.json says of it."""
    is_reusable: bool = True
    """A shard that other options made still tells which rows it holds, and in which split."""
    facts: ShardFacts | None = None
    is_trusted: bool = False
    """--recheck changed takes its last validation as good."""
    read_back: ReadBack | None = None

    @property
    def split(self) -> str | None:
        return self.published.file.partition("-")[0] if self.published else None

    def is_intact(self) -> bool:
        return not self.records or has_digest(self.file, self.digest)


def has_digest(path: str, digest: str) -> bool:
    try:
        return str(digest_of(path)) == digest
    except FileNotFoundError:
        return False


def save_receipt(root: str, stem: str, files: ShardFiles, recipe: str, is_full: bool) -> None:
    """Saves a shard's receipt. It is written last: a shard with no receipt is unfinished."""
    shard = {name: getattr(files, name) for name in _IN_A_RECEIPT}
    receipt = {"recipe": recipe, "is_full": is_full, "shard": shard}
    receipt["file"] = paths.relative(files.file, root)
    storage.write(stem + _RECEIPT, json.dumps(receipt).encode())


def load_receipt(root: str, stem: str, recipe: str, must_be_full: bool) -> ShardFiles | None:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        receipt = json.loads(storage.read(stem + _RECEIPT))
        if receipt["recipe"] == recipe and (receipt["is_full"] or not must_be_full):
            file = paths.join(root, receipt["file"])
            facts = {name: receipt["shard"][name] for name in _IN_A_RECEIPT}
            return ShardFiles(file, f"{stem}.rows", **facts)
    return None


def unpublished_shards(
    root: str, recipe: str, is_full: bool, run: str, folder: str | None
) -> list[ShardFiles]:
    """Returns the shards that other runs finished. `folder` is the version that this run writes."""

    def load(stem: str) -> ShardFiles | None:
        files = load_receipt(root, stem, recipe, is_full)
        return with_lasting_copy(folder, files) if files and folder else files

    stems = [path.removesuffix(_RECEIPT) for path in work_files(root) if path.endswith(_RECEIPT)]
    others = [stem for stem in stems if f"{run}-" not in paths.name(stem)]
    return list(filter(None, fetch_ahead(load, others)))


def with_lasting_copy(folder: str, files: ShardFiles) -> ShardFiles:
    """Gives a shard that was written straight into an unfinished version a copy that will last."""
    if paths.parent(files.file) != folder or not files.table.startswith(
        paths.join(paths.parent(folder), layout.WORK_SHARDS)
    ):
        return files
    copy = files.table.removesuffix(".rows") + ".records"
    if not storage.stat(copy):
        # If the shard is gone, its rows are decoded again.
        with suppress(FileNotFoundError, RunError):
            storage.clone(files.file, copy)
    return replace(files, file=copy)
