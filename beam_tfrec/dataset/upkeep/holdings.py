"""Which entries of a dataset's row tables a key, a source's key or a file's path names."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.dataset_format.metadata import Shard, Version
from beam_tfrec.dataset_format.table import Entry, read_table, search_table, with_public_key
from beam_tfrec.errors import UsageError
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.key_lists import keys_in, possible_sources
from beam_tfrec.model.secrets import without_secrets
from beam_tfrec.parallel import map_ahead
from beam_tfrec.storage import paths

# For so few names, searching a table's text for each is quicker than splitting the text.
_FEW_NAMES = 12
# One thread searches while the others fetch or decompress, for which they release the GIL.
_SEARCHING_THREADS = 3
_END_OF_A_TOKEN = re.compile(rb'["#]')


def wanted_names(given: Iterable[str] | str, file: paths.PathLike | None) -> list[str]:
    """Returns the names that were typed, and then those in the file, each once."""
    typed = [given] if isinstance(given, str) else given
    names = [without_secrets(normal(str(name))) for name in typed]
    if file is not None:
        if storage.stat(path := paths.absolute(file)) is None:
            raise UsageError(f"--keys: there is no file {path}.")
        names += keys_in(path, "--keys")
    if not (names := [name for name in dict.fromkeys(names) if name]):
        raise UsageError("Give at least one key, or a file of them with --keys FILE.")
    return names


def keys_of(entry: Entry) -> set[str]:
    """Returns an entry's own key, and the keys of all that it was made from."""
    keys = {entry.key, entry.row_key}
    # A record that was cut before this build, as by a user's pipeline, shows that only in its key.
    if entry.part or entry.reject or "is_packed" in (entry.source or ()):
        keys.update(possible_sources(entry.key))
    if entry.part and entry.part.cut_from:
        keys.add(str(entry.part.cut_from["source_key"]))
    return keys


def files_of(entry: Entry) -> set[str]:
    """Returns the paths that an entry's row named. Only its first derived record has them."""
    source = entry.source or {}
    named = [
        *source.get("paths", ()),
        source.get("mask_path"),
        *source.get("array_paths", {}).values(),
    ]
    return set(filter(None, [*named, entry.reject and entry.reject.path]))


class RequestedNames:
    """What a person asks for. A path may be given from the working folder."""

    def __init__(self, names: Iterable[str]) -> None:
        self._as_given = {name: name for name in names}
        self._by_path = {paths.absolute(name): name for name in self._as_given} | self._as_given
        spellings = (
            json.dumps(name, ensure_ascii=is_ascii)[1:-1].encode(errors="replace")
            for name in self._by_path
            for is_ascii in (False, True)
        )
        self._tokens = {_END_OF_A_TOKEN.split(spelled)[0] for spelled in spellings}

    def naming(self, entry: Entry) -> set[str]:
        """The names, as they were given, that name this entry."""
        by_key = keys_of(entry) & self._as_given.keys()
        return by_key | {self._by_path[path] for path in files_of(entry) & self._by_path.keys()}

    def may_be_in(self, text: bytes) -> bool:
        """A quick test, which is never false for the JSON of an entry that is asked for."""
        if len(self._tokens) <= 2 * _FEW_NAMES:
            return any(token in text for token in self._tokens)
        if b"#" in text or b"\\" in text:
            return not self._tokens.isdisjoint(text.replace(b"#", b'"').split(b'"'))
        # No quote is escaped, so every second piece is a string. The others hold only numbers.
        return not self._tokens.isdisjoint(text.split(b'"')[1::2])


class Held(NamedTuple):
    """One entry of a row table, with the shard that it belongs to."""

    shard: Shard
    entry: Entry

    @property
    def split(self) -> str:
        return self.shard.file.partition("-")[0]


def entries_in(version: Version) -> Iterator[Held]:
    """Yields the entries of records and of rejects. Raises DataError for a damaged table."""
    for shard in version.metadata.shards_with_tables:
        for entry in read_table(version.table_path(shard), shard.table_digest):
            yield Held(shard, with_public_key(entry))


def _candidates_in(version: Version, names: RequestedNames) -> Iterator[Held]:
    """Yields the entries that the names name, and perhaps others."""

    def search(shard: Shard) -> list[Held]:
        found = search_table(version.table_path(shard), shard.table_digest, names.may_be_in)
        return [Held(shard, with_public_key(entry)) for entry in found]

    for found in map_ahead(search, version.metadata.shards_with_tables, _SEARCHING_THREADS):
        yield from found


def named_in(version: Version, names: RequestedNames) -> Iterator[tuple[str, Held]]:
    """Yields each entry with each name for it. A path names all the records cut from its file."""
    name_of_source: dict[str, str] = {}
    for held in _candidates_in(version, names):
        for name in sorted(names.naming(held.entry)):
            if held.entry.part and name not in keys_of(held.entry):
                name_of_source[held.entry.row_key] = name
            else:
                yield name, held
    if name_of_source:
        for held in _candidates_in(version, RequestedNames(name_of_source)):
            if held.entry.row_key in name_of_source:
                yield name_of_source[held.entry.row_key], held
