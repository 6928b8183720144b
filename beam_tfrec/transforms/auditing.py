"""The graph that groups fingerprints, which `build --audit` shares, and the job of `audit`."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, TaggedOutput

from beam_tfrec import events, storage
from beam_tfrec.auditing import findings, grouping, near
from beam_tfrec.auditing.grouping import Found, Norms, Sizes
from beam_tfrec.auditing.items import Item
from beam_tfrec.auditing.near import Links
from beam_tfrec.auditing.reading import FileToAudit, ReadSummary, files_of, read_items
from beam_tfrec.auditing.report import AuditReport
from beam_tfrec.building.row_blocks import RowBlock, scatter, unpacked
from beam_tfrec.dataset.check.target import Target
from beam_tfrec.dataset_format.order import range_of
from beam_tfrec.errors import UsageError
from beam_tfrec.model.text import counted
from beam_tfrec.transforms import lineage
from beam_tfrec.transforms.beam_types import Begin, Elements, Emitted, Group
from beam_tfrec.transforms.steps import Merged, Steps

_ITEMS_AT_ONCE = 100_000


def scatter_items(items: Iterable[Item], range_count: int) -> Iterator[tuple[int, RowBlock[Item]]]:
    remaining = iter(items)
    while some := list(itertools.islice(remaining, _ITEMS_AT_ONCE)):
        yield from scatter((range_of(item.fingerprint.digest, range_count), item) for item in some)


def find_groups(step: Steps, scattered: Elements, range_count: Elements) -> Merged:
    """Joins the output of `scatter_items` into one Found. `range_count` holds its argument."""
    grouped = scattered | "GroupIdentical" >> beam.GroupByKey()
    spread = grouped | step(_scatter_patterns, AsSingleton(range_count)).with_outputs(
        "sizes", main="on"
    )
    links = spread.on | "GroupBands" >> beam.GroupByKey() | step(_find_links)
    norms = range_count | step(_infer_norms, step.merged(spread.sizes, Sizes), Merged(links, Links))
    return Merged(grouped | step(_group_bucket, AsSingleton(norms)), Found)


def _scatter_patterns(group: Group[int, RowBlock[Item]], range_count: int) -> Emitted:
    items = list(unpacked(group[1]))
    yield TaggedOutput("sizes", Sizes.of(items))
    yield from near.scatter_patterns(grouping.distinct(items), range_count)


def _find_links(group: Group[int, bytes]) -> Emitted:
    yield near.find_links(group[1])


def _infer_norms(_: int, sizes: Sizes, links: Links) -> Emitted:
    yield Norms(sizes.median(), links.clusters())


def _group_bucket(group: Group[int, RowBlock[Item]], norms: Norms) -> Emitted:
    yield grouping.find_groups(list(unpacked(group[1])), norms)


def _list_files(target: Target, _: bytes) -> Emitted:
    files = files_of(target)
    lineage.report_sources(target.path)
    records = sum(file.guess_records() for file in files)
    events.emit(events.Phase("Auditing", records if target.version else None))
    yield TaggedOutput("buckets", grouping.bucket_count(records))
    yield from enumerate(files)


def _read_files(tasks: Group[int, FileToAudit], range_count: int) -> Emitted:
    for file in tasks[1]:
        yield from scatter_items(read_items(file, reading := ReadSummary()), range_count)
        yield TaggedOutput("reading", reading)


def _report(
    path: str, report_path: str, groups_path: str, _: int, reading: ReadSummary, found: Found
) -> Emitted:
    if not found.images and not reading.problems:
        raise UsageError(f"{path} holds no image that can be audited. `inspect` tells why.")
    groups = findings.in_order(found.all_groups())
    findings.write_groups(groups_path, groups)
    listed = findings.findings_of(groups)
    warnings = [finding.message for finding in listed]
    if reading.without_images:
        some_records = counted(reading.without_images, "record[s] [holds|hold]")
        warnings.append(f"{some_records} no image. Of those, only identical arrays can be found.")
    report = AuditReport(
        path=path,
        records=sum(reading.records.values()),
        splits=dict(sorted(reading.records.items())),
        findings=listed,
        groups=len(groups),
        warnings=warnings,
        problems=reading.problems,
        problem_count=reading.problem_count,
    )
    storage.write(report_path, json.dumps(dataclasses.asdict(report)).encode())
    yield None


class AuditInto(beam.PTransform):
    """The whole job of `audit`. It leaves its report and its groups in files."""

    def __init__(self, target: Target, report_path: str, groups_path: str) -> None:
        super().__init__()
        self._target = target
        self._paths = report_path, groups_path

    def expand(self, begin: Begin) -> Elements:
        step = Steps(begin.pipeline)
        list_files = step(_list_files, self._target).with_outputs("buckets", main="files")
        listed = begin | beam.Impulse() | list_files
        read_files = step(_read_files, AsSingleton(listed.buckets))
        spread = listed.files | "SpreadFiles" >> beam.GroupByKey()
        read = spread | read_files.with_outputs("reading", main="items")
        found = find_groups(step, read.items, listed.buckets)
        reading = step.merged(read.reading, ReadSummary)
        return listed.buckets | step(_report, self._target.path, *self._paths, reading, found)
