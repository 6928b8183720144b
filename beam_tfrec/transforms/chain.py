"""Lets the transforms of one chain see each other's options, so that none is lost in silence.

Each leaves a Link on its output. A later one finds the links by walking up the graph, through any
steps of the user's own. An option given early takes effect where it belongs. One given too late
for that is an error.
"""

import itertools
import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from beam_tfrec.building.choose.early import OF_A_PATH
from beam_tfrec.errors import UsageError
from beam_tfrec.model import SOURCE_FEATURES
from beam_tfrec.options import Options, definitions, names_of
from beam_tfrec.options.choices import OWN_COLUMNS
from beam_tfrec.options.define import Effect, Stage
from beam_tfrec.options.groups import (
    PixelOptions,
)
from beam_tfrec.options.sources import UrlOptions
from beam_tfrec.transforms.beam_types import Elements
from beam_tfrec.transforms.rows import COLUMN_OPTIONS, SHOWN_BY_ROWS

READER, DECODER = "ReadManifest", "DecodeImages"

_FOR_THE_READER = names_of(Stage.READ, Stage.READ_AND_LATER)
# Two readers may differ in these, since their rows show the result.
_READ = _FOR_THE_READER - names_of(Effect.CONTENT) | SHOWN_BY_ROWS.keys()
_FOR_THE_DECODER = (*definitions(PixelOptions), "tile", "tile_keep", "clip_frames", "combine")
_FOR_THE_DECODER += ("mask_colors",)
# A later value of these would come after the files have been read, and could change nothing.
_ONLY_WHILE_DECODING = {*definitions(UrlOptions), "dicom_window", "pages", "classes"}
_ONLY_WHILE_DECODING |= {"ignore_index", "clip_frames"}
_LINK = "beam_tfrec_link"


class Link(NamedTuple):
    """What one of our transforms leaves on its output, for the transforms below it."""

    transform: str
    keywords: Mapping[str, object]
    notes: Elements | None = None
    """What a reader learnt besides its rows."""
    checked: Elements | None = None
    """One element, which comes once all of the output is known to be sound."""
    classes: Elements | None = None
    """The ManifestNotes that name the ids in a dataset's records."""
    dropped: Elements | None = None
    """The Rows of which a DecodeImages made nothing, each with the reason as its rejection."""
    emits_rejects: bool = False
    follows_users_steps: bool = False


def leave(output: Elements, link: Link) -> Elements:
    setattr(output, _LINK, link)
    return output


