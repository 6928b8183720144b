"""Files that hold their own images: Parquet, TFRecords, WebDataset's tars and IDX."""

import functools
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.errors import Advice, UsageError, quoted
from beam_tfrec.manifest import names
from beam_tfrec.manifest.folders import contents
from beam_tfrec.manifest.folders.evidence import Judge
from beam_tfrec.manifest.folders.layouts import webdataset
from beam_tfrec.manifest.folders.reading import (
    CLASS_LIST,
    PASSED_OVER,
    SHARD,
    TABLE,
    Doubt,
    Ledger,
    Reading,
)
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import extension_of
from beam_tfrec.manifest.formats import format_of
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.packed import idx, parquet_images, shard_names, tfrecords
from beam_tfrec.manifest.packed.archives import unwrapped
from beam_tfrec.manifest.packed.dataset_card import Configuration, configurations_in
from beam_tfrec.manifest.parts import Batch, Manifest, ManifestNotes, Part
from beam_tfrec.manifest.tables import implied
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.splits import split_in
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options, values
from beam_tfrec.storage import paths

_TABLES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")
# What TFDS, img2dataset and Hugging Face write to describe their shards.
_DESCRIPTIONS = re.compile(r"(dataset_infos?|features|\d+_stats)\.json|\d+\.parquet")
_MOST_ILLUSTRATIONS = 10
_MOST_UNNAMED_KINDS = 20


class Packed(NamedTuple):
    """The files that turned out to hold images."""

    formats: dict[str, str]
    have_objects: bool
    """Some TFRecords have boxes, so those that have none show no object."""
    are_hugging_faces: bool

    def splits(
        self, files: list[str], options: Options, root: str | None = None
    ) -> dict[str, str | None]:
        """Training rows get none, so that they go to train, or are divided by --splits."""
        named = self.named_splits(files, root) if not options.columns.split_column else {}
        return {path: _unless_training(named.get(path)) for path in files}

    def named_splits(self, files: list[str], root: str | None) -> dict[str, str | None]:
        root = root or paths.common_folder(list(map(paths.parent, files)) or [""])
        found = shard_names.splits_of(files, root, self.are_hugging_faces)
        return dict(zip(files, found, strict=True))


def among(files: Sequence[str], options: Options, by_any_name: bool = False) -> Packed:
    """Of the files whose names differ only by their numbers, one is opened to see."""
    models = {re.sub(r"\d+", "", path): path for path in reversed(files)}
    traits: set[str] = set()

    @functools.cache
    def kind_of(path: str) -> str | None:
        manifest = Manifest(unwrapped(path), 0, None, "", True)
        if storage.is_archive(path):
            return "webdataset" if webdataset.is_one(Survey(manifest, options)) else None
        with OpenManifest(manifest, options) as opened:
            if opened.is_folder or not (format := _packed_format(opened)):
                return None
            if format == "tfrecords" and tfrecords.has_objects(manifest):
                traits.add("objects")
            if format == "parquet-images" and parquet_images.is_hugging_faces(manifest):
                traits.add("hugging face")
            return format

    named = [it for it in files if by_any_name or shard_names.is_shard_name(it)]
    kinds = {it: kind_of(models[re.sub(r"\d+", "", it)]) for it in named}
    formats = (
        {} if options.kinds.binary_record else {it: kind for it, kind in kinds.items() if kind}
    )
    return Packed(formats, "objects" in traits, "hugging face" in traits)


def _packed_format(opened: OpenManifest) -> str | None:
    try:
        format = format_of(opened)
    except UsageError:
        if opened.first_bytes.startswith(b"PAR1"):
            raise
        return None
    if format == "idx" and idx.holds_labels(opened):
        return None
    return format if format in ("tfrecords", "parquet-images", "idx") else None


def other_archives(survey: Survey) -> list[str]:
    """Those that are neither shards, nor unpacked already."""
    archives = [it for it in survey.files() if storage.ARCHIVE_SUFFIX.search(paths.name(it))]
    shards = among(archives, survey.options).formats
    unpacked = (storage.ARCHIVE_SUFFIX.split(paths.name(it))[0] for it in archives)
    return [
        path
        for path, name in zip(archives, unpacked, strict=True)
        if path not in shards and not survey.folder_at(paths.join(paths.parent(path), name))
    ]


def read(survey: Survey, judge: Judge) -> Reading | None:
    packed = among(_likely_files(survey), survey.options, by_any_name=True)
    if not packed.formats:
        return None
    readme = survey.root.file("README.md")
    has_card = readme in survey.root.files(".md")
    if has_card and "parquet-images" in packed.formats.values():
        packed = packed._replace(are_hugging_faces=True)
    claims = dict.fromkeys(packed.formats, SHARD) | _companions(survey, packed)
    files = [path for path, role in claims.items() if role == SHARD]
    notes, doubts = ManifestNotes(), list[Doubt]()
    listed = _configurations(survey, readme, files) if has_card else []
    if listed:
        named = _by_the_card(survey, listed, files, packed, notes, doubts)
        claims |= {path: PASSED_OVER for path in files if path not in named}
    else:
        named = packed.named_splits(files, survey.root.path)
        doubts += _on_several_datasets(survey, named, packed)
        doubts += _on_files_with_no_split(survey, named)
    unreadable = _tables_beside(survey, claims, notes)
    parts = functools.partial(_parts, survey, named, packed, notes)
    description = f"{counted(len(named), 'file[s] that [holds|hold]')} images"
    return Reading(description, claims, parts, doubts, unreadable=unreadable)


