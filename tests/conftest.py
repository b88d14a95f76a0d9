import json
import os
import shutil
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import settings

from rayolo.runtime.defaults import set_defaults

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Keep the tests away from the developer's own cluster, store and credentials, and from the network."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "MLFLOW_", "RAYOLO_HOME")) or name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )
    set_defaults()  # Most tests call the functions behind the public ones.


@pytest.fixture(scope="session", autouse=True)
def private_user_folder(tmp_path_factory):
    """Ray asks cloud metadata services where it is, unless it finds this file."""
    folder = tmp_path_factory.mktemp("user")
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(folder)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RAYOLO_TEST_DATA"):
        pytest.skip("RAYOLO_TEST_DATA is not set")
    return Path(os.environ["RAYOLO_TEST_DATA"]).absolute()


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYOLO_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    from rayolo.demo import draw_shapes

    return draw_shapes(tmp_path_factory.mktemp("shapes"), train=64, val=16, size=(160, 120))


@pytest.fixture(scope="module")
def ray_session():
    from rayolo.runtime.cluster import connected

    with connected():
        yield


@pytest.fixture(scope="session")
def s3_server():
    """SeaweedFS if `weed` is on PATH, or else moto's server."""
    with pytest.MonkeyPatch.context() as patch:
        yield from (_seaweedfs if shutil.which("weed") else _moto)(patch)


def _seaweedfs(patch):
    from infra.local_stack import Stack

    with Stack(services=("s3",)) as stack:
        for name, value in stack.environment.items():
            if name.startswith("AWS_"):
                patch.setenv(name, value)
        yield stack.environment["AWS_ENDPOINT_URL"]


def _moto(patch):
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        patch.setenv(name, "test")
    patch.setenv("AWS_ENDPOINT_URL", endpoint)
    patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    boto3.Session().client("s3").create_bucket(Bucket="rayolo")
    yield endpoint
    server.stop()


@pytest.fixture
def bucket(s3_server):
    """An empty prefix. There is one bucket, because SeaweedFS is slow to make a second."""
    return f"s3://rayolo/tests-{uuid.uuid4().hex}"


class _Gateway(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        import requests
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        gateway, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if refusal := gateway.refusal(self):
            return self.answer(refusal[0], {}, f"<Error><Code>{refusal[1]}</Code></Error>".encode())
        passed = {"Range", "If-Match", "If-None-Match"} - gateway.ignored
        headers = {name: self.headers[name] for name in passed if name in self.headers}
        request = AWSRequest(self.command, gateway.upstream + self.path, headers, body)
        S3SigV4Auth(gateway.credentials, "s3", "us-east-1").add_auth(request)
        answer = requests.request(self.command, request.url, headers=dict(request.headers), data=body)
        wanted = ("ETag", "Last-Modified", *["Content-Length"] * (self.command == "HEAD"))
        return self.answer(
            answer.status_code, {n: answer.headers[n] for n in wanted if n in answer.headers}, answer.content
        )

    do_GET = do_HEAD = do_PUT = do_DELETE = forward

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway(s3_server, monkeypatch):
    """Stands in front of the S3 server, and lets anybody in.

    `refusal(request)` may return a status and an error code to answer with. Headers in `ignored` are dropped.
    """
    from botocore.credentials import Credentials

    with ThreadingHTTPServer(("127.0.0.1", 0), _Gateway) as server:
        server.upstream, server.refusal, server.ignored = s3_server, lambda request: None, set()
        server.credentials = Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def lively_network():
    """Builds a seeded random network whose output depends on its input, as a new one's in eval mode barely does."""
    import torch

    from yolo_core.models.config import default_config
    from yolo_core.models.network import Network

    def build(preset="yolov5n", classes=("cat", "dog", "fish"), image_size=128):
        torch.manual_seed(0)
        network = Network(default_config(preset, classes, image_size))
        with torch.no_grad():
            for norm in network.modules():
                if isinstance(norm, torch.nn.BatchNorm2d):
                    norm.momentum = 1.0
                    norm.weight.uniform_(0.2, 0.6)
                    norm.bias.uniform_(-0.2, 0.5)
            network(torch.nn.functional.interpolate(torch.rand(4, 3, 8, 8), 128))
            for head in network.heads:
                head.weight.mul_(5)
                head.bias.view(3, -1)[:, 4:] = torch.tensor([-1.5] + [0.0] * len(classes))
        return network.eval()

    return build


@pytest.fixture(scope="session")
def photo():
    """Builds the bytes of a JPEG of smooth colours that is `width` x `height` once turned by its EXIF orientation."""
    import io

    import numpy as np
    from PIL import Image

    def build(width, height, seed=0, orientation=1):
        colours = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
        image = Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)
        exif, file = Image.Exif(), io.BytesIO()
        exif[0x0112] = orientation
        image.rotate({1: 0, 3: 180, 6: 90, 8: 270}[orientation], expand=True).save(file, "JPEG", quality=95, exif=exif)
        return file.getvalue()

    return build


@pytest.fixture
def webhook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/secret-token")
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    """MLflow puts the code of each model that it loads first on the path, where later tests would find it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
