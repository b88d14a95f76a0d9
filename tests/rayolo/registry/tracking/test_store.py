import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import rayolo
from rayolo.registry.tracking.ui import serve_ui
from yolo_core.errors import InputError


def test_a_store_that_an_older_mlflow_made_is_copied_and_then_upgraded(home):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config
    from mlflow.store.tracking.dbmodels.initial_models import Base
    from sqlalchemy import create_engine

    home.mkdir()
    uri = f"sqlite:///{home}/mlflow.db"
    Base.metadata.create_all(create_engine(uri))
    command.upgrade(_get_alembic_config(uri), "+30")
    with closing(sqlite3.connect(home / "mlflow.db")) as database, database:
        database.execute("INSERT INTO registered_models (name) VALUES ('kept')")
        (old,) = database.execute("SELECT version_num FROM alembic_version").fetchone()

    code = "from rayolo.registry.tracking.store import client; print(client().get_registered_model('kept').name)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "kept\n"
    with closing(sqlite3.connect(home / f"mlflow-{old}.db")) as copy:
        assert copy.execute("SELECT version_num FROM alembic_version").fetchall() == [(old,)]


def test_the_ui_names_a_port_that_is_taken(home):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="another with --port"):
        serve_ui(taken.getsockname()[1])


def test_a_home_that_cannot_be_made_is_bad_input_that_names_the_variable(monkeypatch, shapes):
    monkeypatch.setenv("HOME", os.devnull)
    for command in (rayolo.list_models, lambda: rayolo.ingest(shapes)):
        with pytest.raises(InputError, match="Set RAYOLO_HOME to a folder that you can write to"):
            command()
