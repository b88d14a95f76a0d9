"""Validation shared across ranks, with each image scored exactly once."""

import numpy as np
import torch

from rayolo.datasets.split import Split
from rayolo.stream.validation import ValidationImages, max_detections_for, truths
from rayolo.train.ranks import Ranks
from yolo_core.detections import Detections
from yolo_core.detector import Detector
from yolo_core.metrics import Scores, coco_metrics
from yolo_core.models.network import Network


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
