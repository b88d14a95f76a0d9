"""Where a run's time goes, and the rows of metrics that it logs."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from statistics import median
from typing import TypeVar

from rayolo.runs.folder import Row
from rayolo.train.state import Progress

Item = TypeVar("Item")

STAGES = {
    "starting": "starting",
    "data": "waiting for data",
    "compute": "computing",
    "validation": "validating",
    "saving": "saving",
}
DATA_LIMITED_SHARE = 0.1


class Meter:
    def __init__(self, progress: Progress, epoch_size: int) -> None:
        self._progress, self._epoch_size = progress, epoch_size
        progress.seconds = dict.fromkeys(STAGES, 0.0) | progress.seconds
        self._warm = False
        self._losses: dict[str, float]
        self._begin_row()

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._progress.seconds[stage if self._warm else "starting"] += time.perf_counter() - start

    def waiting_for(self, items: Iterable[Item]) -> Iterator[Item]:
        """The items, with the wait for each counted. All until the second is asked for counts as starting."""
        remaining = iter(items)
        while True:
            with self.timing("data"):
                item = next(remaining, None)
            if item is None:
                return
            yield item
            self._warm = True

    def add_losses(self, sums: Mapping[str, float]) -> None:
        self._losses = {name: self._losses.get(name, 0.0) + more for name, more in sums.items()}

    def row(self, rate: float) -> Row:
        """The means since the last row."""
        progress, seconds = self._progress, self._progress.seconds
        steps = progress.step - self._step
        waited, computed = (seconds[stage] - self._seconds[stage] for stage in ("data", "compute"))
        row = {"step": progress.step, "time": time.time(), "learning_rate": rate}
        row["epoch"] = progress.step * progress.batch_size / self._epoch_size
        row |= {f"loss/{name}": total / steps for name, total in self._losses.items()}
        if computed:
            row["images_per_second"] = steps * progress.batch_size / (waited + computed)
            row["data_wait_share"] = waited / (waited + computed)
        self._begin_row()
        return row

    def _begin_row(self) -> None:
        self._step, self._seconds = self._progress.step, dict(self._progress.seconds)
        self._losses = {}


def time_report(progress: Progress) -> str:
    seconds, total = progress.seconds, sum(progress.seconds.values())
    parts = ", ".join(f"{words} {seconds[stage] / total:.0%}" for stage, words in STAGES.items())
    report = f"The workers took {total:.0f} s: {parts}."
    if seconds["data"] <= DATA_LIMITED_SHARE * total:
        return report
    if median(row.get("data_wait_share", 0) for row in progress.history) <= DATA_LIMITED_SHARE / 2:
        return f"{report}\nThe wait came in a few long stalls, as when storage or a node is away."
    return (
        f"{report}\nData was the limit. Give each training worker more CPU cores, or add CPU nodes and raise "
        "resources.mosaic_workers, and keep RAYOLO_HOME in the cluster's region."
    )
