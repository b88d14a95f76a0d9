"""Opening the store."""

import atexit
import functools
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from rayolo.registry.tracking.health import reach
from rayolo.registry.tracking.relocation import follow_home
from rayolo.runtime.progress import say
from rayolo.runtime.storage.roots import home, writable_home
from rayolo.runtime.tracking_errors import StoreAway, refusal
from rayolo.runtime.tracking_uri import VARIABLE, is_database_server, is_http, own_database, sqlite_uri, tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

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


def run_artifacts(run_id: str) -> "ArtifactRepository":
    """A run's files. MLflow's client remembers their place by the run's id, which a copy of the home has too."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(client().get_run(run_id).info.artifact_uri)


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
    given = os.environ.get(VARIABLE)
    mlflow.set_tracking_uri(connected.tracking_uri)
    if given is None:
        os.environ.pop(VARIABLE, None)
    else:
        os.environ[VARIABLE] = given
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
        if upgrade:
            _upgrade(database)
        return _new_client(sqlite_uri(database))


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
    with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    return copy


def _upgrade(database: Path) -> None:
    """A newer MLflow refuses an older one's tables. They are migrated, and a copy of the old ones is kept."""
    from mlflow.store.db import utils as schema
    from sqlalchemy import create_engine

    engine = create_engine(sqlite_uri(database))
    found = schema._get_schema_version(engine)
    if found and found != schema._get_latest_schema_revision():
        copy = database.with_name(f"mlflow-{found}.db")
        say(f"Another MLflow made this store. Upgrading it, and keeping a copy as {copy}.")
        shutil.copy(database, copy)
        schema._upgrade_db(engine)
    engine.dispose()
