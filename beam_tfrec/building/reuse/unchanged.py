"""The one account of what a build need not do again.

`find` compares hashes of what the build is given with the last build's. If all is the same, the job
ends as it starts. If a partition is, only its keys travel, to meet any new row that claims one, and
its shards are carried over. What is left goes through the job, where records and shards are reused
by their own hashes. `is_the_same` then tells whether that has come to the published version.
"""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128_hexdigest, xxh3_128_intdigest

from beam_tfrec.building import rejects
from beam_tfrec.building.input_stats.manifest_stats import ManifestStats
from beam_tfrec.building.plan import kept_splits
from beam_tfrec.building.publish import image_findings
from beam_tfrec.building.rejects import RejectLine
from beam_tfrec.building.reuse.published import Published, if_intact
from beam_tfrec.building.reuse.shard_files import ShardFiles
from beam_tfrec.dataset.check import consistency
from beam_tfrec.dataset_format import provenance
from beam_tfrec.dataset_format.metadata import Metadata, Version
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.images import extras
from beam_tfrec.model import Row
from beam_tfrec.model.problems import CHANGE_CODES
from beam_tfrec.options import DEFINITIONS, Options
from beam_tfrec.options.define import Effect
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.reports import BuildReport

_ENCODER = msgspec.msgpack.Encoder(enc_hook=ascii)


class Unchanged(NamedTuple):
    """What is the same as in the last build, and the hashes by which the next build can tell."""

    inputs_hash: str | None
    """The hash of all that the build was given. It and `partition_hashes` are kept for the next."""
    partition_hashes: dict[str, str]
    report: BuildReport | None
    """The outcome, if it is known already. The steps that follow then have nothing to do."""
    partitions: dict[str, list[int]]
    """The shards of each untouched partition in order, as indexes into the earlier shards."""


def hash_partitions(rows: Iterable[Row]) -> Counter[str]:
    """Returns each partition's hash, which covers files' stamps and not rows' order or lines."""
    sums = Counter[str]()
    for row in rows:
        said = (row.key, row.split, row.label, row.inputs, row.meta, row.group, row.split_by)
        try:
            data = _ENCODER.encode((said, row.rejection, row.cut_from))
        except (UnicodeEncodeError, OverflowError):
            data = ascii((said, row.rejection, row.cut_from)).encode()
        sums[row.partition or ""] += xxh3_128_intdigest(data)
    return sums


def find(
    published: Published,
    shards: list[ShardFiles],
    stats: ManifestStats,
    record_spec: RecordSpec,
    recipe: str,
    first_report: BuildReport,
    is_local: bool,
    excluded: list[str],
) -> Unchanged:
    """`excluded` are the digests of the files of --exclude."""
    options, known, version = record_spec.options, published.last_check, published.version
    # Some of the records that users' code made are made again, so all rows must meet their entries.
    if stats.rows_hash is None or options.has_users_code:
        return Unchanged(None, {}, None, {})
    given = {
        n: value for n, value in options.given.items() if DEFINITIONS[n].effect != Effect.EFFORT
    }
    tables = (record_spec.vocabulary.table, record_spec.categories)
    # New classes do not touch a partition, since they take new ids.
    lookups = [dataclasses.replace(table, names={}) for table in tables]
    settings = (
        provenance.RULES,
        given,
        extras.installed(),
        record_spec.schema,
        record_spec.inferred,
        recipe,
    )
    shared = xxh3_128_hexdigest(ascii((settings, lookups, *excluded)).encode())
    whole = xxh3_128_hexdigest(ascii((shared, stats.rows_hash, tables, first_report)).encode())
    hashes = {name: f"{shared}:{total:x}" for name, total in stats.partition_hashes.items() if name}
    found = Unchanged(None if options.running.full else whole, hashes, None, {})
    if version is None or options.running.dry_run or "splits" in options.guards.force:
        return found
    # On a cluster, one worker of many would be slow to read every shard.
    may_check = is_local or options.running.recheck == "changed"
    if published.pointer_stamp and may_check and found.inputs_hash and whole == known.inputs_hash:
        report = BuildReport.from_dict(known.report)
        if not (report.rejected and stats.has_unseen_files) and _is_sound(version, report, shards):
            return found._replace(report=_as_a_rerun(report, first_report.warnings))
    if not (_rows_stand_alone(options, stats) and _keeps_ids(version.metadata, record_spec)):
        return found
    same = {name: stats.partitions[name] for name, _ in hashes.items() & known.partitions.items()}
    return found._replace(partitions=_shards_of(same, shards))


