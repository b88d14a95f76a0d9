"""Each private name against the installed library. test_cluster.py and test_launch.py see the rest in whole runs."""

import ast
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import ray
import ray.data
import ray.train

from rayolo.registry.tracking.store import client, experiment_id
from rayolo.runtime import ray_internals

ROOT = Path(__file__).parents[3]
EXEMPT = ("pipelines/rayolo/runtime/ray_internals.py", "yolo_core/torch_internals.py")
UNDOCUMENTED = re.compile(r"(ray|mlflow|torch)(\.\w+)*\._[a-zA-Z]|ray\.train\.v2|mlflow\.(store|utils|protos|server)\b")
DOCUMENTED_VARIABLES = {"ADDRESS", "API_SERVER_ADDRESS", "AUTH_MODE", "AUTH_TOKEN", "TMPDIR", "USAGE_STATS_ENABLED"}
DOCUMENTED_VARIABLES |= {"AUTH_TOKEN_PATH", "JOB_STOP_WAIT_TIME_S"}
NAMED_TUPLE = {"_replace", "_asdict", "_fields", "_make"}


def private_names(source):
    """Imports, attributes, keywords and Ray's variables. An attribute of `self`, or a method of this file, is ours."""
    ours = NAMED_TUPLE | set(re.findall(r"def (\w+)", source)) - set(re.findall(r"super\(\)\.(\w+)", source))
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                yield from (each.name for each in names if UNDOCUMENTED.match(each.name))
            case ast.ImportFrom(module, names):
                yield from filter(UNDOCUMENTED.match, (f"{module}.{each.name}" for each in names))
            case ast.Attribute(owner, name) if UNDOCUMENTED.match(ast.unparse(node)) or (
                re.match("_[a-zA-Z]", name) and name not in ours and ast.unparse(owner) not in ("self", "cls")
            ):
                yield ast.unparse(node)
            case ast.keyword(str(name)) if re.match("_[a-zA-Z]", name):
                yield name
            case ast.Constant(str(text)) if UNDOCUMENTED.match(text) or (
                re.fullmatch(r"RAY_\w+", text) and text.removeprefix("RAY_") not in DOCUMENTED_VARIABLES
            ):
                yield text


@pytest.mark.parametrize(
    "source",
    [
        "import ray._private.worker",
        "from mlflow.store.db import utils",
        "from ray.train import v2",
        "from torch import _dynamo",
        "context._max_blocks = 2",
        "def _create(self): super()._create()",
        "ray.init(_temp_dir=folder)",
        "patch('ray._private.node')",
        "os.environ['RAY_enable_metrics_collection']",
    ],
)
def test_each_kind_of_private_name_is_recognised(source):
    assert list(private_names(source))


def test_private_names_are_used_nowhere_else():
    files = [file.relative_to(ROOT) for top in ("pipelines", "yolo_core") for file in (ROOT / top).rglob("*.py")]
    found = {str(file): list(private_names((ROOT / file).read_text())) for file in files}
    assert found[EXEMPT[0]]
    assert {file: names for file, names in found.items() if names and not file.startswith(EXEMPT)} == {}
    assert [file for file in files if "unittest" in (ROOT / file).read_text()] == []


def test_a_mosaic_worker_imports_neither_torch_nor_ray_train_nor_mlflow():
    code = "import sys, rayolo.stream.dataset; print({'torch', 'ray.train', 'mlflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_private_node_and_its_children_take_loopback_where_ray_would_take_the_lan(monkeypatch):
    from ray._private import ray_constants, services

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda *_: "the LAN address")
    monkeypatch.setenv(ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, "1")
    with ray_internals.private_node():
        assert ray.util.get_node_ip_address() == "127.0.0.1"
        assert os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] == "0"
    assert ray.util.get_node_ip_address() == "the LAN address"


