"""Profiles a version from its metadata and a sample, or anyone's files by reading them all."""

import itertools
import json
from collections import Counter
from collections.abc import Collection, Sequence

from beam_tfrec import events, storage
from beam_tfrec.auditing.reading import label_in
from beam_tfrec.dataset.check import validation
from beam_tfrec.dataset.check.checks import FileCheck, check_file
from beam_tfrec.dataset.check.foreign import ForeignRecords
from beam_tfrec.dataset.check.target import ONE_SPLIT, Target, find_target, splits_by_name
from beam_tfrec.dataset.read.reader import Dataset
from beam_tfrec.dataset.read.statistics import SAMPLED_RECORDS
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Version
from beam_tfrec.errors import UsageError, quoted, suggest
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import FeatureSpec, StoredArray
from beam_tfrec.inspection import sampling, snippet
from beam_tfrec.inspection.profile import Profile, Sampler, SplitProfile
from beam_tfrec.inspection.sampling import ClassRotation, Painter, Selection
from beam_tfrec.model import merge_extents
from beam_tfrec.storage import paths

_LISTED_REJECTS = 200
_MOST_CLASSES = 100_000
_SPEC_TYPES = {"int64": "int", "float": "float", "bytes": "text"}


def survey(patterns: Sequence[paths.PathLike]) -> Profile:
    return stats_of(find_target(patterns), Selection(), draws=True)


def stats_of(
    target: Target, selection: Selection, draws: bool, names_splits: bool = False
) -> Profile:
    """Profiles a target.

    Anyone's files count as one split, unless `names_splits` or the selection asks for more.
    """
    if version := target.version:
        profile = _of_version(version, _chosen(target, version.metadata.splits, selection))
        candidates = {name: sampling.drawables_of_version(version, name) for name in profile.splits}
    else:
        files = {ONE_SPLIT: target.files}
        if names_splits or selection.split not in (None, ONE_SPLIT):
            named = splits_by_name(target.files)
            splits = _chosen(target, sorted(set(named.values())), selection)
            files = {name: [file for file in named if named[file] == name] for name in splits}
        profile = _of_files(target.path, files)
        candidates = {
            name: sampling.drawables_of_files(files[name])
            for name, split in profile.splits.items()
            if split.sampled
        }
    turns = ClassRotation(profile.splits, selection)
    profile.on_sheet = turns.on_sheet
    if draws:
        for name, drawables in candidates.items():
            paint = Painter(RecordSpec.of(version.metadata, name) if version else None)
            profile.splits[name].samples = turns.draw(name, drawables, paint)
    return profile


def _chosen(target: Target, splits: Collection[str], selection: Selection) -> list[str]:
    if (name := selection.split) is not None and name not in splits:
        raise UsageError(
            f"{target.path} has no split {quoted(name)}, only {', '.join(splits)}."
            f"{suggest(name, splits)}"
        )
    return list(splits) if name is None else [name]


def _of_version(version: Version, names: list[str]) -> Profile:
    metadata, schema = version.metadata, version.metadata.schema
    splits = {}
    for name in names:
        info = metadata.splits[name]
        size = sum(shard.size for shard in info.shards)
        split = SplitProfile(info.records, len(info.shards), size, info.arrays, info.class_counts)
        split.objects = info.object_counts
        sampler = Sampler(split)
        for record in Dataset(version).split(name).sample():
            sampler.add(record)
        sampler.finish()
        splits[name] = split
    with storage.open_read(version.path(layout.REJECTS)) as file:
        rejects = list(map(json.loads, itertools.islice(file, _LISTED_REJECTS)))
    images = f"{schema.image_encoding} images, " if schema.image_encoding else ""
    audited = storage.stat(groups_path := version.path(layout.AUDIT_GROUPS)) is not None
    return Profile(
        version.folder,
        f"{images}compression {metadata.compression}, built {metadata.created}",
        snippet.for_version(version, None if names[1:] else names[0]),
        splits,
        metadata.version,
        metadata.classes,
        metadata.category_names,
        reject_reasons=metadata.reject_reasons,
        rejects=rejects,
        conversions=metadata.conversions,
        findings=list(metadata.findings),
        unused_columns=metadata.unused_columns,
        audited=audited,
        groups_path=groups_path if audited else None,
    )


class _Watcher(ForeignRecords):
    """Checks every record, and counts the labels and samples the pixels of one split at a time."""

    def __init__(self) -> None:
        super().__init__(deep=False)
        self.arrays: list[StoredArray] = []
        self.checked: list[FileCheck] = []

    def split_stats(self, folder: str, files: list[str]) -> SplitProfile:
        split = self._split = SplitProfile(shards=len(files))
        self._sampler, self._labels = Sampler(split), Counter[str]()
        checked = [check_file(file, paths.relative(file, folder), self)[0] for file in files]
        self.checked += checked
        self._sampler.finish()
        split.records = sum(found.records for found in checked)
        split.bytes = sum(found.size for found in map(storage.stat, files) if found)
        split.arrays = merge_extents(found.extents for found in checked)
        split.classes = {name: self._labels[name] for name in sorted(self._labels, key=_class_rank)}
        return split

    def examine(self, payload: bytes) -> list[StoredArray]:
        arrays = super().examine(payload)
        self.arrays = self.arrays or arrays
        if len(self._labels) < _MOST_CLASSES:
            self._labels.update(sampling.foreign_classes(self.latest))
        if self._split.sampled < SAMPLED_RECORDS:
            if record := sampling.foreign_values(payload, arrays, label_in(self.latest)):
                self._sampler.add(record)
        return arrays


def _class_rank(name: str) -> tuple[int, str]:
    """Sorts names first, and then whole numbers by their length, so that 9 comes before 10."""
    return (len(name) if name.isdigit() else 0), name


def _of_files(path: str, by_split: dict[str, list[str]]) -> Profile:
    watcher, files = _Watcher(), [file for listed in by_split.values() for file in listed]
    events.emit(events.Phase("Reading"))
    splits = {name: watcher.split_stats(path, listed) for name, listed in by_split.items()}
    checked = watcher.checked
    report = validation.summarise(checked)
    compression = checked[0].compression
    features = watcher.schema()
    specs = {
        name: FeatureSpec(_SPEC_TYPES[kind], not is_single)
        for name, (kind, is_single) in features.items()
    }
    return Profile(
        path,
        f"TFRecord files with no dataset.json, compression {compression}",
        snippet.for_files(files, compression, specs, watcher.names, watcher.arrays),
        splits,
        features={
            name: f"{kind}{'' if is_single else ' list'}"
            for name, (kind, is_single) in features.items()
        },
        notes=report.notes,
        problems=list(map(str, report.problems)),
    )
