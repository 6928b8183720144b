"""Makes one corpus of several, whose classes are matched by name."""

import dataclasses
import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from beam_tfrec.dataset.read.corpus import Component, Corpus
from beam_tfrec.dataset.read.shard import ShardReader
from beam_tfrec.dataset_format.mask_ids import color_names, masks_hold_categories
from beam_tfrec.errors import UsageError, in_words, quoted
from beam_tfrec.fields import stored_fields
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import MetaColumn, Schema

_MAY_DIFFER = ("name", "image_encoding", "meta", "of_fields")


def mixed(corpora: Sequence[Corpus], weights: Sequence[float] | None) -> Corpus:
    parts = _weighted(corpora, weights)
    for part in parts[1:]:
        _check_alike(parts[0], part)
    schema = replace(parts[0].version.metadata.schema, meta=_columns(parts))
    classes = list(dict.fromkeys(name for part in parts for name in part.version.metadata.classes))
    categories = _categories(parts, schema)
    _check_colors(parts)
    parts = [replace(part, new_ids=_new_ids(part, classes, categories)) for part in parts]
    return Corpus(parts, schema, classes, categories)


def _weighted(corpora: Sequence[Corpus], weights: Sequence[float] | None) -> list[Component]:
    if weights is None:
        if not any(part.weight for corpus in corpora for part in corpus.parts):
            return [part for corpus in corpora for part in corpus.parts]
        weights = list(map(len, corpora))
    are_sound = all(
        isinstance(weight, numbers.Real) and 0 < weight < math.inf for weight in weights
    )
    if len(weights) != len(corpora) or not are_sound:
        raise UsageError(
            f"weights must have a number above 0 for each of the {len(corpora)} splits, "
            f"but they are {', '.join(map(repr, weights)) or 'none'}."
        )
    parts = []
    for corpus, weight in zip(corpora, map(float, weights), strict=True):
        if not len(corpus):
            raise UsageError(f"{corpus.parts[0]} has no records. Take it out of the mix.")
        for part in (component for component in corpus.parts if component.info.records):
            own_share = part.weight or part.info.records / len(corpus)
            parts.append(replace(part, weight=own_share * weight / math.fsum(weights)))
    return parts


def _facts(part: Component) -> dict[str, object]:
    """Returns what must be alike for records to share a batch, and their ids one meaning."""
    metadata = part.version.metadata
    facts = {
        name: value
        for name, value in dataclasses.asdict(metadata.schema).items()
        if name not in _MAY_DIFFER
    }
    # The colours that masks were drawn in say nothing of their stored ids.
    facts |= {name: value for name, value in metadata.schema.of_fields.items() if name != "mask"}
    return facts | {"arrays": sorted(part.info.arrays), "has_categories": bool(metadata.categories)}


def _check_alike(one: Component, other: Component) -> None:
    ours, theirs = _facts(one), _facts(other)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise UsageError(
                f"Only records of one kind can be mixed, but {one} has {name} = "
                f"{in_words(ours.get(name))}, and {other} has {in_words(theirs.get(name))}. Build "
                "them with the same options."
            )


def _masks_can_follow(part: Component) -> bool:
    """Whether a component's masks are to get the ids that its categories have in the mix."""
    readers = (ShardReader(part.version, shard, None) for shard in part.info.shards)
    entries = (entry for reader in readers for entry in reader.entries())
    return masks_hold_categories(part.version.metadata, entries)


def _check_colors(parts: Sequence[Component]) -> None:
    """Refuses masks that number their colours differently, and that cannot be renumbered."""
    numbers: dict[str, int] = {}
    names: dict[int, str] = {}
    if all(_masks_can_follow(part) for part in parts if color_names(part.version.metadata)):
        return
    for part in parts:
        for number, name in color_names(part.version.metadata).items():
            if (numbers.setdefault(name, number), names.setdefault(number, name)) != (number, name):
                raise UsageError(
                    f"The masks of {part} have {quoted(name)} as {number}, but the masks of an "
                    "earlier split are numbered differently. Build all the datasets with one "
                    "--mask-colors file."
                )


def _columns(parts: Sequence[Component]) -> dict[str, MetaColumn]:
    """Returns the kept columns. One that only some components have is blank in the others."""
    kept = [part.version.metadata.schema.meta for part in parts]
    columns = {}
    for name in sorted({name for own in kept for name in own}):
        found = [own[name] for own in kept if name in own]
        if len({(column.type, column.is_list) for column in found}) > 1:
            kinds = sorted(
                {f"{column.type} lists" if column.is_list else column.type for column in found}
            )
            raise UsageError(
                f"The kept column {quoted(name)} holds {' and '.join(kinds)} in the splits to mix. "
                f"Build them with one type, as in --keep-columns {name}:text."
            )
        has_blanks = len(found) < len(parts) or any(column.has_blanks for column in found)
        columns[name] = replace(found[0], has_blanks=has_blanks)
    return columns


def _categories(parts: Sequence[Component], schema: Schema) -> dict[int, str]:
    """Returns the mix's categories by id.

    The first component keeps its ids, and so does any later class whose id is free.
    """
    tables = [part.version.metadata.category_names for part in parts]
    names = dict(tables[0])
    unused = max((number for table in tables for number in table), default=0) + 1
    for number, name in (item for table in tables[1:] for item in table.items()):
        if name not in names.values():
            if number in names:
                if unused == schema.ignore_index:
                    unused += 1
                number = unused
                unused += 1
            names[number] = name
    return dict(sorted(names.items()))


def _new_ids(
    part: Component, classes: Sequence[str], categories: Mapping[int, str]
) -> dict[str, dict[int, int]]:
    metadata = part.version.metadata
    new_ids = {"label": _moves(dict(enumerate(metadata.classes)), dict(enumerate(classes)))}
    moves = _moves(metadata.category_names, categories)
    fields = stored_fields(RecordSpec.of(metadata, part.name)) if moves else []
    for field in fields:
        for name in field.with_categories:
            if name == "mask" and not _masks_can_follow(part):
                warnings.warn(
                    f"In the mix, the categories of {part} get other ids. Its masks keep their "
                    "values, because those values may not be category ids. If they are, build all "
                    "the datasets with one --classes file.",
                    stacklevel=2,
                )
                continue
            if not _can_move(part, name, moves):
                raise UsageError(
                    f"{name} in {part} cannot take the ids that its classes have in the mix. Put "
                    "that split first, or build all the datasets with one --classes file."
                )
            new_ids[name] = moves
    return {name: moves for name, moves in new_ids.items() if moves}


def _moves(old: Mapping[int, str], new: Mapping[int, str]) -> dict[int, int]:
    ids = {name: number for number, name in new.items()}
    return {number: ids[name] for number, name in old.items() if new.get(number) != name}


def _can_move(part: Component, name: str, moves: Mapping[int, int]) -> bool:
    if min(moves) < 0:
        return False
    if (extent := part.info.arrays.get(name)) is None:
        return True
    # In a mask that was painted from outlines, 0 is also where there is nothing.
    is_painted = name not in part.version.metadata.schema.of_fields
    if is_painted and 0 in (*moves, *moves.values()):
        return False
    return all(0 <= new <= np.iinfo(dtype).max for dtype in extent.dtypes for new in moves.values())
