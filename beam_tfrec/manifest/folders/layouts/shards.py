"""Files with embedded images: Parquet, TFRecords, WebDataset's tars and IDX."""

import functools
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.errors import Advice, UsageError, quoted
from beam_tfrec.manifest import names
from beam_tfrec.manifest.chunks import Batch, Chunk, Manifest, ManifestNotes
from beam_tfrec.manifest.embedded import idx, parquet_images, shard_names, tfrecords
from beam_tfrec.manifest.embedded.archives import unwrapped
from beam_tfrec.manifest.embedded.dataset_card import Configuration, configurations_in
from beam_tfrec.manifest.folders.evidence import FileClassifier
from beam_tfrec.manifest.folders.layout_match import (
    CLASS_LIST,
    PASSED_OVER,
    SHARD,
    TABLE,
    Ambiguity,
    ImageUsage,
    LayoutMatch,
)
from beam_tfrec.manifest.folders.layouts import webdataset
from beam_tfrec.manifest.folders.listing import contents
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.tree import extension_of
from beam_tfrec.manifest.formats import format_of
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.tables.columns import implied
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


class EmbeddedFormat(NamedTuple):
    """The files that turned out to have embedded images, and their formats."""

    formats: dict[str, str]
    have_objects: bool
    """Some TFRecords have boxes, so those that have none show no object."""
    are_hugging_faces: bool

    def splits(
        self, files: list[str], options: Options, root: str | None = None
    ) -> dict[str, str | None]:
        """The split of each file.

        Training files get none, so that their rows go to train, or are divided by --splits.
        """
        named = self.named_splits(files, root) if not options.columns.split_column else {}
        return {path: _unless_training(named.get(path)) for path in files}

    def named_splits(self, files: list[str], root: str | None) -> dict[str, str | None]:
        root = root or paths.common_folder(list(map(paths.parent, files)) or [""])
        found = shard_names.splits_of(files, root, self.are_hugging_faces)
        return dict(zip(files, found, strict=True))


def among(files: Sequence[str], options: Options, by_any_name: bool = False) -> EmbeddedFormat:
    """Finds the files with embedded images.

    Of the files whose names differ only by their numbers, one is opened to see.
    """
    models = {re.sub(r"\d+", "", path): path for path in reversed(files)}
    traits: set[str] = set()

    @functools.cache
    def kind_of(path: str) -> str | None:
        manifest = Manifest(unwrapped(path), 0, None, "", True)
        if storage.is_archive(path):
            return "webdataset" if webdataset.is_one(FolderListing(manifest, options)) else None
        with OpenManifest(manifest, options) as opened:
            if opened.is_folder or not (format := _embedded_format(opened)):
                return None
            if format == "tfrecords" and tfrecords.has_objects(manifest):
                traits.add("objects")
            if format == "parquet-images" and parquet_images.is_hugging_faces(manifest):
                traits.add("hugging face")
            return format

    named = [path for path in files if by_any_name or shard_names.is_shard_name(path)]
    kinds = {path: kind_of(models[re.sub(r"\d+", "", path)]) for path in named}
    formats = (
        {} if options.kinds.binary_record else {path: kind for path, kind in kinds.items() if kind}
    )
    return EmbeddedFormat(formats, "objects" in traits, "hugging face" in traits)


def _embedded_format(opened: OpenManifest) -> str | None:
    try:
        format = format_of(opened)
    except UsageError:
        if opened.first_bytes.startswith(b"PAR1"):
            raise
        return None
    if format == "idx" and idx.holds_labels(opened):
        return None
    return format if format in ("tfrecords", "parquet-images", "idx") else None


def other_archives(listing: FolderListing) -> list[str]:
    """The archives that are neither shards, nor unpacked already."""
    archives = [path for path in listing.files() if storage.ARCHIVE_SUFFIX.search(paths.name(path))]
    shards = among(archives, listing.options).formats
    unpacked = (storage.ARCHIVE_SUFFIX.split(paths.name(path))[0] for path in archives)
    return [
        path
        for path, name in zip(archives, unpacked, strict=True)
        if path not in shards and not listing.folder_at(paths.join(paths.parent(path), name))
    ]


def read(listing: FolderListing, classifier: FileClassifier) -> LayoutMatch | None:
    embedded = among(_likely_files(listing), listing.options, by_any_name=True)
    if not embedded.formats:
        return None
    readme = listing.root.file("README.md")
    has_card = readme in listing.root.files(".md")
    if has_card and "parquet-images" in embedded.formats.values():
        embedded = embedded._replace(are_hugging_faces=True)
    claims = dict.fromkeys(embedded.formats, SHARD) | _accompanying_files(listing, embedded)
    files = [path for path, role in claims.items() if role == SHARD]
    notes, ambiguities = ManifestNotes(), list[Ambiguity]()
    listed = _configurations(listing, readme, files) if has_card else []
    if listed:
        named = _by_the_card(listing, listed, files, embedded, notes, ambiguities)
        claims |= {path: PASSED_OVER for path in files if path not in named}
    else:
        named = embedded.named_splits(files, listing.root.path)
        ambiguities += _on_several_datasets(listing, named, embedded)
        ambiguities += _on_files_with_no_split(listing, named)
    unreadable = _tables_beside(listing, claims, notes)
    chunks = functools.partial(_chunks, listing, named, embedded, notes)
    description = f"{counted(len(named), 'file[s] that [holds|hold]')} images"
    return LayoutMatch(description, claims, chunks, ambiguities, unreadable=unreadable)


