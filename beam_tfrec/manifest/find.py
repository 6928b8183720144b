"""From [SPLIT=]file, glob or folder to the manifests that it names, and from those to chunks."""

import shlex
from collections.abc import Iterator, Sequence

from beam_tfrec import storage
from beam_tfrec.dataset_format.metadata import is_dataset
from beam_tfrec.errors import UsageError
from beam_tfrec.manifest.arguments import ManifestArgument, parse_argument
from beam_tfrec.manifest.chunks import Batch, BuildCommand, Chunk, Manifest
from beam_tfrec.manifest.embedded.archives import unwrapped
from beam_tfrec.manifest.embedded.dataset import share_keys
from beam_tfrec.manifest.folders.advice.refusal import refusal
from beam_tfrec.manifest.folders.advice.trials import offers_for
from beam_tfrec.manifest.folders.advice.ways import Unexplained
from beam_tfrec.manifest.folders.explain import explain
from beam_tfrec.manifest.folders.layouts import shards, table_parts
from beam_tfrec.manifest.formats import scan_file
from beam_tfrec.manifest.tables.columns import implied
from beam_tfrec.manifest.tables.joins import joined_tables
from beam_tfrec.manifest.tables.lakes import is_in_a_log, refuse_files_of_lake_tables
from beam_tfrec.model.splits import split_in, split_of_folder, usual_name
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

# A refusal repeats the arguments in its advice, unless a shell has made a long list of them.
_MOST_REPEATED = 20


def find(
    arguments: Sequence[ManifestArgument], options: Options, output: str = "out"
) -> Iterator[Manifest | Chunk]:
    """Yields the manifests that the arguments name, and the chunks of their folders.

    Folders are explained here, so that the files in them go to workers one by one.
    """
    for manifest in _manifests(arguments, options, output):
        # Listing a tar takes reading it, so several are left to their workers.
        is_now = manifest.is_alone or not storage.is_archive(manifest.path)
        if is_now and _is_folder(manifest, options):
            yield from _explained(manifest, options)
        else:
            yield manifest


def scan(found: Manifest | Chunk, options: Options) -> Iterator[Chunk]:
    """Yields the chunks of one thing that `find` gave."""
    if not isinstance(found, Manifest):
        yield found
    elif _is_folder(manifest := found._replace(path=unwrapped(found.path)), options):
        for inner in _explained(manifest, options):
            yield from scan(inner, options)
    else:
        yield from scan_file(manifest, options)


def _explained(folder: Manifest, options: Options) -> Iterator[Manifest | Chunk]:
    try:
        yield from explain(folder, options)
    except Unexplained as refused:
        raise refusal(refused, offers_for(refused, _read_on_trial)) from None


def _read_on_trial(
    folder: Manifest, arguments: Sequence[str], options: Options
) -> Iterator[Batch | Manifest]:
    """Reads the inputs for a trial. A shard is passed on unread, since reading it stages images."""
    manifests = [folder._replace(joined=joined_tables(options))]
    if arguments:
        manifests = _manifests(list(map(parse_argument, arguments)), options, "out")
    for manifest in manifests:
        yield from _batches_or_shards(manifest, options)


def _batches_or_shards(found: Manifest | Chunk, options: Options) -> Iterator[Batch | Manifest]:
    if not isinstance(found, Manifest):
        yield from found.parse(options)
    elif shards.among([found.path], options, by_any_name=found.is_found).formats:
        yield found
    else:
        manifest = found._replace(path=unwrapped(found.path))
        read = explain if _is_folder(manifest, options) else scan_file
        for inner in read(manifest, options):
            yield from _batches_or_shards(inner, options)


def _is_folder(manifest: Manifest, options: Options) -> bool:
    """Whether a path is read as a folder. One of our own datasets is not: it describes itself."""
    path = manifest.path
    is_listed = storage.stat(path) is None or storage.is_archive(path)
    return is_listed and not options.kinds.binary_record and not is_dataset(path)


