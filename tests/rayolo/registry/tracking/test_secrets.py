"""A password in MLFLOW_TRACKING_URI, wherever it is put and whatever it holds, is never shown."""

import socket
import traceback
from urllib.parse import quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rayolo
from rayolo.cli import app as cli
from rayolo.registry.tracking.store import check_store
from rayolo.registry.tracking.ui import ui_address
from rayolo.runtime.redaction import redact, redacted_errors
from rayolo.runtime.tracking_errors import describe_failure
from rayolo.runtime.tracking_uri import tracking_uri
from yolo_core.errors import InputError

# No word of a message holds one of these, so any of them in a message came from the password.
WORDS = ("Zq7x", "kkjv", "90817", "7", "Жук")
passwords = st.lists(st.sampled_from([*WORDS, *"@/:?#&=%+[]\\ ;'"]), min_size=1, max_size=7).map("".join)
FORMS = (
    "postgresql+psycopg://me:{}@db.example:5432/runs",
    "postgresql://me:{}@db.example/runs?sslmode=require",
    "postgresql://me@db.example:5432/runs?password={}",
    "postgresql://db.example/runs?user=me&password={}",
    "postgresql://[::1]:5432?password={}",
    "postgres://me:{}@db.example/runs",
    "https://me:{}@db.example:8443/runs",
    "http://db.example?password={}",
    "me:{}@db.example:5000",
)


def assert_no_password(text):
    assert not [word for word in WORDS if len(word) > 1 and word.lower() in text.lower()]


@settings(max_examples=400)
@given(st.sampled_from(FORMS), passwords, st.booleans())
@example(FORMS[0], "Zq7x/kkjv", False)
@example(FORMS[0], "Zq7x@kkjv/Zq7x", False)
@example(FORMS[2], "Zq7x@kkjv", False)
@example(FORMS[3], "Zq7x&kkjv=Zq7x", False)
@example(FORMS[6], "90817/kkjv", False)
def test_no_part_of_a_password_is_in_what_is_said_of_an_error(form, password, encoded):
    from mlflow.exceptions import MlflowException

    uri = form.format(quote(password, safe="") if encoded else password)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        quoting = f"request to {uri}/api failed, with the password '{password}'"
        assert_no_password(describe_failure(MlflowException(quoting)))
        assert_no_password(redact(quoting))
        try:
            assert_no_password(ui_address(5000))
        except InputError as error:
            assert_no_password("".join(traceback.format_exception(error)))


@settings(max_examples=400)
@given(st.sampled_from([*FORMS[:5], FORMS[6]]), passwords, st.booleans())
def test_a_uri_is_refused_or_else_leads_to_the_host_that_was_meant(form, password, encoded):
    from sqlalchemy import make_url
    from urllib3.util import parse_url

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", form.format(quote(password, safe="") if encoded else password))
        try:
            uri = tracking_uri()
        except InputError as error:
            assert not encoded and "%40 for @" in str(error)
        else:
            assert (parse_url if uri.startswith("http") else make_url)(uri).host in ("db.example", "::1")


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("postgresql://me:Zq7x/kkjv@db:5432/runs", "postgresql://db:5432/runs"),
        ("postgresql://me@server:Zq7x@db/runs", "postgresql://db/runs"),
        ("postgresql://db/runs?user=me@server&password=Zq7x@kkjv", "postgresql://db/runs"),
        ("postgresql://mlflow:mlflow@db/mlflow", "postgresql://db/mlflow"),
        ("https://me:Zq7x@kkjv@host/mlflow", "https://host/mlflow"),
        ("https://hub/user/me@example.org/proxy/5000", "https://hub/user/me@example.org/proxy/5000"),
        ("sqlite:////home/me@example.org/mlflow.db", "sqlite:////home/me@example.org/mlflow.db"),
    ],
)
def test_a_uri_that_its_parser_reads_rightly_is_taken_and_its_address_is_shown(monkeypatch, uri, shown):
    from mlflow.exceptions import MlflowException

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert tracking_uri() == uri
    assert redact(describe_failure(MlflowException("no"))) == f"MLflow at {shown} failed: no."


@pytest.fixture
def dead_port(home, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize(
    "uri",
    [
        "http://me:Zq7x@kkjv@127.0.0.1:{}",
        "http://me:Zq7x/kkjv@127.0.0.1:{}",
        "postgresql+psycopg://me:Zq7x@kkjv:Zq7x@127.0.0.1:{}/runs",
        "postgres://127.0.0.1:{}/runs?password=Zq7x",
    ],
)
def test_neither_the_webhook_nor_the_log_of_a_failed_pass_has_it(dead_port, webhook, monkeypatch, capsys, shapes, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(dead_port))
    outcome = rayolo.retrain(rayolo.Job(name="cells", source=shapes, retrain={"webhook_variable": "HOOK"}))
    assert [each["outcome"] for each in webhook.received] == ["failed"]
    assert_no_password(f"{outcome} {webhook.received} {capsys.readouterr()}")


def test_the_traceback_of_an_unforeseen_error_has_none(monkeypatch, capsys):
    uri = "postgresql://me:Zq7x/kkjv@db/runs"

    def command(prog_name):
        raise ValueError(f"cannot use {uri}")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setattr(cli, "app", command)
    monkeypatch.setattr(cli.gc, "set_threshold", lambda _: None)
    with pytest.raises(SystemExit, match="1"):
        cli.main()
    said = capsys.readouterr().err
    assert "ValueError: cannot use postgresql://db/runs" in said
    assert_no_password(said)


def test_an_error_that_leaves_the_python_api_has_none(dead_port, monkeypatch):
    from mlflow.exceptions import MlflowException

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{WORDS[0]}@127.0.0.1:{dead_port}")
    with pytest.raises(MlflowException) as raised, redacted_errors():
        rayolo.list_models()
    assert_no_password("".join(traceback.format_exception(raised.value)) + raised.value.message)


def test_a_token_with_a_stray_newline_is_not_quoted(dead_port, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{dead_port}")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "Zq7x.kkjv\n")
    with pytest.raises(InputError, match="header value") as raised:
        check_store()
    assert_no_password(str(raised.value))
