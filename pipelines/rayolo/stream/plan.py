"""Which images lead the samples of each step: a pure function of the split, the seed, the step and the worker count.

An epoch visits the split's row groups in a random order, and epochs follow each other with no gap. That sequence is
cut into windows of a few steps, and each window into one pool for each rank. A pool is what one task decodes.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

POOL_IMAGES = 128

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class EpochOrder:
    """The order of images in every epoch. Group g holds `images[starts[g]:starts[g + 1]]`."""

    seed: int
    images: Indices
    starts: Indices
    replayed: NDArray[np.bool_]
    replayed_per_epoch: int
    size: int

    @classmethod
    def of(
        cls, groups: Indices, seed: int, old: NDArray[np.bool_] | None = None, old_per_new: float = 0
    ) -> "EpochOrder":
        """Every image once an epoch; or, of those marked `old`, a fresh sample of `old_per_new` for each other one."""
        old = np.zeros(len(groups), bool) if old is None or old.all() else old
        keys = 2 * groups + old
        images = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[images], prepend=-1, append=-1))
        new = int((~old).sum())
        replayed = min(len(groups) - new, math.ceil(old_per_new * new))
        return cls(seed, images, starts, old[images[starts[:-1]]], replayed, new + replayed)

    def between(self, epoch: int, start: int, stop: int) -> Indices:
        """The images at these positions of an epoch, in time that grows with the groups and not the images."""
        rng = np.random.default_rng([self.seed, 0, epoch])
        sizes = np.diff(self.starts)
        old = rng.permutation(np.flatnonzero(self.replayed))
        sizes[old] = np.clip(self.replayed_per_epoch - (np.cumsum(sizes[old]) - sizes[old]), 0, sizes[old])
        order = rng.permutation(len(sizes))
        ends, positions = np.cumsum(sizes[order]), np.arange(start, stop)
        place = np.searchsorted(ends, positions, side="right")
        within = positions - (ends[place] - sizes[order[place]])
        return np.asarray(self.images[self.starts[order[place]] + within])


@dataclass(frozen=True, eq=False)
class Plan:
    order: EpochOrder
    steps: int
    batch_size: int
    workers: int
    plain_from: int
    """The first step without Mosaic."""

    @property
    def window_steps(self) -> int:
        return math.ceil(POOL_IMAGES * self.workers / self.batch_size)

    def windows(self, first_step: int = 0) -> range:
        return range(first_step // self.window_steps, math.ceil(self.steps / self.window_steps))

    def steps_of(self, window: int) -> range:
        return range(window * self.window_steps, min(self.steps, (window + 1) * self.window_steps))

    def share(self, rank: int) -> range:
        """A rank's places in the global batch. Shares differ by at most one image."""
        return range(self.batch_size * rank // self.workers, self.batch_size * (rank + 1) // self.workers)

    def leaders(self, window: int, rank: int) -> Indices:
        """(steps of the window, the rank's share of the batch): the image that leads each sample."""
        steps, share, size = self.steps_of(window), self.share(rank), self.order.size
        start = steps.start * self.batch_size + len(steps) * share.start
        stop = start + len(steps) * len(share)
        rng = np.random.default_rng([self.order.seed, 1, window, rank])
        by_epoch = [
            rng.permutation(self.order.between(epoch, max(0, start - epoch * size), min(size, stop - epoch * size)))
            for epoch in range(start // size, (stop - 1) // size + 1)
        ]
        return np.concatenate(by_epoch).reshape(len(steps), len(share))

    def randomness(self, step: int, rank: int) -> np.random.Generator:
        return np.random.default_rng([self.order.seed, 2, step, rank])
