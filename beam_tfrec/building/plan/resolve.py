"""Rows that share a key meet in a key range: repeats collapse, sets form, and each gets a split."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from beam_tfrec.building.choose import exclusions
from beam_tfrec.building.choose.exclusions import Exclusions
from beam_tfrec.building.input_stats.keys import KeySamples
from beam_tfrec.building.plan import sets
from beam_tfrec.building.plan.kept_splits import AssignmentRule
from beam_tfrec.building.plan.key_ranges import (
    KeyRangeStats,
    PlannedRecord,
    TakenKey,
    published_keys,
)
from beam_tfrec.building.plan.leaks import Membership, memberships_of
from beam_tfrec.building.reuse.earlier_entries import PreviousEntry
from beam_tfrec.building.reuse.misread import without_misread
from beam_tfrec.dataset.upkeep.assigned_splits import SplitAssignment
from beam_tfrec.dataset_format.order import SplitChooser, order_hash
from beam_tfrec.errors import quoted
from beam_tfrec.fields import file_fields
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import Choice, Row
from beam_tfrec.model.plain import DERIVED_ENTRIES, plain_row
from beam_tfrec.model.secrets import token_of

_BOOKKEEPING = {"manifest", "line", "position"}


class Resolver:
    """Plans the records of one key range."""

    def __init__(self, record_spec: RecordSpec, assignment_rule: AssignmentRule) -> None:
        options, self._fields = record_spec.options, file_fields(record_spec)
        self._options, self._order = options, options.order
        self._duplicates = options.guards.duplicates
        self._choose_split = SplitChooser(options.order.splits)
        self._keeps_splits = assignment_rule.is_binding
        self._has_record = bool(assignment_rule.files)
        self._assignable_splits = {name for name, share in options.order.splits if share}
        self._kept: dict[str, str] = {}
        self.remembered: list[SplitAssignment] = []
        """The splits that a later build could not work out, if these keys were to leave."""
        self.stats = KeyRangeStats()
        self.memberships: list[Membership] = []
        """The splits that the values of --split-by are in."""

    def resolve(
        self,
        rows: Iterable[Row],
        previous: Iterable[PreviousEntry],
        assignments: Iterable[SplitAssignment] = (),
    ) -> list[PlannedRecord]:
        by_key: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            by_key[row.group or row.key].append(row)
        earlier: dict[tuple[str, int], list[PreviousEntry]] = defaultdict(list)
        for found in sorted(previous, key=lambda old: old.shard):
            earlier[found.entry.row_key, found.entry.copy].append(found)
        if self._options.choices.are_given:
            by_key = self._chosen(by_key, earlier)
        published: dict[str, str] = {}
        if self._keeps_splits and self._order.splits:
            published = {
                key: entries[0].split for (key, _), entries in earlier.items() if entries[0].split
            }
            self._sample_keys(by_key, set(published))
        self._recall(
            {str(assignment.owner): assignment.split for assignment in assignments} | published
        )
        records, order = [], self._order
        for key, sharing in by_key.items():
            for copy, row in enumerate(self._distinct(key, sharing)):
                sets.complete(row, self._fields)
                place = (
                    row.origin.position if order.no_shuffle else order_hash(key, order.seed, copy)
                )
                entries, kept = tuple(earlier.get((key, copy), ())), self._kept.get(key)
                entries = entries and without_misread(entries, row.inputs, self._options)
                if self._has_record and row.is_known_by_place:
                    kept = None
                records.append(PlannedRecord(place, copy, row.split or "", row, entries, kept))
        return records

    def _chosen(
        self,
        by_key: dict[str, list[Row]],
        earlier: Mapping[tuple[str, int], list[PreviousEntry]],
    ) -> dict[str, list[Row]]:
        """Returns the wanted rows. Under --stratify a skipped key keeps one, to hold its place."""
        excluded, chosen, matched = exclusions.exclusions_of(self._options), {}, []
        for key, rows in by_key.items():
            published = published_keys(_entries_of_all_copies(key, earlier))
            if excluded:
                matched += self._exclude(rows, excluded, published)
            wanted = [row for row in rows if not row.skipped_by]
            if not wanted:
                causes = {cause for row in rows for cause in row.skipped_by}
                self.stats.unpublished[tuple(sorted(causes))] += len(published)
            if self._order.stratify:
                strata = dict.fromkeys(
                    stratum for row in rows if row.choice for stratum in row.choice.strata
                )
                wanted = wanted or rows[:1]
                for row in wanted:
                    row.choice = Choice(skipped_by=row.skipped_by, strata=tuple(strata))
            if wanted:
                chosen[key] = wanted
        # A key whose file has just been deleted is no mistake in the list.
        matched += [
            key for key, _ in earlier if excluded and key not in by_key and excluded.covers(key)
        ]
        self.stats.excluded_keys += exclusions.as_bytes(matched)
        return chosen

    def _exclude(self, rows: list[Row], excluded: Exclusions, published: list[str]) -> list[str]:
        """Marks one record's rows, or their derived records. Returns the keys that name them."""
        naming = [key for row in rows for key in excluded.naming(row)]
        derived_keys = excluded.of_parts(rows[0].record_key)
        if not (naming or self._options.makes_records_early):
            return []
        for row in rows:
            if naming:
                if not row.skipped_by:
                    self.stats.skipped["exclude"] += 1
                row.choice = row.choice or Choice()
                row.choice.skipped_by += ("exclude",)
            elif derived_keys:
                row.inputs.without_parts = excluded.outermost(derived_keys)
        if derived_keys and not naming:
            self.stats.unpublished["exclude",] += sum(map(excluded.covers, published))
        return naming + derived_keys

    def check_taken(self, records: list[PlannedRecord], taken: Iterable[TakenKey]) -> None:
        """Adds a conflict for each key that an untouched partition holds too."""
        rows = {record.row.record_key: record.row for record in records}
        if not rows:
            return
        for key, partition in taken:
            if row := rows.pop(key, None):
                self.stats.add_conflict(
                    f"{row.place} and another row share the key {quoted(key)}, but their "
                    f"partition is {quoted(row.partition)} and {quoted(partition)}."
                )

    def _recall(self, splits: dict[str, str]) -> None:
        order = self._order
        self._kept = {
            key: split for key, split in splits.items() if split in self._assignable_splits
        }
        self.remembered = [
            SplitAssignment(key, split)
            for key, split in sorted(self._kept.items())
            if order.stratify or order.split_by or split != self._choose_split(key)
        ]

    def _assign(self, key: str, row: Row) -> str:
        assigned = self._choose_split(row.split_key)
        kept = self._kept.get(key)
        if kept and row.is_known_by_place:
            kept = None
        # A link that is a group may have been assigned with its signature. Leaks are checked later.
        if (
            kept
            and kept != assigned
            and self._order.split_by
            and row.split_by
            and "://" not in row.split_by
        ):
            moved = f"{row.place}: from {kept} to {assigned}, where {quoted(row.split_by)} is."
            self.stats.merge(KeyRangeStats(moved_rows=[moved]))
        return kept or assigned

    def _sample_keys(self, by_key: dict[str, list[Row]], published: set[str]) -> None:
        """Samples new and gone keys. A new key matters only if its split is assigned from it."""
        gone, by_owner = published - by_key.keys(), not self._order.stratify
        firsts = (by_key[key][0] for key in by_key.keys() - published)
        new = [row.record_key for row in firsts if not (row.split or (row.split_by and by_owner))]
        self.stats.keys.merge(KeySamples(new, list(gone), len(gone)))

    def _distinct(self, key: str, rows: list[Row]) -> list[Row]:
        """Returns a row for each record that this key gives."""
        is_set = rows[0].group is not None
        if len(rows) > 1:
            rows.sort(key=lambda row: row.origin.position)
            shared_names = sets.SHARED_BY_A_SET if is_set else ("split",)
            for name in shared_names:
                for first, other in sets.share(rows, name):
                    self._conflict(key, first, other, name)
        if not self._order.stratify:
            for row in rows:
                row.split = row.split or self._choose_split.only or self._assign(key, row)
                if row.split_by is not None:
                    self.memberships += memberships_of(row, row.split)
        if len(rows) > 1:
            rows = self._without_repeats(key, rows, is_set)
        if rows[0].inputs.part and sets.are_derived(rows):
            return [sets.as_whole(rows, self._fields, self._duplicates == "merge")]
        if self._duplicates == "merge":
            return [sets.as_merged(rows)]
        return [sets.as_set(rows)] if is_set else rows

    def _without_repeats(self, key: str, rows: list[Row], is_set: bool) -> list[Row]:
        may_differ: set[str] = set()
        if self._duplicates == "merge":
            # Floats are not classes, so they cannot be merged into a list.
            has_floats = any(isinstance(row.label, float) for row in rows)
            may_differ = {"meta", "problem"} | (set() if has_floats else {"label"})
        if sets.are_derived(rows):
            may_differ |= DERIVED_ENTRIES
        firsts: dict[str, Row] = {}
        distinct: dict[tuple[str, str], Row] = {}
        for row in rows:
            identity = row.key if is_set else key
            first = firsts.setdefault(identity, row)
            if first is not row and (differing := _disagreement(first, row, may_differ)):
                self._conflict(row.key, first, row, differing)
            elif (row.path or "") < (first.path or ""):
                # Two names of one file. Which is stored must not depend on the rows' order.
                first.inputs.images = row.inputs.images
            content = repr((row.label, row.meta, row.rejection, row.inputs.part))
            same = distinct.setdefault((identity, content), row)
            if same.unstored_hash != row.unstored_hash and self._duplicates != "keep":
                self.stats.merge(KeyRangeStats(unlike_duplicates=1, unlike_keys=[row.key]))
        if self._duplicates == "keep":
            return rows
        self.stats.duplicates += len(rows) - len(distinct)
        return list(distinct.values())

    def _conflict(self, key: str, first: Row, other: Row, name: str) -> None:
        one, another = (quoted(plain_row(row).get(name)) for row in (first, other))
        differs = (
            "links have different tokens" if name == "token" else f"{name} is {one} and {another}"
        )
        self.stats.add_conflict(
            f"{first.place} and {other.place} share the key {quoted(key)}, but their {differs}."
        )


def _entries_of_all_copies(
    key: str, earlier: Mapping[tuple[str, int], list[PreviousEntry]]
) -> Iterator[PreviousEntry]:
    copy = 0
    while (key, copy) in earlier:
        yield from earlier[key, copy]
        copy += 1


def _disagreement(first: Row, other: Row, may_differ: set[str]) -> str | None:
    """Returns the first thing in which two rows differ, by the name that users know."""
    one, another = plain_row(first), plain_row(other)
    if _tokens(first) != _tokens(other):
        return "token"
    for name in sorted((one.keys() | another.keys()) - _BOOKKEEPING - may_differ):
        if name.startswith("meta/") and "meta" in may_differ:
            continue
        # By repr, under which NaN equals NaN.
        if repr(one.get(name)) != repr(another.get(name)):
            if name != "path" or not _is_one_file(first.path, other.path):
                return name
    return None


def _tokens(row: Row) -> list[str]:
    return [token for ref in row.inputs.files() if (token := token_of(ref.signed))]


def _is_one_file(first: str | None, other: str | None) -> bool:
    return bool(first and other and os.path.realpath(first) == os.path.realpath(other))
