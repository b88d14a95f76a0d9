"""A driver's patience with storage and MLflow, and how it ends when that runs out."""

import socket
from contextlib import nullcontext

import pytest

from rayolo.config.job import Job
from rayolo.registry.tracking.tracker import Tracker
from rayolo.runtime import outages
from rayolo.runtime.storage.local import LocalLocation
from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.train import api as training
from rayolo.train import launch
from rayolo.train.state import Ended, Progress
from yolo_core.detections import VALIDATION
from yolo_core.detector import Detector
from yolo_core.errors import InputError, RunError
from yolo_core.weights.files import load_network


@pytest.fixture
def job(studio, monkeypatch):
    """Its fitting is replaced by the studio's weights."""

    def fit(setup, *_):
        setup.folder.best_weights.write(studio.weights())
        detector = Detector(load_network(studio.weights(), "the weights"))
        found = [detector(file, VALIDATION)[0] for file in setup.val.read(range(len(setup.val)))]
        rows = [{"step": 1, "time": 1.0, "epoch": 1}]
        return Ended(Progress(8, 1, step=1, best_step=1, ap=0.9, ap50=0.9, history=rows), found)

    monkeypatch.setattr(launch, "fit", fit)
    monkeypatch.setattr(training, "connected", nullcontext)
    monkeypatch.setattr(training, "time_report", lambda progress: "")
    monkeypatch.setattr(outages, "RETRY_SECONDS", 0)
    return Job(name=studio.name, source=studio.dataset(val=range(100, 104)), image_size=128)


def test_a_trained_run_outlasts_an_outage_at_each_of_its_last_writes(job, monkeypatch):
    pending = {"/pictures/", "/result.json", f"/models/{job.name}/lease.json"}

    def failing_once(original):
        def write(file, *arguments):
            if part := next((part for part in pending if part in str(file)), None):
                pending.remove(part)
                raise StorageUnavailable(f"{file}: away.")
            return original(file, *arguments)

        return write

    for name in ("write", "write_if"):
        monkeypatch.setattr(LocalLocation, name, failing_once(getattr(LocalLocation, name)))
    result = training.train(job)
    assert (result.version, result.verdict.promoted, pending) == (1, True, set())


def test_mlflow_away_at_the_end_has_an_exit_code_of_its_own_only_in_a_job(job, monkeypatch):
    end = Tracker.end

    def away(tracker, *arguments):
        end(tracker, *arguments)
        raise RunError("MLflow does not answer.")

    monkeypatch.setattr(Tracker, "end", away)
    with pytest.raises(RunError, match="the same command will register") as raised:
        training.train(job)
    assert outages.failure_exit_code(outages.is_outage(raised.value)) == 1
    monkeypatch.setenv("RAYOLO_IN_JOB", "1")
    assert outages.failure_exit_code(outages.is_outage(raised.value)) == 75


def test_mlflows_own_error_for_a_dead_server_is_an_outage(monkeypatch):
    from mlflow import MlflowClient, MlflowException

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as unused, pytest.raises(MlflowException) as raised:
        unused.bind(("127.0.0.1", 0))
        MlflowClient(f"http://127.0.0.1:{unused.getsockname()[1]}").get_run("0" * 32)
    assert outages.is_outage(raised.value)


@pytest.mark.parametrize("error", [InputError("no"), RunError("no"), ValueError("no")])
def test_no_other_failure_is_waited_for(error):
    with pytest.raises(type(error)):
        outages.Patience().wait_after(error)
