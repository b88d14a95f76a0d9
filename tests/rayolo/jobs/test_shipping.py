"""What travels with a job, and what is said when there is no cluster to take it."""

import io
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from rayolo.config.job import Job
from rayolo.config.loading import load_job
from rayolo.jobs import connection, weights
from rayolo.jobs.api import list_jobs
from rayolo.jobs.bundle import bundle, runnable
from rayolo.jobs.connection import ClusterUnreachable
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError


def test_a_bundle_holds_the_two_packages_and_nothing_else():
    names = zipfile.ZipFile(io.BytesIO(bundle({"job.yaml": b""}))).namelist()
    assert {name.split("/")[0] for name in names} == {"job.yaml", "rayolo", "yolo_core"}
    assert "rayolo/__main__.py" in names and not any("__pycache__" in name for name in names)


def test_a_stored_bundle_gets_todays_code_only_if_it_lacks_todays_driver():
    def zipped(files):
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as opened:
            for name, data in files.items():
                opened.writestr(name, data)
        return archive.getvalue()

    own = {"job.yaml": b"name: cells", "record.json": b"{}", "weights/start.pt": b"weights"}
    assert runnable(zipped(own | {"pipelines/jobs/driver.py": b"", "yolo_core/gone.py": b""})) == bundle(own)
    newer = zipped(own | {"rayolo/jobs/driver.py": b""})
    assert runnable(newer) == newer


def test_a_job_and_its_weights_read_the_same_in_another_folder(tmp_path, monkeypatch):
    (tmp_path / "start.safetensors").write_bytes(b"weights")
    monkeypatch.chdir(tmp_path)
    overrides = ["optimiser.rate=1e-5", "workers=2-4", "resources.gpu=false", "data.train=no"]
    job = load_job(None, overrides, name="010", source="my data: #1", weights="start.safetensors")
    for name, data in weights.job_files(job, weights.local_weights(job), None).items():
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
    (file,) = weights.job_files(job, weights.local_weights(job), locate(tmp_path / "home")).values()
    stored = yaml.safe_load(file)["weights"]
    assert stored.startswith(str(tmp_path / "home")) and locate(stored).read() == b"weights"
    with pytest.raises(InputError, match="too large to travel"):
        weights.job_files(job, weights.local_weights(job), None)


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
        monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
        with pytest.raises(ClusterUnreachable, match="tunnel"):
            list_jobs()


def test_a_server_that_never_answers_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(connection, "ANSWER_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as hung:
        monkeypatch.setenv("RAY_ADDRESS", f"http://127.0.0.1:{hung.getsockname()[1]}")
        monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
        with pytest.raises(ClusterUnreachable):
            list_jobs()


@pytest.fixture
def other_server(monkeypatch, tmp_path):
    """A web server at RAY_ADDRESS that is no dashboard, and a user with no token. Yields the tokens that it is sent."""
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append(self.headers["Authorization"])
            self.send_error(404)

    for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("RAY_ADDRESS", f"http://127.0.0.1:{server.server_port}/")
        yield sent
        server.shutdown()


def test_the_token_is_looked_for_in_rays_order(other_server, monkeypatch, tmp_path):
    locate(tmp_path / ".ray/auth_token").write(b"usual\n")
    (tmp_path / "token").write_text("named\n")
    changes = [("RAY_AUTH_MODE", "token"), ("RAY_AUTH_TOKEN_PATH", tmp_path / "token"), ("RAY_AUTH_TOKEN", "given")]
    for name, value in [*changes, ("RAY_AUTH_MODE", "disabled")]:
        monkeypatch.setenv(name, str(value))
        with pytest.raises(InputError, match="is not a Ray dashboard"):
            list_jobs()
    assert other_server == ["Bearer usual", "Bearer named", "Bearer given", None]


@pytest.mark.parametrize("token", ["", "hush\nhush"])
def test_a_missing_or_garbled_token_is_neither_sent_nor_shown(other_server, monkeypatch, token):
    monkeypatch.setenv("RAY_AUTH_TOKEN", token)
    with pytest.raises(InputError, match="There is no token") as refusal:
        list_jobs()
    assert "hush" not in str(refusal.value) and other_server == []
