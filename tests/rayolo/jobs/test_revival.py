"""Which jobs are started again, and for how long. A stand-in ends each attempt at once, with a chosen exit code."""

import json
import os
import socket
import subprocess
import sys

import pytest

from rayolo.jobs.records import RECORD_FILE, Record
from rayolo.jobs.revival import tend
from rayolo.jobs.states import state_of
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import RunError


class Cluster:
    def __init__(self, exit_code):
        self.exit_code, self.launched = exit_code, []

    def find(self, job_id):
        ending = {"status": "FAILED", "driver_exit_code": self.exit_code, "message": None}
        return state_of({"submission_id": job_id, "start_time": None, "metadata": {}, **ending}, "Error: S3 is away.")

    def launch(self, job_id, *_):
        self.launched.append(job_id)


def recorded(**environment):
    record = Record("cells-1", "cells", "train", environment)
    record.file.write(record.encode())
    record.bundle_file.write(b"")
    return record.file


def save_checkpoint(home, step):
    (locate(home) / f"runs/cells/key/checkpoints/step-{step:010}.safetensors").write(b"")


@pytest.mark.parametrize(("exit_code", "attempts", "status"), [(137, 5, "died"), (75, 5, "died"), (1, 1, "failed")])
def test_a_job_that_gets_nowhere_has_five_attempts_unless_it_failed_by_itself(home, exit_code, attempts, status):
    file, cluster = recorded(), Cluster(exit_code)
    record = [tend(cluster, file) for _ in range(9)][-1]
    assert (record.attempt, record.ending.status) == (attempts, status)


def test_attempts_that_reach_a_new_checkpoint_are_not_counted(home):
    file, cluster = recorded(), Cluster(137)
    for step in range(8):
        save_checkpoint(home, step)
        assert tend(cluster, file).ending is None
    for _ in range(9):
        save_checkpoint(home, 7)  # A run that has reached its end saves that step again.
        record = tend(cluster, file)
    assert (record.attempt, record.ending.status) == (8 + 5, "died")


def test_no_attempt_is_spent_while_mlflow_is_away(home):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        file, cluster = recorded(MLFLOW_TRACKING_URI=f"http://127.0.0.1:{unused.getsockname()[1]}"), Cluster(75)
        with pytest.raises(RunError, match="does not answer"):
            tend(cluster, file)
    assert (cluster.launched, Record.decode(file.read(), "").ending) == ([], None)


@pytest.mark.parametrize("command", ["train", "retrain"])
def test_a_driver_records_no_ending_after_an_outage(home, shapes, tmp_path, command):
    """A link to itself cannot be read, which is storage's fault."""
    home.mkdir()
    for name in ("catalogs", "retrain"):
        (home / name).symlink_to(name)
    (folder := tmp_path / "job").mkdir()
    (folder / "job.yaml").write_text(f"name: cells\nsource: {shapes}\n")
    record = Record("cells-1", "cells", command, {})
    (folder / RECORD_FILE).write_bytes(record.encode())
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    driver = [sys.executable, "-m", "rayolo.jobs.driver"]
    done = subprocess.run(driver, cwd=folder, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, Record.decode(record.file.read(), "").ending) == (75, None), done.stderr


def test_a_version_2_record_reads():
    stamp = {"format": "job-record", "format_version": 2, "checkpoint": "key/checkpoints/step-1", "stalled": 3}
    fields = {"id": "cells-1", "name": "cells", "command": "train", "environment": {}, "attempt": 7, "ending": None}
    record = Record.decode(json.dumps(stamp | fields).encode(), "the sample")
    assert (record.attempt_id, record.stalled) == ("cells-1-try7", 3)
