"""--join: matches a manifest's rows with another table's, one key range at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from beam_tfrec import storage
from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.manifest.cells import Cell, id_text, normal
from beam_tfrec.manifest.chunks import (
    Batch,
    JoinContext,
    JoinedTable,
    Manifest,
    ManifestNotes,
    Unjoined,
)
from beam_tfrec.manifest.formats import scan_file
from beam_tfrec.manifest.objects.image_columns import add_annotated
from beam_tfrec.manifest.paths import ExactPath, key_of, resolve_path
from beam_tfrec.manifest.tables.columns.implied import path_cell
from beam_tfrec.manifest.tables.columns.join_columns import stem_of
from beam_tfrec.manifest.tables.lakes import refuse_files_of_lake_tables
from beam_tfrec.manifest.tables.rows import RowMaker
from beam_tfrec.model import Finding, Origin, Rejection
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.secrets import without_secrets
from beam_tfrec.options import Options
from beam_tfrec.options.tables import JoinOn
from beam_tfrec.storage import paths

Contexts = dict[tuple[str | None, int], JoinContext]

_SAMPLED_ROWS = 50


def _join_on(options: Options, number: int) -> JoinOn:
    given = options.tables.join_on
    return given[number if len(given) > 1 else 0]


def table_to_join(options: Options, number: int) -> tuple[Manifest, Options]:
    """A joined table, and the options to read it with. Its layout is detected on its own."""
    path = options.tables.join[number]
    if storage.stat(path) is None:
        raise UsageError(f"--join: there is no file {path}.")
    key = _join_on(options, number).right.removeprefix(f"{stem_of(path)}.")
    own = {"key_column": key, "manifest_encoding": options.columns.manifest_encoding}
    return Manifest(path, number, None, paths.parent(path), True, is_joined=True), Options.parse(
        own
    )


def joined_tables(options: Options) -> tuple[JoinedTable, ...]:
    refuse_files_of_lake_tables(options.tables.join)
    return tuple(_look_at(options, number) for number in range(len(options.tables.join)))


def _look_at(options: Options, number: int) -> JoinedTable:
    (manifest, own), notes = table_to_join(options, number), ManifestNotes()
    for batch in (batch for chunk in scan_file(manifest, own) for batch in chunk.parse(own)):
        notes.merge(batch.notes)
        if batch.unjoined:
            columns, sample = (
                notes.joins[manifest.path, number].columns,
                batch.unjoined[:_SAMPLED_ROWS],
            )
            left, key = _join_on(options, number).left, columns.single["key"]
            return JoinedTable(
                manifest.path,
                left,
                key,
                columns.names,
                columns.has_header,
                [row.cells for row in sample],
            )
    raise manifest.error(
        None, "--join needs a table with at least one row, and this file is not such a table."
    )


def _context(contexts: Contexts, origin: Origin) -> JoinContext:
    return contexts[origin.manifest, origin.position[0]]


def keyed(
    rows: Iterable[Unjoined], contexts: Contexts, number: int | None
) -> Iterator[tuple[str, Unjoined]]:
    """Yields each row with its key for the join `number`. Give None for a joined table's rows."""
    for row in rows:
        manifest, columns = _context(contexts, row.origin)
        cell = row.cells[columns.single["key"] if number is None else columns.joins[number].key]
        try:
            if number is not None and columns.joins[number].key in columns.of_path:
                cell = _path_cell(row, JoinContext(manifest, columns), columns.joins[number].key)
            key = key_of(cell, manifest) if isinstance(cell, ExactPath) else normal(id_text(cell))
            yield without_secrets(key), row
        except ValueError as error:
            raise manifest.error(row.origin.line, f"--join-on: {error}.") from None


