"""Whether the published version already is what this build would make, and is sound."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping

from xxhash import xxh3_128_hexdigest

from beam_tfrec.building import rejects
from beam_tfrec.building.plan import kept_splits
from beam_tfrec.building.publish import image_findings
from beam_tfrec.building.rejects import RejectLine
from beam_tfrec.building.reuse.published import Published, rechecked
from beam_tfrec.building.reuse.shard_files import ShardFiles
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.survey.manifest_stats import ManifestStats
from beam_tfrec.dataset import consistency, provenance
from beam_tfrec.dataset.metadata import Metadata, Version
from beam_tfrec.images import extras
from beam_tfrec.model.problems import CHANGE_CODES
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.reports import BuildReport

_HOW_TO_RUN = ("workers", "recheck", "force")


def inputs_hash(spec: BuildSpec, stats: ManifestStats, *settled: object) -> str | None:
    """Of all that a build is given. `settled` is what it has made of that so far."""
    if stats.rows_hash is None or spec.options.running.full:
        return None
    return hash_with_options(spec, stats.rows_hash, *settled)


def hash_with_options(spec: BuildSpec, *values: object) -> str:
    given = {name: it for name, it in spec.options.given.items() if name not in _HOW_TO_RUN}
    return xxh3_128_hexdigest(ascii((provenance.RULES, given, extras.installed(), values)).encode())


def at_a_glance(
    spec: BuildSpec,
    published: Published,
    shards: list[ShardFiles],
    stats: ManifestStats,
    hashed: str | None,
) -> BuildReport | None:
    """The last build's report, if it was given just the same. Then no row need be sorted."""
    known, version, running = published.last_check, published.version, spec.options.running
    if running.dry_run or not published.pointer_stamp or "splits" in spec.options.guards.force:
        return None
    if not (version and hashed and hashed == known.inputs_hash):
        return None
    report = BuildReport.from_dict(known.report)
    # One worker of many would be slow to read every shard.
    reads_alone = running.recheck == "all" and spec.local_workers is None
    if reads_alone or (report.rejected and stats.has_unseen_files):
        return None
    if any(consistency.of_description(version)) or image_findings.lacks_groups(version, report):
        return None
    checked = fetch_ahead(lambda it: rechecked(it, version), (it for it in shards if it.records))
    return _as_a_rerun(report) if all(it and it.facts for it in checked) else None


def _as_a_rerun(report: BuildReport) -> BuildReport:
    lasting = [it for it in report.findings if it.code not in CHANGE_CODES]
    report = dataclasses.replace(report, added=0, removed=0, changed=0, relabelled=0, moved=0)
    return dataclasses.replace(
        report, status="unchanged", decoded=0, reused=report.written, findings=[], warnings=[]
    ).with_findings(lasting)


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
