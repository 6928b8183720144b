"""Progress of a job on another runner, read from what it leaves in the work folder."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from beam_tfrec import events, storage
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.dataset.upkeep.prune import work_files
from beam_tfrec.dataset_format import layout
from beam_tfrec.errors import Error
from beam_tfrec.storage import paths

_POLL_SECONDS = 5


@contextmanager
def watching(spec: BuildSpec) -> Iterator[None]:
    stop = threading.Event()
    threading.Thread(target=_poll, args=(spec, stop), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _poll(spec: BuildSpec, stop: threading.Event) -> None:
    shown, listing_seconds = None, 0.0
    # A large job's work folder takes hundreds of requests to list.
    while not stop.wait(_POLL_SECONDS + 10 * listing_seconds):
        with suppress(Error, FileNotFoundError):
            plan = json.loads(storage.read(spec.path(layout.PROGRESS)))
            if plan["launch"] != spec.launcher.id:
                continue
            if shown is None:
                shown = 0
                for warning in plan["warnings"]:
                    events.emit(events.Notice(warning))
                events.emit(events.Phase("Writing", plan["rows"]))
            started = time.monotonic()
            names = map(paths.name, work_files(spec.root))
            listing_seconds = time.monotonic() - started
            done = sum(name.startswith(plan["run"]) and name.endswith(".receipt") for name in names)
            rows = max(shown, plan["rows"] * done // plan["shards"])
            events.emit(events.Advance(rows - shown))
            shown = rows