class Chain:
    """One transform's options, and our transforms above it, the nearest first."""

    def __init__(self, transform: str, keywords: Mapping[str, object], given: Elements) -> None:
        self._transform = transform
        self._own = {name: value for name, value in keywords.items() if value is not None}
        self.links = list(_links_above(given))
        self.follows_users_steps = not hasattr(given, _LINK)
        self.keywords = self._inherited() | self._own
        self.options = Options.parse(self.keywords)
        if any(link.transform == READER for link in self.links):
            self._refuse_late(_FOR_THE_READER - SHOWN_BY_ROWS.keys(), READER)
            if not self._has_users_steps_after(READER):
                self._refuse_late(self._unmet_by_kept_columns(), READER)

    @property
    def reads_datasets(self) -> bool:
        return any(link.classes for link in self.links)

    @property
    def decoders(self) -> list[Link]:
        return [link for link in self.links if link.transform == DECODER]

    def _has_users_steps_after(self, transform: str) -> bool:
        later = itertools.takewhile(lambda link: link.transform != transform, self.links)
        return self.follows_users_steps or any(link.follows_users_steps for link in later)

    def _unmet_by_kept_columns(self) -> Iterable[str]:
        """Yields the options that need cells which no row has, unless a user's step adds them."""
        kept = {column.name for column in self.options.columns.keep_columns}
        for name in SHOWN_BY_ROWS:
            columns = {listed.strip() for listed in str(self.keywords.get(name)).split(",")}
            if not (name in COLUMN_OPTIONS and columns <= kept):
                yield name
        asked = {condition.column.removeprefix("meta/") for condition in self.options.choices.where}
        if asked - {*kept, *OWN_COLUMNS, *OF_A_PATH, *SOURCE_FEATURES}:
            yield "where"

    def _inherited(self) -> dict[str, object]:
        inherited: dict[str, object] = {}
        givers: dict[str, str] = {}
        for link in self.links:
            for name, value in link.keywords.items():
                if value is None or name in self._own:
                    continue
                is_rival = givers.setdefault(name, link.transform) == link.transform
                if inherited.setdefault(name, value) != value and is_rival and name not in _READ:
                    raise UsageError(
                        f"The rows come from two {link.transform}s with different values of "
                        f"{name}. Give {self._transform} the one that you mean."
                    )
        # How the manifests were read is decided, and may differ between them.
        already_read = names_of(Stage.READ)
        return {name: value for name, value in inherited.items() if name not in already_read}

    def unread(self) -> list[str]:
        """Returns the reading options that no reader above was given, for rows to make up for."""
        return [name for name in SHOWN_BY_ROWS if self._is_late(name, READER)]

    def applied(self) -> list[str]:
        """Returns the options for pixels that a DecodeImages above has acted on already."""
        if not self.decoders:
            return []
        given = (name for name in _FOR_THE_DECODER if name in self.keywords)
        return [name for name in given if not self._is_late(name, DECODER)]

    def check_for_a_dataset(self) -> None:
        """Refuses what could not come out as in `build`, because the images are decoded already.

        No rule about rows is here. WriteDataset applies them all to the rows that were decoded.
        """
        if not self.decoders:
            return
        self._refuse_late(_ONLY_WHILE_DECODING, DECODER)
        options, applied = self.options, self.applied()
        if not self._has_users_steps_after(DECODER):
            # After a user's step these act on its pixels. Without one they would act on pixels
            # that have lost their alpha, their depth or their size, where a build has the file's.
            self._refuse_late(names_of(Stage.DECODE) - {"splits", "transform"}, DECODER)
        if options.storage.image_encoding == "original":
            raise UsageError(
                'Decoded rows have no original bytes. Give image_encoding="jpeg" or "png", or '
                "remove DecodeImages."
            )
        if "max_rejects" in self.keywords and not all(link.emits_rejects for link in self.decoders):
            raise UsageError(
                "A bad row fails DecodeImages before max_rejects can count it. Give DecodeImages "
                "rejects=True, and pass on the first of its two outputs."
            )
        sees_classes = "transform" in applied or "tile_keep" in applied
        if options.choices.map_classes and (sees_classes or "semantic" in options.objects.stored):
            raise UsageError(
                "DecodeImages has already cut, painted or transformed these rows by their old "
                "classes, so map_classes comes too late. Remove DecodeImages, and give its "
                "options to WriteDataset."
            )
        self._check_that_splits_were_shown_truly(applied)

    def _check_that_splits_were_shown_truly(self, applied: list[str]) -> None:
        """Users' code may treat training rows apart, so the split that it sees must be final."""
        order, has_transform = self.options.order, "transform" in applied
        is_late = self._is_late("splits", DECODER)
        from_decoder_up = itertools.dropwhile(lambda link: link.transform != DECODER, self.links)
        were_assigned = any(link.keywords.get("splits") for link in from_decoder_up)
        if has_transform or (were_assigned and self._has_users_steps_after(DECODER)):
            if is_late:
                self._refuse_late(["splits"], DECODER)
            if order.stratify or order.key_prefix:
                option = "stratify" if order.stratify else "key_prefix"
                raise UsageError(
                    f"With {option}, only WriteDataset can tell a row's split, and your code above "
                    f"it would see another. Give splits, {option} and any transform to "
                    "WriteDataset alone."
                )

    def check_for_examples(self) -> None:
        """Refuses options that have no effect in a chain that ends in Examples, and no dataset."""
        self._refuse_late(names_of(Stage.DECODE), DECODER)
        for name in sorted(names_of(Stage.DATASET) & self.keywords.keys()):
            message = f"{name} has an effect only in WriteDataset, and this chain has none."
            givers = [self._own, *(link.keywords for link in self.links)]
            if sum(keywords.get(name) is not None for keywords in givers) == 1:
                raise UsageError(f"{message} Remove that option.")
            # One set of options for every transform may well have more than they use.
            logging.getLogger("beam_tfrec").warning(message)

    def _refuse_late(self, names: Iterable[str], needed_by: str) -> None:
        for name in sorted(names):
            if self._is_late(name, needed_by):
                raise UsageError(
                    f"{self._transform} was given {name}, which only {needed_by} can act on. "
                    f"Give {needed_by} the same {name}."
                )

    def _is_late(self, name: str, needed_by: str) -> bool:
        if self._own.get(name) in (None, False):
            return False
        first = next((i for i, link in enumerate(self.links) if link.transform == needed_by), None)
        in_time = [] if first is None else self.links[first:]
        return not any(_is_same(link.keywords.get(name), self._own[name]) for link in in_time)


def _is_same(one: object, other: object) -> bool:
    return one == other or str(one) == str(other)


def _links_above(given: Elements) -> Iterable[Link]:
    waiting, seen = [given], set()
    for elements in waiting:
        if link := getattr(elements, _LINK, None):
            yield link
        producer = getattr(elements, "producer", None)
        if not producer:
            continue
        for above in producer.inputs:
            if id(above) not in seen:
                seen.add(id(above))
                waiting.append(above)
