"""What one Mosaic task does: read a pool, decode each image once, and make its window's batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipelines.ingest.split import Split
from pipelines.stream.plan import Plan
from yolo_core.augment.batches import make_batch
from yolo_core.augment.sample import IGNORED, Batch, Sample
from yolo_core.images import decode_image
from yolo_core.recipe import Augmentation


@dataclass(frozen=True, eq=False)
class Feed:
    """All that decides one rank's batches."""

    split: Split
    plan: Plan
    rank: int
    image_size: int
    augment: Augmentation
    colour_on_device: bool = False

    def batches(self, window: int, first_step: int = 0) -> Iterator[Batch]:
        leaders = self.plan.leaders(window, self.rank)
        images = np.unique(leaders).tolist()
        files = self.split.read(images, self.image_size)
        samples = {image: self._decode(image, file) for image, file in zip(images, files, strict=True)}
        pool = list(samples.values())
        for step, row in zip(self.plan.steps_of(window), leaders.tolist(), strict=True):
            if step >= first_step:
                yield make_batch(
                    [samples[image] for image in row],
                    pool,
                    self.image_size,
                    self.augment,
                    self.plan.randomness(step, self.rank),
                    mixing=step < self.plan.plain_from,
                    colour_on_device=self.colour_on_device,
                )

    def _decode(self, image: int, file: bytes) -> Sample:
        split, pixels = self.split, decode_image(file, self.image_size)
        own = slice(split.box_offsets[image], split.box_offsets[image + 1])
        (width, height), (rows, columns) = split.sizes[image].tolist(), pixels.shape[:2]
        labels = np.empty((own.stop - own.start, 5), np.float32)
        labels[:, 0] = np.where(split.ignored[own], IGNORED, split.classes[own])
        labels[:, 1:] = split.boxes[own] * ([columns / width, rows / height] * 2)
        return Sample(pixels, labels)