def test_ray_data_calls_the_pause_and_lets_a_task_hold_its_blocks(ray_session, monkeypatch):
    from ray.remote_function import RemoteFunction

    def blocks(batch):
        yield from [batch] * 3

    dataset, pauses, asked, options = ray.data.range(1), [], [], RemoteFunction.options
    monkeypatch.setattr(RemoteFunction, "options", lambda self, **given: asked.append(given) or options(self, **given))
    monkeypatch.setattr(ray_internals, "time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: 1000))
    ray_internals.pace(dataset.context, blocks_a_task=7)
    assert len(dataset.map_batches(blocks, batch_size=None).take_all()) == 3
    assert max(pauses) == pytest.approx(ray_internals.SECONDS_BETWEEN_SCHEDULING)
    # Two objects to a block, and one block to spare.
    assert {each.get("_generator_backpressure_num_objects") for each in asked} - {None} == {16}


def test_a_failed_worker_is_reported_once_and_a_trainer_is_known_by_its_title(ray_session, tmp_path):
    from rayolo.runtime.background import in_background
    from rayolo.train.mailbox import Mailbox

    mailbox = Mailbox()

    def work():
        attempt = len(list(tmp_path.glob("attempt-*")))
        (tmp_path / f"attempt-{attempt}").write_text(str(ray_internals.is_trainer(psutil.Process())))
        if attempt == 0:
            os._exit(1)
        if attempt == 1:
            raise ValueError("The second attempt's fault.")

    config = ray.train.RunConfig(
        storage_path=str(tmp_path),
        failure_config=ray.train.FailureConfig(max_failures=2),
        callbacks=[ray_internals.controller_watch(mailbox.owns, lambda cause: mailbox.post(cause, wait=True))],
    )
    with ray_internals.lean_trainer("twice", work, run_config=config) as trainer:
        in_background(trainer.fit).result()
        lost, failed = mailbox.collect(stop=False)
        mailbox.close()
    assert lost == "its process or its node was lost" and "The second attempt's fault." in failed
    assert [file.read_text() for file in tmp_path.glob("attempt-*")] == ["True"] * 3
    assert not ray_internals.is_trainer(psutil.Process())


def test_a_task_stays_here_until_the_cpus_are_taken_and_then_goes_to_another_node(ray_session, tmp_path_factory):
    def place():
        where = ray.remote(lambda: ray.get_runtime_context().get_node_id())
        return ray.get(where.options(scheduling_strategy=ray_internals.here_while_there_is_room()).remote(), timeout=60)

    context, cpus = ray.get_runtime_context(), ray.cluster_resources()["CPU"]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        command = [sys.executable, ROOT / "infra/loopback_node.py", context.gcs_address, "other", "1", folder]
        node = psutil.Popen(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
        try:
            while len(ray.nodes()) < 2:
                assert node.poll() is None
                time.sleep(0.2)
            assert {each["NodeManagerAddress"] for each in ray.nodes()} == {"127.0.0.1"}
            assert place() == context.get_node_id()
            here = [{"ray.io/node-id": context.get_node_id()}]
            ray.get(ray.util.placement_group([{"CPU": cpus}], bundle_label_selector=here).ready())
            assert place() != context.get_node_id()
        finally:
            for process in (*node.children(recursive=True), node):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            node.wait()


def test_files_go_to_the_place_that_is_given_and_mlflows_client_finds_them(home, tmp_path):
    run = client().create_run(experiment_id("files")).info
    (tmp_path / "note.txt").write_text("kept")
    artifacts = ray_internals.artifacts_at(run.artifact_uri)
    artifacts.log_artifact(str(tmp_path / "note.txt"), "notes")
    assert [each.path for each in artifacts.list_artifacts("notes")] == ["notes/note.txt"]
    assert Path(client().download_artifacts(run.run_id, "notes/note.txt")).read_text() == "kept"


def test_a_request_has_mlflows_credentials_and_is_made_once_whatever_the_answer(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append((self.path, self.headers["Authorization"]))
            self.send_error(503)

    heard = []
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "mine")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        answer = ray_internals.request_as_mlflow(f"http://127.0.0.1:{server.server_port}", "GET", "/version", 30)
        server.shutdown()
    assert (answer.status_code, heard) == (503, [("/version", "Bearer mine")])
