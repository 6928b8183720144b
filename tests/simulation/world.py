"""A dataset's life, at random, beside a plain model of what it should hold.

Run as a program, because it forks: python -m tests.simulation.world FOLDER SEED STEPS [SABOTAGE]
The dataset is in FOLDER too, unless BEAM_TFREC_SIMULATED_BUCKET names a folder in a bucket.
"""

import contextlib
import functools
import gzip
import itertools
import os
import random
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from beam_tfrec import erase, find, open_dataset, pin, rollback, storage, versions
from beam_tfrec.dataset.check.checks import FileCheck
from beam_tfrec.dataset.check.validation import check, plan, summarise, with_whole_versions
from beam_tfrec.dataset.upkeep.erased import read_erased
from beam_tfrec.dataset.upkeep.prune import prune
from beam_tfrec.storage import retry
from tests.simulation import commands, comparison, sabotages
from tests.simulation.bucket import Bucket
from tests.simulation.disk import Disk
from tests.simulation.inputs import MOST_SOURCES, PATIENTS, Inputs, Kind
from tests.simulation.model import Night
from tests.simulation.settings import SPLITS, Settings, changed, options_for
from tests.support.data import IN_PROCESS, build, noise, put, stored_digests, write_csv
from tests.support.small_tasks import in_small_tasks


def hashed_splits(folder, kind):
    """The split that a plain build draws for each key or patient that a life can have."""
    put(folder / "one.png", noise(0))
    is_by_patient = kind.splits == "by patient"
    names = PATIENTS if is_by_patient else map(kind.name, range(MOST_SOURCES))
    rows = [{"path": "one.png", "key": name, "patient": name} for name in names]
    options = {"split_by": "patient"} if is_by_patient else {}
    table = write_csv(folder / "all.csv", rows)
    build(table, folder / "out", splits=SPLITS, label_column="none", num_shards=1, **options)
    return {one["key"]: one["split"] for one in comparison.read(open_dataset(folder / "out"))}


def _check_that_ids_stay(ids, all_so_far):
    for name, number in ids.items():
        assert all_so_far.setdefault(name, number) == number, f"{name} changed its id"
    assert len(set(all_so_far.values())) == len(all_so_far), "an id was used again"


def _files_that_name(key, store):
    pattern, found = re.compile(rb"(?<![0-9])" + re.escape(key.encode())), []
    for path, data in store.files():
        if pattern.search(gzip.decompress(data) if path.endswith(".gz") else data):
            found.append(path)
    return found


