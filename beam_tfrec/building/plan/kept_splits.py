"""A row keeps its split for good: what may not change without --force=splits."""

from collections.abc import Mapping
from typing import NamedTuple

from beam_tfrec.dataset.upkeep.history import History
from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.errors import DataError
from beam_tfrec.options import Options, flag, names_of
from beam_tfrec.options.comparison import differing_options, spelled
from beam_tfrec.options.define import Effect

REDRAW = (
    "Or add --force=splits, which draws them all anew: a model that was trained on an earlier "
    "version may then be tested on what it has seen."
)


class AssignmentRule(NamedTuple):
    """The assignment of splits that all versions between two uses of --force=splits share."""

    name: str = ""
    files: tuple[str, ...] = ()
    """The files in which `assigned_splits` keeps this assignment."""
    is_binding: bool = False
    """Whether the published version's splits must be kept."""


def find_assignment_rule(
    options: Options, previous: Metadata | None, history: History, run: str, has_free_rows: bool
) -> AssignmentRule:
    """`has_free_rows` says that the manifests leave some rows without a split."""
    if "splits" in options.guards.force or (previous and "splits" not in previous.options):
        return AssignmentRule(run if options.order.splits else "")
    if previous is None:
        # Nothing is published, or --force=metadata has set it aside.
        name = next(reversed(history.draws), "")
        return AssignmentRule(name, tuple(history.draws.get(name, ())))
    if has_free_rows and (changed := changed_options(previous.options, options.given)):
        listed = ", and ".join(
            f"{flag(name)} was {spelled(was)} and is {spelled(now)}"
            for name, (was, now) in changed.items()
        )
        raise DataError(
            f"Rows keep the splits that they have in {previous.version}, but {listed}. "
            f"Give the options as before. {REDRAW}"
        )
    return AssignmentRule(
        previous.draw, tuple(history.draws.get(previous.draw, ())), is_binding=True
    )


def changed_options(
    old: Mapping[str, object], new: Mapping[str, object]
) -> dict[str, tuple[object, object]]:
    differing = differing_options(old, new)
    return {name: change for name, change in differing.items() if name in names_of(Effect.SPLITS)}
