"""The MLflow store in use: the one at MLFLOW_TRACKING_URI, or SQLite inside a local storage root."""

import functools
import os
import re
import shutil
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from pipelines.progress import say
from pipelines.storage.roots import home
from yolo_core.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(str(_local_home() / 'mlflow.db'))}"


def _artifact_root() -> str | None:
    """Where new experiments keep their files; None if a tracking server decides."""
    if tracking_uri().startswith(("http", "databricks")):
        return None
    root = home() / "artifacts"
    return Path(str(root)).as_uri() if root.is_local else str(root)


def describe_failure(error: BaseException) -> str | None:
    """What to say of an error from MLflow or its database, less the URI's password; None for any other error."""
    if type(error).__module__.partition(".")[0] not in ("mlflow", "sqlalchemy", "alembic"):
        return None
    import requests

    silent = isinstance(error.__context__, requests.ConnectionError | requests.Timeout)
    cause = f"it does not answer ({type(error.__context__).__name__})." if silent else error
    text = re.sub(r"(?<=://)[^/@\s]*@", "", f"MLflow at {tracking_uri()} failed: {cause}")
    return text.splitlines()[0][:400]


def ui_address(port: int) -> str:
    """A tracking server's own address, less any password, or where `ui_command` will listen."""
    server = urlsplit(tracking_uri())
    if not server.scheme.startswith("http"):
        return f"http://127.0.0.1:{port}"
    return server._replace(netloc=server.netloc.rpartition("@")[2]).geturl()


def serve_ui(port: int) -> None:
    """Become MLflow's UI server, unless the store is a server already."""
    if tracking_uri().startswith("http"):
        return
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError):
        raise InputError(f"Port {port} is taken or not allowed. Choose another with --port.") from None
    say("It takes a few seconds to start, and runs until Ctrl-C.")
    # Through the environment, since a command line, and a password in it, is public.
    settings = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    settings |= {"PYTHONWARNINGS": "ignore", "MLFLOW_LOGGING_LEVEL": "CRITICAL"}
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    options += ["--uvicorn-opts", "--no-access-log --log-level critical"]  # Or Ctrl-C prints a traceback.
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], {**os.environ, **settings})


def client() -> "MlflowClient":
    """A client of the store, which MLflow's module-level functions then use too."""
    uri = tracking_uri()
    import mlflow

    # `set_tracking_uri` also exports the variable, which would pin this store after RAYOLO_HOME has changed.
    was_given = "MLFLOW_TRACKING_URI" in os.environ
    mlflow.set_tracking_uri(uri)
    if not was_given:
        os.environ.pop("MLFLOW_TRACKING_URI", None)
    return _connect(uri)


def experiment_id(name: str) -> str:
    """Made if need be. Another job may create it at the same moment; then this call fails and the next finds it."""
    experiment = client().get_experiment_by_name(name)
    if experiment is None:
        root = _artifact_root()
        kind = {"mlflow.experimentKind": "custom_model_development"}  # Or the UI opens in its view for language models.
        return client().create_experiment(name, root and f"{root}/{name}", kind)
    if experiment.lifecycle_stage == "deleted":
        client().restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


@functools.cache
def _connect(uri: str) -> "MlflowClient":
    from filelock import FileLock
    from mlflow import MlflowClient

    if os.environ.get("MLFLOW_TRACKING_URI"):
        return MlflowClient(uri)
    _local_home().mkdir(parents=True, exist_ok=True)
    with FileLock(_local_home() / "mlflow.lock"):  # Two first runs must not both create the tables.
        _upgrade_own_store(uri)
        return MlflowClient(uri)


def _upgrade_own_store(uri: str) -> None:
    """A newer MLflow refuses an older one's tables. They are migrated, and a copy of the old ones is kept."""
    from mlflow.store.db import utils as schema
    from sqlalchemy import create_engine

    engine = create_engine(uri)
    found = schema._get_schema_version(engine)
    if found and found != schema._get_latest_schema_revision():
        copy = _local_home() / f"mlflow-{found}.db"
        say(f"Another MLflow made this store. Upgrading it, and keeping a copy as {copy}.")
        shutil.copy(_local_home() / "mlflow.db", copy)
        schema._upgrade_db(engine)
    engine.dispose()


def _local_home() -> Path:
    if not home().is_local:
        raise InputError(
            f"RAYOLO_HOME is {home()}, and MLflow's SQLite store cannot live in a bucket. "
            "Set MLFLOW_TRACKING_URI to a tracking server."
        )
    return Path(str(home()))
