"""What release 0.1.0 stored opens, and carries on."""

import json
import subprocess
import sys
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import torch

import rayolo
from rayolo.demo import draw_shapes
from rayolo.registry.tracking.store import client
from rayolo.retrain.attempts import read_attempt
from rayolo.runs.folder import RunFolder
from rayolo.runtime.storage.roots import locate
from rayolo.train.checkpoints import newest_checkpoint
from rayolo.train.preparation import restore
from tests.formats.version_1 import IMAGE, unpack
from yolo_core.detections import Thresholds
from yolo_core.images import decode_image
from yolo_core.training.recipe import RunShape, resolve_loss, resolve_optimiser
from yolo_core.training.step import TrainingStep
from yolo_core.weights.files import load_network


@pytest.fixture
def stored(tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack(tmp_path)


def run(command, *python_options):
    arguments = [sys.executable, *python_options, "-m", "rayolo", *command.split()]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def assert_as_recorded(stored, boxes, scores, classes):
    np.testing.assert_allclose(boxes, stored.boxes, atol=0.01)
    np.testing.assert_allclose(scores, stored.scores, atol=1e-5)
    assert list(classes) == stored.classes


def test_a_snapshot_has_its_boxes_its_images_and_its_report(stored):
    snapshot = rayolo.open_snapshot(stored.crowd_snapshot)
    train, val = snapshot.split("train"), snapshot.split("val")
    assert (snapshot.classes, train.path(0), val.path(0)) == (("cat", "dog"), "train/red.png", "val/blue.png")
    assert (train.boxes.tolist(), val.boxes.tolist()) == ([[1, 2, 5, 6], [0, 0, 8, 4]], [[2.5, 1, 7, 3]])
    assert (train.classes.tolist(), train.ignored.tolist(), val.classes.tolist()) == ([0, 1], [False, True], [1])
    assert decode_image(val.read([0], 640)[0]).tolist() == [[[0, 0, 255]] * 8] * 6
    assert snapshot.report.counts == {"no-area": 1}


def test_the_same_images_give_the_same_snapshot_and_perceptual_hashes(stored, monkeypatch):
    then = rayolo.open_snapshot(stored.snapshot).split("train")
    monkeypatch.setenv("RAYOLO_HOME", "another-home")
    now = rayolo.ingest("shapes")
    assert now.id == stored.snapshot
    assert then.phashes.all() and now.split("train").phashes.tolist() == then.phashes.tolist()


def test_the_pulled_model_finds_what_it_found(stored):
    (found,) = rayolo.Detector.load("pulled")(IMAGE, Thresholds(max_detections=3))
    assert_as_recorded(stored, found.boxes, found.scores, found.classes)
    (row,) = rayolo.predict("pulled", IMAGE, max_detections=3).predictions
    np.testing.assert_allclose([each["box"] for each in row["detections"]], stored.boxes, atol=0.01)


def test_loading_the_champion_through_mlflow_leaves_rayolo_its_own_code(stored):
    program = (
        f"import mlflow, rayolo; mlflow.set_tracking_uri('sqlite:///{stored.folder}/home/mlflow.db'); "
        "mlflow.pyfunc.load_model('models:/shapes@champion'); "
        "print(rayolo.evaluate('shapes', 'shapes').images)"
    )
    rayolo.list_models()
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "2\n"


def test_the_champion_predicts_through_mlflow_and_pulls_over_its_folder(stored):
    import mlflow

    weights = (stored.folder / "pulled/model.safetensors").read_bytes()
    rayolo.pull("shapes", "pulled")
    assert (stored.folder / "pulled/model.safetensors").read_bytes() == weights
    model = mlflow.pyfunc.load_model("models:/shapes@champion")
    (found,) = model.predict({"image": [(stored.folder / IMAGE).read_bytes()]}, {"max_detections": 3}).itertuples()
    assert_as_recorded(stored, found.boxes, found.scores, found.class_ids)


@pytest.mark.parametrize(
    "command", ["pull shapes --output again", "schedule list", "train --job job.yaml", "retrain --job job.yaml"]
)
def test_commands_with_nothing_to_compute_import_neither_torch_nor_ray(stored, command):
    imported = {line.rpartition("|")[2].strip() for line in run(command, "-X", "importtime").stderr.splitlines()}
    assert imported & {"typer", "torch", "ray"} == {"typer"}


def test_the_history_and_the_verdicts_read(stored):
    history = rayolo.model_history("shapes")
    assert [(each.verdict, each.run_id) for each in history.versions] == [
        ("promoted", stored.finished_run),
        ("rejected", stored.retraining_run),
    ]
    assert history.versions[0].snapshot == stored.snapshot
    assert (history.champion, [move.cause for move in history.moves]) == (1, ["gate"])
    compared = rayolo.describe_version("shapes/2").gate.current
    assert [(row.name, row.boxes) for row in compared.classes] == [("circle", 3), ("square", 2), ("triangle", 1)]


def test_the_same_command_reports_the_finished_run(stored):
    done = run("train --job job.yaml --json")
    result = json.loads(done.stdout)
    assert (result["run_id"], result["model_uri"]) == (stored.finished_run, "models:/shapes/1")
    assert result["snapshot"] == stored.snapshot and "trained already" in done.stderr


def test_the_stopped_run_gets_each_parameters_momentum_back(stored):
    """Each parameter's momentum is its place among the names in sorted order, over 1,024."""
    job = rayolo.load_job("stopped.yaml")
    (checkpoints,) = stored.folder.glob("home/runs/shapes/*/checkpoints")
    saved = newest_checkpoint(RunFolder(locate(checkpoints.parent)), pytest.fail)
    assert (saved.progress.step, saved.progress.steps) == (stored.stopped_at, 40)
    network = load_network(saved.network, "the checkpoint")
    optimiser = resolve_optimiser(job.optimiser, RunShape(40, 4, 4, False))
    step = TrainingStep(network, resolve_loss(job.loss, "muon", network.config), optimiser, 40, 4, torch.device("cpu"))
    restore(step, saved)
    step.optimiser.gradient.copy_(step.optimiser.state["momentum"])
    found = dict(zip(map(id, step.optimiser.parameters), step.optimiser.gradient_views, strict=True))
    for place, (_, parameter) in enumerate(sorted(network.named_parameters(), key=lambda pair: pair[0])):
        assert (found[id(parameter)] == place / 1024).all()


def test_the_same_command_resumes_the_stopped_run_to_its_end_in_its_mlflow_run(stored):
    def logged_steps():
        return sorted({metric.step for metric in client().get_metric_history(stored.stopped_run, "val/ap")})

    before = logged_steps()
    assert client().get_run(stored.stopped_run).info.status == "KILLED"
    done = run("train --job stopped.yaml --json")
    result = json.loads(done.stdout)
    assert f"Resuming at step {stored.stopped_at} of 40" in done.stderr
    assert (result["run_id"], result["model_uri"]) == (stored.stopped_run, "models:/shapes/3")
    assert client().get_run(stored.stopped_run).info.status == "FINISHED"
    assert logged_steps()[: len(before)] == before and logged_steps()[-1] == 40


def test_the_schedule_is_listed_and_falls_due_the_night_after_it_was_added(stored):
    (schedule,) = rayolo.list_schedules()
    assert (schedule.cron, schedule.timezone) == ("0 3 * * *", "Europe/Berlin")
    assert rayolo.Job(**schedule.job) == rayolo.load_job("retrain.yaml")
    wait = schedule.next_time - datetime.fromisoformat(schedule.since)
    assert schedule.next_time.astimezone(ZoneInfo("Europe/Berlin")).hour == 3
    assert timedelta(0) < wait <= timedelta(days=1)


def test_the_schedules_next_pass_trains_from_the_champion(stored):
    assert (read_attempt("shapes").parent, read_attempt("shapes").status) == ("models:/shapes/1", "rejected")
    assert rayolo.retrain(rayolo.load_job("job.yaml")).outcome == "no-new-data"
    draw_shapes(stored.folder / "more-shapes", 6, 2, size=(64, 48))
    outcome = rayolo.retrain(rayolo.Job(**rayolo.list_schedules()[0].job))
    assert outcome.model_uri == "models:/shapes/3", outcome.reason
    version = rayolo.describe_version("shapes/3")
    assert (version.parent, version.gate.champion) == ("models:/shapes/1", 1)
