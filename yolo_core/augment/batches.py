"""A finished batch from a pool of decoded images."""

from collections.abc import Sequence

import cv2
import numpy as np

from yolo_core.augment.colour import draw_colours
from yolo_core.augment.mixing import cutmix, draw_patch, mixup
from yolo_core.augment.mosaic import draw_view, place_four, place_one, render
from yolo_core.augment.sample import Batch, Pixels, Sample
from yolo_core.settings import Augmentation


def make_batch(
    leaders: Sequence[Sample],
    pool: Sequence[Sample],
    size: int,
    settings: Augmentation,
    rng: np.random.Generator,
    *,
    mixing: bool = True,
    colour_on_device: bool = False,
) -> Batch:
    """One sample for each leader, with partners from `pool`. Without `mixing`, each shows its leader alone."""

    def paint(leader: Sample, out: Pixels) -> Sample:
        if mixing and rng.random() < settings.mosaic:
            tiles = place_four([leader, *(pool[index] for index in rng.integers(len(pool), size=3))], size, rng)
        else:
            tiles = place_one(leader, size)
        return Sample(out, render(tiles, draw_view(size, settings, rng), out))

    def paint_partner() -> Sample:
        return paint(pool[int(rng.integers(len(pool)))], np.empty((size, size, 3), np.uint8))

    images = np.empty((len(leaders), size, size, 3), np.uint8)
    colours = draw_colours(len(leaders), settings, rng)
    labels = []
    for leader, out, colour in zip(leaders, images, colours, strict=True):
        sample = paint(leader, out)
        if mixing and rng.random() < settings.mixup:
            sample = mixup(sample, paint_partner(), rng.beta(32, 32))
        if mixing and rng.random() < settings.cutmix:
            sample = cutmix(sample, paint_partner(), draw_patch(size, rng))
        if not colour_on_device:
            cv2.transform(out, colour, out)
        labels.append(sample.labels)
    owners = np.repeat(np.arange(len(labels), dtype=np.float32), [len(each) for each in labels])
    return Batch(images, np.column_stack([owners, np.concatenate(labels)]), colours if colour_on_device else None)
