"""The optimiser, the loss and the augmentation are chosen apart, and `optimiser.recipe` is a preset of the three."""

import pytest

from yolo_core.models.config import default_config
from yolo_core.settings import Augmentation, LossSettings, OptimiserSettings
from yolo_core.training.recipe import RunShape, resolve_augmentation, resolve_loss, resolve_optimiser

MODEL = default_config("yolov5n", [str(number) for number in range(8)], 64)
OURS = ("muon", 0.05), ("per-match", 0.12), (0.4, 0.2)
YOLOV5 = ("sgd", 0.01), ("per-level", 0.05), (1, 0)


def resolved(recipe, algorithm=None, normalisation=None, **augment):
    optimiser = resolve_optimiser(OptimiserSettings(recipe, algorithm), RunShape(300, 16, 480, fine_tuning=False))
    loss = resolve_loss(LossSettings(normalisation), recipe, MODEL)
    augment = resolve_augmentation(Augmentation(**augment), recipe, 10)
    return (
        (optimiser.algorithm, optimiser.rate),
        (loss.normalisation, round(loss.class_gain, 9)),
        (augment.strength, augment.plain_ending),
    )


@pytest.mark.parametrize(("recipe", "own", "other"), [("muon", OURS, YOLOV5), ("sgd", YOLOV5, OURS)])
def test_each_part_can_be_taken_from_the_other_recipe(recipe, own, other):
    assert resolved(recipe) == own
    assert resolved(recipe, algorithm=other[0][0]) == (other[0], own[1], own[2])
    assert resolved(recipe, normalisation=other[1][0]) == (own[0], other[1], own[2])
    assert resolved(recipe, strength=other[2][0], plain_ending=other[2][1]) == (own[0], own[1], other[2])
