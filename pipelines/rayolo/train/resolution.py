"""From a setup to the run's spec. The first workers resolve it, since they know the GPUs and can score the start."""

import math
from dataclasses import fields

from rayolo.config.job import ValidationSettings
from rayolo.runs.spec import RunInputs, RunSpec
from rayolo.train.ranks import Ranks
from rayolo.train.state import Setup
from yolo_core.models.config import ModelConfig
from yolo_core.models.network import Network
from yolo_core.training.cuda import largest_batch
from yolo_core.training.recipe import RunShape, resolve_augmentation, resolve_loss, resolve_optimiser

SMALL_BATCH = 16
LARGEST_BATCH_PER_GPU = 64
ENOUGH_STEPS = 2000
TRAINED_IMAGES_PER_VALIDATED = 15
MOST_VALIDATIONS = 50
BLEND_SHARES = (0.75, 0.5, 0.25, 0.125)


def choose_batch_size(setup: Setup, network: Network, ranks: Ranks) -> int:
    job, batch_size = setup.job, SMALL_BATCH
    if job.batch_size:
        return job.batch_size
    if ranks.device.type == "cuda":
        fits = min(ranks.gather(largest_batch(network, ranks.device)), default=1)
        wanted = max(SMALL_BATCH, job.epochs * setup.order.size // ENOUGH_STEPS) // ranks.count
        per_gpu = ranks.broadcast(max(1, min(fits, wanted, LARGEST_BATCH_PER_GPU)))
        batch_size = ranks.count * 2 ** int(math.log2(per_gpu))
    return max(batch_size, ranks.count, *(job.worker_range or ()))


def resolve_spec(setup: Setup, model: ModelConfig, batch_size: int, start_ap: float | None) -> RunSpec:
    job, recipe, fine_tuning = setup.job, setup.job.optimiser.recipe, setup.first_weights is not None
    steps = math.ceil(job.epochs * setup.order.size / batch_size)
    boxes = setup.start.boxes_per_known_class if setup.start else None
    shape = RunShape(steps, batch_size, setup.order.size, fine_tuning, start_ap, boxes)
    return RunSpec(
        **{field.name: getattr(setup.inputs, field.name) for field in fields(RunInputs)},
        train_images=len(setup.train),
        val_images=len(setup.val),
        model=model,
        seed=job.seed,
        epochs=job.epochs,
        batch_size=batch_size,
        steps=steps,
        augment=resolve_augmentation(job.augment, recipe, job.epochs),
        loss=resolve_loss(job.loss, recipe, model),
        optimiser=resolve_optimiser(job.optimiser, shape),
        validations=count_validations(job.validation, shape, len(setup.val)),
        patience_epochs=job.validation.patience or job.epochs,
        # A replay of old images keeps what was known by itself, and a blend could slip a bad delivery past the gate.
        blend_shares=BLEND_SHARES if setup.start and not setup.order.replayed.any() else (),
    )


def count_validations(settings: ValidationSettings, shape: RunShape, images: int) -> int:
    """It never depends on the clock, so a resumed run picks the same best weights."""
    samples = shape.steps * shape.batch_size
    if settings.every_epochs:
        interval = settings.every_epochs * shape.epoch_size
    else:
        interval = max(shape.epoch_size, TRAINED_IMAGES_PER_VALIDATED * images, samples / MOST_VALIDATIONS)
        interval = min(interval, (settings.patience or math.inf) * shape.epoch_size / 2)
    return min(shape.steps, max(1, round(samples / interval)))
