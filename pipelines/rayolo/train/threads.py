"""How many threads a rank trains with: its share of its node, less what other work is using."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from rayolo.config.job import Job
from rayolo.runtime.cores import FreeCores
from rayolo.runtime.ray_internals import is_trainer
from rayolo.train.state import Progress

if TYPE_CHECKING:
    from rayolo.train.ranks import Ranks

CORES_PER_MOSAIC_CORE = 12


class Threads:
    """Made before torch is imported, so that the load on the node is known by the first step."""

    def __init__(self) -> None:
        self._trainers: list[int] = []
        self._free = FreeCores(self._ours)
        self.most = self._ranks_on_node = 1
        self._fixed = False

    def settle(self, job: Job, progress: Progress, ranks: "Ranks") -> None:
        """A resumed run keeps its count, and so stays exact, unless the workers are others or have fewer cores."""
        cpus = ranks.broadcast(min(ranks.gather(ranks.cpus), default=1))
        if progress.workers != ranks.count or not 0 < progress.threads <= cpus:
            progress.workers, progress.threads = ranks.count, cpus - cpus // CORES_PER_MOSAIC_CORE
        fixed = job.resources.threads or (1 if ranks.device.type == "cuda" else None)
        self.most, self._ranks_on_node = fixed or progress.threads, ranks.on_node
        self._trainers = ranks.broadcast(ranks.gather(os.getpid()))
        self._fixed = bool(fixed) or self.most == 1
        if self._fixed:
            self.close()

    @property
    def count(self) -> int:
        return self.most if self._fixed else min(self.most, max(1, self._free.count // self._ranks_on_node))

    def close(self) -> None:
        self._free.close()

    def _ours(self) -> Iterator[psutil.Process]:
        """This Ray node and what started it, less other jobs' trainers. So on a quiet machine the count is fixed."""
        raylet = psutil.Process(os.getppid())
        yield from (raylet, *raylet.parents()[:1])
        for worker in raylet.children():
            with suppress(psutil.Error):
                if not self._trainers or worker.pid in self._trainers or not is_trainer(worker):
                    yield worker
