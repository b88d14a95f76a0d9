"""A run that has begun follows its stored spec, whatever changes around it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from rayolo.config.job import Job, ValidationSettings
from rayolo.datasets.snapshot import Snapshot
from rayolo.ingest import packing
from rayolo.registry.lineage import training_data
from rayolo.runs.spec import read_spec
from rayolo.train import resolution
from rayolo.train.api import train
from rayolo.train.resolution import count_validations
from yolo_core.errors import InputError
from yolo_core.models.presets import PRESETS
from yolo_core.settings import LossSettings
from yolo_core.training import recipe
from yolo_core.training.recipe import RunShape

SETTINGS = {"image_size": 64, "epochs": 3, "data": {"val": "train"}}


def weights_of(trainer):
    return trainer.newest.network, trainer.newest.ema, trainer.selection.best


def with_another_holdout(monkeypatch):
    usual = Snapshot.training_splits
    monkeypatch.setattr(Snapshot, "training_splits", lambda *arguments: usual(*arguments)[::-1])


def test_no_later_default_changes_a_resumed_run(fit, shapes, monkeypatch):
    unbroken, stopped = fit(shapes, **SETTINGS), fit(shapes, stop_after=3, **SETTINGS)
    assert not stopped.progress.finished

    preset = PRESETS["yolov5n"]
    changed = replace(preset, head=replace(preset.head, size_decoding="exp"), loss=LossSettings("per-level", "iou"))
    monkeypatch.setitem(PRESETS, "yolov5n", changed)
    monkeypatch.setattr(recipe, "_muon", recipe._sgd)
    monkeypatch.setattr(resolution, "SMALL_BATCH", 4)
    with_another_holdout(monkeypatch)
    later = SETTINGS | {"epochs": 5, "seed": 1, "augment": {"hue": 0.5, "plain_ending": 1}, "loss": {"box_gain": 1}}

    assert weights_of(fit(shapes, resumes=stopped, **later)) == weights_of(unbroken)


def test_the_order_of_images_outlasts_the_snapshots_shards(fit, shapes, home, monkeypatch):
    unbroken, stopped = fit(shapes, **SETTINGS), fit(shapes, stop_after=3, **SETTINGS)
    for folder in ("snapshots", "shards", "catalogs"):
        shutil.rmtree(home / folder)
    monkeypatch.setattr(packing, "_SMALL_SHARD", 7)

    resumed = fit(shapes, resumes=stopped, **SETTINGS)

    assert not np.array_equal(resumed.setup.train.groups, stopped.setup.train.groups)
    assert weights_of(resumed) == weights_of(unbroken)


def test_the_gate_knows_a_runs_images_from_its_spec(fit, shapes, monkeypatch):
    run = fit(shapes, stop_after=1, **SETTINGS).setup
    run.folder.write("run", {"token": "abc"})
    tags = {
        "snapshot": run.inputs.snapshot,
        "folder": str(run.folder.location),
        "identity": "abc",
        "val_split": "train",
    }
    with_another_holdout(monkeypatch)

    data = training_data({f"rayolo.{key}": value for key, value in tags.items()})

    assert np.array_equal(data.train.hashes, run.train.hashes) and np.array_equal(data.val.hashes, run.val.hashes)


@pytest.mark.parametrize("file", ["spec.json", "images.npz"])
def test_a_spec_has_no_blanks_and_a_damaged_one_loses_nothing(fit, shapes, file):
    stopped = fit(shapes, stop_after=3, **SETTINGS)
    folder = stopped.setup.folder
    assert b"null" not in (folder.location / "spec.json").read()
    assert read_spec(folder) == stopped.spec

    (folder.location / file).write((folder.location / file).read()[:-40])
    with pytest.raises(InputError, match=r"damaged.*delete spec\.json"):
        fit(shapes, resumes=stopped, **SETTINGS)
    (folder.location / "spec.json").delete()
    resumed = fit(shapes, resumes=stopped, **SETTINGS)
    assert (resumed.spec, resumed.progress.finished) == (stopped.spec, True)


def test_pictures_that_cannot_be_drawn_do_not_cost_the_run(ray_session, home, shapes, monkeypatch, capsys):
    from rayolo.evaluate import pictures
    from rayolo.train import api

    monkeypatch.setattr(pictures, "_curves", None)
    monkeypatch.setattr(api, "mosaic_picture", None)

    result = train(Job(name="blind", source=shapes, image_size=64, epochs=1))

    assert (result.version, list(result.per_class)) == (1, ["circle", "square", "triangle"])
    assert capsys.readouterr().err.count("could not all be made") == 2


@pytest.mark.parametrize(
    ("settings", "images", "expected"),
    [
        ({"every_epochs": 5}, 100, 4),
        ({}, 100, 2),  # 15 training images for each validated one.
        ({}, 100_000, 1),
        ({"patience": 10}, 100_000, 4),
    ],
)
def test_validation_is_as_frequent_as_it_is_cheap(settings, images, expected):
    shape = RunShape(steps=200, batch_size=16, epoch_size=160, fine_tuning=False)
    assert count_validations(ValidationSettings(**settings), shape, images) == expected
