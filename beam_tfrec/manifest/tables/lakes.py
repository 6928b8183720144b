"""Tables with a log: Delta, Iceberg and Hudi. Their files still hold the rows that were deleted."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import suppress

from beam_tfrec import storage
from beam_tfrec.errors import RunError, UsageError
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.storage import paths

_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
# Iceberg may put four folders of hashes between data/ and a table's partitions.
_MOST_FOLDERS_ABOVE = 6
_ENDINGS = (".parquet", ".parq", ".orc", ".avro", ".metadata.json")
_LISTED_METADATA = 1_000
_WRITE_A_SNAPSHOT = {
    "Delta": 'spark.read.format("delta").load(TABLE).write.parquet(SNAPSHOT), or '
    "deltalake.DeltaTable(TABLE).to_pandas().to_parquet(SNAPSHOT)",
    "Hudi": 'spark.read.format("hudi").load(TABLE).write.parquet(SNAPSHOT)',
    "Iceberg": "spark.table(TABLE).write.parquet(SNAPSHOT), or PyIceberg's "
    "table.scan().to_pandas().to_parquet(SNAPSHOT)",
}


def refuse_files_of_lake_tables(files: Iterable[str]) -> None:
    """Raises UsageError if one of the files is a data file of such a table, or in its log."""
    homes = {paths.parent(path) for path in files if _may_be_of_a_table(path)}
    folders = sorted({above for home in homes for above in _folders_from(home)})
    for folder, kind in zip(folders, fetch_ahead(_kind_of, folders), strict=True):
        # Iceberg's folder is often a warehouse's, which may hold other files beside data/.
        inside = (f"{folder}/data/", f"{folder}/metadata/") if kind == "Iceberg" else f"{folder}/"
        if kind and any(f"{home}/".startswith(inside) for home in homes):
            raise UsageError(
                f"{folder} is a table of {kind}, whose files also hold the rows that were deleted "
                "or changed. Write a snapshot of it to another folder, and give that: "
                f"{_WRITE_A_SNAPSHOT[kind]}."
            )


def is_in_a_log(path: str) -> bool:
    return not _LOGS.keys().isdisjoint(path.split("/"))


def _may_be_of_a_table(path: str) -> bool:
    """Whether a file's name fits such a table. Trino gives its files no extension."""
    name = paths.name(path).lower()
    return is_in_a_log(path) or "." not in name or name.endswith(_ENDINGS)


def _folders_from(folder: str) -> Iterator[str]:
    """Yields a folder and a few above it. Partitions, of which there may be many, do not count."""
    counted = 0
    while counted < _MOST_FOLDERS_ABOVE and folder != "/" and not folder.endswith(":/"):
        yield folder
        if "=" not in paths.name(folder):
            counted += 1
        folder = paths.parent(folder)


def _kind_of(folder: str) -> str | None:
    inner = functools.partial(paths.join, folder)
    # A user may be allowed to read a table, and not to list the folders above it.
    with suppress(RunError):
        for name, kind in _LOGS.items():
            if storage.is_folder(inner(name)):
                return kind
        if storage.is_folder(inner("metadata")):
            listed = storage.children(inner("metadata"), _LISTED_METADATA)
            if any(".metadata.json" in child.name for child in listed):
                return "Iceberg"
    return None
