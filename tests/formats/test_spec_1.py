"""A run's spec at format version 1: 10 epochs of 32 drawn images, in batches of 8. It is never to be made again."""

from dataclasses import replace
from pathlib import Path

import pytest

from rayolo.runs.folder import RunFolder
from rayolo.runs.spec import read_images, read_spec
from rayolo.runtime.storage.roots import locate
from yolo_core.models.config import default_config

FOLDER = RunFolder(locate(Path(__file__).with_name("spec-1")))


def test_it_means_what_it_meant():
    spec = read_spec(FOLDER)
    assert spec.model == replace(default_config("yolov5n", ["circle", "square", "triangle"], 64), pixel_rule=1)
    assert (spec.steps, sorted(spec.validation_steps)) == (40, [13, 27, 40])
    assert (spec.loss.class_gain, spec.augment.at_strength().scale) == pytest.approx((0.045, 0.2))
    # Halfway up the warm-up of 4 steps, and halfway down from it.
    assert spec.optimiser.at(1, 40) == pytest.approx((0.025, 0.00625, 0.85, 1))
    assert spec.optimiser.at(22, 40) == pytest.approx((0.025, 0.00625, 0.85, 1 / 1.2))


def test_its_images_are_each_on_one_side():
    images = read_images(FOLDER)
    assert len({*images.train, *images.val}) == 40 and {len(each) for each in images.val} == {32}
    assert len(images.train) == len(images.groups) == (~images.old).sum() == 32
