"""A dataset's life, at random, beside a plain model of what it should hold.

Run as a program, because it forks: python -m tests.simulation.world FOLDER SEED STEPS [SABOTAGE]
"""

import functools
import os
import random
import shutil
import sys
import traceback
from pathlib import Path

from beam_tfrec import DataError, RunError, open_dataset, rollback, versions
from beam_tfrec.dataset.check.checks import FileCheck
from beam_tfrec.dataset.check.validation import check, plan, summarise, with_whole_versions
from beam_tfrec.dataset.upkeep.prune import prune
from beam_tfrec.storage import local, retry
from tests.simulation.disk import KILLED, Disk
from tests.support import light_beam
from tests.support.data import IN_PROCESS, build, digests, encoded, noise, put, write_csv

DONE, FAILED, REFUSED, CRASHED = 0, 78, 79, 1
CHOICES = {
    "num_shards": [1, 2, 3],
    "compression": ["none", "gzip"],
    "image_encoding": ["raw", "png"],
    "seed": [0, 1],
    "recheck": ["all", "changed"],
}
SABOTAGES = {
    "no fsync of files": lambda sync=local._sync: setattr(
        local, "_sync", lambda path: os.path.isdir(path) and sync(path)
    ),
    "no fsync of folders": lambda sync=local._sync: setattr(
        local, "_sync", lambda path: os.path.isdir(path) or sync(path)
    ),
    "a frozen stamp": lambda: setattr(local, "_stamp", lambda it: f"{it.st_size}:{it.st_mtime_ns}"),
}


