"""The conditions that need a whole record, with its split."""

from collections.abc import Callable

from beam_tfrec.building.choose.conditions import CellTest
from beam_tfrec.building.plan.key_ranges import KeyRangeStats, PlannedRecord
from beam_tfrec.errors import UsageError
from beam_tfrec.fields import file_fields, manifest_fields
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.manifest.cells import Number
from beam_tfrec.model import Row


def classes_by(record_spec: RecordSpec) -> Callable[[Row], list[str]]:
    """Returns a function that gives a row's labels as stored, or else its objects' classes."""
    fields = [*manifest_fields(record_spec), *file_fields(record_spec)]
    return lambda row: next(filter(None, (field.classes_in(row) for field in fields)), [])


def choose(
    records: list[PlannedRecord], record_spec: RecordSpec, stats: KeyRangeStats
) -> list[PlannedRecord]:
    """Returns the records that meet the conditions, and that no earlier step has skipped."""
    tests = {
        condition.name: CellTest(condition)
        for condition in record_spec.options.choices.where
        if condition.column in ("split", "label")
    }
    classes_of, are_numbers = (
        classes_by(record_spec),
        record_spec.vocabulary.type in ("int", "float"),
    )

    def holds(test: CellTest, record: PlannedRecord) -> bool:
        row = record.row
        if test.condition.column == "split":
            return test.holds([record.split])
        # A number that stands for a line of --classes goes by that, and by the class's name.
        stored = classes_of(row)
        given = [] if row.label is None or isinstance(row.label, list) else [str(row.label)]
        texts = (given or stored) if test.condition.is_ordered else [*stored, *given]
        try:
            return test.holds(list(map(Number if are_numbers else str, texts)) or [""])
        except ValueError as error:
            raise UsageError(f"{row.place}: --where on its label: {error}.") from None

    chosen = []
    for record in records:
        if record.row.skipped_by:
            continue
        record.row.choice = None
        if unmet := tuple(name for name, test in tests.items() if not holds(test, record)):
            stats.skip(record, "where", unmet)
        else:
            chosen.append(record)
    return chosen
