"""Credentials that come and go, from services on loopback."""

import json
import pickle
import subprocess
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rayolo.runtime.storage import s3_client
from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError

WORKER = """
import pickle, sys
from rayolo.runtime.storage import s3_client
s3_client.ATTEMPTS = 2
try:
    pickle.load(sys.stdin.buffer).read()
except Exception as error:
    print(type(error).__name__)
"""


class Roles(BaseHTTPRequestHandler):
    """An instance's metadata service, which is away for the next `server.away` requests for the keys."""

    def do_GET(self):
        keys = {"AccessKeyId": self.server.key, "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00Z"}
        body, away = b"role", False
        if self.path.endswith("/role"):
            body, away = json.dumps(keys).encode(), self.server.away > 0
            self.server.away -= away
        self.send_response(503 if away else 200)
        self.end_headers()
        self.wfile.write(b"" if away else body)

    do_PUT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def file(bucket):
    """Written through another endpoint than the gateway's, so the tests begin with no access seen."""
    locate(f"{bucket}/file").write(b"content")
    return locate(bucket) / "file"


@pytest.fixture
def roles(file, gateway, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Roles) as server:
        server.key, server.away = "first", 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

        def refusal(request):
            if "Authorization" not in request.headers:
                return 403, "AccessDenied"
            return None if f"={server.key}/" in request.headers["Authorization"] else (400, "ExpiredToken")

        gateway.refusal = refusal
        yield server
        server.shutdown()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(s3_client, "ATTEMPTS", 2)


def test_credentials_that_come_late_are_waited_for(file, roles):
    roles.away = 2
    assert file.read() == b"content"


def test_a_credential_program_that_fails_once_is_run_again(file, roles, tmp_path, monkeypatch):
    keys = json.dumps({"Version": 1, "AccessKeyId": "first", "SecretAccessKey": "s"})
    (tmp_path / "keys.sh").write_text(f"mkdir {tmp_path}/tried && exit 1; echo '{keys}'")
    (tmp_path / "config").write_text(f"[default]\ncredential_process = sh {tmp_path}/keys.sh")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert file.read() == b"content"


def test_a_user_with_none_is_told_and_the_next_request_looks_again(file, roles, impatient):
    roles.away = 99
    with pytest.raises(InputError, match=r"no S3 credentials were found.*AWS_PROFILE"):
        file.read()
    roles.away = 0
    assert file.read() == b"content"


@pytest.mark.parametrize("method", ["read", "exists"])
def test_expired_credentials_are_replaced(file, roles, method):
    file.read()
    roles.key = "second"
    assert getattr(file, method)()


def test_to_lose_them_midway_is_an_outage_also_for_a_worker_that_never_had_them(file, roles, impatient):
    file.read()
    roles.key, roles.away = "second", 99
    with pytest.raises(StorageUnavailable, match=r"gave access earlier.*no S3 credentials"):
        file.read()
    worker = subprocess.run([sys.executable, "-c", WORKER], input=pickle.dumps(file), stdout=subprocess.PIPE)
    assert worker.stdout.strip() == b"StorageUnavailable"
    roles.away = 0
    assert file.read() == b"content"


def test_a_refusal_is_an_outage_only_of_what_was_allowed_before(file, gateway, impatient):
    file.read()
    asked = []
    gateway.refusal = lambda request: asked.append(request) or (403, "AccessDenied")
    with pytest.raises(InputError, match="may write here"):
        file.write(b"")
    with pytest.raises(InputError, match="may read here"):
        locate("s3://rayolo/another/file").read()
    assert len(asked) == 2
    with pytest.raises(StorageUnavailable, match="AccessDenied"):
        (file.parent / "sibling").read()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_SESSION_TOKEN", "hunter2\n"),
        ("AWS_ENDPOINT_URL", "{scheme}://me:hunter2@{host}"),
        ("AWS_ENDPOINT_URL", "me:hunter2@{host}"),
    ],
)
def test_a_misplaced_secret_is_not_shown(file, gateway, impatient, monkeypatch, name, value):
    gateway.refusal = lambda request: request.connection.shutdown(2) or (500, "")
    gateway.handle_error = lambda *_: None
    monkeypatch.setenv(name, value.format(scheme="http", host=f"127.0.0.1:{gateway.server_port}"))
    with pytest.raises(Exception, match=name) as error:
        file.read()
    assert error.type is InputError and "hunter2" not in "".join(traceback.format_exception(error.value))
