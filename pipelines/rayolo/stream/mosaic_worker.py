"""What one Mosaic task does: read a pool, decode each image once, and make its window's batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache

from rayolo.datasets.split import Split
from rayolo.stream.plan import Plan
from yolo_core.augment.batches import make_batch
from yolo_core.augment.sample import IGNORED, Batch, Pixels, Sample
from yolo_core.images import decode_image
from yolo_core.pixel_rules import PIXEL_RULE
from yolo_core.settings import Augmentation

DECODED_BYTES = 512 << 20
_decoded: LRUCache[tuple[bytes, int, int, bool], Pixels] = LRUCache(
    DECODED_BYTES, getsizeof=lambda pixels: pixels.nbytes
)


@dataclass(frozen=True, eq=False)
class Feed:
    """All that decides one rank's batches."""

    split: Split
    plan: Plan
    rank: int
    image_size: int
    augment: Augmentation
    colour_on_device: bool = False
    keep_decoded: bool = True
    """Whether a worker process keeps a small split's pixels from one task to the next."""
    pixel_rule: int = PIXEL_RULE
    use_copies: bool = True
    """False if the stored copies were made by another pixel rule."""

    def batches(self, window: int, first_step: int = 0) -> Iterator[Batch]:
        leaders = self.plan.leaders(window, self.rank)
        images = np.unique(leaders).tolist()
        samples = {image: self._labelled(image, pixels) for image, pixels in self._pixels(images).items()}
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

    def _pixels(self, images: list[int]) -> dict[int, Pixels]:
        keys = {
            image: (self.split.hashes[image], self.image_size, self.pixel_rule, self.use_copies) for image in images
        }
        # A larger split would only churn the cache. Most images are 4:3 or narrower.
        keep = self.keep_decoded and len(self.split) * self.image_size**2 * 3 * 3 / 4 <= DECODED_BYTES
        found = {image: _decoded[key] for image, key in keys.items() if keep and key in _decoded}
        missing = [image for image in images if image not in found]
        files = self.split.read(missing, self.image_size if self.use_copies else None)
        for image, file in zip(missing, files, strict=True):
            found[image] = decode_image(file, self.image_size, self.pixel_rule, checked=True)
            if keep and found[image].nbytes <= DECODED_BYTES:
                _decoded[keys[image]] = found[image]
        return {image: found[image] for image in images}

    def _labelled(self, image: int, pixels: Pixels) -> Sample:
        split = self.split
        own = slice(split.box_offsets[image], split.box_offsets[image + 1])
        (width, height), (rows, columns) = split.sizes[image].tolist(), pixels.shape[:2]
        labels = np.empty((own.stop - own.start, 5), np.float32)
        labels[:, 0] = np.where(split.ignored[own], IGNORED, split.classes[own])
        labels[:, 1:] = split.boxes[own] * ([columns / width, rows / height] * 2)
        return Sample(pixels, labels)
