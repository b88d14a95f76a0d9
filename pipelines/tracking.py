"""The MLflow store in use: the one at MLFLOW_TRACKING_URI, or SQLite inside a local storage root."""

import functools
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from pipelines.storage.roots import home
from yolo_core.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # MLflow's own defaults hold a call to a dead server for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(str(_local_home() / 'mlflow.db'))}"


def artifact_root() -> str | None:
    """Where new experiments keep their files; None if a tracking server decides."""
    if tracking_uri().startswith(("http", "databricks")):
        return None
    root = home() / "artifacts"
    return Path(str(root)).as_uri() if root.is_local else str(root)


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
    # Through the environment, since a command line, and a password in it, is public.
    settings = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    os.execve(
        sys.executable, [sys.executable, "-m", "mlflow", "server", *options], {**_DEFAULTS, **os.environ, **settings}
    )


def client() -> "MlflowClient":
    """A client of the store, which MLflow's module-level functions then use too."""
    uri = tracking_uri()
    os.environ.update({name: os.environ.get(name, value) for name, value in _DEFAULTS.items()})
    import mlflow

    # `set_tracking_uri` also exports the variable, which would pin this store after RAYOLO_HOME has changed.
    was_given = "MLFLOW_TRACKING_URI" in os.environ
    mlflow.set_tracking_uri(uri)
    if not was_given:
        os.environ.pop("MLFLOW_TRACKING_URI", None)
    return _connect(uri)


@functools.cache
def _connect(uri: str) -> "MlflowClient":
    from filelock import FileLock
    from mlflow import MlflowClient

    if os.environ.get("MLFLOW_TRACKING_URI"):
        return MlflowClient(uri)
    _local_home().mkdir(parents=True, exist_ok=True)
    with FileLock(_local_home() / "mlflow.lock"):  # Two first runs must not both create the tables.
        return MlflowClient(uri)


def _local_home() -> Path:
    if not home().is_local:
        raise InputError(
            f"RAYOLO_HOME is {home()}, and MLflow's SQLite store cannot live in a bucket. "
            "Set MLFLOW_TRACKING_URI to a tracking server."
        )
    return Path(str(home()))
