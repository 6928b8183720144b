"""ValidateShards, and the job behind `validate`."""

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator

import apache_beam as beam

from beam_tfrec import events, storage
from beam_tfrec.building.source_comparison import compare_with_sources
from beam_tfrec.dataset.check import validation
from beam_tfrec.dataset.check.checks import FileCheck
from beam_tfrec.dataset.check.validation import FileToCheck
from beam_tfrec.dataset_format.metadata import Shard
from beam_tfrec.errors import DataError
from beam_tfrec.reports import ValidationReport
from beam_tfrec.storage import paths
from beam_tfrec.transforms import lineage
from beam_tfrec.transforms.beam_types import Begin, Element, Elements, Emitted
from beam_tfrec.transforms.steps import Steps


def _plan_checks(compare_sources: int, target: Element) -> Emitted:
    """`target` is a list of paths, one path, or a dict from WriteShards."""
    if isinstance(target, dict):
        lineage.report_sources(paths.parent(target["path"]))
        facts = (target["records"], target["size"], target["digest"], "")
        yield (
            target["path"],
            (FileToCheck(target["path"], Shard(paths.name(target["path"]), *facts)), None),
        )
        return
    listed = [target] if isinstance(target, str | os.PathLike) else target
    places = list(map(paths.absolute, listed))
    lineage.report_sources(*places)
    planned = list(validation.plan(places))
    tasks = [task for task in planned if isinstance(task, FileToCheck)]
    total = sum(task.shard.records for task in tasks if task.shard)
    events.emit(events.Phase("Validating", total if all(task.shard for task in tasks) else None))
    before = 0
    for number, task in enumerate(planned):
        share = None
        if isinstance(task, FileToCheck) and task.shard and compare_sources:
            # Each shard gets its share of the sample, and the shares add up exactly.
            share = (
                compare_sources * (before + task.shard.records) // total
                - compare_sources * before // total
            )
            before += task.shard.records
        yield f"{listed[0]} {number}", (task, share)


def _check_file(
    deep: bool, compare_sources: int, planned: tuple[FileToCheck | FileCheck, int | None]
) -> Iterator[FileCheck]:
    task, share = planned
    checked = validation.check(task, deep) if isinstance(task, FileToCheck) else task
    if isinstance(task, FileToCheck) and share and not checked.problems:
        compare_with_sources(task, share, checked)
    elif compare_sources and share is None and checked.is_shard:
        checked.notes.append("Files with no dataset.json have no known sources to compare with.")
    yield checked


def _report(must_pass: bool, _: bytes, checked: Iterable[FileCheck]) -> Iterator[ValidationReport]:
    report = validation.summarise(validation.with_whole_versions(checked))
    if must_pass and not report.ok:
        raise DataError(validation.describe_failure(report))
    yield report


class ValidateShards(beam.PTransform):
    """Reads shards back and checks every record, as `validate` does.

    Its input is the output of `WriteShards`, or paths of datasets and TFRecord files.

    Args:
        deep: Whether to decode every encoded image too.
        compare_sources: How many records to make again from their source files, and compare.
        must_pass: Whether a problem fails the pipeline.

    Returns:
        A PCollection of one `ValidationReport`.

    Raises:
        DataError: There is a problem, and `must_pass` is true. This fails the pipeline.

    Examples:
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     pipeline | beam.Create(["out"]) | ValidateShards(deep=True) | beam.Map(print)
    """

    def __init__(
        self, *, deep: bool = False, compare_sources: int = 0, must_pass: bool = True
    ) -> None:
        super().__init__()
        self._deep = deep
        self._compare_sources = compare_sources
        self._must_pass = must_pass

    def expand(self, targets: Elements) -> Elements:
        step = Steps(targets.pipeline)
        planned = targets | step(_plan_checks, self._compare_sources)
        checked = step.spread(planned, _check_file, self._deep, self._compare_sources)
        report = step(_report, self._must_pass, beam.pvalue.AsIter(checked))
        return targets.pipeline | beam.Impulse() | report


def _list_targets(targets: list[str], _: bytes) -> Iterator[list[str]]:
    yield targets


def _save_report(path: str, report: ValidationReport) -> Iterator[None]:
    storage.write(path, json.dumps(dataclasses.asdict(report)).encode())
    yield None


class ValidateInto(beam.PTransform):
    """The whole job of `validate`. It leaves its report in a file, for the launcher to read."""

    def __init__(self, targets: list[str], check: ValidateShards, report_path: str) -> None:
        super().__init__()
        self._targets = targets
        self._check = check
        self._report_path = report_path

    def expand(self, begin: Begin) -> Elements:
        step = Steps(begin.pipeline)
        targets = begin | beam.Impulse() | step(_list_targets, self._targets)
        return targets | self._check | step(_save_report, self._report_path)
