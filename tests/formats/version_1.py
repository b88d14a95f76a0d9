"""Unpacks version-1.tar.xz: a home and a pulled folder as release 0.1.0 wrote them, through make_version_1.py.

The model `shapes` has a champion (job.yaml), a rejected retraining pass and a schedule (retrain.yaml), and a run that
SIGTERM stopped (stopped.yaml). Every later release must carry on from it, so no later code may ever write it.
"""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

WRITTEN_IN = "/srv/rayolo"
IMAGE = "shapes/images/val/00000.jpg"


def unpack(folder):
    """As though it had been written in `folder`. Returns what the release reported then."""
    with tarfile.open(Path(__file__).with_name("version-1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    for file in (folder / "mlflow.sql", *folder.glob("home/schedules/*"), *folder.glob("home/runs/*/*/run.json")):
        file.write_text(file.read_text().replace(WRITTEN_IN, str(folder)))
    with closing(sqlite3.connect(folder / "home/mlflow.db")) as database:
        database.executescript((folder / "mlflow.sql").read_text())
    return SimpleNamespace(folder=folder, **json.loads((folder / "recorded.json").read_text()))
