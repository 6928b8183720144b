"""The lock that keeps two builds out of one folder.

A lock is free when it was released, when its process is known to be dead, or when its lease has
run out. A build that has lost its lock finds out before it publishes.

A runner may repeat any step, even after the job has ended. So the lock remembers its last holders,
and a run that has once let it go, or lost it, never has it again.
"""

import functools
import json
import os
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

import psutil

from beam_tfrec import storage
from beam_tfrec.dataset_format import layout
from beam_tfrec.errors import RunError
from beam_tfrec.storage import paths

LEASE_SECONDS = 15 * 60
_RENEW_SECONDS = 60
_REMEMBERED_RUNS = 20

_last_kept: dict[str, float] = {}


@functools.cache
def _machine() -> str:
    """Returns a name that is equal for processes that can see each other's ids."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{socket.gethostname()} {boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _start_of(process: psutil.Process) -> tuple[float, float]:
    return process.create_time(), process.create_time() - psutil.boot_time()


@dataclass(frozen=True)
class LauncherProcess:
    """The process that made a job. It is fixed in the graph, so it survives a runner's retries."""

    id: str
    machine: str
    pid: int
    started: float
    since_boot: float = 0
    """Setting the clock changes `started` on Linux, and `since_boot` on macOS."""

    @classmethod
    def here(cls) -> "LauncherProcess":
        return cls(uuid.uuid4().hex[:12], _machine(), os.getpid(), *_start_of(psutil.Process()))

    def is_alive(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            started, since_boot = _start_of(process)
            is_same = min(abs(started - self.started), abs(since_boot - self.since_boot)) < 2
            return bool(is_same and process.status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            return True


@dataclass(frozen=True)
class _Holder:
    launch: LauncherProcess
    run: str
    machine: str
    """Where the lock was taken. Only if the job runs where it was launched does it die with it."""
    expires: float
    has_no_rival: bool = True
    has_published: bool = False
    earlier: dict[str, bool] = field(default_factory=dict)
    """The runs that held it before, and whether each published."""

    def ended_runs(self) -> dict[str, bool]:
        return self.earlier | ({self.run: self.has_published} if self.expires == 0 else {})

    @property
    def has_surely_stopped(self) -> bool:
        is_visible = self.launch.machine == self.machine == _machine()
        return self.expires == 0 or (is_visible and not self.launch.is_alive())


@dataclass(frozen=True)
class Lock:
    """One run's hold on a dataset's folder."""

    root: str
    run: str
    has_no_rival: bool
    """False if the last holder was only presumed dead, and so may still be writing."""

    @classmethod
    def take(cls, root: str, launch: LauncherProcess, run: str | None = None) -> "Lock":
        """Takes the lock, or raises RunError. Taking it again for the same `run` is harmless."""
        run = run or uuid.uuid4().hex[:12]
        holder, stamp = _read(root)
        if not holder or run not in (holder.run, *holder.earlier):
            _write(root, stamp, _successor(root, holder, launch, run))
            holder, _ = _read(root)
            if not holder or holder.run != run:
                raise RunError(f"Another build has just taken the lock of {root}. Try again later.")
        lock = cls(root, run, holder.has_no_rival)
        lock.confirm()
        return lock

    def confirm(self) -> None:
        """Raises unless this run holds the lock. Extends the lease when that is due."""
        holder, stamp = self._read_as_holder()
        now = _last_kept[self.run] = time.time()
        seconds_left = holder.expires - now
        if seconds_left >= LEASE_SECONDS - _RENEW_SECONDS:
            return
        renewed = replace(holder, expires=now + LEASE_SECONDS)
        if seconds_left < LEASE_SECONDS / 2:
            # Losing this race to another of our workers is as good as winning it.
            if not _write(self.root, stamp, renewed):
                self.confirm()
            return
        # All our workers find the renewal due together, and GCS takes one write a second to one
        # name. While there is time, one that is refused leaves the renewal to the others.
        with suppress(RunError):
            if _write(self.root, stamp, renewed, repeat=False):
                return
        self._read_as_holder()

    def _read_as_holder(self) -> tuple[_Holder, str | None]:
        holder, stamp = _read(self.root)
        if holder is None or holder.run != self.run:
            raise RunError(f"Another build has taken over {self.root}, so this one stops.")
        if holder.expires == 0:
            report = paths.join(self.root, layout.REPORT)
            raise RunError(f"This build has already ended. {report} says how.")
        return holder, stamp

    def is_ours(self) -> bool:
        holder, _ = _read(self.root)
        return bool(holder and holder.run == self.run)

    def keep(self) -> None:
        """Confirms the lock when that is due. It is cheap enough to call from any loop."""
        if time.time() > _last_kept.setdefault(self.run, 0) + _RENEW_SECONDS:
            self.confirm()

    def release(self, has_published: bool = False) -> None:
        _release(self.root, lambda holder: holder.run == self.run, 0, has_published)

    def has_published(self) -> bool:
        holder, _ = _read(self.root)
        return bool(holder and holder.ended_runs().get(self.run))


def _successor(root: str, holder: _Holder | None, launch: LauncherProcess, run: str) -> _Holder:
    is_clear = holder is None or holder.has_surely_stopped
    # A runner that restarts a whole job gives it a new run, and so do the jobs of one template.
    if holder and not is_clear and holder.launch.id != launch.id:
        if (wait := holder.expires - time.time()) > 0:
            raise RunError(
                f"Another build is running in {root}: it holds the lock (process "
                f"{holder.launch.pid} on {holder.launch.machine.split()[0]}). Try again when "
                f"it ends. If it has died, the lock lapses within {wait // 60 + 1:.0f} minutes."
            )
    earlier = [*holder.earlier.items(), (holder.run, holder.has_published)] if holder else []
    expires = time.time() + LEASE_SECONDS
    return _Holder(
        launch, run, _machine(), expires, is_clear, earlier=dict(earlier[-_REMEMBERED_RUNS:])
    )


def is_held(root: str) -> bool:
    holder, _ = _read(root)
    return bool(holder and not holder.has_surely_stopped and holder.expires > time.time())


def release_launch(root: str, launch: LauncherProcess) -> None:
    """Releases the lock of a launcher whose job has ended, however it ended."""
    _release(root, lambda holder: holder.launch.id == launch.id)


def let_lapse(root: str, launch: LauncherProcess) -> None:
    """Ends the lease after a step has failed. If the runner retries, the job renews it."""
    _release(root, lambda holder: holder.launch.id == launch.id, expires=1)


def _release(
    root: str, is_ours: Callable[[_Holder], bool], expires: float = 0, has_published: bool = False
) -> None:
    with suppress(RunError):
        holder, stamp = _read(root)
        if holder and holder.expires and is_ours(holder):
            try:
                released = replace(holder, expires=expires, has_published=has_published)
                # One of our workers may have renewed it just now.
                if not _write(root, stamp, released):
                    _release(root, is_ours, expires, has_published)
            except RunError:
                # A full disk has no room for a new lock, but can lose the old one.
                storage.delete(paths.join(root, layout.LOCK))


def _read(root: str) -> tuple[_Holder | None, str | None]:
    try:
        data, stamp = storage.read_stamped(paths.join(root, layout.LOCK))
    except FileNotFoundError:
        return None, None
    try:
        values = json.loads(data)
        return _Holder(**values | {"launch": LauncherProcess(**values["launch"])}), stamp
    except (ValueError, KeyError, TypeError):
        return None, stamp


def _write(root: str, stamp: str | None, holder: _Holder, repeat: bool = True) -> bool:
    data = json.dumps(asdict(holder)).encode()
    return storage.swap(paths.join(root, layout.LOCK), stamp, data, repeat)