class World:
    def __init__(self, folder, seed):
        self.chance, self.folder, self.out = random.Random(seed), folder, folder / "out"
        self.disk = Disk(self.out, folder / "notes")
        self.options = {"splits": "train=0.5,test=0.5", "stratify": bool(seed % 2)}
        self.options |= {"max_shrink": "100%", "num_shards": 2}
        # The model. A content is the label and the picture's number of each key.
        self.files, self.listed = {}, {}
        self.contents, self.current = {}, None
        self.splits, self.ids = {}, {}
        self.readers = []
        for _ in range(8):
            self.add()

    # The input changes. Every file has the same size and time, as after unzip.

    def _draw(self, name):
        self.files[name] = self.chance.randrange(1 << 30)
        path = put(self.folder / "images" / name, encoded(noise(self.files[name], 4, 4), "BMP"))
        os.utime(path, (1e9, 1e9))

    def _label(self):
        return self.chance.choice(["ant", "bee", "cat", f"kind {len(self.files) // 6}"])

    def _some(self, count):
        return self.chance.sample(sorted(self.listed), count)

    def add(self):
        self._draw(name := f"{len(self.files)}.bmp")
        self.listed[name] = self._label()

    def remove(self):
        for name in self._some(2) if len(self.listed) > 5 else ():
            del self.listed[name]

    def bring_back(self):
        for name in sorted(self.files.keys() - self.listed.keys())[:3]:
            self.listed[name] = self._label()

    def relabel(self):
        self.listed[self._some(1)[0]] = self._label()

    def redraw(self):
        self._draw(self._some(1)[0])

    def swap(self):
        one, other = self._some(2)
        for old, new in ((one, "held"), (other, one), ("held", other)):
            os.rename(self.folder / "images" / old, self.folder / "images" / new)
        self.files[one], self.files[other] = self.files[other], self.files[one]

    def change_an_option(self):
        name = self.chance.choice(sorted(CHOICES))
        self.options[name] = self.chance.choice(CHOICES[name])

    # Commands.

    def _run(self, action, most_calls):
        """In a process of its own, which may meet a fault. The power may then go too."""
        fault = self.chance.choice([None, None, None, "kill", "kill", "failed call", "lost answer"])
        at = self.chance.randrange(most_calls)
        if not (pid := os.fork()):
            status = CRASHED
            try:
                self.disk.attach(fault, at)
                action()
                status = DONE
            except (RunError, DataError) as error:
                is_refused = "rolled back" in str(error)
                status = REFUSED if is_refused else FAILED if "Simulated" in str(error) else CRASHED
                status == CRASHED and traceback.print_exc()
            except BaseException:
                traceback.print_exc()
            finally:
                sys.stderr.flush()
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        loses_power = self.chance.random() < 0.5
        print(f"  {fault} at {at}: status {status}{', then no power' * loses_power}", flush=True)
        assert status in (DONE, REFUSED, KILLED, FAILED)
        if loses_power:
            self.disk.lose_power(self.chance)
        return status

    def _manifest(self, splits=None):
        rows = [{"path": name, "label": label} for name, label in self.listed.items()]
        rows = [it | {"split": splits[it["path"]]} for it in rows] if splits else rows
        return write_csv(self.folder / "images" / ("clean.csv" if splits else "m.csv"), rows)

    def build(self):
        wanted = {name: (label, self.files[name]) for name, label in self.listed.items()}
        force = self.chance.choice([None, "rollback"])
        action = functools.partial(build, self._manifest(), self.out, force=force, **self.options)
        status, now = self._run(action, 200), self._published()
        assert now == self.current or (status != REFUSED and now not in self.contents)
        if now != self.current:
            self.contents[now], self.current = wanted, now
        if status == DONE:
            assert self.contents.get(now) == wanted, "a build ended well, and left other records"
            self._compare_with_a_clean_build()

    def roll_back(self):
        if self.current and (
            known := [it.version for it in versions(self.out) if it.version in self.contents]
        ):
            target = self.chance.choice(known)
            action = functools.partial(rollback, self.out, target, pipeline_options=IN_PROCESS)
            status, now = self._run(action, 60), self._published()
            assert now == target or (status != DONE and now == self.current)
            self.current = now

    def prune(self):
        if self.current:
            self._run(functools.partial(prune, self.out, self.chance.choice([1, 2])), 80)

    def open_a_reader(self):
        if self.current:
            self.readers = [*self.readers[-2:], (self.current, open_dataset(self.out))]

    # What must hold.

    def _published(self):
        pointer = self.out / "CURRENT"
        return pointer.read_text().strip() if pointer.exists() else None

    def check(self):
        assert self._published() == self.current
        if not self.current:
            return
        listed = {it.version for it in versions(self.out)}
        for name in listed:
            steps = plan([str(self.out / name)])
            checks = (it if isinstance(it, FileCheck) else check(it) for it in steps)
            report = summarise(with_whole_versions(checks))
            assert report.ok, f"{name} is damaged: {report.problems[:2]}"
        for name, dataset in [(self.current, open_dataset(self.out)), *self.readers]:
            if name == self.current or name in listed:
                self._check_records(dataset, self.contents[name])

    def _check_records(self, dataset, content):
        found = [(split, it) for split in dataset.splits for it in dataset.split(split)]
        assert sorted(it["key"] for _, it in found) == sorted(content)
        for split, record in found:
            key, (label, picture) = record["key"], content[record["key"]]
            assert record["label_text"] == label, f"{key} has a stale label"
            assert (record["image"] == noise(picture, 4, 4)).all(), f"{key} has stale pixels"
            assert self.splits.setdefault(key, split) == split, f"{key} changed its split"
            assert self.ids.setdefault(label, record["label"]) == record["label"], (
                f"{label} changed its id"
            )

    def _compare_with_a_clean_build(self):
        """Only the ids and the dealt splits may depend on the past, so it is given those."""
        self.check()
        classes = put(self.folder / "classes.txt", "\n".join(open_dataset(self.out).classes))
        options = self.options | {"classes": classes}
        manifest = self._manifest(self.splits if options["stratify"] else None)
        shutil.rmtree(clean := self.folder / "clean", ignore_errors=True)
        build(manifest, clean, **options)
        assert digests(self.out) == digests(clean)

    def live(self, steps):
        edits = [self.add, self.remove, self.bring_back, self.relabel, self.redraw, self.swap]
        others = [self.change_an_option, self.roll_back, self.prune, self.open_a_reader]
        for number in range(steps):
            step = self.chance.choice([*edits, *others, *[self.build] * 6])
            print(number, step.__name__, flush=True)
            step()
            self.check()


if __name__ == "__main__":
    light_beam.install()
    retry.FIRST_BACKOFF_SECONDS = 0
    for name in sys.argv[4:]:
        SABOTAGES[name]()
    world = World(Path(sys.argv[1]), int(sys.argv[2]))
    # Once, so that no forked process has to import Beam.
    build(world._manifest(), world.folder / "clean")
    world.live(int(sys.argv[3]))
    print(f"{len(world.contents)} versions")
