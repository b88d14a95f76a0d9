"""A private Ray keeps to this machine, says nothing, and leaves its caller as it was."""

import json
import logging
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from rayolo.runtime import cluster

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1", "localhost"}
# Every Python process loads this. It refuses what it finds, so that a failing test sends nothing either.
WITNESS = """
import os, sys

def record(*words):
    with open(os.path.join(os.path.dirname(__file__), "seen"), "a") as file:
        print(*words, file=file)

def hear(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    record("host", host)
    if host not in {loopback}:
        raise OSError(f"{{host}} is not this machine")

record("program", *(os.path.basename(word) for word in sys.orig_argv if word.endswith(".py")))
sys.addaudithook(hear)
"""
CALLER = """
import json, logging, os, signal, socket, subprocess, sys
import psutil, ray, ray.data, ray.train
import rayolo
from ray._private import node, ray_constants, worker
from ray._raylet import AuthenticationTokenLoader
from rayolo.runtime.cluster import connected, log_folder

def state():
    loggers = map(logging.getLogger, ("ray", "ray.data", "ray.train"))
    return {
        "environment": dict(os.environ),
        "loggers": [(each.level, each.propagate, list(map(id, each.handlers))) for each in loggers],
        "terminate": repr(signal.getsignal(signal.SIGTERM)),
        "ray": repr((vars(node.Node), worker.print_to_stdstream, worker.connect, ray_constants.ENABLE_RAY_CLUSTER)),
        "bars": ray.data.DataContext.get_current().enable_progress_bars,
        "token": AuthenticationTokenLoader.instance().has_token(ignore_auth_mode=True),
    }

def is_let_in(environment):
    code = f"import ray; ray._raylet.GcsClient({ray.get_runtime_context().gcs_address!r}).get_all_node_info()"
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True).returncode == 0

socket.getaddrinfo("127.0.0.1", 0)
job = rayolo.Job(name="quiet", source=sys.argv[1], image_size=64, epochs=1, resources={"threads": 1})
train = rayolo.train
found = {"before": state()}
with connected():
    found["during"] = {"environment": dict(os.environ)}
    ray.wait([ray.remote(max_retries=0)(lambda: os._exit(1)).remote()])
    actor = ray.remote(max_restarts=1)(type("Pooled", (), {"__init__": lambda self, weights: None}))
    ray.get(actor.remote(ray.put(1)).__ray_ready__.remote())  # Ray's C++ half takes this for an error.
    found["let in"] = [is_let_in(os.environ | change) for change in ({}, {"RAY_AUTH_TOKEN": "0" * 64})]
    found["logs"] = str(log_folder())
    train(job)
    found["actors"] = sorted({each["ActorClassName"] for each in ray._private.state.actors().values()})
    found["listening"] = [
        each.laddr.ip
        for process in psutil.Process().children(recursive=True)
        if process.is_running()
        for each in process.net_connections()
        if each.status == psutil.CONN_LISTEN
    ]
found["after"] = state()
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, shapes):
    """A program that has imported Ray already trains, for the first time, under an ordinary HOME."""
    witness, user = tmp_path_factory.mktemp("witness"), tmp_path_factory.mktemp("fresh")
    (witness / "sitecustomize.py").write_text(WITNESS.format(loopback=LOOPBACK))
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("RAY", "AWS_", "MLFLOW_"))}
    variables |= {"HOME": str(user), "PYTHONPATH": os.pathsep.join([str(witness), *sys.path])}
    done = subprocess.run([sys.executable, "-c", CALLER, shapes], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = [line.split() for line in (witness / "seen").read_text().splitlines()]
    hosts, programs = ({word for line in lines if line[0] == kind for word in line[1:]} for kind in ("host", "program"))
    # That stdout is one document shows that Ray wrote nothing there.
    return SimpleNamespace(found=json.loads(done.stdout), said=done.stderr, user=user, hosts=hosts, programs=programs)


def test_nothing_is_asked_of_the_network_and_only_loopback_is_listened_on(run):
    assert "127.0.0.1" in run.hosts and run.hosts <= LOOPBACK
    assert len(run.found["listening"]) > 2 and set(run.found["listening"]) <= LOOPBACK


def test_no_process_is_started_that_has_no_work(run):
    assert "default_worker.py" in run.programs
    assert not run.programs & {"dashboard.py", "monitor.py", "log_monitor.py"}
    assert "TrainController" in run.found["actors"]
    assert not re.search("DatasetManager|Cleaner", str(run.found["actors"]))


def test_only_the_token_lets_a_client_in_and_it_is_stored_nowhere(run):
    assert run.found["let in"] == [True, False]
    assert not (run.user / ".ray").exists()
    token = run.found["during"]["environment"]["RAY_AUTH_TOKEN"].encode()
    assert [file for file in Path(run.found["logs"]).rglob("*.*") if token in file.read_bytes()] == []


def test_rays_own_lines_go_to_its_log_folder_and_not_to_the_terminal(run):
    assert "Training for" in run.said
    assert not re.search(r"token|INFO|WARNING|ERROR|Warning|raylet|\.(cc|py):\d", run.said), run.said
    (log,) = Path(run.found["logs"]).glob("rayolo-*.log")
    assert "A worker died" in log.read_text()
    assert (log.parent / "raylet.out").stat().st_size


def test_the_caller_is_left_as_it_was(run):
    for name in ("loggers", "terminate", "ray", "bars", "token"):
        assert run.found["after"][name] == run.found["before"][name], name
    before, after = (run.found[when]["environment"].items() for when in ("before", "after"))
    assert [name for name, _ in before ^ after if name.startswith(("RAY", "PYTHON"))] == []


def test_a_log_folder_that_cannot_be_written_to_ends_no_run(tmp_path, monkeypatch):
    import ray

    monkeypatch.setattr(cluster, "log_folder", lambda: tmp_path / "missing")
    with cluster.connected():
        logging.getLogger("ray").error("Nowhere to go.")
        assert ray.get(ray.put(1)) == 1
