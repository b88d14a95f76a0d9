"""From a run's spec to what a rank trains with: the network, the step and the stream."""

from collections.abc import Iterator

import torch

from rayolo.config.job import ResourceSettings
from rayolo.datasets.remapped import has_stale_copies
from rayolo.runs.spec import RunSpec
from rayolo.runtime.outages import patiently
from rayolo.stream.dataset import stream_batches
from rayolo.stream.mosaic_worker import Feed
from rayolo.stream.plan import Plan
from rayolo.train.checkpoints import Checkpoint
from rayolo.train.ranks import Ranks
from rayolo.train.state import Progress, Setup
from yolo_core.errors import InputError
from yolo_core.models.network import Network
from yolo_core.pixel_rules import FIRST_PIXEL_RULE
from yolo_core.training.cuda import on_device
from yolo_core.training.device_batch import DeviceBatch
from yolo_core.training.step import TrainingStep
from yolo_core.weights.files import load_network

STEPS_THAT_REPAY_COMPILING = 5000
THREADS_PER_MOSAIC_WORKER = 6


def starting_network(setup: Setup, saved: Checkpoint | None) -> Network:
    if saved:
        return load_network(saved.network, "the checkpoint")
    if setup.first_weights:
        return load_network(setup.first_weights, "the first weights")
    torch.manual_seed(setup.order.seed)
    return Network(setup.config)


def build_step(
    spec: RunSpec, resources: ResourceSettings, network: Network, first_step: int, ranks: Ranks
) -> TrainingStep:
    if spec.batch_size < ranks.count:
        raise InputError(f"This run's batch of {spec.batch_size} cannot be shared by {ranks.count} workers. Use fewer.")
    if spec.batch_size // ranks.count * (spec.model.image_size // max(spec.model.strides)) ** 2 == 1:
        raise InputError("Batch norm cannot work on one value. Use a larger image size or batch size.")
    worth_compiling = ranks.device.type == "cuda" and spec.steps - first_step >= STEPS_THAT_REPAY_COMPILING
    compiled = worth_compiling if resources.compile is None else resources.compile
    return TrainingStep(
        network, spec.loss, spec.optimiser, spec.steps, spec.batch_size, ranks.device, compiled=compiled
    )


def restore(step: TrainingStep, saved: Checkpoint) -> None:
    network, ema = (load_network(weights, "the checkpoint") for weights in (saved.network, saved.ema))
    step.restore(network, ema, {name: torch.tensor(array) for name, array in saved.optimiser.items()})


def batches_from(setup: Setup, spec: RunSpec, progress: Progress, ranks: Ranks) -> Iterator[DeviceBatch]:
    if progress.finished:
        return iter(())
    resources, augment, on_gpu = setup.job.resources, spec.augment.at_strength(), ranks.device.type == "cuda"
    plain_from = round(spec.steps * (1 - (augment.plain_ending or 0)))
    plan = Plan(setup.order, spec.steps, spec.batch_size, ranks.count, plain_from)
    size, rule = spec.model.image_size, spec.model.pixel_rule
    use_copies = rule == FIRST_PIXEL_RULE or not patiently(lambda: has_stale_copies(setup.train))
    feed = Feed(setup.train, plan, ranks.rank, size, augment, on_gpu, resources.keep_decoded, rule, use_copies)
    # Beside a GPU two cores are left for the trainer. Beside CPU trainers, which take every core and reserve next
    # to none, a task is idle most of the time; asking for half a CPU lets it run on any node, however small.
    spare = ranks.cpus - 2 if on_gpu else ranks.cpus // THREADS_PER_MOSAIC_WORKER
    tasks = resources.mosaic_workers or max(1, spare)
    return on_device(stream_batches(feed, progress.step, tasks, 1 if on_gpu else 0.5), ranks.device)
