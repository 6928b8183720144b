"""Which rows a build should store, and when it may refuse, as the manual describes it."""

import math
from collections import Counter
from dataclasses import replace

from beam_tfrec.dataset_format.order import choice_hash
from tests.simulation.records import records_of


def classes_in(source):
    return {source.label} if source.label else {box.name for box in source.boxes}


def _mapped(source, class_map):
    """None for a row whose label is dropped."""
    label = class_map.get(source.label, source.label)
    boxes = [replace(box, name=class_map.get(box.name, box.name)) for box in source.boxes]
    if label == "":
        return None
    return replace(source, label=label, boxes=tuple(box for box in boxes if box.name))


def _holds(condition, source, split):
    if condition.column == "day":
        bound = int(condition.values[0])
        return source.day >= bound if condition.operator == ">=" else source.day <= bound
    cells = {"code": {source.code}, "split": {split}, "label": classes_in(source)}[condition.column]
    # 7.0 is how pandas writes 7.
    wanted = {value.removesuffix(".0") for value in condition.values}
    is_among = any(cell.removesuffix(".0") in wanted for cell in cells)
    return is_among == (condition.operator == "=")


class Night:
    """One build's input and settings.

    `split_of` gives a source's split, or None where --stratify has dealt it none that we have seen.
    """

    def __init__(self, sources, kind, settings, split_of):
        self.sources, self.kind, self.settings = list(sources), kind, settings
        self._split_of = split_of
        mapped = (_mapped(source, dict(settings.class_map)) for source in self.sources)
        self.mapped = [source for source in mapped if source]
        self.classes = {name for source in self.mapped for name in classes_in(source)}
        self._made = {source.name: records_of(source, kind, settings) for source in self.mapped}

    @property
    def is_exact(self):
        """Whether the manual says just which rows are taken. If not, it still gives bounds."""
        settings = self.settings
        asks_for_split = any(condition.column == "split" for condition in settings.where)
        if self.kind.stratify and (settings.has_limits or asks_for_split):
            return False
        return not (settings.max_per_class and self.kind.classes_of == "boxes")

    def eligible(self):
        """The rows that --where and --exclude leave. A repeat that is kept is a row of its own."""
        rows = []
        for source in self.mapped:
            split = self._split_of(source) or "train"
            is_wanted = all(_holds(condition, source, split) for condition in self.settings.where)
            if is_wanted and source.name not in self.settings.excluded:
                rows += [source] * (source.copies if self.settings.duplicates == "keep" else 1)
        return rows

    def chosen(self):
        """Right only if `is_exact`."""
        settings, taken = self.settings, []
        in_order = sorted(self.eligible(), key=lambda source: choice_hash(source.name))
        for split in ("train", "test", None):
            rows, used = [], Counter()
            for source in in_order:
                if self._split_of(source) == split:
                    used[source.label] += 1
                    if used[source.label] <= (settings.max_per_class or math.inf):
                        rows.append(source)
            taken += rows[: self.sample_of(len(rows))]
        return taken

    def sample_of(self, count):
        sample = self.settings.sample or "100%"
        return math.ceil(count * int(sample[:-1]) / 100) if sample.endswith("%") else int(sample)

    def records_of(self, source):
        """Without those that --exclude names, or that are made from one that it names."""
        excluded = set(self.settings.excluded)
        made = self._made[source.name]
        return [record for record in made if not excluded & {record.key, *record.made_from}]

    def records(self):
        return [record for source in self.chosen() for record in self.records_of(source)]

    def keys(self):
        """All that --exclude could name."""
        made = [record for records in self._made.values() for record in records]
        keys = {key for record in made for key in (record.key, *record.made_from)}
        return sorted(keys | {source.name for source in self.sources})

    def fair_refusals(self, last):
        """Words of each refusal that the manual allows. `last` is the published night, or None."""
        settings, before = self.settings, last and last.settings
        words = []
        if not (self.is_exact and self.records()):
            words += ["nothing to publish", "no rows to build from"]
        if not (before and before.excluded == settings.excluded):
            sure = {source.name for source in self.sources}
            if self.is_exact:
                for source in self.chosen():
                    sure |= {key for made in self._made[source.name] for key in made.made_from}
                    sure |= {made.key for made in self._made[source.name]}
            if not sure & set(settings.excluded):
                words.append("--exclude")
        for condition in settings.where:
            is_new = not (before and condition in before.where)
            if is_new and condition.column == "label" and set(condition.values) - self.classes:
                words.append("there is no class")
            if is_new and condition.column == "split" and self.kind.splits == "given":
                words.append("there is no split")
        if not (before and before.class_map == settings.class_map):
            present = {name for source in self.sources for name in classes_in(source)}
            if {old for old, _ in settings.class_map} & {"ant", "bee", "cat"} - present:
                words.append("there is no class")
        return words
