import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import rayolo
from rayolo.registry.tracking import relocation, store
from rayolo.registry.tracking.store import client
from rayolo.registry.tracking.ui import serve_ui
from yolo_core.errors import InputError


# MLflow migrates by itself if a table is missing. If only columns have changed, it waits for `mlflow db upgrade`.
@pytest.mark.parametrize("prelude", ["", "import mlflow.store.db.utils as u; u._all_tables_exist = lambda _: True; "])
def test_a_store_that_an_older_mlflow_made_is_copied_and_then_upgraded(home, prelude):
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
    done = subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True)
    assert done.stdout == "kept\n" and f"a copy is kept as {home}/mlflow-{old}.db" in done.stderr, done.stderr
    with closing(sqlite3.connect(home / f"mlflow-{old}.db")) as copy:
        assert copy.execute("SELECT version_num FROM alembic_version").fetchall() == [(old,)]


def test_a_store_that_is_up_to_date_is_copied_at_most_once_and_no_copy_stays(home, monkeypatch, capsys):
    client().create_registered_model("kept")
    (home / "mlflow.version").unlink()
    store._upgraded(home / "mlflow.db")
    monkeypatch.setattr(store, "_copy", None)
    assert store._upgraded(home / "mlflow.db").get_registered_model("kept").name == "kept"
    assert (list(home.glob("mlflow-*")), capsys.readouterr().err) == ([], "")


def test_a_store_that_a_newer_mlflow_made_is_refused_with_advice(home, tmp_path, monkeypatch):
    client()
    newer = shutil.copytree(home, tmp_path / "newer")
    with closing(sqlite3.connect(newer / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'future'")
    monkeypatch.setenv("RAYOLO_HOME", str(newer))
    with pytest.raises(InputError, match=r"'future'.* If a newer MLflow made it, install that one"):
        client()


def test_the_tables_and_columns_that_a_move_of_the_home_edits_are_still_mlflows(home):
    """Also fails if MLflow gains a column that may hold a path, so that somebody decides whether it must follow."""
    client()
    query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        columns = set(database.execute(query))
    read = {("tags", "run_uuid"), ("tags", "key"), ("runs", "run_uuid"), ("logged_models", "source_run_id")}
    assert {*relocation._ARTIFACT_COLUMNS, *relocation._TAG_COLUMNS, *read} <= columns
    places = {each for each in columns if re.search("(^|_)(location|uri|path)$", each[1])}
    assert places - set(relocation._ARTIFACT_COLUMNS) == {("workspaces", "trace_archival_location")}  # Never set here.


def test_the_ui_names_a_port_that_is_taken(home):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="another with --port"):
        serve_ui(taken.getsockname()[1])


def test_a_home_that_cannot_be_made_is_bad_input_that_names_the_variable(monkeypatch, shapes):
    monkeypatch.setenv("HOME", os.devnull)
    for command in (rayolo.list_models, lambda: rayolo.ingest(shapes)):
        with pytest.raises(InputError, match="Set RAYOLO_HOME to a folder that you can write to"):
            command()
