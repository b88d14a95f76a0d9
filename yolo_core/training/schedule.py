"""Rates and averaging as pure functions of the step, scaled to the length of the run."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from yolo_core.recipe import OptimiserSettings, RunShape
from yolo_core.training.optimiser import SGD_NOMINAL_BATCH

FAMILIAR_AP = 0.1
ENOUGH_BOXES_PER_CLASS = 1000


class Rates(NamedTuple):
    """What one update uses. `averaging` is the share of the new weights in their moving average."""

    kernels: float
    others: float
    momentum: float
    averaging: float


@dataclass(frozen=True)
class MuonSchedule:
    """An update on every batch, 10% warm-up, linear decay, and an average over about the last 3% of steps."""

    settings: OptimiserSettings
    shape: RunShape
    batches_per_update = 1

    @property
    def peak(self) -> float:
        """The share of its length by which a kernel moves in one update: longer runs take smaller steps."""
        base = 0.006 if self.shape.fine_tuning else 0.05
        return self.settings.rate or base * min(1.0, 300 / self.shape.steps) ** 0.33 * self._caution

    @property
    def _caution(self) -> float:
        """Weights that already find every class have more to forget than a few boxes can teach them."""
        boxes, familiarity = self.shape.boxes_per_known_class, min(1.0, (self.shape.start_ap or 0) / FAMILIAR_AP)
        return math.pow(min(1.0, boxes / ENOUGH_BOXES_PER_CLASS), familiarity) if boxes else 1.0

    def at(self, step: int) -> Rates:
        steps = self.shape.steps
        warm_up = max(1.0, 0.1 * steps)
        rate = self.peak * min((step + 1) / warm_up, 1, (steps - step) / max(1.0, steps - warm_up))
        # Trained weights move little, so a short run gains more from a longer average than it loses to lag.
        horizon = max(0.03 * steps, 16 if self.shape.fine_tuning else 0)
        return Rates(rate, rate / 4, 0.85, 1 / max(1.0, min(horizon, 0.2 * step)))


@dataclass(frozen=True)
class SgdSchedule:
    """YOLOv5's reference: batches accumulated to 64, three warm-up epochs, linear decay to 1%."""

    settings: OptimiserSettings
    shape: RunShape

    @property
    def batches_per_update(self) -> int:
        return max(1, round(SGD_NOMINAL_BATCH / self.shape.batch_size))

    def at(self, step: int) -> Rates:
        shape = self.shape
        warm_up = min(3 * shape.epoch_size / shape.batch_size, shape.steps / 2)
        warmth = min(1.0, (step + 1) / warm_up)
        rate = (self.settings.rate or 0.01) * warmth * (1 - 0.99 * step / shape.steps)
        updates = step // self.batches_per_update + 1
        return Rates(rate, rate, 0.8 + 0.137 * warmth, 1 - 0.9999 * (1 - math.exp(-updates / 2000)))


def make_schedule(settings: OptimiserSettings, shape: RunShape) -> MuonSchedule | SgdSchedule:
    return MuonSchedule(settings, shape) if settings.recipe == "muon" else SgdSchedule(settings, shape)
