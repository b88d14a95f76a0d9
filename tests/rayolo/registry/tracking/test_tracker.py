"""A run's record, against a real MLflow store."""

import uuid

import pytest

from rayolo.registry.tags import Tag
from rayolo.registry.tracking import tracker as module
from rayolo.registry.tracking.store import client
from rayolo.registry.tracking.tracker import Tracker, mark_dead_runs
from rayolo.runs.folder import RunFolder
from rayolo.runtime.lease import lease
from rayolo.runtime.storage.roots import home
from yolo_core.errors import RunError


@pytest.fixture(scope="module", autouse=True)
def store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYOLO_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def folder():
    folder = RunFolder(home() / "runs" / uuid.uuid4().hex)
    folder.write("run", {"token": folder.location.name})
    return folder


def tracker_of(folder):
    tags = {Tag.TOKEN: folder.location.name, Tag.FOLDER: str(folder.location)}
    return Tracker(folder, "cells", tags, training=True)


def rows(*steps):
    return [{"step": step, "time": 1000.0 + step, "epoch": step / 10} for step in steps]


def logged_steps(run_id):
    return sorted(metric.step for metric in client().get_metric_history(run_id, "epoch"))


def test_a_resumed_run_is_the_same_run_with_each_step_once_and_its_first_parameters(folder):
    first = tracker_of(folder)
    first.log_params({"workers": 2})
    first.log_rows(rows(5, 10, 15))
    first.end("KILLED", 60)
    second = tracker_of(folder)
    second.log_params({"workers": 1})
    second.log_rows([{**row, "time": 2000.0} for row in rows(5, 10, 15, 20)])
    second.end("FINISHED", 60)
    run = client().get_run(first.run_id)
    assert (second.run_id, run.info.status, run.data.params) == (first.run_id, "FINISHED", {"workers": "2"})
    assert logged_steps(first.run_id) == [5, 10, 15, 20]


def test_a_store_that_was_away_catches_up_and_one_that_stays_away_is_reported(folder, monkeypatch):
    def away():
        raise ConnectionError("refused")

    monkeypatch.setattr(module, "RETRY_SECONDS", 0.01)
    with monkeypatch.context() as patch:
        patch.setattr(module, "client", away)
        lasting, passing = tracker_of(folder), tracker_of(folder)
        passing.log_rows(rows(*range(200)))
        with pytest.raises(RunError, match="refused"):
            lasting.end("FINISHED", 0.05)
    passing.end("FINISHED", 60)
    assert logged_steps(passing.run_id) == list(range(200))


def test_a_run_is_marked_killed_once_nobody_holds_its_lease(folder):
    with lease(folder.lease):
        tracker = tracker_of(folder)
        tracker.end("RUNNING", 60)
        mark_dead_runs()
        assert client().get_run(tracker.run_id).info.status == "RUNNING"
    mark_dead_runs()
    assert client().get_run(tracker.run_id).info.status == "KILLED"


def test_another_runs_damaged_folder_does_not_hold_up_this_one(folder):
    with lease(folder.lease):
        tracker_of(folder).end("RUNNING", 60)
    (folder.location / "run.json").write(b"{")
    other = tracker_of(RunFolder(home() / "runs/other"))
    other.end("FINISHED", 10)
    assert client().get_run(other.run_id).info.status == "FINISHED"
