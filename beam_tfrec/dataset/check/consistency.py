"""Checks all that a version's dataset.json says against its records and its other files."""

import functools
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from beam_tfrec import storage
from beam_tfrec.dataset import side_files
from beam_tfrec.dataset.check.checks import FileCheck, ShardContents
from beam_tfrec.dataset_format import layout, table
from beam_tfrec.dataset_format.metadata import Metadata, SplitInfo, Version
from beam_tfrec.errors import DataError, quoted
from beam_tfrec.fields import all_field_stats, stored_fields
from beam_tfrec.fields.field_stats import FieldCounts, differing_counts
from beam_tfrec.fields.kinds.label.stats import misnamed
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import merge_extents
from beam_tfrec.model.accumulator import combined
from beam_tfrec.model.problems import SKIPPED
from beam_tfrec.model.schema import Extent
from beam_tfrec.model.text import counted
from beam_tfrec.records.example import text
from beam_tfrec.records.files import digest_of
from beam_tfrec.reports import Problem

MOST_COUNTED_CLASSES = 100_000
"""Beyond this, whole-number labels are identities and not classes, and are not counted."""


def of_description(version: Version) -> Iterator[Problem]:
    """Yields the problems that show without opening a shard."""
    metadata = version.metadata
    yield from strays(version.folder, [shard.file for shard in metadata.shards])
    yield from (
        Problem(shard=layout.METADATA, message=miscount) for miscount in _miscounts(metadata)
    )
    yield from side_files.problems(version)
    if message := _why_rejects_differ(version):
        yield Problem(shard=layout.REJECTS, message=message)
    for shard in metadata.rejected_shards:
        try:
            table.check_table(version.table_path(shard), shard.table_digest)
        except DataError as error:
            yield Problem(shard=shard.file, message=str(error))


def strays(folder: str, shards: list[str]) -> Iterator[Problem]:
    """Files beside the shards that a pattern such as train* or *.tfrecord would pick up."""
    known = {*shards, layout.METADATA, *side_files.NAMES}
    splits = tuple({shard.partition("-")[0] for shard in shards})
    for name, is_folder in storage.children(folder):
        is_shard_like = name.startswith(splits) or ".tfrec" in name or "-of-" in name
        if is_shard_like and not is_folder and name not in known:
            message = "this stray file is not one of the version's shards. Remove it."
            yield Problem(shard=name, message=message)


def _miscounts(metadata: Metadata) -> Iterator[str]:
    counts = metadata.counts
    for name, split in metadata.splits.items():
        if (total := sum(shard.records for shard in split.shards)) != split.records:
            yield f"{name} should have {split.records} records, but its shards have {total}."
        for number, shard in enumerate(split.shards):
            if shard.file != layout.shard_name(name, number, len(split.shards), _suffix(metadata)):
                yield f"{name} lists {shard.file} as shard {number} of {len(split.shards)}."
    outcomes = sum(counts[name] for name in ("written", "rejected", "duplicates", "skipped"))
    if counts["records"] != metadata.records:
        yield f'"counts" has {counts["records"]} records, but the shards have {metadata.records}.'
    if counts["rows"] != outcomes or min(counts.values()) < 0:
        yield (
            f'"counts" has {counts["rows"]} rows, but its written, rejected, duplicate and '
            f"skipped rows add up to {outcomes}."
        )
    if (counts["written"] < metadata.records and not _has_derived_records(metadata)) or (
        counts["written"] > metadata.records and not _may_join_rows(metadata)
    ):
        yield f'"counts" has {counts["written"]} rows written, in {metadata.records} records.'
    if counts["rejected"] != (reasons := sum(metadata.reject_reasons.values())):
        yield f'"counts" has {counts["rejected"]} rejects, but "reject_reasons" has {reasons}.'


def _suffix(metadata: Metadata) -> str:
    """Returns the compression that shards' names show. An unknown one is reported elsewhere."""
    return metadata.compression if metadata.compression in ("gzip", "zlib") else "none"


def _has_derived_records(metadata: Metadata) -> bool:
    return "source" in metadata.schema.of_fields


def _may_join_rows(metadata: Metadata) -> bool:
    joins = {"duplicates", "group_by", "combine", "transform"} & metadata.options.keys()
    return bool(joins or any(field.joins_rows for field in stored_fields(RecordSpec.of(metadata))))


def _why_rejects_differ(version: Version) -> str | None:
    metadata, path = version.metadata, version.path(layout.REJECTS)
    try:
        if metadata.rejects_digest and str(digest_of(path)) != metadata.rejects_digest:
            return "the file has changed since the build wrote it."
        reasons = Counter(line["reason"] for line in reject_lines(version))
    except FileNotFoundError:
        return "the file is missing."
    except (ValueError, LookupError, TypeError):
        return "a line of the file is damaged."
    if reasons != metadata.reject_reasons:
        stated = _in_words(metadata.reject_reasons)
        return f"the file lists {_in_words(reasons)}, but {layout.METADATA} has {stated}."
    return None


