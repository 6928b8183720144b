"""Which options two builds were given differently."""

from collections.abc import Mapping
from contextlib import suppress

from beam_tfrec.errors import in_words, quoted
from beam_tfrec.model.secrets import scrubbed
from beam_tfrec.options import DEFAULTS, DEFINITIONS, Options, definitions, names_of
from beam_tfrec.options.choices import ChoiceOptions, blank_in
from beam_tfrec.options.define import Effect

_OF_NO_CONSEQUENCE = names_of(Effect.OUTCOME, Effect.EFFORT)
_NAME_FILES = {
    "transform",
    "batch_transform",
    *(name for name, definition in DEFINITIONS.items() if definition.is_path),
}


def differing_options(
    old: Mapping[str, object], new: Mapping[str, object]
) -> dict[str, tuple[object, object]]:
    """The old and new value of each option that differs.

    Both sides are as `Options.given` has them. Two spellings of one value do not differ.
    """
    old, new = ({name: scrubbed(value) for name, value in side.items()} for side in (old, new))
    return {
        name: (old.get(name), new.get(name))
        for name in sorted({*old, *new} - _OF_NO_CONSEQUENCE)
        if _meaning(name, old.get(name)) != _meaning(name, new.get(name))
    }


def new_choices(old: Mapping[str, object], options: Options) -> set[str]:
    """The choices of rows that an earlier build, with the options `old`, did not make.

    They are named as in `Choice.skipped_by`.
    """
    differing = differing_options(old, options.given).keys() & definitions(ChoiceOptions).keys()
    old_conditions = _meaning("where", old.get("where"))
    known = old_conditions if isinstance(old_conditions, tuple) else ()
    conditions = {new.name for new in options.choices.where if new not in known}
    columns = {new.column for new in options.choices.where} - {old.column for old in known}
    return differing - {"where"} | conditions | set(map(blank_in, columns))


def spelled(given: object) -> str:
    """Returns an option's value for a message."""
    if isinstance(given, list):
        return ", ".join(map(quoted, given))
    return "not given" if given is None else quoted(in_words(given))


def _meaning(name: str, given: object) -> object:
    if given is None:
        return DEFAULTS.get(name)
    if name in _NAME_FILES:
        # The project's folder may have moved.
        files = given if isinstance(given, list) else [given]
        return [str(file).rpartition("/")[2] for file in files]
    with suppress(KeyError, ValueError, TypeError):
        given = DEFINITIONS[name].parse(given)
    return tuple(sorted(given)) if name == "splits" and isinstance(given, tuple) else given
