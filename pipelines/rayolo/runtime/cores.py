"""The CPU cores that this process may use, and how many of them other work leaves free."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from statistics import median_low

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
READINGS, SECONDS_A_READING = 5, 0.75
# Less of a core than this is the system's housekeeping. A busy process gets half of one or more.
IDLE_LOAD = 0.35


def usable_cores() -> int:
    """As many as the CPU affinity and the quota of every enclosing cgroup allow."""
    return max(1, min([len(_allowed()), *map(round, _quotas())]))


def keep_torch_to_usable_cores() -> None:
    """By itself torch takes every core of the host, whatever the quota."""
    import torch

    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))


def _allowed() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _quotas() -> Iterable[float]:
    """Libraries read only a container's own quota, and miss those that systemd and batch schedulers set below it."""
    with suppress(OSError, ValueError):  # Not Linux, or a sandbox that hides its cgroups.
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # Version 1, or 2.
            for folder in (CGROUPS / controllers / level for level in (group, *group.parents)):
                with suppress(OSError, ValueError):  # No such controller, or a quota of `max`.
                    quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                    if quota > 0 and period > 0:
                        yield quota / period


class FreeCores:
    """Counts the cores that other processes leave alone.

    torch's threads wait for each other hundreds of times a step. If one of them has to share its core, each wait lasts
    a time slice, so one thread too many is many times slower than one too few.
    """

    def __init__(self, ours: Callable[[], Iterable[psutil.Process]]) -> None:
        """Watches from now on, on a thread of its own. The load of `ours` does not count."""
        self._ours, self._cores = ours, _allowed()
        self._readings = deque([len(self._cores)] * READINGS, READINGS)
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def count(self) -> int:
        """The median of the last few seconds, so that a brief load changes nothing."""
        return median_low(self._readings.copy())

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        with suppress(Exception):
            self._take_readings()
        # Where the load cannot be read, the last readings must not hold the count down for the rest of the run.
        self._readings.extend([len(self._cores)] * READINGS)

    def _take_readings(self) -> None:
        began, busy_before, ours_before = self._sample()
        while not self._closed.wait(SECONDS_A_READING):
            now, busy, ours = self._sample()
            own = sum(seconds - ours_before.get(pid, 0) for pid, seconds in ours.items())
            others = (busy - busy_before - own) / (now - began)
            self._readings.append(len(self._cores) - max(0, math.ceil(others - IDLE_LOAD)))
            began, busy_before, ours_before = now, busy, ours

    def _sample(self) -> tuple[float, float, dict[int, float]]:
        """The time, and the CPU seconds so far of all the cores and of each of our processes."""
        ours = {}
        for process in self._ours():
            with suppress(psutil.Error):
                ours[process.pid] = sum(process.cpu_times()[:2])
        times = [each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores]
        return time.monotonic(), sum(each.user + each.nice + each.system for each in times), ours
