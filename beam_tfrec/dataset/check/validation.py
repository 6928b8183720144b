"""What to check for a path, one task to a file, and the report that the checks add up to."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.dataset.check import consistency
from beam_tfrec.dataset.check.checks import FileCheck, ShardContents, check_file
from beam_tfrec.dataset.check.foreign import ForeignRecords
from beam_tfrec.dataset.check.own_records import OwnRecords
from beam_tfrec.dataset_format import layout, table
from beam_tfrec.dataset_format.metadata import Shard, Version, find_version, read_version
from beam_tfrec.dataset_format.order import order_hash
from beam_tfrec.errors import DataError, UsageError
from beam_tfrec.model import Schema
from beam_tfrec.model.text import counted
from beam_tfrec.records.framing import HEADER_BYTES, is_header
from beam_tfrec.reports import Problem, ValidationReport
from beam_tfrec.storage import paths

_MAX_REPORTED_PROBLEMS = 1_000
_NUMBERED = re.compile(r"(.*-)(\d+)(-of-(\d{1,6})\b.*)")
_RECORD_NAME = re.compile(r".*(\.tfrec|\.record|-of-\d+).*(?<!\.idx)(?<!\.index)(?<!\.json)", re.I)


class FileToCheck(NamedTuple):
    """One file to check. A file of ours comes with what dataset.json says of it."""

    path: str
    shard: Shard | None = None
    schema: Schema | None = None
    compression: str | None = None
    seed: int | None = None


def version_tasks(version: Version) -> list[FileToCheck]:
    metadata = version.metadata
    return [
        FileToCheck(
            version.path(shard.file), shard, metadata.schema, metadata.compression, metadata.seed
        )
        for shard in metadata.shards
    ]


def plan(patterns: Sequence[str]) -> Iterator[FileToCheck | FileCheck]:
    """The files to check, and whatever is wrong with the set of them."""
    foreign = []
    tasks_beside = functools.cache(_tasks_in)
    for path in dict.fromkeys(path for pattern in patterns for path in expand(pattern)):
        try:
            if storage.stat(path):
                ours = tasks_beside(paths.parent(path)).get(paths.name(path))
                yield ours or FileToCheck(path)
                if not ours:
                    foreign.append(path)
            elif version := find_version(path):
                yield from version_tasks(version)
                yield as_check(version.folder, consistency.of_description(version))
            else:
                foreign += (files := record_files(path))
                yield from map(FileToCheck, files)
        except DataError as error:
            yield _problem(path, str(error))
    # Whoever names one shard asks about that shard.
    yield from _gaps([] if foreign == list(patterns[:1]) else foreign)


def expand(pattern: str) -> list[str]:
    if found := storage.expand(pattern):
        return found
    near = storage.near_match(pattern)
    raise UsageError(f"There is nothing at {pattern}." + (f" Did you mean {near}?" if near else ""))


def _tasks_in(folder: str) -> dict[str, FileToCheck]:
    version = find_version(folder) if layout.has_row_tables(folder) else None
    return {paths.name(task.path): task for task in version_tasks(version)} if version else {}


def record_files(folder: str) -> list[str]:
    """The TFRecord files below a folder, known by name or else by their first bytes."""
    files = [path for path in storage.walk(folder) if not paths.name(path).startswith(".")]
    found = [path for path in files if _RECORD_NAME.fullmatch(paths.name(path))]
    found = found or [
        path for path in files[:1000] if is_header(storage.read_range(path, 0, HEADER_BYTES))
    ]
    if not found:
        raise UsageError(f"{folder} holds neither a dataset nor TFRecord files.")
    return found


def _gaps(files: list[str]) -> Iterator[FileCheck]:
    """Shards that names such as train-00003-of-00008 promise, and that do not exist."""
    series: dict[tuple[str, str, int, int], set[int]] = defaultdict(set)
    for found in filter(None, map(_NUMBERED.fullmatch, files)):
        series[found[1], found[3], len(found[2]), int(found[4])].add(int(found[2]))
    for (start, end, digits, total), numbers in series.items():
        first = 1 if total in numbers else 0
        names = (
            f"{start}{n:0{digits}d}{end}" for n in range(first, first + total) if n not in numbers
        )
        if missing := [name for name in names if not storage.stat(name)]:
            more = (
                f" {len(missing) - 1} more of the {total} shards are missing too."
                if missing[1:]
                else ""
            )
            yield _problem(paths.name(missing[0]), f"the shard is missing.{more}")


def _problem(name: str, message: str) -> FileCheck:
    checked = FileCheck(name, is_shard=False)
    checked.add(message)
    return checked


def as_check(name: str, problems: Iterable[Problem]) -> FileCheck:
    listed = list(problems)
    return FileCheck(name, problems=listed, problem_count=len(listed), is_shard=False)


def check(task: FileToCheck, deep: bool = False) -> FileCheck:
    if task.schema is None or task.shard is None:
        name = task.shard.file if task.shard else task.path
        return check_file(task.path, name, ForeignRecords(deep), task.shard)[0]
    checked, lengths = check_own(task, deep)
    if not checked.problems and task.compression == "none":
        index = paths.join(paths.parent(task.path), layout.index_name(task.shard.file))
        if not storage.stat(index) or storage.read(index) != table.index_text(lengths):
            checked.add(f"its index {index} is missing, or does not match its records.")
    if checked.problems:
        checked.contents = None
    else:
        _add_from_table(task, checked)
    return checked


def _add_from_table(task: FileToCheck, checked: FileCheck) -> None:
    """Adds the counts in a shard's row table, which was made together with the records."""
    assert task.shard and task.schema and checked.contents
    contents, shard = checked.contents, task.shard
    path = paths.join(contents.folder, layout.table_name(shard.file))
    entries = list(table.read_table(path, shard.table_digest, with_sources=False))
    contents.rejects = consistency.rejects_in(entries)
    for entry in entries:
        if entry.reject:
            continue
        contents.conversions.update(entry.notes)
        if entry.label is None:
            contents.unlabelled += 1
        elif task.schema.label_type != "float":
            listed = entry.label if isinstance(entry.label, list) else [entry.label]
            contents.labels.update(map(str, listed))
    if task.seed is not None:
        order = [order_hash(entry.key, task.seed, entry.copy) for entry in entries]
        if order != sorted(order):
            checked.add(f"its records are not in the order that the seed {task.seed} gives.")


