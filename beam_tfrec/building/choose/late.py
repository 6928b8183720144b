"""The conditions that need a whole record, with its split."""

from collections import Counter
from collections.abc import Callable

from beam_tfrec.building.choose.conditions import holds
from beam_tfrec.building.plan.buckets import PlannedRecord
from beam_tfrec.errors import UsageError
from beam_tfrec.fields import file_fields, manifest_fields
from beam_tfrec.fields.setup import Setup
from beam_tfrec.model import Row


def classes_by(setup: Setup) -> Callable[[Row], list[str]]:
    """A row's labels as they are stored, or else the classes of its objects."""
    fields = [*manifest_fields(setup), *file_fields(setup)]
    return lambda row: next(filter(None, (field.classes_in(row) for field in fields)), [])


def choose(
    records: list[PlannedRecord], setup: Setup, skipped: Counter[str]
) -> list[PlannedRecord]:
    conditions, classes_of = setup.options.choices.where, classes_by(setup)

    def is_wanted(record: PlannedRecord) -> bool:
        row = record.row
        for condition in conditions:
            if condition.column == "split" and not holds(condition, [record.split]):
                return False
            if condition.column == "label":
                own = [] if row.label is None or isinstance(row.label, list) else [str(row.label)]
                try:
                    if not holds(condition, _texts(classes_of(row), own, condition.is_ordered)):
                        return False
                except ValueError as error:
                    raise UsageError(f"{row.place}: --where on its label: {error}.") from None
        return True

    chosen = []
    for record in records:
        if record.row.choice and record.row.choice.is_skipped:
            continue
        record.row.choice = None
        if is_wanted(record):
            chosen.append(record)
        else:
            skipped["where"] += len(record.row.origins)
    return chosen


def _texts(stored: list[str], given: list[str], is_ordered: bool) -> list[str]:
    """A number that stands for a line of --classes goes by that, and by the class's name."""
    return (given or stored if is_ordered else [*stored, *given]) or [""]