def _likely_files(survey: Survey) -> list[str]:
    """Opening a tar takes reading it, which a folder of loose images should not pay for."""
    is_full = survey.root.images_below > _MOST_ILLUSTRATIONS
    named = [
        path
        for path in survey.files()
        if shard_names.is_shard_name(path) and not (is_full and storage.is_archive(path))
    ]
    unnamed = [] if is_full else [it for it in survey.files("") if it not in named]
    unnamed = [it for it in unnamed if not names.is_document(paths.name(it))]
    kinds = {re.sub(r"\d+", "", path) for path in unnamed}
    return sorted(named + (unnamed if len(kinds) <= _MOST_UNNAMED_KINDS else []))


def _companions(survey: Survey, packed: Packed) -> dict[str, str]:
    claims = {}
    present, has_tars = set(survey.files()), "webdataset" in packed.formats.values()
    for path in sorted(present - packed.formats.keys()):
        name = paths.name(path)
        if name.endswith(".labels.txt"):
            claims[path] = CLASS_LIST
        elif _DESCRIPTIONS.fullmatch(name) and (has_tars or not name.endswith(".parquet")):
            claims[path] = PASSED_OVER
    # torchvision keeps each file twice, compressed and not.
    seen = set()
    for path in sorted(it for it, format in packed.formats.items() if format == "idx"):
        is_copy = (name := re.sub(r"\W|gz$", "", paths.name(path))) in seen
        seen.add(name)
        claims |= {path: PASSED_OVER} if is_copy else {}
        labels = [it for it in idx.label_files_of(path) if it in present]
        for index, file in enumerate(labels):
            claims.setdefault(file, PASSED_OVER if index or is_copy else TABLE)
    return claims


def _configurations(survey: Survey, readme: str, files: list[str]) -> list[Configuration]:
    """Those of which some file is here, since people download only the one that they need."""
    try:
        listed = configurations_in(storage.read(readme).decode("utf-8-sig", "replace"))
    except ValueError as error:
        raise UsageError(f"{readme}: its configs cannot be understood: {error}.") from None
    return [it for it in listed if any(it.has(survey.relative(path)) for path in files)]


def _splits_in(
    survey: Survey, chosen: Configuration, files: list[str], packed: Packed
) -> list[tuple[str, str | None]]:
    own = [path for path in files if chosen.has(survey.relative(path))]
    if not chosen.globs:
        return list(packed.named_splits(own, survey.root.file(chosen.folder)).items())
    return [(path, split) for path in own for split in chosen.splits_of(survey.relative(path))]


def _by_the_card(
    survey: Survey,
    listed: list[Configuration],
    files: list[str],
    packed: Packed,
    notes: ManifestNotes,
    doubts: list[Doubt],
) -> dict[str, str | None]:
    chosen = next((it for it in listed if it.is_default), listed[0])
    if len(listed) > 1 and not chosen.is_default:
        advice = [
            Advice(
                f"For {quoted(it.name)}",
                manifests=_as_arguments(_splits_in(survey, it, files, packed), files),
            )
            for it in listed[:10]
        ]
        known = ", ".join(quoted(it.name) for it in listed[:10])
        doubts.append(
            Doubt(f"README.md lists several configurations: {known}. Choose one.", advice)
        )
    pairs = _splits_in(survey, chosen, files, packed)
    named = dict(pairs)
    if len(named) < len(pairs):
        twice = next(path for path, split in pairs if named[path] != split)
        apart = Advice(
            "To read each file once", manifests=_as_arguments(dict(pairs[::-1]).items(), files)
        )
        doubts.append(Doubt(f"README.md puts {survey.relative(twice)} in two splits.", [apart]))
    notes.detected.append(f"{survey.root.path}: the configuration {quoted(chosen.name)}")
    if others := [survey.relative(path) for path in files if path not in named]:
        message = (
            f"{survey.root.path}: some shards are not in the configuration {quoted(chosen.name)}, "
            "and are not read. To read another, give its files, as in train='en/train-*'."
        )
        notes.findings.append(
            Finding("unused_data", message, len(others), others[:FINDING_EXAMPLES])
        )
    return named


