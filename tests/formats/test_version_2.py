"""Documents at format version 2. The samples are never to be made again.

The model file's is in tests/yolo_core/weights/test_native.py, and the checkpoint's in tests/rayolo/train.
"""

import shutil
from pathlib import Path

import pytest

from rayolo.config.job import Job
from rayolo.registry.lineage import data_settings, origin_of
from rayolo.registry.references import ResolvedModel
from rayolo.retrain.attempts import read_attempt
from rayolo.runs.folder import RunFolder
from rayolo.runtime.storage.roots import locate
from rayolo.train.state import Progress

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
