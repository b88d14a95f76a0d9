"""A store that would refuse a run says so before it, against a real MLflow server and real PostgreSQL."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest
import requests

import rayolo
from rayolo.registry.tags import Tag
from rayolo.registry.tracking.store import check_store, client
from rayolo.registry.tracking.tracker import Tracker
from rayolo.runs.folder import RunFolder
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError, RunError

PASSWORD = "right-horse-battery"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its port. It wants a password, and answers only to the name 127.0.0.1."""
    folder = tmp_path_factory.mktemp("server")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--app-name basic-auth --port {port} --workers 1 --allowed-hosts 127.0.0.1:{port}"
    settings = {"MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD, "MLFLOW_FLASK_SERVER_SECRET_KEY": "k" * 32}
    settings |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": "sqlite:///mlflow.db"}
    process = psutil.Popen(
        [sys.executable, "-m", "mlflow", "server", *flags.split()], cwd=folder, env=os.environ | settings
    )
    try:
        while process.poll() is None:
            with suppress(requests.ConnectionError):
                requests.get(f"http://127.0.0.1:{port}/health")
                break
            time.sleep(0.2)
        assert process.poll() is None
        yield port
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                each.kill()
        process.wait()


@pytest.fixture(scope="module")
def stack():
    from infra.local_stack import Stack

    if not shutil.which("postgres"):
        pytest.skip("PostgreSQL is not on PATH")
    with Stack(services=("postgres",)) as stack:
        yield stack


@pytest.fixture
def use(home, monkeypatch):
    def set_store(uri, **variables):
        for name, value in {"URI": uri, **variables}.items():
            monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", value)

    return set_store


def database(stack, password=None, name="postgres"):
    password = password or stack.secrets["postgres"]
    return f"postgresql+psycopg://mlflow:{password}@127.0.0.1:{stack.ports['postgres']}/{name}"


@contextmanager
def answering(pages):
    """Yields the address of a server that gives each path a status and a text, and `pages[None]` to all others."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, text = pages.get(self.path, pages[None])
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as stand_in:
        threading.Thread(target=stand_in.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{stand_in.server_port}"
        stand_in.shutdown()


@pytest.mark.parametrize(
    ("uri", "variables", "message"),
    [
        ("http://admin:wrong@127.0.0.1:{}", {}, "refused the credentials"),
        ("http://127.0.0.1:{}", {"USERNAME": "admin", "PASSWORD": "wrong"}, "refused the credentials"),
        (f"http://admin:{PASSWORD}@localhost:{{}}", {}, r"Add localhost:\d+ to the server's --allowed-hosts"),
        ("https://127.0.0.1:{}", {}, "does not speak TLS"),
        ("localhost:{}", {}, "unsupported URI"),
    ],
)
def test_a_server_that_will_never_take_the_run_is_bad_input(server, use, uri, variables, message):
    use(uri.format(server), **variables)
    with pytest.raises(InputError, match=message):
        check_store()


@pytest.mark.parametrize("uri", ["", f"http://admin:{PASSWORD}@127.0.0.1:{{}}"])
def test_a_sound_store_is_checked_in_silence_without_importing_mlflow(server, use, uri):
    use(uri.format(server))
    code = "import sys, rayolo.registry.tracking.store as t; t.check_store()\n"
    code += "print({'mlflow', 'sqlalchemy'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("set()\n", "")


def test_credentials_that_only_mlflow_knows_where_to_find_are_honoured(server, use, tmp_path, monkeypatch, capsys):
    (tmp_path / ".mlflow").mkdir()
    login = f"[mlflow]\nmlflow_tracking_username = admin\nmlflow_tracking_password = {PASSWORD}\n"
    (tmp_path / ".mlflow/credentials").write_text(login)
    monkeypatch.setenv("HOME", str(tmp_path))
    use(f"http://127.0.0.1:{server}")
    check_store()
    assert capsys.readouterr().err == ""


def test_a_user_who_may_read_the_experiment_but_not_write_is_stopped_at_the_first_step(server, use, home):
    admin = f"http://admin:{PASSWORD}@127.0.0.1:{server}/api/2.0/mlflow"
    requests.post(f"{admin}/users/create", json={"username": "guest", "password": PASSWORD}).raise_for_status()
    requests.post(f"{admin}/experiments/create", json={"name": "theirs"}).raise_for_status()
    use(f"http://guest:{PASSWORD}@127.0.0.1:{server}")
    tracker = Tracker(RunFolder(locate(home / "run")), "theirs", {Tag.TOKEN: "1"}, training=True)
    with pytest.raises(InputError, match="denied permission"):
        for _ in range(300):
            tracker.log_rows([])
            time.sleep(0.1)
    with pytest.raises(RunError, match="denied permission"):
        tracker.end("FAILED", 0)


def test_mlflow_2_is_refused(use):
    """These are the answers of MLflow 2.22.5."""
    with answering({"/version": (200, "2.22.5"), None: (404, "<title>404 Not Found</title>")}) as address:
        use(address)
        with pytest.raises(InputError, match=r"version 2\.22\.5.* needs MLflow 3"):
            check_store()


@pytest.mark.parametrize("page", [(502, "Bad Gateway"), (404, "404 page not found"), (200, "<p>Back soon</p>")])
def test_a_proxy_whose_server_is_down_is_reported_and_stops_nothing(use, capsys, page):
    with answering({None: page}) as address:
        use(address)
        check_store()
    assert f"MLflow at {address} does not answer (HTTP {page[0]}" in capsys.readouterr().err


@pytest.mark.parametrize("scheme", ["http", "postgresql+psycopg"])
@pytest.mark.parametrize("hung", [False, True])
def test_a_server_that_is_dead_or_hung_is_reported_and_stops_nothing(use, capsys, monkeypatch, scheme, hung):
    monkeypatch.setattr("rayolo.registry.tracking.store.CHECK_SECONDS", 0.3)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if hung:
            port.listen()
        use(address := f"{scheme}://127.0.0.1:{port.getsockname()[1]}")
        check_store()
    assert f"MLflow at {address} does not answer" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"password": "wrong/horse"}, "password authentication failed"),
        ({"name": "other"}, 'database "other" does not exist'),
        ({"name": "postgres?sslmod=require"}, "invalid connection option"),
    ],
)
@pytest.mark.parametrize("command", ["check", "list"])
def test_a_database_that_turns_the_user_away_is_bad_input(stack, use, changes, message, command):
    use(database(stack, **changes))
    with pytest.raises(InputError, match=message) as raised:
        check_store() if command == "check" else rayolo.list_models()
    assert "horse" not in str(raised.value) and stack.secrets["postgres"] not in str(raised.value)


def test_the_end_of_a_run_does_not_wait_for_ever_on_a_database_that_hangs(stack, use, home, capsys):
    use(database(stack))
    check_store()
    client()
    assert capsys.readouterr().err == ""
    earlier = set(threading.enumerate())
    with stack.paused("postgres"):
        tracker = Tracker(RunFolder(locate(home / "run")), "cells", {Tag.TOKEN: "1"}, training=True)
        with pytest.raises(RunError, match="does not answer"):
            tracker.end("FINISHED", 0.3)
    for thread in set(threading.enumerate()) - earlier:  # Or the tracker would go on in the next test's store.
        thread.join(30)


def test_submit_asks_from_the_head_with_the_uri_that_the_job_would_have(server, use):
    from rayolo.jobs.checks import check_tracking
    from rayolo.jobs.probe import Facts, Node, with_tracking

    facts = Facts([Node("head", {}, [])], 0, False, [], home_is_bucket=True, tracking_is_server=True)
    use(f"http://admin:{PASSWORD}@127.0.0.1:{server}")
    assert with_tracking(facts, "") == facts
    with pytest.raises(InputError, match=r"On the head node head, .* refused the credentials"):
        check_tracking(with_tracking(facts, f"http://127.0.0.1:{server}"))
