"""The training step on one fixed Mosaic batch, which needs nothing but `yolo_core`."""

from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.peers import Peers
from benchmarks.timing import steps_per_second
from yolo_core.augment.batches import make_batch
from yolo_core.augment.sample import Batch, Sample
from yolo_core.models.config import default_config
from yolo_core.models.network import Network
from yolo_core.settings import Augmentation, LossSettings, OptimiserSettings
from yolo_core.training.cuda import on_device
from yolo_core.training.recipe import RunShape, resolve_loss, resolve_optimiser
from yolo_core.training.step import TrainingStep


def drawn_samples(count: int, classes: int) -> list[Sample]:
    """640x480 images of seven rectangles each, which is about as many boxes as COCO has."""
    rng, samples = np.random.default_rng(0), []
    for _ in range(count):
        image = np.asarray(cv2.resize(rng.integers(0, 256, (120, 160, 3), np.uint8), (640, 480)), np.uint8)
        corners = rng.integers(0, (440, 280), (7, 2))
        labels = np.column_stack([rng.integers(classes, size=7), corners, corners + rng.integers(16, 200, (7, 2))])
        for kind, left, top, right, bottom in labels.tolist():
            image[top:bottom, left:right] = np.random.default_rng(kind).integers(0, 256, 3)
        samples.append(Sample(image, labels.astype(np.float32)))
    return samples


def drawn_batch(batch_size: int, size: int, classes: int, colour_on_device: bool = False) -> Batch:
    samples, rng = drawn_samples(batch_size, classes), np.random.default_rng(0)
    return make_batch(samples, samples, size, Augmentation(), rng, colour_on_device=colour_on_device)


def new_step(
    model: str, classes: int, batch: Batch, device: str, *, dtype: torch.dtype | None = None, compiled: bool = False
) -> TrainingStep:
    torch.manual_seed(0)
    network = Network(default_config(model, [str(number) for number in range(classes)], batch.images.shape[1]))
    shape = RunShape(steps=100_000, batch_size=len(batch.images), epoch_size=10_000, fine_tuning=False)
    target = torch.device(device, 0) if device == "cuda" else torch.device(device)
    loss, optimiser = (
        resolve_loss(LossSettings(), "muon", network.config),
        resolve_optimiser(OptimiserSettings(), shape),
    )
    return TrainingStep(network, loss, optimiser, shape.steps, shape.batch_size, target, dtype=dtype, compiled=compiled)


def our_rate(step: TrainingStep, batch: Batch, seconds: float) -> float:
    """Images a second, with an update on every batch."""
    (ready,) = on_device([batch], step.device)
    return len(batch.images) * steps_per_second(lambda number: step(ready, number), seconds, step.device.type)


def peer_rate(peers: Peers, model: str, classes: int, batch: Batch, device: str, seconds: float) -> float:
    file = Path(peers.scratch, "batch.npz")
    np.savez(file, images=batch.images, boxes=batch.boxes)
    return float(peers.stage("yolov5_step", model=model, classes=classes, batch=file, device=device, seconds=seconds))