def _as_arguments(pairs: Iterable[tuple[str, str | None]], files: list[str]) -> list[str]:
    """SPLIT=GLOB for the files of each split, or SPLIT=FILE where no glob names just those."""
    by_split: dict[str, list[str]] = {}
    for path, split in sorted(pairs):
        by_split.setdefault(_as_split_name(split or "train"), []).append(path)
    arguments = []
    for split, own in by_split.items():
        start = os.path.commonprefix(own)
        is_exact = own == sorted(it for it in files if it.startswith(start))
        is_flat = all("/" not in it[len(start) :] for it in own)
        pattern = f"{glob.escape(start)}*{extension_of(paths.name(own[0]))}"
        arguments += [
            f"{split}={it}" for it in ([pattern] if is_exact and is_flat and own[1:] else own)
        ]
    return arguments


def _on_several_datasets(
    survey: Survey, named: dict[str, str | None], packed: Packed
) -> list[Doubt]:
    """EMNIST keeps six datasets in one folder, and each numbers its classes in its own way."""
    datasets: dict[str, list[str]] = {}
    for path in sorted(named):
        if packed.formats[path] == "idx":
            datasets.setdefault(idx.dataset_of(path, survey.root.path), []).append(path)
    if len(datasets) < 2:
        return []
    advice = []
    for name, files in datasets.items():
        arguments = _as_arguments(((path, named[path]) for path in files), list(named))
        advice.append(Advice(f"For {quoted(name)}", manifests=arguments))
    listed = ", ".join(map(quoted, datasets))
    why = f"It holds several datasets, whose labels mean different things: {listed}. Choose one."
    return [Doubt(why, advice)]


def _on_files_with_no_split(survey: Survey, named: dict[str, str | None]) -> list[Doubt]:
    unnamed = [path for path, split in named.items() if split is None]
    is_settled = survey.manifest.split or survey.options.columns.split_column
    if is_settled or not unnamed or not any(map(_unless_training, named.values())):
        return []
    why = f"The name of {survey.relative(unnamed[0])} gives no split, though others' names do."
    as_training = _as_arguments(named.items(), list(named))
    advice = [
        Advice("To train on such files", manifests=as_training),
        Advice("To leave them out on purpose", ignores=list(map(survey.glob_for, unnamed))),
    ]
    return [Doubt(why, advice)]


def _tables_beside(
    survey: Survey, claims: dict[str, str], notes: ManifestNotes
) -> dict[str, Doubt]:
    """Only reading every shard would show whether a table speaks of the images inside."""
    tables = [
        it for it in survey.files(*_TABLES) if it not in (*claims, *survey.options.tables.join)
    ]
    tables = [it for it in tables if not names.is_an_example(paths.name(it))]
    likely = [
        path
        for path in tables
        if names.mentions_annotations(paths.name(path))
        or split_in(paths.name(path))
        or re.search(r"\w\.(?:jpe?g|png)\b", contents.text_of(survey, path))
    ]
    if strays := [survey.relative(it) for it in tables if it not in likely]:
        message = f"{survey.root.path}: {strays[0]} is not read. If it has labels, give --join."
        notes.findings.append(
            Finding("unused_data", message, len(strays), strays[:FINDING_EXAMPLES])
        )
    why = "may hold labels for the images in the shards. To store them, give it to --join"
    return dict.fromkeys(likely, Doubt(why))


def _parts(
    survey: Survey,
    named: dict[str, str | None],
    packed: Packed,
    notes: ManifestNotes,
    ledger: Ledger,
) -> Iterator[Part | Manifest]:
    manifest, options, root = survey.manifest, survey.options, survey.root
    if 0 < root.images_below <= _MOST_ILLUSTRATIONS:
        ledger.take_the_rest(PASSED_OVER)
        loose = [survey.relative(it.file(name)) for it, name in root.images_in_order()]
        message = f"{root.path}: a few loose images lie beside the shards, and are not stored."
        yield Batch(
            [],
            ManifestNotes(
                findings=[Finding("unused_data", message, len(loose), loose[:FINDING_EXAMPLES])]
            ),
        )
    yield Batch([], notes)
    if manifest.is_alone and not options.columns.image_root:
        folders = [it if storage.is_archive(it) else paths.parent(it) for it in named]
        key_root = unwrapped(folders[0]) if len(folders) == 1 else paths.common_folder(folders)
        manifest = manifest._replace(key_root=key_root)
    for part, (path, split) in enumerate(sorted(named.items())):
        has_a_column = options.columns.split_column or implied.has_a_split(path, root.path)
        own = None if has_a_column else _unless_training(split)
        yield manifest._replace(
            path=path,
            part=part,
            split=manifest.split or (own and _as_split_name(own)),
            is_alone=manifest.is_alone and len(named) == 1,
            has_objects=manifest.has_objects or packed.have_objects,
            is_found=True,
        )


def _unless_training(split: str | None) -> str | None:
    return None if split in ("train", "training") else split


def _as_split_name(split: str) -> str:
    """Hugging Face allows dots too."""
    try:
        return values.split_name(split.replace(".", "_"))
    except ValueError as error:
        raise UsageError(f"{error}. Give the files of each split as SPLIT=GLOB.") from None
