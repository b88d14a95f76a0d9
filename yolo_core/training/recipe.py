"""The rules that fill in the blanks of a job's settings, from the model, the data and the length of the run."""

import math
from dataclasses import dataclass

from yolo_core.models.config import ModelConfig
from yolo_core.models.presets import PRESETS
from yolo_core.settings import Augmentation, LossSettings, OptimiserSettings, filled
from yolo_core.training.schedule import OptimiserSpec

SGD_NOMINAL_BATCH = 64
SHORT_RUN_STEPS = 1000
FAMILIAR_AP = 0.1
ENOUGH_BOXES_PER_CLASS = 1000


@dataclass(frozen=True)
class RunShape:
    """What the optimiser's defaults scale with. `batch_size` is global."""

    steps: int
    batch_size: int
    epoch_size: int
    fine_tuning: bool
    start_ap: float | None = None
    """The starting weights' AP, if they know any of the classes."""
    boxes_per_known_class: float | None = None
    """The mean number of training boxes in a class, unless some class has to be learned from nothing."""


def resolve_augmentation(settings: Augmentation, recipe: str, epochs: float) -> Augmentation:
    if recipe == "sgd":
        return filled(settings, strength=1.0, plain_ending=0.0)
    # A short run cannot overfit, and learns sooner from less.
    return filled(settings, strength=min(1.0, max(0.4, 0.4 + 0.6 * math.log10(epochs / 10))), plain_ending=0.2)


def resolve_loss(settings: LossSettings, recipe: str, model: ModelConfig) -> LossSettings:
    settings = filled(settings, normalisation="per-level" if recipe == "sgd" else "per-match")
    return model.head.resolve_loss(filled(settings, **vars(PRESETS[model.preset].loss)), len(model.classes))


def resolve_optimiser(settings: OptimiserSettings, shape: RunShape) -> OptimiserSpec:
    return (_sgd if (settings.algorithm or settings.recipe) == "sgd" else _muon)(settings, shape)


def _muon(settings: OptimiserSettings, shape: RunShape) -> OptimiserSpec:
    # The rate is the share of its norm by which a kernel moves in one update, so longer runs take smaller steps.
    rate = (0.006 if shape.fine_tuning else 0.05) * min(1.0, 300 / shape.steps) ** 0.33
    if boxes := shape.boxes_per_known_class:
        # Weights that already find every class have more to forget than a few boxes can teach them.
        rate *= math.pow(min(1.0, boxes / ENOUGH_BOXES_PER_CLASS), min(1.0, (shape.start_ap or 0) / FAMILIAR_AP))
    # Normalising by each batch shifts every feature at once, and a short run cannot make up for what that undoes.
    keeps_statistics = shape.start_ap is not None and shape.steps < SHORT_RUN_STEPS
    return OptimiserSpec(
        algorithm="muon",
        rate=settings.rate or rate,
        other_rate_share=0.25,
        momentum=0.85,
        weight_decay=0.0,
        batches_per_update=1,
        warm_up_steps=max(1.0, 0.1 * shape.steps),
        # Trained weights move little, so a short run gains more from a longer average than it loses to lag.
        ema_updates=max(0.03 * shape.steps, 16 if shape.fine_tuning else 0),
        freeze=settings.freeze,
        sync_batch_norm="auto" if settings.sync_batch_norm is None else settings.sync_batch_norm,
        batch_norm_momentum=0.0 if keeps_statistics else _batch_norm_momentum(shape),
    )


def _sgd(settings: OptimiserSettings, shape: RunShape) -> OptimiserSpec:
    """As YOLOv5 7.0 trains."""
    batches = max(1, round(SGD_NOMINAL_BATCH / shape.batch_size))
    return OptimiserSpec(
        algorithm="sgd",
        rate=settings.rate or 0.01,
        other_rate_share=1.0,
        momentum=0.937,
        # The gradient is a sum over images, so the decay has to grow with them to keep its share.
        weight_decay=5e-4 * (shape.batch_size * batches) / SGD_NOMINAL_BATCH,
        batches_per_update=batches,
        warm_up_steps=min(3 * shape.epoch_size / shape.batch_size, shape.steps / 2),
        ema_updates=2000.0,
        freeze=settings.freeze,
        sync_batch_norm="auto" if settings.sync_batch_norm is None else settings.sync_batch_norm,
        batch_norm_momentum=_batch_norm_momentum(shape),
    )


def _batch_norm_momentum(shape: RunShape) -> float:
    """At the usual 0.03, the statistics would lag behind fresh weights for much of a short run."""
    return 0.03 if shape.fine_tuning else max(0.03, min(0.3, 30 / shape.steps))