def _likely_files(listing: FolderListing) -> list[str]:
    """The files that may be shards.

    Opening a tar takes reading it, which a folder of loose images should not pay for.
    """
    is_full = listing.root.images_below > _MOST_ILLUSTRATIONS
    named = [
        path
        for path in listing.files()
        if shard_names.is_shard_name(path) and not (is_full and storage.is_archive(path))
    ]
    unnamed = [] if is_full else [path for path in listing.files("") if path not in named]
    unnamed = [path for path in unnamed if not names.is_document(paths.name(path))]
    kinds = {re.sub(r"\d+", "", path) for path in unnamed}
    return sorted(named + (unnamed if len(kinds) <= _MOST_UNNAMED_KINDS else []))


def _accompanying_files(listing: FolderListing, embedded: EmbeddedFormat) -> dict[str, str]:
    claims = {}
    present, has_tars = set(listing.files()), "webdataset" in embedded.formats.values()
    for path in sorted(present - embedded.formats.keys()):
        name = paths.name(path)
        if name.endswith(".labels.txt"):
            claims[path] = CLASS_LIST
        elif _DESCRIPTIONS.fullmatch(name) and (has_tars or not name.endswith(".parquet")):
            claims[path] = PASSED_OVER
    # torchvision keeps each file twice, compressed and not.
    seen = set()
    for path in sorted(
        idx_file for idx_file, format in embedded.formats.items() if format == "idx"
    ):
        is_copy = (name := re.sub(r"\W|gz$", "", paths.name(path))) in seen
        seen.add(name)
        claims |= {path: PASSED_OVER} if is_copy else {}
        labels = [label_file for label_file in idx.label_files_of(path) if label_file in present]
        for index, file in enumerate(labels):
            claims.setdefault(file, PASSED_OVER if index or is_copy else TABLE)
    return claims


def _configurations(listing: FolderListing, readme: str, files: list[str]) -> list[Configuration]:
    """The card's configurations of which some file is here, since people download only one."""
    try:
        listed = configurations_in(storage.read(readme).decode("utf-8-sig", "replace"))
    except ValueError as error:
        raise UsageError(f"{readme}: its configs cannot be understood: {error}.") from None
    return [
        config for config in listed if any(config.has(listing.relative(path)) for path in files)
    ]


def _splits_in(
    listing: FolderListing, chosen: Configuration, files: list[str], embedded: EmbeddedFormat
) -> list[tuple[str, str | None]]:
    own = [path for path in files if chosen.has(listing.relative(path))]
    if not chosen.globs:
        return list(embedded.named_splits(own, listing.root.file(chosen.folder)).items())
    return [(path, split) for path in own for split in chosen.splits_of(listing.relative(path))]


