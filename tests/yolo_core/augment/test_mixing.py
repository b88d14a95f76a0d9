import numpy as np
import pytest
import torch

from yolo_core.augment.batches import make_batch
from yolo_core.augment.colour import draw_colours
from yolo_core.augment.mixing import cutmix, mixup
from yolo_core.augment.sample import Sample
from yolo_core.settings import Augmentation
from yolo_core.training.device_batch import network_input
from yolo_core.training.recipe import resolve_augmentation


def flat(value, *labels):
    return Sample(np.full((100, 100, 3), value, np.uint8), np.float32(labels))


def test_mixup_blends_the_pixels_and_keeps_every_box():
    mixed = mixup(flat(200, [0, 1, 2, 30, 40]), flat(100, [1, 5, 6, 70, 80]), 0.25)
    assert (mixed.image == 125).all()
    assert mixed.labels.tolist() == [[0, 1, 2, 30, 40], [1, 5, 6, 70, 80]]


def test_cutmix_drops_what_the_patch_hides_and_clips_what_it_brings():
    first = flat(200, [0, 0, 0, 10, 10], [1, 30, 30, 50, 50], [2, 50, 30, 90, 50])
    second = flat(100, [3, 0, 0, 40, 40], [4, 80, 80, 95, 95], [5, 25, 35, 45, 55])
    mixed = cutmix(first, second, (20, 10, 60, 70))
    assert (mixed.image[10:70, 20:60] == 100).all()
    assert (mixed.image == 100).sum() == 40 * 60 * 3
    assert mixed.labels.tolist() == [[0, 0, 0, 10, 10], [2, 50, 30, 90, 50], [3, 20, 10, 40, 40], [5, 25, 35, 45, 55]]


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_a_batch_mixes_in_partners_from_the_pool(kind):
    settings = Augmentation(mosaic=0, scale=0, shift=0, hue=0, saturation=0, brightness=0, **{kind: 1})
    leader, partner = flat(200, [0, 0, 0, 100, 100]), flat(100, [1, 0, 0, 100, 100])
    batch = make_batch([leader] * 8, [partner], 100, settings, np.random.default_rng(0))
    assert 100 < batch.images.mean() < 195
    assert set(batch.boxes[:, 1]) == {0, 1}
    assert (leader.image == 200).all()


def test_hue_and_saturation_leave_grey_alone_and_a_third_of_a_turn_makes_red_green():
    class Largest:
        def uniform(self, low, high, shape):
            return np.ones(shape)

    turned = draw_colours(1, Augmentation(hue=1 / 3, saturation=0, brightness=0), Largest())[0]
    assert turned @ [1, 0, 0] == pytest.approx([0, 1, 0], abs=1e-6)
    assert draw_colours(1, Augmentation(), Largest())[0] @ [100, 100, 100] == pytest.approx([140] * 3)


def test_colour_is_the_same_on_the_device_as_in_the_worker():
    sample = Sample(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), np.zeros((0, 5), np.float32))
    in_worker, raw = (
        make_batch([sample] * 4, [sample], 64, Augmentation(), np.random.default_rng(1), colour_on_device=later)
        for later in (False, True)
    )
    on_device = network_input(torch.tensor(raw.images), torch.tensor(raw.colours), torch.float32)
    assert np.abs(on_device.permute(0, 2, 3, 1).numpy() * 255 - in_worker.images).max() < 1
    assert not np.array_equal(raw.images, in_worker.images)


@pytest.mark.parametrize(("epochs", "recipe", "scale"), [(5, "muon", 0.2), (300, "muon", 0.5), (5, "sgd", 0.5)])
def test_short_runs_augment_less_except_in_the_reference_recipe(epochs, recipe, scale):
    assert resolve_augmentation(Augmentation(), recipe, epochs).at_strength().scale == pytest.approx(scale)
