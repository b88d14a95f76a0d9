"""An optimiser's resolved settings, and its rates as a pure function of the step."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from yolo_core.settings import Algorithm


class Rates(NamedTuple):
    """What one update uses. `ema` is the share of the new weights in their exponential moving average."""

    kernels: float
    others: float
    momentum: float
    ema: float


@dataclass(frozen=True)
class OptimiserSpec:
    algorithm: Algorithm
    rate: float
    """The peak learning rate of the hidden kernels."""
    other_rate_share: float
    """The other weights' rate, as a share of that."""
    momentum: float
    weight_decay: float
    batches_per_update: int
    warm_up_steps: float
    ema_updates: float
    """With Muon, how many updates the EMA spans. With SGD, the time constant of its decay's rise to 0.9999."""
    freeze: int
    sync_batch_norm: bool | Literal["auto"]
    """`auto` follows the number of workers, which may change during a run."""
    batch_norm_momentum: float
    """0 normalises with the starting weights' own statistics."""

    def at(self, step: int, steps: int) -> Rates:
        """A linear warm-up, and a linear decay to 0 with Muon or to 1% with SGD."""
        warmth = min(1.0, (step + 1) / self.warm_up_steps)
        if self.algorithm == "muon":
            rate = self.rate * min(warmth, (steps - step) / max(1.0, steps - self.warm_up_steps))
            momentum, ema = self.momentum, 1 / max(1.0, min(self.ema_updates, 0.2 * step))
        else:
            rate, updates = self.rate * warmth * (1 - 0.99 * step / steps), step // self.batches_per_update + 1
            momentum, ema = (
                0.8 + (self.momentum - 0.8) * warmth,
                1 - 0.9999 * (1 - math.exp(-updates / self.ema_updates)),
            )
        return Rates(rate, rate * self.other_rate_share, momentum, ema)
