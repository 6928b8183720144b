"""The name of everything under a dataset's folder. docs/format.md draws it."""

import re

from beam_tfrec import storage
from beam_tfrec.records.compression import SUFFIXES
from beam_tfrec.storage import paths

CURRENT = "CURRENT"
LATEST = "latest"
HISTORY = "history.json"
ERASED = "erased.json"
PINS = "pins"
SPLITS = "splits"
METADATA = "dataset.json"
TFDS_INFO = "dataset_info.json"
TFDS_LABELS = "label.labels.txt"
AUDIT_GROUPS = "meta/audit.jsonl"
REJECTS = "meta/rejects.jsonl"
CLASSES = "meta/classes.txt"
LABEL_MAP = "meta/label_map.pbtxt"

WORK = "_work"
LOCK = f"{WORK}/lock"
REPORT = f"{WORK}/report.json"
PROGRESS = f"{WORK}/progress.json"
WORK_REJECTS = f"{WORK}/rejects.jsonl"
WORK_AUDIT_GROUPS = f"{WORK}/audit.jsonl"
WORK_SHARDS = f"{WORK}/shards"
LAST_CHECK = f"{WORK}/last-check.json"
NEWER_TABLES = f"{WORK}/tables"
POINTERS_AND_REPORTS = (
    CURRENT,
    LATEST,
    HISTORY,
    ERASED,
    LAST_CHECK,
    LOCK,
    REPORT,
    PROGRESS,
    WORK_REJECTS,
    WORK_AUDIT_GROUPS,
)

_VERSION = re.compile(r"v\d{6,}")
_STEM = r"[a-z0-9_]+-\d{5}-(?:of-\d{5}|rejected)"
_OWN_IN_VERSION = re.compile(
    rf"{METADATA}|{TFDS_INFO}|{REJECTS}|{CLASSES}|{_STEM}\.tfrecord(?:\.gz|\.zlib)?"
    rf"|{TFDS_LABELS}|{LABEL_MAP}|{AUDIT_GROUPS}"
    rf"|meta/rows/{_STEM}\.jsonl\.gz|meta/index/{_STEM}\.idx"
)
_OWN_WORK_SHARD = re.compile(
    r"(?:[0-9a-f]{12}-[a-z0-9_]+-\d{5}|parts-[0-9a-f]{12}-[0-9a-f]{32})"
    r"\.(?:records|index|rows|rejects|receipt|claim)"
)
_OWN_SPLITS = re.compile(r"[0-9a-f]{12}/(?:keys|dealt)-\d+\.json\.gz")
_SCRATCH = re.compile(r"(.*/|)\.([^/]+)\.[0-9a-f]{12}\.tmp")


def version_name(number: int) -> str:
    return f"v{number:06d}"


def version_number(name: str) -> int:
    return int(name[1:])


def is_version(name: str) -> bool:
    return _VERSION.fullmatch(name) is not None


def versions(root: str) -> list[str]:
    """The version folders, finished or not, oldest first."""
    names = [child.name for child in storage.children(root) if child.is_folder]
    return sorted(filter(is_version, names), key=version_number)


def is_finished(root: str, version: str) -> bool:
    return storage.stat(paths.join(root, version, METADATA)) is not None


def has_row_tables(folder: str) -> bool:
    """True of a version of ours, even one that has lost its dataset.json."""
    return storage.is_folder(paths.join(folder, "meta/rows"))


def shard_name(split: str, index: int, count: int, compression: str) -> str:
    return f"{split}-{index:05d}-of-{count:05d}{SUFFIXES[compression]}"


def table_name(shard: str) -> str:
    return f"meta/rows/{shard.partition('.')[0]}.jsonl.gz"


def index_name(shard: str) -> str:
    return f"meta/index/{shard.partition('.')[0]}.idx"


def scratch_target(name: str) -> str | None:
    """The file that a killed process was writing under this temporary name."""
    found = _SCRATCH.fullmatch(name)
    return found[1] + found[2] if found else None


def is_own_in_version(name: str) -> bool:
    return _OWN_IN_VERSION.fullmatch(scratch_target(name) or name) is not None


def is_own_work_shard(name: str) -> bool:
    return _OWN_WORK_SHARD.fullmatch(scratch_target(name) or name) is not None


def is_own_split(name: str) -> bool:
    return _OWN_SPLITS.fullmatch(scratch_target(name) or name) is not None