def _is_sound(version: Version, report: BuildReport, shards: list[ShardFiles]) -> bool:
    if any(consistency.of_description(version)) or image_findings.lacks_groups(version, report):
        return False
    checked = fetch_ahead(
        lambda files: if_intact(files, version), (files for files in shards if files.records)
    )
    return all(intact and intact.facts for intact in checked)


def _as_a_rerun(report: BuildReport, warnings: list[str]) -> BuildReport:
    lasting = [finding for finding in report.findings if finding.code not in CHANGE_CODES]
    report = dataclasses.replace(report, added=0, removed=0, changed=0, relabelled=0, moved=0)
    return dataclasses.replace(
        report, status="unchanged", decoded=0, reused=report.written, findings=[], warnings=warnings
    ).with_findings(lasting)


def _rows_stand_alone(options: Options, stats: ManifestStats) -> bool:
    """Whether a row's split and place can be decided, and checked, without the other partitions."""
    may_leak = options.order.split_by and set(stats.splits) != {None}
    order = options.order
    is_chosen = options.choices.has_limits or options.choices.exclude
    return not (
        order.stratify or order.no_shuffle or may_leak or options.makes_records_early or is_chosen
    )


def _keeps_ids(old: Metadata, record_spec: RecordSpec) -> bool:
    return (
        record_spec.vocabulary.classes[: len(old.classes)] == old.classes
        and old.category_names.items() <= record_spec.categories.names.items()
    )


def _shards_of(partitions: Mapping[str, int], shards: list[ShardFiles]) -> dict[str, list[int]]:
    """Returns the shards of each partition that can be carried over unread, given its row count."""
    found: dict[str, list[int]] = defaultdict(list)
    for number, files in enumerate(shards):
        if files.published and (name := files.published.partition or "") in partitions:
            found[name].append(number)
    return {
        name: numbers
        for name, numbers in found.items()
        if all(shards[index].is_trusted and shards[index].is_reusable for index in numbers)
        # Rejects, repeats and sets are accounted for by their lines, which may have moved.
        and sum(shards[index].records for index in numbers) == partitions[name]
    }


def is_the_same(old: Version, new: Metadata, reject_files: list[str]) -> bool:
    """`new` has what was read back from the shards. Their row tables may differ."""
    return (
        _essentials(old.metadata) == _essentials(new)
        and not kept_splits.changed_options(old.metadata.options, new.options)
        and not any(consistency.of_description(old))
        and _lists_the_same(consistency.reject_lines(old), rejects.lines_in(reject_files))
    )


def _essentials(metadata: Metadata) -> list[object]:
    splits = {
        name: dataclasses.replace(
            split,
            shards=[dataclasses.replace(shard, table_digest="") for shard in split.shards],
        )
        for name, split in metadata.splits.items()
    }
    return [
        splits,
        [metadata.schema, metadata.compression, metadata.seed],
        [metadata.classes, metadata.categories, metadata.key_prefixes, metadata.is_stratified],
        [metadata.counts[name] for name in ("written", "rejected", "unlabelled")],
        [metadata.conversions, [shard.file for shard in metadata.rejected_shards]],
    ]


def _lists_the_same(old: Iterable[Mapping[str, str]], new: Iterable[RejectLine]) -> bool:
    """The old lines may have hints. Once the files have moved, their details differ anyway."""
    for was, now in itertools.zip_longest(old, new):
        if was is None or now is None or (was.get("key"), was["reason"]) != (now.key, now.reason):
            return False
        if was.get("path") == now.path and not was.get("detail", "").startswith(now.detail):
            return False
    return True