def check_own(task: FileToCheck, deep: bool = False) -> tuple[FileCheck, list[int]]:
    """Checks a shard of ours and its row table."""
    assert task.shard and task.schema
    examiner = OwnRecords(task.schema, deep)
    checked, lengths = check_file(task.path, task.shard.file, examiner, task.shard)
    checked.census = examiner.census
    checked.contents = ShardContents(paths.parent(task.path), examiner.named_labels)
    if checked.records and checked.compression != task.compression:
        checked.add(f"expected compression {task.compression}, found {checked.compression}.")
    check_table_of(task, checked)
    return checked, lengths


def check_table_of(task: FileToCheck, checked: FileCheck) -> None:
    assert task.shard
    try:
        rows = paths.join(paths.parent(task.path), layout.table_name(task.shard.file))
        table.check_table(rows, task.shard.table_digest)
    except DataError as error:
        checked.add(str(error))


def with_whole_versions(checks: Iterable[FileCheck]) -> Iterator[FileCheck]:
    """Adds a check of each version whose shards have all been checked, and are sound."""
    by_folder: dict[str, dict[str, FileCheck]] = defaultdict(dict)
    for checked in checks:
        yield checked
        if checked.contents:
            by_folder[checked.contents.folder][checked.name] = checked
    for folder, found in by_folder.items():
        version = read_version(folder)
        if found.keys() == {shard.file for shard in version.metadata.shards}:
            yield as_check(folder, consistency.of_records(version, found))


def summarise(many: Iterable[FileCheck]) -> ValidationReport:
    checked = sorted(many, key=lambda found: found.name)
    problems = [problem for found in checked for problem in found.problems]
    return ValidationReport(
        records=sum(found.records for found in checked),
        shards=sum(found.is_shard for found in checked),
        problems=problems[:_MAX_REPORTED_PROBLEMS],
        problem_count=sum(found.problem_count for found in checked),
        compared=sum(found.compared for found in checked),
        notes=sorted({note for found in checked for note in found.notes}),
    )


def describe_failure(report: ValidationReport) -> str:
    listed = "".join(f"\n  {problem}" for problem in report.problems[:5])
    return f"Validation found {counted(report.problem_count, 'problem')}:{listed}"
