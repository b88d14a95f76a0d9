"""Opening the store."""

import atexit
import functools
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from rayolo.registry.tracking.health import reach
from rayolo.registry.tracking.relocation import follow_home
from rayolo.runtime import ray_internals
from rayolo.runtime.overrides import environment
from rayolo.runtime.progress import say
from rayolo.runtime.storage.roots import home, writable_home
from rayolo.runtime.tracking_errors import StoreAway, refusal
from rayolo.runtime.tracking_uri import VARIABLE, is_database_server, is_http, own_database, sqlite_uri, tracking_uri
from yolo_core.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient

CHECK_SECONDS = 4
CONNECT_SECONDS = 15  # Enough for a database that sleeps when it is idle.


def check_store() -> None:
    """Before a run: raise InputError if it could never be stored. A server that is only away is reported."""
    writable_home()
    try:
        ask_store()
    except StoreAway as away:
        say(f"{away} It is needed to register the model, and will be tried again.")


def ask_store() -> None:
    """Raise InputError if the store refuses, or StoreAway. MLflow is imported only if something is amiss."""
    uri = tracking_uri()
    if is_http(uri) or is_database_server(uri):
        reach(uri, CHECK_SECONDS)
    elif not uri.startswith(("sqlite:", "databricks")):
        client()  # Only MLflow knows its plugins' schemes.


def client() -> "MlflowClient":
    """A client of the store, which MLflow's module-level functions then use too."""
    uri = tracking_uri()
    if not _is_inside_home(uri):
        return _use(_connect(uri))
    database = own_database()
    if database.exists() and not os.access(database.parent, os.W_OK):
        database = _scratch_copy(database, database.stat().st_mtime_ns)
    connected = _open_sqlite(database, upgrade=not os.environ.get(VARIABLE))
    # Each time, since a container and its host may be using one home under two paths.
    follow_home(connected.tracking_uri, inside_home=True)
    return _use(connected)


def run_artifacts(run_id: str) -> "ray_internals.ArtifactRepository":
    """A run's files, at the place that the store names now."""
    return ray_internals.artifacts_at(client().get_run(run_id).info.artifact_uri)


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


def _artifact_root() -> str | None:
    """Where new experiments keep their files; None if a tracking server decides."""
    if tracking_uri().startswith(("http", "databricks")):
        return None
    root = home() / "artifacts"
    return Path(str(root)).as_uri() if root.is_local else str(root)


def _use(connected: "MlflowClient") -> "MlflowClient":
    import mlflow

    # `set_tracking_uri` also exports the variable, which would pin this store after RAYOLO_HOME has changed.
    with environment({VARIABLE: connected.tracking_uri}):
        mlflow.set_tracking_uri(connected.tracking_uri)
    return connected


def _is_inside_home(uri: str) -> bool:
    """Whether it is rayolo's own store, which a user may also have named for the sake of MLflow's tools."""
    if not uri.startswith("sqlite:///") or not home().is_local:
        return False
    return os.path.realpath(unquote(uri.removeprefix("sqlite:///"))) == os.path.realpath(own_database())


@functools.cache
def _connect(uri: str) -> "MlflowClient":
    if is_database_server(uri):
        reach(uri, CONNECT_SECONDS)
    connected = _new_client(uri)
    if home().is_local and (is_database_server(uri) or uri.startswith("sqlite:")):
        follow_home(uri, inside_home=False)
    return connected


@functools.cache
def _open_sqlite(database: Path, *, upgrade: bool) -> "MlflowClient":
    from filelock import FileLock

    if not database.exists():
        writable_home()
    with FileLock(database.with_suffix(".lock")):  # Two first runs must not both create the tables.
        return _upgraded(database) if upgrade else _new_client(sqlite_uri(database))


def _new_client(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    try:
        return MlflowClient(uri)
    except MlflowException as error:
        if error.error_code == "TEMPORARILY_UNAVAILABLE":
            raise
        raise refusal(error, f"Check {VARIABLE}.") from None


@functools.cache
def _scratch_copy(database: Path, modified: int) -> Path:
    """A read-only home's store may need its paths or its tables changed before it can be read."""
    copy = Path(tempfile.mkdtemp(), database.name)
    atexit.register(shutil.rmtree, copy.parent, ignore_errors=True)
    _copy(database, copy)
    return copy


def _upgraded(database: Path) -> "MlflowClient":
    """A newer MLflow migrates an older one's tables as it opens them, or refuses them until `mlflow db upgrade` has.

    It does not tell beforehand, so a copy is made whenever the versions differ from those at the last opening.
    """
    from mlflow import __version__

    uri, found, stamp = sqlite_uri(database), _revision(database), database.with_suffix(".version")
    if stamp.exists() and stamp.read_text() == f"{__version__} {found}":
        return _new_client(uri)
    copy = database.with_name(f"mlflow-{found}.db")
    if found:
        _copy(database, copy)
    try:
        connected = _new_client(uri)
    except InputError:
        done = subprocess.run([sys.executable, "-m", "mlflow", "db", "upgrade", uri], capture_output=True, text=True)
        if done.returncode:
            advice = f"If a newer MLflow made it, install that one. A copy of it is kept as {copy}."
            cause = re.findall(r"^[\w.]+: .*", done.stderr, re.MULTILINE) or ["`mlflow db upgrade` failed"]
            raise refusal(cause[-1], advice) from None
        connected = _new_client(uri)
    if (now := _revision(database)) == found:
        copy.unlink()
    elif found:
        say(f"Another MLflow made this store. It has been upgraded, and a copy is kept as {copy}.")
    stamp.write_text(f"{__version__} {now}")
    return connected


def _revision(database: Path) -> str | None:
    """Alembic's name for the layout of the tables, if there are any."""
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(database)) as tables:
        return next((str(name) for (name,) in tables.execute("SELECT version_num FROM alembic_version")), None)
    return None


def _copy(database: Path, copy: Path) -> None:
    with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