def _manifests(
    arguments: Sequence[ManifestArgument], options: Options, output: str
) -> list[Manifest]:
    found = [(path, argument) for argument in arguments for path in _expand(argument.pattern)]
    given = [path for path, _ in found]
    embedded = shards.among(given, options)
    if len(found) == 1:
        found = [(unwrapped(found[0][0]), found[0][1])]
    folders = [path if storage.is_folder(path) else paths.parent(path) for path, _ in found]
    files = (path for (path, _), folder in zip(found, folders, strict=True) if path != folder)
    refuse_files_of_lake_tables([*files, *filter(is_in_a_log, given)])
    if options.tables.layout and not any(path in folders for path, _ in found):
        raise UsageError(
            "--layout describes the paths in a folder, but none of the inputs is a folder."
        )
    key_root = options.columns.image_root or paths.common_folder(folders)
    unassigned = [
        path
        for path, argument in found
        if argument.split is None and not implied.has_a_split(path, key_root)
    ]
    by_name = embedded.splits([path for path in unassigned if path in embedded.formats], options)
    if not (options.columns.split_column or options.order.splits):
        _refuse_merging_splits([path for path in unassigned if path not in by_name], len(found))
    joined = joined_tables(options)
    key_starts = _key_starts([path for path, _ in found if path in folders], key_root)
    spelled = tuple(map(str, arguments)) if len(arguments) <= _MOST_REPEATED else ()
    manifests = [
        Manifest(
            path,
            number,
            argument.split or by_name.get(path),
            key_root,
            len(found) == 1,
            joined=joined,
            has_objects=embedded.have_objects,
            command=BuildCommand(spelled or (str(argument),), str(argument), output),
            key_start=key_starts.get(path, ""),
        )
        for number, (path, argument) in enumerate(found)
    ]
    is_partitioned = all(
        implied.is_named_as_a_table(path) and implied.folder_cells(path, key_root) for path in given
    )
    if is_partitioned and not embedded.formats:
        return table_parts.with_base(manifests, _above_partitions(key_root), options)
    return manifests


def _above_partitions(folder: str) -> str:
    while "=" in paths.name(folder):
        folder = paths.parent(folder)
    return folder


def _key_starts(folders: list[str], key_root: str) -> dict[str, str]:
    """The prefix for the keys of each dataset, where several share keys. cat/1.jpg of two
    datasets becomes spring/cat/1.jpg and autumn/cat/1.jpg.
    """
    datasets = list(dict.fromkeys(filter(is_dataset, folders))) if len(folders) > 1 else []
    if len(datasets) < 2 or not share_keys(datasets):
        return {}
    return {path: f"{paths.relative(path, key_root)}/" for path in datasets}


def _expand(pattern: str) -> list[str]:
    if matches := storage.expand(pattern):
        return matches
    near = storage.near_match(pattern)
    hint = f" Did you mean {near}?" if near else ""
    raise UsageError(f"{pattern}: there is no such manifest or folder.{hint}")


def _refuse_merging_splits(unassigned: list[str], total: int) -> None:
    named = {path: word for path in unassigned if (word := _split_word(path))}
    if (
        total > 1
        and set(map(usual_name, named.values())) - {"train"}
        and (len(set(named.values())) > 1 or len(named) < total)
    ):
        arguments = shlex.join(f"{word}={path}" for path, word in list(named.items())[:6])
        raise UsageError(
            "These manifests are named like splits, and would all be merged into train. Name the "
            f"split of each: {arguments} (or give --split-column, if they have a column of "
            "splits)."
        )


def _split_word(path: str) -> str | None:
    """The split that a file's name, or else its folder's, suggests."""
    # An XML file is named after its image, which may well be test_01.jpg.
    named = None if path.lower().endswith(".xml") else split_in(paths.name(path))
    return named.word if named else split_of_folder(paths.name(paths.parent(path)))
