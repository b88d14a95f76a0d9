"""From a setup to what a rank trains with: the network, the batch size, the step and the stream."""

import math
from collections.abc import Iterator

import torch

from rayolo.stream.dataset import stream_batches
from rayolo.stream.mosaic_worker import Feed
from rayolo.stream.plan import Plan
from rayolo.train.checkpoints import Checkpoint
from rayolo.train.ranks import Ranks
from rayolo.train.state import Progress, Setup
from yolo_core.errors import InputError
from yolo_core.models.network import Network
from yolo_core.recipe import RunShape
from yolo_core.training.cuda import largest_batch, on_device
from yolo_core.training.step import TrainingStep
from yolo_core.training.transfer import DeviceBatch
from yolo_core.weights.files import load_network

SMALL_BATCH = 16
LARGEST_BATCH_PER_GPU = 64
ENOUGH_STEPS = 2000
STEPS_THAT_REPAY_COMPILING = 5000
THREADS_PER_MOSAIC_WORKER = 6


def starting_network(setup: Setup, saved: Checkpoint | None) -> Network:
    if saved:
        return load_network(saved.network, "the checkpoint")
    if setup.first_weights:
        return load_network(setup.first_weights, "the first weights")
    torch.manual_seed(setup.job.seed)
    return Network(setup.config)


def fresh_progress(setup: Setup, network: Network, ranks: Ranks) -> Progress:
    """An automatic batch size is chosen once, and then belongs to the run whatever it resumes on."""
    job, batch_size = setup.job, setup.job.batch_size
    samples = job.epochs * setup.order.size
    if batch_size is None:
        batch_size = SMALL_BATCH
        if ranks.device.type == "cuda":
            fits = min(ranks.gather(largest_batch(network, ranks.device)), default=1)
            wanted = max(SMALL_BATCH, samples // ENOUGH_STEPS) // ranks.count
            per_gpu = ranks.broadcast(max(1, min(fits, wanted, LARGEST_BATCH_PER_GPU)))
            batch_size = ranks.count * 2 ** int(math.log2(per_gpu))
        batch_size = max(batch_size, ranks.count, *(job.worker_range or ()))
    return Progress(batch_size, steps=math.ceil(samples / batch_size))


def build_step(
    setup: Setup, network: Network, progress: Progress, ranks: Ranks, saved: Checkpoint | None
) -> TrainingStep:
    job, on_gpu = setup.job, ranks.device.type == "cuda"
    if progress.batch_size < ranks.count:
        raise InputError(
            f"This run's batch of {progress.batch_size} cannot be shared by {ranks.count} workers. Use fewer."
        )
    if progress.batch_size // ranks.count * (job.image_size // max(network.config.strides)) ** 2 == 1:
        raise InputError("Batch norm cannot work on one value. Use a larger image size or batch size.")
    worth_compiling = on_gpu and progress.steps - progress.step >= STEPS_THAT_REPAY_COMPILING
    compiled = worth_compiling if job.resources.compile is None else job.resources.compile
    shape = RunShape(
        progress.steps,
        progress.batch_size,
        setup.order.size,
        fine_tuning=setup.first_weights is not None,
        start_ap=progress.start_ap,
        boxes_per_known_class=setup.start.boxes_per_known_class if setup.start else None,
    )
    step = TrainingStep(network, job.loss, job.optimiser, shape, ranks.device, compiled=compiled)
    if saved:
        restore(step, saved)
    return step


def restore(step: TrainingStep, saved: Checkpoint) -> None:
    network, average = (load_network(weights, "the checkpoint") for weights in (saved.network, saved.average))
    step.restore(network, average, {name: torch.tensor(array) for name, array in saved.optimiser.items()})


def batches_from(setup: Setup, progress: Progress, ranks: Ranks) -> Iterator[DeviceBatch]:
    if progress.finished:
        return iter(())
    job, on_gpu = setup.job, ranks.device.type == "cuda"
    augment = setup.augment
    plain_from = round(progress.steps * (1 - (augment.plain_ending or 0)))
    plan = Plan(setup.order, progress.steps, progress.batch_size, ranks.count, plain_from)
    feed = Feed(setup.train, plan, ranks.rank, job.image_size, augment, on_gpu, job.resources.keep_decoded)
    # Beside a GPU two cores are left for the trainer. Beside CPU trainers, which take every core and reserve next
    # to none, a task is idle most of the time; asking for half a CPU lets it run on any node, however small.
    spare = ranks.cpus - 2 if on_gpu else ranks.cpus // THREADS_PER_MOSAIC_WORKER
    tasks = job.resources.mosaic_workers or max(1, spare)
    return on_device(stream_batches(feed, progress.step, tasks, 1 if on_gpu else 0.5), ranks.device)
