"""A storage root and a pulled model as release 0.1.0 wrote them. The archive is never to be made again.

It holds six drawn images, two versions of the model `shapes`, an unfinished run, a retraining record and a schedule.
The weights repeat a short pattern, so that they compress.
"""

import json
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import rayolo
from rayolo.retrain.attempts import read_attempt
from rayolo.runs.folder import RunFolder
from rayolo.train.checkpoints import newest_checkpoint
from rayolo.train.preparation import restore
from yolo_core.detections import Thresholds
from yolo_core.recipe import RunShape
from yolo_core.training.step import TrainingStep
from yolo_core.weights.files import load_network

WRITTEN_IN = "/srv/rayolo"
SNAPSHOT = "5829e72993a1007c9ccd"
IMAGE = "shapes/images/val/00000.jpg"


def unpack(folder):
    with tarfile.open(Path(__file__).with_name("version-1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    with closing(sqlite3.connect(folder / "home/mlflow.db")) as database:
        database.executescript((folder / "mlflow.sql").read_text().replace(WRITTEN_IN, str(folder)))
    return folder


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("version-1"))


@pytest.fixture
def stored(unpacked, monkeypatch):
    monkeypatch.setenv("RAYOLO_HOME", str(unpacked / "home"))
    return unpacked


def job(stored, seed):
    return rayolo.Job(name="shapes", source=stored / "shapes", image_size=64, epochs=4, batch_size=4, seed=seed)


def assert_as_recorded(stored, boxes, scores, classes):
    recorded = json.loads((stored / "detections.json").read_text())
    np.testing.assert_allclose(boxes, recorded["boxes"], atol=0.01)
    np.testing.assert_allclose(scores, recorded["scores"], atol=1e-4)
    assert list(classes) == recorded["classes"]


def test_the_pulled_model_finds_what_it_found(stored):
    (found,) = rayolo.Detector.load(stored / "pulled")(stored / IMAGE, Thresholds(max_detections=3))
    assert_as_recorded(stored, found.boxes, found.scores, found.classes)
    assert rayolo.predict(stored / "pulled", stored / IMAGE, max_detections=3).counts == {"triangle": 2, "circle": 1}


def test_loading_the_champion_through_mlflow_leaves_rayolo_its_own_code(stored):
    rayolo.list_models()
    program = (
        f"import mlflow, rayolo; mlflow.set_tracking_uri('sqlite:///{stored}/home/mlflow.db'); "
        "mlflow.pyfunc.load_model('models:/shapes@champion'); "
        "print(rayolo.evaluate('shapes', 'shapes').images)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=stored, text=True) == "2\n"


def test_the_champion_predicts_through_mlflow_and_pulls_as_it_did(stored, tmp_path):
    import mlflow

    rayolo.pull("shapes", tmp_path / "model")
    assert (tmp_path / "model/model.safetensors").read_bytes() == (stored / "pulled/model.safetensors").read_bytes()
    model = mlflow.pyfunc.load_model("models:/shapes@champion")
    (found,) = model.predict({"image": [(stored / IMAGE).read_bytes()]}, {"max_detections": 3}).itertuples()
    assert_as_recorded(stored, found.boxes, found.scores, found.class_ids)


@pytest.mark.parametrize(
    "command", ["pull shapes --output again", "schedule list", "train --job job.yaml", "retrain --job job.yaml"]
)
def test_commands_with_nothing_to_compute_import_neither_torch_nor_ray(stored, tmp_path, command):
    (tmp_path / "job.yaml").write_text(job(stored, seed=0).model_dump_json(exclude_unset=True))
    arguments = [sys.executable, "-X", "importtime", "-m", "rayolo", *command.split()]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"typer", "torch", "ray"} == {"typer"}


def test_the_history_and_the_verdicts_read(stored):
    history = rayolo.model_history("shapes")
    assert [(each.verdict, each.ap, each.snapshot) for each in history.versions] == [
        ("promoted", 0.5, SNAPSHOT),
        ("rejected", 0.5, SNAPSHOT),
    ]
    assert (history.champion, [move.cause for move in history.moves]) == (1, ["gate"])
    compared = rayolo.describe_version("shapes/2").gate.current
    assert [(row.name, row.boxes) for row in compared.classes] == [("circle", 3), ("square", 2), ("triangle", 1)]


def test_the_same_job_finds_its_snapshot_and_its_finished_run(stored):
    result = rayolo.train(job(stored, seed=1))
    assert (result.snapshot, result.model_uri, result.ap50) == (SNAPSHOT, "models:/shapes/2", 0.75)


def test_the_snapshot_gains_perceptual_hashes_and_keeps_all_else(tmp_path, monkeypatch):
    unpack(tmp_path)
    monkeypatch.setenv("RAYOLO_HOME", str(tmp_path / "home"))
    before = rayolo.open_snapshot(SNAPSHOT).split("train")
    assert rayolo.ingest(tmp_path / "shapes").id == SNAPSHOT
    after = rayolo.open_snapshot(SNAPSHOT).split("train")
    assert not before.phashes.any() and after.phashes.all()
    assert (after.boxes == before.boxes).all() and after.read(range(4)) == before.read(range(4))
    assert (after.groups == before.groups).all()


def test_the_unfinished_run_gets_each_parameters_momentum_back(stored):
    """Each parameter's momentum is its place among the names in sorted order."""
    unfinished = job(stored, seed=2)
    saved = newest_checkpoint(RunFolder.of(unfinished, SNAPSHOT, None, None), pytest.fail)
    assert (saved.progress.step, saved.progress.steps) == (2, 4)
    network = load_network(saved.network, "the checkpoint")
    step = TrainingStep(network, unfinished.loss, unfinished.optimiser, RunShape(4, 4, 4, False), torch.device("cpu"))
    restore(step, saved)
    step.optimiser.gradient.copy_(step.optimiser.state["momentum"])
    found = dict(zip(map(id, step.optimiser.parameters), step.optimiser.gradient_views, strict=True))
    for place, (_, parameter) in enumerate(sorted(network.named_parameters(), key=lambda pair: pair[0])):
        assert (found[id(parameter)] == place).all()


def test_the_schedule_and_the_retraining_record_read(stored):
    (schedule,) = rayolo.list_schedules()
    assert (schedule.cron, schedule.timezone, rayolo.Job(**schedule.job).seed) == ("0 3 * * *", "Europe/Berlin", 2)
    assert (read_attempt("shapes").parent, read_attempt("shapes").status) == ("models:/shapes/1", "rejected")
    assert rayolo.retrain(job(stored, seed=0)).outcome == "no-new-data"