def _by_the_card(
    listing: FolderListing,
    listed: list[Configuration],
    files: list[str],
    embedded: EmbeddedFormat,
    notes: ManifestNotes,
    ambiguities: list[Ambiguity],
) -> dict[str, str | None]:
    chosen = next((config for config in listed if config.is_default), listed[0])
    if len(listed) > 1 and not chosen.is_default:
        advice = [
            Advice(
                f"For {quoted(config.name)}",
                manifests=_as_arguments(_splits_in(listing, config, files, embedded), files),
            )
            for config in listed[:10]
        ]
        known = ", ".join(quoted(config.name) for config in listed[:10])
        ambiguities.append(
            Ambiguity(f"README.md lists several configurations: {known}. Choose one.", advice)
        )
    pairs = _splits_in(listing, chosen, files, embedded)
    named = dict(pairs)
    if len(named) < len(pairs):
        twice = next(path for path, split in pairs if named[path] != split)
        apart = Advice(
            "To read each file once", manifests=_as_arguments(dict(pairs[::-1]).items(), files)
        )
        ambiguities.append(
            Ambiguity(f"README.md puts {listing.relative(twice)} in two splits.", [apart])
        )
    notes.detected.append(f"{listing.root.path}: the configuration {quoted(chosen.name)}")
    if others := [listing.relative(path) for path in files if path not in named]:
        message = (
            f"{listing.root.path}: some shards are not in the configuration "
            f"{quoted(chosen.name)}, and are ignored. To read another configuration, give its "
            "files, as in train='en/train-*'."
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
        is_exact = own == sorted(file for file in files if file.startswith(start))
        is_flat = all("/" not in file[len(start) :] for file in own)
        pattern = f"{glob.escape(start)}*{extension_of(paths.name(own[0]))}"
        patterns = [pattern] if is_exact and is_flat and own[1:] else own
        arguments += [f"{split}={text}" for text in patterns]
    return arguments


def _on_several_datasets(
    listing: FolderListing, named: dict[str, str | None], embedded: EmbeddedFormat
) -> list[Ambiguity]:
    """An ambiguity if the IDX files are of several datasets.

    EMNIST keeps six in one folder, and each numbers its classes in its own way.
    """
    datasets: dict[str, list[str]] = {}
    for path in sorted(named):
        if embedded.formats[path] == "idx":
            datasets.setdefault(idx.dataset_of(path, listing.root.path), []).append(path)
    if len(datasets) < 2:
        return []
    advice = []
    for name, files in datasets.items():
        arguments = _as_arguments(((path, named[path]) for path in files), list(named))
        advice.append(Advice(f"For {quoted(name)}", manifests=arguments))
    listed = ", ".join(map(quoted, datasets))
    why = (
        f"The folder holds several datasets, whose labels mean different things: {listed}. Choose "
        "one."
    )
    return [Ambiguity(why, advice)]


def _on_files_with_no_split(
    listing: FolderListing, named: dict[str, str | None]
) -> list[Ambiguity]:
    unnamed = [path for path, split in named.items() if split is None]
    is_settled = listing.manifest.split or listing.options.columns.split_column
    if is_settled or not unnamed or not any(map(_unless_training, named.values())):
        return []
    why = (
        f"The name of {listing.relative(unnamed[0])} does not include a split, but the names of "
        "other files do."
    )
    as_training = _as_arguments(named.items(), list(named))
    advice = [
        Advice("To train on such files", manifests=as_training),
        Advice("To ignore such files", ignores=list(map(listing.glob_for, unnamed))),
    ]
    return [Ambiguity(why, advice)]


def _tables_beside(
    listing: FolderListing, claims: dict[str, str], notes: ManifestNotes
) -> dict[str, Ambiguity]:
    """The tables beside the shards that may hold labels, as far as names and text suggest.

    Only reading every shard would show whether a table speaks of the images inside.
    """
    tables = [
        path
        for path in listing.files(*_TABLES)
        if path not in (*claims, *listing.options.tables.join)
    ]
    tables = [path for path in tables if not names.is_an_example(paths.name(path))]
    likely = [
        path
        for path in tables
        if names.mentions_annotations(paths.name(path))
        or split_in(paths.name(path))
        or re.search(r"\w\.(?:jpe?g|png)\b", contents.text_of(listing, path))
    ]
    if strays := [listing.relative(path) for path in tables if path not in likely]:
        message = (
            f"{listing.root.path}: {strays[0]} is ignored. If it has labels, add them with --join."
        )
        notes.findings.append(
            Finding("unused_data", message, len(strays), strays[:FINDING_EXAMPLES])
        )
    why = "may hold labels for the images in the shards. To store them, give it to --join"
    return dict.fromkeys(likely, Ambiguity(why))


def _chunks(
    listing: FolderListing,
    named: dict[str, str | None],
    embedded: EmbeddedFormat,
    notes: ManifestNotes,
    usage: ImageUsage,
) -> Iterator[Chunk | Manifest]:
    manifest, options, root = listing.manifest, listing.options, listing.root
    if 0 < root.images_below <= _MOST_ILLUSTRATIONS:
        usage.take_the_rest(PASSED_OVER)
        loose = [listing.relative(folder.file(name)) for folder, name in root.images_in_order()]
        message = f"{root.path}: a few image files beside the shards are ignored."
        yield Batch(
            [],
            ManifestNotes(
                findings=[Finding("unused_data", message, len(loose), loose[:FINDING_EXAMPLES])]
            ),
        )
    yield Batch([], notes)
    if manifest.is_alone and not options.columns.image_root:
        folders = [file if storage.is_archive(file) else paths.parent(file) for file in named]
        key_root = unwrapped(folders[0]) if len(folders) == 1 else paths.common_folder(folders)
        manifest = manifest._replace(key_root=key_root)
    for file_number, (path, split) in enumerate(sorted(named.items())):
        has_a_column = options.columns.split_column or implied.has_a_split(path, root.path)
        own = None if has_a_column else _unless_training(split)
        yield manifest._replace(
            path=path,
            part=file_number,
            split=manifest.split or (own and _as_split_name(own)),
            is_alone=manifest.is_alone and len(named) == 1,
            has_objects=manifest.has_objects or embedded.have_objects,
            is_found=True,
        )


def _unless_training(split: str | None) -> str | None:
    return None if split in ("train", "training") else split


def _as_split_name(split: str) -> str:
    """The split as a valid name. Hugging Face allows dots, which become underscores."""
    try:
        return values.split_name(split.replace(".", "_"))
    except ValueError as error:
        raise UsageError(f"{error}. Give the files of each split as SPLIT=GLOB.") from None