def _path_cell(row: Unjoined, context: JoinContext, index: int) -> str:
    """The name, stem or folder of a row's image, before the row is made."""
    manifest, columns = context
    own = columns.single.get("path", len(row.cells))
    if own >= len(row.cells):
        raise ValueError(
            f"{quoted(columns.of_path[index])} needs a column of paths in the manifest"
        )
    path = resolve_path(id_text(row.cells[own]), manifest.base or paths.parent(manifest.path))
    return path_cell(columns.of_path[index], path, key_of(path, manifest))


class JoinMatcher:
    """Holds one key range of the joined table, while the manifests' rows stream past."""

    def __init__(
        self, partners: Iterable[tuple[str, Unjoined]], options: Options, number: int
    ) -> None:
        self._path, self._number = options.tables.join[number], number
        self._merges = options.guards.duplicates == "merge"
        self._partners: dict[str, list[Unjoined]] = defaultdict(list)
        seen = set()
        for key, row in sorted(partners, key=lambda partner: partner[1].origin.position):
            # A row that is simply repeated is not ambiguous.
            if (key, spelled := repr(row.cells)) not in seen:
                seen.add((key, spelled))
                self._partners[key].append(row)
        self._unmatched = set(self._partners)

    def match(self, rows: Iterable[tuple[str, Unjoined]], contexts: Contexts) -> Iterator[Unjoined]:
        for key, row in rows:
            partners = self._partners.get(key, []) if key else []
            if partners:
                self._unmatched.discard(key)
            if len(partners) == 1 or (partners and self._merges):
                yield from (replace(row, cells=row.cells + partner.cells) for partner in partners)
            else:
                blanks: list[Cell] = [None] * _context(contexts, row.origin).columns.joins[
                    self._number
                ].width
                rejection = row.rejection or self._rejection(key, partners)
                yield replace(row, cells=row.cells + blanks, rejection=rejection)

    def _rejection(self, key: str, partners: list[Unjoined]) -> Rejection:
        if not partners:
            return Rejection(
                "no_partner", f"no row of {self._path} has {quoted(key)}. Check --join-on."
            )
        lines = ", ".join(str(partner.origin.line) for partner in partners[:FINDING_EXAMPLES])
        return Rejection(
            "several_partners",
            f"{len(partners):,} different rows of {self._path} have {quoted(key)}, "
            f"at lines {lines}. Keep one, or store them all with --duplicates merge.",
        )

    def notes(self) -> ManifestNotes:
        """Reports the joined rows that matched nothing. Call it once all rows have been matched."""
        if not self._unmatched:
            return ManifestNotes()
        count = sum(len(self._partners[key]) for key in self._unmatched)
        message = f"Some rows of {self._path} match no row of the manifests, and are ignored."
        examples = sorted(key[:200] for key in self._unmatched)[:FINDING_EXAMPLES]
        return ManifestNotes(findings=[Finding("unused_data", message, count, examples)])


def joined_in_memory(rows: Iterable[Unjoined], contexts: Contexts, options: Options) -> Batch:
    """Joins in memory, as the job's shuffles would, for a trial of a small folder."""
    for number in range(len(options.tables.join)):
        manifest, own = table_to_join(options, number)
        partners, notes = list[Unjoined](), ManifestNotes()
        for batch in (batch for chunk in scan_file(manifest, own) for batch in chunk.parse(own)):
            partners += batch.unjoined
            notes.merge(batch.notes)
        matcher = JoinMatcher(keyed(partners, notes.joins, None), options, number)
        rows = list(matcher.match(keyed(rows, contexts, number), contexts))
    return batch_of(rows, contexts, options)


def batch_of(joined: Iterable[Unjoined], contexts: Contexts, options: Options) -> Batch:
    batch, makers = Batch(), dict[tuple[str, int], RowMaker]()
    for row in joined:
        manifest, columns = _context(contexts, row.origin)
        if (name := (manifest.path, manifest.number)) not in makers:
            makers[name] = RowMaker(manifest, columns, options)
        if row.annotated:
            add_annotated(batch, row, makers[name], options)
        else:
            makers[name].add_joined(batch, row)
    return batch
