"""The training loop in this process, on a real stream."""

import math

import pytest
import torch

from rayolo.train.state import Notice
from rayolo.train.trainer import Diverged
from yolo_core.training.step import TrainingStep
from yolo_core.weights.files import load_network


def at_steps(monkeypatch, steps, act):
    """Have these steps call `act(step, batch, train)` in place of training."""
    train = TrainingStep.__call__

    def call(self, batch, number):
        return (
            act(self, batch, lambda batch: train(self, batch, number))
            if number in steps
            else train(self, batch, number)
        )

    monkeypatch.setattr(TrainingStep, "__call__", call)


def with_nan_pixels(step, batch, train):
    return train(batch._replace(images=batch.images.float() * math.nan))


def test_a_batch_whose_loss_is_not_finite_is_as_if_it_had_been_left_out(fit, shapes, monkeypatch):
    settings = {"image_size": 64, "epochs": 4, "validation": {"every_epochs": 2}}
    with monkeypatch.context() as patch:
        at_steps(patch, {11}, lambda *_: torch.zeros(3))
        without = fit(shapes, **settings)
    at_steps(monkeypatch, {11}, with_nan_pixels)

    saved = fit(shapes, **settings)

    assert (saved.progress.step, saved.progress.passed_over) == (16, [[11, 12]])
    assert (saved.newest.network, saved.newest.ema) == (without.newest.network, without.newest.ema)
    assert any("Going back to step 8" in event.text for event in saved.mailbox if isinstance(event, Notice))
    assert all(math.isfinite(value) for row in saved.progress.history for value in row.values())


def test_where_losses_are_read_only_now_and_then_all_since_the_last_reading_are_passed_over(fit, shapes, monkeypatch):
    at_steps(monkeypatch, {5}, with_nan_pixels)
    saved = fit(shapes, decide_every=4, image_size=64, epochs=3, validation={"every_epochs": 3})
    assert (saved.progress.passed_over, saved.progress.finished, saved.step.is_finite()) == ([[4, 8]], True, True)


def test_an_update_that_spoils_the_weights_is_passed_over_too(fit, shapes, monkeypatch):
    def spoil(step, batch, train):
        losses = train(batch)
        step.network.heads[0].bias.data.fill_(math.inf)
        return losses

    at_steps(monkeypatch, {5}, spoil)
    saved = fit(shapes, image_size=64, epochs=3, validation={"every_epochs": 3})
    assert saved.progress.finished and saved.step.is_finite()


def test_a_loss_that_is_never_finite_again_ends_the_run(fit, shapes, monkeypatch):
    at_steps(monkeypatch, range(2, 100), with_nan_pixels)
    with pytest.raises(Diverged, match="4 times"):
        fit(shapes, image_size=64, epochs=3)


@pytest.mark.parametrize("head", [{}, {"sizes": "exp", "centre_scale": 1.1}])
def test_a_fine_tune_that_only_does_harm_keeps_the_starting_weights(fit, studio, head):
    file = studio.folder / "start.safetensors"
    file.write_bytes(studio.weights())

    tuned = fit(studio.dataset(), weights=file, image_size=128, epochs=4, optimiser={"rate": 0.5}, head=head)

    assert tuned.progress.history[-1]["val/ap"] < 0.5
    assert tuned.progress.ap == pytest.approx(tuned.progress.start_ap) and tuned.progress.ap > 0.95
    assert tuned.setup.folder.best_weights.read() == studio.weights()


def test_weights_that_know_no_class_have_no_start_ap(fit, studio):
    file = studio.folder / "start.safetensors"
    file.write_bytes(studio.weights(names=("x", "y", "z")))
    assert fit(studio.dataset(), weights=file, image_size=128, epochs=1).progress.start_ap is None


def test_a_model_of_crowded_images_keeps_more_boxes(fit, studio):
    data = studio.dataset()
    rows = (f"0 {(column + 0.5) / 20} {(row + 0.5) / 20} 0.04 0.04" for row in range(20) for column in range(20))
    (data / "labels/train/0.txt").write_text("\n".join(rows))
    assert load_network(fit(data, image_size=64, epochs=1).selection.best, "it").config.max_detections == 800


def test_a_few_images_of_known_classes_do_not_make_published_weights_forget(fit, real_data):
    weights = real_data / "yolov5n/yolov5n.pt"
    progress = fit(real_data / "coco-val129", weights=weights, image_size=160, epochs=10).progress
    assert progress.start_ap == pytest.approx(0.143, abs=0.005)
    assert progress.history[-1]["val/ap"] > progress.start_ap - 0.02
    assert progress.ap >= progress.start_ap
