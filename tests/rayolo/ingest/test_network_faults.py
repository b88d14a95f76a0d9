import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rayolo.datasets.gc import list_snapshots
from rayolo.ingest import api, packing
from rayolo.ingest.api import ingest
from rayolo.runtime.storage import s3_client
from rayolo.runtime.storage.location import StorageUnavailable
from yolo_core.errors import InputError


class FaultyBucket(BaseHTTPRequestHandler):
    """Serves `server.files` as s3://bucket/set, with `server.faults` before each image."""

    def do_HEAD(self):
        self.answer(403 if self.server.refusing else 404, b"")

    def do_GET(self):
        if "list-type" in self.path:
            item = "<Contents><Key>set/{}</Key><Size>{}</Size><ETag>1</ETag>"
            item += "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            items = "".join(item.format(name, len(data)) for name, data in self.server.files.items())
            return self.answer(200, f"<ListBucketResult>{items}</ListBucketResult>".encode())
        name = self.path.rpartition("/")[2]
        attempt = self.server.attempts[name] = self.server.attempts[name] + 1
        fault = [*self.server.faults, None][attempt - 1] if name.endswith(".jpg") else None
        if fault == "hang up":
            return None
        if fault == "slow down":
            return self.answer(503, b"<Error><Code>SlowDown</Code></Error>")
        return self.answer(200, self.server.files[name], sent=900 if fault == "cut short" else None)

    def answer(self, status, body, sent=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", "1")
        self.end_headers()
        self.wfile.write(body[:sent])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(data, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultyBucket) as server:
        server.files = {"a.jpg": data.picture(1), "a.txt": b"0 .5 .5 .2 .4", "classes.txt": b"cat"}
        server.faults, server.attempts, server.refusing = [], Counter(), False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "someone")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-made-up-secret")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server
        server.shutdown()


def test_network_errors_are_retried(server):
    server.faults = ["cut short", "hang up", "slow down"]
    snapshot = ingest("s3://bucket/set")
    assert snapshot.report.problems == [] and snapshot.split("train").read([0]) == [server.files["a.jpg"]]
    assert server.attempts["a.jpg"] == 4


def test_an_outage_fails_the_ingest_and_is_not_remembered_as_a_bad_image(server, monkeypatch):
    monkeypatch.setattr(s3_client, "ATTEMPTS", 2)
    monkeypatch.setattr(api, "MAX_RETRIES", 0)
    server.faults = ["cut short", "cut short"]
    with pytest.raises(StorageUnavailable, match=r"set/a.jpg: S3 failed 2 times"):
        ingest("s3://bucket/set")
    assert list_snapshots() == []
    assert ingest("s3://bucket/set").report.problems == []


def test_an_ingest_outlasts_an_outage_that_a_request_does_not(server, monkeypatch):
    monkeypatch.setattr(s3_client, "ATTEMPTS", 1)
    server.faults = ["hang up"] * 3
    assert ingest("s3://bucket/set").split("train").read([0]) == [server.files["a.jpg"]]


def test_a_file_that_is_removed_meanwhile_is_left_out(data, monkeypatch):
    read_files = packing.read_files

    def remove_first(files, limit):
        (data.root / "images/a.jpg").delete()
        return read_files(files, limit)

    monkeypatch.setattr(packing, "read_files", remove_first)
    assert list(data.yolo("ab").labels()["train"]) == ["images/b.jpg"]


def test_a_store_that_never_answered_is_not_waited_for(server, monkeypatch, capsys):
    monkeypatch.setattr(s3_client, "ATTEMPTS", 1)
    monkeypatch.setattr(FaultyBucket, "do_HEAD", lambda self: None)
    with pytest.raises(StorageUnavailable):
        ingest("s3://bucket/set")
    assert "Trying again" not in capsys.readouterr().err


def test_a_public_bucket_needs_no_credentials(data_in_s3, gateway, monkeypatch):
    data_in_s3.yolo("ab")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    gateway.refusal = lambda request: request.command not in ("GET", "HEAD") and (403, "AccessDenied")
    assert data_in_s3.ingest().splits == {"train": {"images": 2, "boxes": 2}}


def test_a_refused_guess_outside_the_source_is_no_outage(data_in_s3, gateway):
    data_in_s3.yolo("ab").write({"data.yaml": "names: [cat]\ntrain: images\ntest: ../elsewhere/test"})
    gateway.refusal = lambda request: "elsewhere" in request.path and (403, "AccessDenied")
    assert data_in_s3.ingest().report.counts == {"missing-split": 1}


def test_refused_credentials_say_so(server):
    server.refusing = True
    with pytest.raises(InputError, match="refused the credentials") as error:
        ingest("s3://bucket/set")
    assert "a-made-up-secret" not in str(error.value)
