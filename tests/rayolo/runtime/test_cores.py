import os
import subprocess
import sys
import threading
import time

import psutil
import pytest

from rayolo.runtime import cores
from rayolo.runtime.cores import FreeCores, usable_cores

ALLOWED = os.sched_getaffinity(0)
pytestmark = pytest.mark.skipif(len(ALLOWED) < 2, reason="needs two cores")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "100000 100000\n"}, 1),
        ("0::/a/b", {"a/cpu.max": "50000 100000\n", "a/b/cpu.max": "max 100000\n"}, 1),
        ("0::/a", {"a/cpu.max": "max 100000\n"}, len(ALLOWED)),
        ("3:cpu:/docker/x\n0::/", {"cpu/cpu.cfs_quota_us": "120000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, len(ALLOWED)),
    ],
)
def test_the_quota_of_any_enclosing_cgroup_counts(tmp_path, monkeypatch, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "MEMBERSHIP", tmp_path / "membership")
    assert usable_cores() == expected


def test_a_busy_process_takes_a_core_from_the_count_unless_it_is_ours(monkeypatch):
    monkeypatch.setattr(cores, "SECONDS_A_READING", 0.3)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            strangers, family = FreeCores(list), FreeCores(psutil.process_iter)
            for _ in range(30):  # Processes that other tests start and end within a reading belong to no family.
                time.sleep(2)
                if (counts := (strangers.count < len(ALLOWED), family.count)) == (True, len(ALLOWED)):
                    break
            assert counts == (True, len(ALLOWED))
        finally:
            busy.kill()
            strangers.close()
            family.close()


@pytest.mark.parametrize("membership", ["no colons", "0::/", None])
def test_cgroups_that_cannot_be_read_limit_nothing(tmp_path, monkeypatch, membership):
    (tmp_path / "cpu.max").write_text("100000 0")
    (tmp_path / "membership").write_text(membership) if membership else (tmp_path / "membership").mkdir()
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "MEMBERSHIP", tmp_path / "membership")
    assert usable_cores() == len(ALLOWED)


def test_all_the_cores_count_as_free_once_the_load_cannot_be_read(monkeypatch):
    def sample(self):
        """Every core is busy, until the readings are refused."""
        counts.append(self.count)
        if len(counts) > 2 * cores.READINGS:
            raise psutil.AccessDenied
        return len(counts), len(counts) * len(ALLOWED), {}

    counts, others = [], set(threading.enumerate())
    monkeypatch.setattr(cores, "SECONDS_A_READING", 0)
    monkeypatch.setattr(FreeCores, "_sample", sample)
    free = FreeCores(list)
    for thread in set(threading.enumerate()) - others:
        thread.join()
    assert (counts[-1], free.count) == (0, len(ALLOWED))