class World:
    def __init__(self, folder, seed, kind=None, settings=None):
        """`kind` is drawn if it is not given.

        A life whose `settings` are given never changes them, and makes no clean builds.
        """
        self.chance, self.folder = random.Random(seed), folder
        bucket = os.environ.get("BEAM_TFREC_SIMULATED_BUCKET")
        self.store = Bucket(bucket) if bucket else Disk(folder / "out", folder / "notes")
        self.out = str(self.store.root)
        retry.FIRST_BACKOFF_SECONDS = self.store.first_backoff_seconds
        self._faults = commands.FAULTS
        self._uses_small_tasks = itertools.cycle([False, False, True])
        self._stages_samples = itertools.cycle([True, False])
        self.kind = kind or Kind.draw(self.chance)
        print(self.kind)
        self.inputs = Inputs(folder / "inputs", self.kind, self.chance)
        # This build also spares each forked process the import of Beam.
        hashed = hashed_splits(folder / "plain", self.kind)
        self.splits = {} if self.kind.stratify else hashed
        self.ids, self.mask_ids, self.readers = {}, {}, []
        # What each version was built from, and how many records it has.
        self.nights, self.sizes, self.current = {}, {}, None
        self.pinned, self.erased, self.erased_pictures = set(), set(), set()
        self.settings, self._keeps_settings = settings or Settings(), bool(settings)
        self.change_options(self.chance.randrange(4, 20))

    def _group(self, source):
        return source.patient if self.kind.splits == "by patient" else source.name

    def _split_of(self, source):
        return source.split if self.kind.splits == "given" else self.splits.get(self._group(source))

    def _is_erased(self, source):
        return source.name in self.erased

    def _tonight(self):
        sources = [one for one in self.inputs.listed.values() if not self._is_erased(one)]
        return Night(sources, self.kind, self.settings, self._split_of)

    def change_options(self, count=3):
        if self._keeps_settings:
            return
        before, keys = self.settings, self._tonight().keys()
        self.settings = changed(before, self.kind, self.chance, keys, count)
        print(" ", dict(vars(self.settings).items() - vars(before).items()))

    # Commands.

    def _run(self, action, most_calls):
        """It may meet a fault. The power may then go too."""
        fault, at = self.chance.choice(self._faults), self.chance.randrange(most_calls)
        attach = functools.partial(self.store.attach, fault, at)
        outcome = commands.run(action, self.folder / "outcome.json", attach)
        print(f"  {fault} at {at}: {outcome.status} {outcome.error}", flush=True)
        if self.chance.random() < 0.5:
            print("  the power goes")
            self.store.lose_power(self.chance)
        return outcome

    def build(self):
        night, last = self._tonight(), self.nights.get(self.current)
        # The table still lists what was erased.
        erased = [one for one in self.inputs.listed.values() if self._is_erased(one)]
        table = self.inputs.write_table(
            "m.csv", [*night.sources, *erased], self.kind.splits == "given"
        )
        options = options_for(self.settings, self.kind, self.folder)
        options["force"] = self.chance.choice([None, "rollback"])
        small_tasks = in_small_tasks(stages_samples=next(self._stages_samples))
        with small_tasks if next(self._uses_small_tasks) else contextlib.nullcontext():
            outcome = self._run(functools.partial(build, table, self.out, **options), 200)
        before, self.current = self.current, self._published()
        if self.current != before:
            assert outcome.status != "refused", "a refused build moved the pointer"
            assert self.current not in self.nights, "a version's name was used again"
            self.nights[self.current] = night
        self.check()
        if outcome.status == "refused":
            self._check_refusal(outcome.error, night, last)
        elif outcome.status == "done":
            # It may have found nothing changed, and then the old version must fit tonight too.
            stored = self._check_version(open_dataset(self.out), night)
            comparison.check_report(outcome.report, stored, night)
            self._check_shrinking(night, last, before)
            if self.chance.random() < 0.4 and not self._keeps_settings:
                self._compare_with_a_clean_build(night, stored)

    def roll_back(self):
        if self.current:
            known = [one.version for one in versions(self.out) if one.version in self.nights]
            target = self.chance.choice(known)
            action = functools.partial(rollback, self.out, target, pipeline_options=IN_PROCESS)
            outcome, now = self._run(action, 60), self._published()
            assert outcome.status != "refused" or "were erased" in outcome.error, outcome.error
            assert now == target or (outcome.status != "done" and now == self.current)
            if now != self.current and (latest := Path(self.out, "latest")).exists():
                assert latest.resolve().name == now, "latest opens a version that was rolled back"
            self.current = now
            self.check()

    def prune(self):
        if self.current:
            outcome = self._run(functools.partial(prune, self.out, self.chance.choice([1, 2])), 80)
            assert outcome.status != "refused", outcome.error
            self.check()

    def pin_or_unpin(self):
        if self.current:
            name = self.chance.choice([one.version for one in versions(self.out)])
            remove = name in self.pinned
            outcome = self._run(functools.partial(pin, self.out, name, remove=remove), 20)
            now = {one.version for one in versions(self.out) if one.pinned}
            assert now == self.pinned ^ {name} or (
                outcome.status == "stopped" and now == self.pinned
            )
            self.pinned = now

    def find_and_erase(self):
        """Mostly a source that has left the current version, since only that can be erased."""
        if not self.current:
            return
        held = {one.version: self._sources_in(one.path) for one in versions(self.out)}
        everyone = set().union(*held.values())
        name = self.chance.choice(sorted(everyone - held[self.current] or everyone))
        matches = find(self.out, name).matches
        found = {match.version for match in matches if match.shard}
        assert found == {version for version in held if name in held[version]}, "find is wrong"
        outcome = self._run(functools.partial(erase, self.out, name), 80)
        if {match.version for match in matches} & {self.current, *self.pinned}:
            assert outcome.status != "done", "erase removed, or passed over, what must stay"
        if outcome.status == "done" or read_erased(self.out).covers(name):
            self.erased.add(name)
            # Its pictures are known under any name, as after a swap.
            for night in (self.nights[version] for version in found):
                self.erased_pictures |= {one.picture for one in night.sources if one.name == name}
            # A build skips such a copy only after choosing it, which the model cannot say.
            self.inputs.redraw_erased(self.erased_pictures, self.erased)
        left = {one.version for one in versions(self.out)}
        if outcome.status == "done":
            assert name in self.erased and not left & found, "an erased record is still there"
            assert not _files_that_name(name, self.store), "an erased key is still there"
        for version in held.keys() - left:
            sources = self.nights[version].sources
            has_a_copy = any(source.picture in self.erased_pictures for source in sources)
            assert has_a_copy or any(map(self._is_erased, sources)), f"{version} held nothing"
        self.check()

    def _sources_in(self, path):
        return set(map(comparison.source_name, comparison.read(open_dataset(path))))

    def open_a_reader(self):
        if self.current:
            self.readers = [*self.readers[-1:], (self.current, open_dataset(self.out))]

    # What must hold.

    def _published(self):
        pointer = f"{self.out}/CURRENT"
        return storage.read(pointer).decode().strip() if storage.stat(pointer) else None

    def check(self):
        assert self._published() == self.current, "the pointer moved"
        if not self.current:
            return
        listed = {one.version for one in versions(self.out)}
        assert self.pinned <= listed, "a pinned version has gone"
        for name in listed:
            steps = plan([f"{self.out}/{name}"])
            checks = (step if isinstance(step, FileCheck) else check(step) for step in steps)
            report = summarise(with_whole_versions(checks))
            assert report.ok, f"{name} is damaged: {report.problems[:2]}"
        for name, dataset in [(self.current, open_dataset(self.out)), *self.readers]:
            if name == self.current or name in listed:
                self.sizes[name] = len(self._check_version(dataset, self.nights[name]))

    def _check_version(self, dataset, night):
        stored, sources = comparison.read(dataset), {one.name: one for one in night.sources}
        for record in stored:
            if source := sources.get(comparison.source_name(record)):
                self.splits.setdefault(self._group(source), record["split"])
                assert self._split_of(source) == record["split"], f"{source.name} changed its split"
        ids = comparison.class_ids(dataset, self.kind)
        assert night.classes <= ids.keys(), "wrong class ids: a class of the input has none"
        _check_that_ids_stay(ids, self.ids)
        if self.kind.classes_of != "boxes":
            names = dataset.categories.items()
            _check_that_ids_stay({name: number for number, name in names}, self.mask_ids)
        comparison.check_version(dataset, stored, night)
        return stored

    def _check_refusal(self, error, night, last):
        """The user then gives way, so that the life goes on."""
        if "rolled back" in error:
            return
        if "--max-shrink" in error:
            assert night.settings.max_shrink != "100%", f"a needless refusal: {error}"
            if night.is_exact:
                is_small = len(night.records()) < 0.7 * self.sizes[self.current]
                assert is_small, f"a needless refusal: {error}"
            self.settings = replace(self.settings, max_shrink="100%")
        elif "--force=classes" in error:
            # The lines of --mask-colors would number the classes, which a map has numbered so far.
            is_fair = self.kind.masks == "colors" and not night.settings.class_map
            assert is_fair, f"a needless refusal: {error}"
            self.settings = replace(self.settings, class_map=last.settings.class_map)
        else:
            is_fair = any(words in error for words in night.fair_refusals(last))
            assert is_fair, f"a needless refusal: {error}"
            self.settings = replace(self.settings, where=(), excluded=(), class_map=(), tile=None)

    def _check_shrinking(self, night, last, before):
        """Only a new choice is forgiven, and only for records whose rows are still there."""
        if not last or night.settings.max_shrink == "100%":
            return
        lost = self.sizes[before] - self.sizes[self.current]
        if night.settings.choices != last.settings.choices:
            names = {source.name for source in night.sources}
            lost -= sum(len(last.records_of(one)) for one in last.eligible() if one.name in names)
        assert lost <= 0.3 * self.sizes[before], "the dataset shrank too far"

    def _compare_with_a_clean_build(self, night, stored):
        """Only the ids and the dealt splits may depend on the past, so it is given those."""
        kind, settings, sources = self.kind, night.settings, night.sources
        if kind.stratify:
            if not night.is_exact:
                return
            sources = [replace(one, split=self._split_of(one) or "train") for one in sources]
            kind = replace(kind, splits="given", stratify=False)
        table = self.inputs.write_table("clean.csv", sources, kind.splits == "given")
        shutil.rmtree(clean := self.folder / "clean", ignore_errors=True)
        action = functools.partial(build, table, clean, **options_for(settings, kind, self.folder))
        outcome = commands.run(action, self.folder / "outcome.json")
        if outcome.status != "done":
            is_fair = any(words in outcome.error for words in night.fair_refusals(None))
            assert is_fair, f"a needless refusal: {outcome.error}"
            return
        fresh, ours = open_dataset(clean), open_dataset(self.out)
        comparison.check_new_ids(comparison.class_ids(fresh, kind), night)
        comparison.check_version(fresh, comparison.read(fresh), night)
        if (fresh.classes, fresh.categories) == (ours.classes, ours.categories):
            assert stored_digests(self.out) == stored_digests(clean), (
                "a clean build gives other bytes"
            )

    def begin_with(self, edit):
        """A build before it and one after, on a disk that does not fail."""
        self._faults = [None]
        self.build()
        getattr(self.inputs, edit)()
        self.build()
        self._faults = commands.FAULTS

    def live(self, steps):
        edits = self.inputs.edits
        upkeep = [self.roll_back, self.prune, self.open_a_reader]
        upkeep += [self.pin_or_unpin, self.find_and_erase, self.find_and_erase]
        choices = [*edits, *upkeep, *[self.change_options] * 5, *[self.build] * 8]
        for number in range(steps):
            step = self.chance.choice(choices) if number else self.build
            print(number, step.__name__, flush=True)
            step()


def main(folder, seed, steps, sabotage=None):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    # The users' code looks for its file here.
    os.chdir(folder)
    if sabotage:
        fault = sabotages.SABOTAGES[sabotage]
        fault.put_in()
        world = World(folder, int(seed), fault.kind, fault.settings)
        if fault.edit:
            world.begin_with(fault.edit)
    else:
        world = World(folder, int(seed))
    world.live(int(steps))
    print(f"{len(world.nights)} versions")


if __name__ == "__main__":
    main(*sys.argv[1:])
