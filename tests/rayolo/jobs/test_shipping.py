"""What travels with a job, and what is said when there is no cluster to take it."""

import io
import socket
import zipfile

import pytest

from rayolo.config.job import Job
from rayolo.config.loading import load_job
from rayolo.jobs import weights
from rayolo.jobs.api import job_files, list_jobs
from rayolo.jobs.bundle import bundle
from rayolo.jobs.connection import ClusterUnreachable
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError


def test_a_bundle_holds_the_three_packages_and_nothing_else():
    names = zipfile.ZipFile(io.BytesIO(bundle({"job.yaml": b""}))).namelist()
    assert {name.split("/")[0] for name in names} == {"job.yaml", "rayolo", "yolo_core"}
    assert "rayolo/__main__.py" in names and not any("__pycache__" in name for name in names)


def test_a_job_and_its_weights_read_the_same_in_another_folder(tmp_path, monkeypatch):
    (tmp_path / "start.safetensors").write_bytes(b"weights")
    monkeypatch.chdir(tmp_path)
    overrides = ["optimiser.rate=1e-5", "workers=2-4", "resources.gpu=false", "data.train=no"]
    job = load_job(None, overrides, name="010", source="my data: #1", weights="start.safetensors")
    for name, data in job_files(job, weights.local_weights(job), None).items():
        locate(tmp_path / "node" / name).write(data)
    monkeypatch.chdir(tmp_path / "node")
    arrived = load_job("job.yaml")
    assert arrived.source == (str(tmp_path / "my data: #1"),)
    assert arrived.weights.startswith(str(tmp_path / "node")) and locate(arrived.weights).read() == b"weights"
    assert arrived.model_dump(exclude={"source", "weights"}) == job.model_dump(exclude={"source", "weights"})


def test_weights_too_large_for_a_job_go_through_storage(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "MAX_WEIGHTS_BYTES", 3)
    (tmp_path / "big.pt").write_bytes(b"weights")
    job = Job(name="cells", source="s3://bucket/cells", weights=tmp_path / "big.pt")
    shipped, files = weights.ship_weights(job, weights.local_weights(job), locate(tmp_path / "home"))
    assert not files and shipped.weights.startswith(str(tmp_path / "home"))
    assert locate(shipped.weights).read() == b"weights"
    with pytest.raises(InputError, match="too large to travel"):
        weights.ship_weights(job, weights.local_weights(job), None)


@pytest.mark.parametrize("reference", ["cells", "cells@champion", "cells/3", "models:/cells/3", "s3://b/w.pt"])
def test_the_cluster_looks_up_weights_that_are_not_files_here(reference):
    assert weights.local_weights(Job(name="cells", source="s3://bucket/cells", weights=reference)) is None


@pytest.mark.parametrize(
    ("address", "message"),
    [("", "Set RAY_ADDRESS"), ("ray://127.0.0.1:10001", "need the dashboard"), ("http://a:b@127.0.0.1", "credentials")],
)
def test_an_address_that_is_no_dashboard_is_refused(monkeypatch, address, message):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(InputError, match=message):
        list_jobs()


def test_a_closed_tunnel_is_named(monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"http://127.0.0.1:{unused.getsockname()[1]}")
        monkeypatch.setattr("ray.dashboard.modules.dashboard_sdk.get_auth_headers_if_auth_enabled", lambda _: {})
        with pytest.raises(ClusterUnreachable, match="tunnel"):
            list_jobs()