def _in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"


def reject_lines(version: Version) -> Iterator[Mapping[str, str]]:
    with storage.open_read(version.path(layout.REJECTS)) as file:
        yield from map(json.loads, file)


def of_records(version: Version, checks: Mapping[str, FileCheck]) -> Iterator[Problem]:
    """Yields where dataset.json and the records disagree. `checks` are of all shards."""
    metadata = version.metadata
    contents = [check.contents for check in checks.values() if check.contents]
    messages = [*_wrong_classes(metadata.classes, contents), *_wrong_totals(metadata, contents)]
    for name, split in metadata.splits.items():
        own = [checks[shard.file] for shard in split.shards]
        messages += (f"{name}: {wrong}" for wrong in _wrong_in_split(metadata, split, own))
    yield from (Problem(shard=layout.METADATA, message=message) for message in messages)
    if not _why_rejects_differ(version) and (key := _wrongly_listed(version, contents)):
        yield Problem(
            shard=layout.REJECTS,
            message=f"the entry for {key} differs from what the build recorded.",
        )


def _wrong_classes(classes: list[str], contents: list[ShardContents]) -> Iterator[str]:
    for number, name in misnamed(
        classes, {pair for shard in contents for pair in shard.named_labels}
    )[:5]:
        listed = quoted(classes[number]) if number < len(classes) else "no such id"
        yield f'records call label {number} {quoted(text(name))}, but "classes" has {listed}.'


def _wrong_totals(metadata: Metadata, contents: list[ShardContents]) -> Iterator[str]:
    conversions, counts = sum((shard.conversions for shard in contents), Counter()), metadata.counts
    if conversions != Counter(metadata.conversions):
        yield f'"conversions" should be {_in_words(conversions)}.'
    unlabelled = sum(shard.unlabelled for shard in contents) if metadata.schema.label_type else 0
    # `counts` is of rows. Several may have gone into a record, and one may have given several.
    fewest, most = unlabelled, unlabelled + counts["written"] - counts["records"]
    if _has_derived_records(metadata):
        fewest, most = (1, counts["written"]) if unlabelled else (0, 0)
    if not fewest <= counts["unlabelled"] <= most:
        yield f'"counts" has {counts["unlabelled"]} rows with no label, in {unlabelled} records.'


def _spelled(extent: Extent | None) -> str:
    if extent is None:
        return "nothing"
    types = f"{counted(extent.records, 'array')} of {' or '.join(extent.dtypes)}"
    if extent.smallest is None or extent.largest is None:
        return f"{types}, with varying numbers of axes"
    smallest, largest = (
        " x ".join(map(str, shape)) or "one value" for shape in (extent.smallest, extent.largest)
    )
    return f"{types}, from {smallest} to {largest}"


def _wrong_in_split(metadata: Metadata, split: SplitInfo, checks: list[FileCheck]) -> Iterator[str]:
    if (arrays := merge_extents(check.extents for check in checks)) != split.arrays:
        name = min(
            array
            for array in {*arrays, *split.arrays}
            if arrays.get(array) != split.arrays.get(array)
        )
        yield (
            f'"arrays" has {_spelled(split.arrays.get(name))} for {name}, but the records have '
            f"{_spelled(arrays.get(name))}."
        )
    labels: Counter[str] = Counter()
    for check in checks:
        labels.update(check.contents.labels if check.contents else {})
    has_none = not any(other.class_counts for other in metadata.splits.values())
    if not (has_none and metadata.records > MOST_COUNTED_CLASSES):
        yield from differing_counts("class_counts", split.class_counts, labels)
    found = functools.reduce(combined, (check.census for check in checks), FieldCounts())
    for field_stats in all_field_stats(RecordSpec.of(metadata)):
        yield from field_stats.miscounts(split, found)


def _wrongly_listed(version: Version, contents: list[ShardContents]) -> str | None:
    """Returns a key of which rejects.jsonl and the row tables say different things."""
    details = {key: detail for shard in contents for key, detail in shard.rejects.items()}
    for shard in version.metadata.rejected_shards:
        path = version.table_path(shard)
        try:
            details |= rejects_in(table.read_table(path, shard.table_digest))
        except DataError:
            return None
    unlisted = set(details)
    for line in reject_lines(version):
        if (key := line.get("key", "")) not in details or details[key] not in line.get(
            "detail", ""
        ):
            return quoted(key)
        unlisted.discard(key)
    return quoted(min(unlisted)) if unlisted else None


def rejects_in(entries: Iterable[table.Entry]) -> dict[str, str]:
    return {
        entry.key: entry.reject.detail
        for entry in entries
        if entry.reject and entry.reject.reason != SKIPPED
    }
