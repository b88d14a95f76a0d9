"""A home that release 0.1.0 wrote, moved or copied to another place."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

import rayolo
from rayolo.jobs.records import Record
from rayolo.jobs.revival import tend
from rayolo.jobs.weights import with_stored_weights
from rayolo.registry.references import ResolvedModel, resolve_model
from rayolo.registry.tracking.store import client, experiment_id
from rayolo.runtime.storage.roots import locate
from tests.formats.version_1 import unpack

FIRST_FOLDER = "runs/shapes/1c8a8c09fde3a77f"


@pytest.fixture
def recorded(tmp_path):
    return unpack(tmp_path / "original")


@pytest.fixture
def original(recorded, monkeypatch):
    monkeypatch.setenv("RAYOLO_HOME", str(recorded.folder / "home"))
    return recorded.folder / "home"


@pytest.fixture
def carry(monkeypatch):
    def to(home, place, how=shutil.move):
        how(home, place)
        monkeypatch.setenv("RAYOLO_HOME", str(place))
        return place

    return to


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_opens(home):
    weights = (home / FIRST_FOLDER / "best.safetensors").read_bytes()
    assert resolve_model("shapes").data == resolve_model(rayolo.describe_version("shapes").run_id).data == weights
    assert rayolo.describe_version("shapes/2").gate.champion == 1


def test_everything_opens_after_each_of_two_moves(original, carry, tmp_path):
    import mlflow

    assert_opens(first := carry(original, tmp_path / "100% mine_é"))
    assert_opens(second := carry(first, tmp_path / "runs"))
    image = (original.parent / "shapes/images/val/00000.jpg").read_bytes()
    assert len(mlflow.pyfunc.load_model("models:/shapes@champion").predict({"image": [image]})) == 1
    with closing(sqlite3.connect(second / "mlflow.db")) as database:
        assert [line for line in database.iterdump() if str(original) in line or "mine_" in line] == []


def test_a_copy_neither_reads_nor_writes_the_original_which_this_process_had_open(recorded, original, carry, tmp_path):
    assert_opens(original)
    copy = carry(original, tmp_path / "copy", shutil.copytree)
    for file in [*original.rglob("*.safetensors"), *original.rglob("verdicts/*")]:
        file.write_bytes(b"changed since")
    before = contents(original)
    assert_opens(copy)
    assert rayolo.register(recorded.stopped_run).gate.champion == 1
    assert contents(original) == before


def test_a_home_that_is_read_only_in_its_new_place_opens_and_is_left_as_it_is(original, carry, tmp_path, monkeypatch):
    moved, access = carry(original, tmp_path / "moved"), os.access
    # Permissions do not bind root, who may be running the tests.
    monkeypatch.setattr(os, "access", lambda path, mode, **more: path != moved and access(path, mode, **more))
    before = contents(moved)
    assert_opens(moved)
    assert contents(moved) == before


def test_the_store_follows_when_it_is_named_for_mlflows_own_tools(recorded, original, carry, tmp_path, monkeypatch):
    copy = carry(original, tmp_path / "copy", shutil.copytree)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{copy}/mlflow.db")
    assert client().get_run(recorded.finished_run).info.artifact_uri.startswith(copy.as_uri())


def test_a_database_outside_the_home_follows_a_move_and_not_a_copy(recorded, original, carry, tmp_path, monkeypatch):
    shutil.move(original / "mlflow.db", tmp_path / "shared.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared.db")
    copy = carry(original, tmp_path / "copy", shutil.copytree)
    assert client().get_run(recorded.finished_run).info.artifact_uri.startswith(original.as_uri())
    shutil.rmtree(original)
    assert resolve_model(recorded.finished_run).data == (copy / FIRST_FOLDER / "best.safetensors").read_bytes()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/./shared.db")  # A new connection.
    assert_opens(copy)


def test_a_place_that_the_user_chose_for_an_experiment_is_kept(original, carry, tmp_path):
    chosen = (tmp_path / "disk/artifacts/cells").as_uri()
    client().create_run(client().create_experiment("cells", chosen))
    assert_opens(carry(original, tmp_path / "moved"))
    assert client().get_experiment(experiment_id("cells")).artifact_location == chosen


def test_artifacts_that_the_release_wrote_to_the_old_place_after_a_move_are_fetched(
    recorded, original, carry, tmp_path
):
    moved = carry(original, tmp_path / "moved")
    (model,) = (file for file in moved.rglob("MLmodel") if recorded.finished_run in file.read_text())
    for folder in (recorded.finished_run, f"models/{model.parents[1].name}"):
        os.renames(moved / "artifacts/shapes" / folder, original / "artifacts/shapes" / folder)
    with closing(sqlite3.connect(moved / "mlflow.db")) as database, database:
        change = "UPDATE tags SET value = replace(value, ?, ?) WHERE run_uuid = ?"
        database.execute(change, (str(original), str(moved), recorded.finished_run))
    client()
    shutil.rmtree(original)
    assert_opens(moved)


def test_a_schedules_weights_are_found_in_the_moved_home(home, carry, tmp_path):
    job = rayolo.Job(name="cells", source="s3://bucket/cells")
    scheduled = with_stored_weights(job, ResolvedModel(b"weights", "start.pt"), locate(home))
    carry(home, tmp_path / "moved")
    assert resolve_model(scheduled.weights).data == b"weights"


def test_a_job_whose_driver_died_starts_again_in_the_home_that_holds_its_record(home, carry, tmp_path):
    record = Record("cells-1", "cells", "train", {"RAYOLO_HOME": str(home)})
    record.file.write(record.encode())
    record.bundle_file.write(b"")
    copy, launched = carry(home, tmp_path / "copy", shutil.copytree), []
    cluster = SimpleNamespace(find=lambda _: None, launch=lambda *arguments: launched.append(arguments[3]))
    tend(cluster, record.file)
    assert launched == [{"RAYOLO_HOME": str(copy)}]


def test_a_stopped_run_resumes_in_a_moved_home_with_no_writable_user_folder_and_a_long_tmpdir(
    recorded, original, carry, tmp_path
):
    """One training serves the three, since each takes half a minute."""
    moved = carry(original, tmp_path / "moved")
    (long := tmp_path / ("t" * 150)).mkdir()
    (checkpoints,) = moved.glob("runs/shapes/*/checkpoints")
    command = [sys.executable, "-m", "rayolo", "train", "--job", str(original.parent / "stopped.yaml")]
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_AUTH", "XDG_"))}
    variables |= {"HOME": os.devnull, "TMPDIR": str(long)}  # Not even root can write below that.
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"Resuming at step {recorded.stopped_at}" in done.stderr and "atplotlib" not in done.stderr
    assert f"(run {recorded.stopped_run})" in done.stdout
    assert resolve_model("shapes/3").data == (checkpoints.parent / "best.safetensors").read_bytes()
    assert not original.exists()
    assert (long / "ray/session_latest/logs").is_dir()
