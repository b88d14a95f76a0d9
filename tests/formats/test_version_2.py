"""Documents at format version 2, and the first version of a hold-out record. The samples are never to be made again.

The model file's is in tests/yolo_core/weights/test_native.py, and the checkpoint's in tests/rayolo/train.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rayolo.config.data import DataSettings
from rayolo.config.job import Job
from rayolo.datasets.holdout.division import divide
from rayolo.datasets.snapshot import open_snapshot
from rayolo.registry.lineage import data_settings, origin_of
from rayolo.registry.references import ResolvedModel
from rayolo.retrain.attempts import read_attempt
from rayolo.runs.folder import RunFolder
from rayolo.runtime.storage.roots import locate
from rayolo.train.state import Progress
from yolo_core.classes import ANY_CLASS

SAMPLES = Path(__file__).with_name("version-2")


def test_a_result_reads():
    progress = Progress(**RunFolder(locate(SAMPLES)).read("result"))
    assert (progress.finished, progress.passed_over) == (True, [])
    assert (progress.start_ap, progress.ap) == pytest.approx((0.080, 0.086), abs=1e-3)


def test_a_rejection_stands_for_the_job_that_had_it(home):
    shutil.copytree(SAMPLES, home / "retrain/shapes")
    job = {"name": "shapes", "source": "anywhere", "epochs": 4, "gate": {"margin": 0.01}, "retrain": {"rate": 0.001}}
    assert read_attempt("shapes").stands_for(Job(**job))
    assert not read_attempt("shapes").stands_for(Job(**job, seed=1))


def test_a_pulled_manifest_names_its_training_data(home):
    tags = origin_of(ResolvedModel(b"", str(SAMPLES / "model.safetensors")))
    assert (tags["rayolo.snapshot"], data_settings(tags).val_share) == ("f4bb22836a99d98cdd0d", 0.2)


def test_a_snapshot_has_its_ignored_regions_and_a_later_one_takes_the_sides_that_it_recorded(home):
    shutil.copytree(SAMPLES, home, dirs_exist_ok=True)
    snapshot = open_snapshot("418f863c11894d81d247")
    first = snapshot.split("train").take([0])
    assert (first.boxes.tolist(), first.classes.tolist()) == ([[4, 2, 6, 6], [0, 0, 4, 4]], [0, ANY_CLASS])
    # With no names to go by, the sides can only come from the record.
    unnamed = replace(snapshot.split("train"), path_offsets=np.zeros(21, np.int64))
    train, val = divide(
        ("train", "train"), lambda _: unnamed, DataSettings(), snapshot.folder.parent / "later", None, print
    )
    held = snapshot.split("train").where(np.isin(unnamed.hashes, val.hashes))
    assert (len(train), sorted(held.paths())) == (15, [f"frame_{number}.png" for number in range(16, 20)])
