"""Validation shared across ranks: when it runs, and each image scored exactly once."""

import numpy as np
import torch

from rayolo.config.job import ValidationSettings
from rayolo.datasets.split import Split
from rayolo.stream.validation import ValidationImages, max_detections_for, truths
from rayolo.train.ranks import Ranks
from yolo_core.detections import Detections
from yolo_core.detector import Detector
from yolo_core.metrics import Scores, coco_metrics
from yolo_core.models.network import Network
from yolo_core.recipe import RunShape

TRAINED_IMAGES_PER_VALIDATED = 15
MOST_VALIDATIONS = 50


def validation_steps(settings: ValidationSettings, shape: RunShape, images: int) -> frozenset[int]:
    """The step counts after which to validate. They never depend on the clock, so a resumed run picks the same best."""
    samples = shape.steps * shape.batch_size
    if settings.every_epochs:
        interval = settings.every_epochs * shape.epoch_size
    else:
        interval = max(shape.epoch_size, TRAINED_IMAGES_PER_VALIDATED * images, samples / MOST_VALIDATIONS)
        interval = min(interval, (settings.patience or np.inf) * shape.epoch_size / 2)
    count = min(shape.steps, max(1, round(samples / interval)))
    return frozenset(round(shape.steps * (index + 1) / count) for index in range(count))


class Validator:
    def __init__(self, split: Split, ranks: Ranks) -> None:
        self._split, self._ranks = split, ranks
        share = split.take(np.array_split(np.arange(len(split)), ranks.count)[ranks.rank])
        self._images = ValidationImages(share, max_detections=max_detections_for(split))

    def detect(self, network: Network) -> list[Detections]:
        """On rank 0, every image's detections; on the others, none."""
        with torch.backends.cudnn.flags(enabled=True, benchmark=False):  # Letterboxed images come in many shapes.
            shares = self._ranks.gather(self._images.detect(Detector(network, self._ranks.device, fast=True)))
        return [detections for share in shares for detections in share]

    def score(self, detections: list[Detections], classes: tuple[str, ...]) -> Scores:
        scores = coco_metrics(truths(self._split), detections, classes) if self._ranks.rank == 0 else None
        shared = self._ranks.broadcast(scores)
        assert shared is not None
        return shared
