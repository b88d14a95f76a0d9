"""The driver's side of Ray Train: start the workers, follow them, and decide when to give up."""

import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend, BackendConfig

from rayolo.config.job import Job
from rayolo.runs.folder import RunFolder
from rayolo.runtime.allocator import ALLOCATOR
from rayolo.runtime.background import in_background
from rayolo.runtime.cluster import log_folder
from rayolo.runtime.lease import TakenOver
from rayolo.runtime.progress import say
from rayolo.runtime.ray_internals import controller_watch, lean_trainer
from rayolo.train.follow import Log, follow
from rayolo.train.mailbox import Mailbox
from rayolo.train.state import Ended, Event, Restarting, Setup, Stopped
from rayolo.train.worker import work
from yolo_core.errors import RunError

POLL_SECONDS = 0.25
SECONDS_BEFORE_EXPLAINING_A_WAIT = 30


class _SharedGpus(BackendConfig):
    """The workers form their own process group; NCCL still needs each to see its node's other GPUs."""

    class _Backend(Backend):
        share_cuda_visible_devices = True

    @property
    def backend_cls(self) -> type[Backend]:
        return self._Backend


def scaling(job: Job) -> ScalingConfig:
    gpus = int(ray.cluster_resources().get("GPU", 0))
    on_gpu = gpus > 0 if job.resources.gpu is None else job.resources.gpu
    every = min(max(1, gpus), job.batch_size or gpus or 1) if on_gpu else 1
    fewest, most = job.worker_range or (1, every)
    workers: Any = most if fewest == most else (fewest, most)  # Ray's annotations are those of Train V1.
    if on_gpu:
        return ScalingConfig(num_workers=workers, use_gpu=True)
    # A token of a CPU places a trainer, and leaves the rest for Mosaic tasks, which would otherwise never start.
    return ScalingConfig(num_workers=workers, resources_per_worker={"CPU": 0.01}, placement_strategy="SPREAD")


def fit(setup: Setup, log: Log, lease_lost: threading.Event) -> Ended:
    """Train to the end, from the newest checkpoint, through lost workers and nodes."""
    mailbox, resources = Mailbox(), scaling(setup.job)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        _stop_requests() as stop,
        lean_trainer(
            f"{setup.job.name}-{setup.folder.location.name}",
            work,
            train_loop_config={"setup": ray.put(setup), "mailbox": mailbox},
            backend_config=_SharedGpus(),
            scaling_config=resources,
            run_config=RunConfig(  # type: ignore[call-arg]
                storage_path=scratch,  # Only Ray's own records: checkpoints go to the run's folder.
                failure_config=FailureConfig(max_failures=-1),
                worker_runtime_env={"env_vars": ALLOCATOR},
                callbacks=[controller_watch(mailbox.owns, lambda cause: mailbox.post(Restarting(cause)))],
            ),
        ) as trainer,
        closing(mailbox),
    ):
        running = in_background(trainer.fit)  # Off the main thread, Ray Train leaves Ctrl-C alone.
        events = _events(mailbox, running, stop, lease_lost, setup.folder, resources)
        ended = follow(events, setup.job.checkpoint.max_restarts, log)
    if ended.detections is None:
        raise Stopped(f"Stopped at step {ended.progress.step} of {ended.progress.steps}. The same command resumes.")
    return ended


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM asks for a checkpoint and a stop; a second Ctrl-C does not wait."""
    stop = threading.Event()

    def request(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _events(
    mailbox: Mailbox,
    running: Future[object],
    stop: threading.Event,
    lease_lost: threading.Event,
    folder: RunFolder,
    resources: ScalingConfig,
) -> Iterator[Event]:
    last_heard, started, stopping = time.monotonic(), False, False
    while True:
        over = running.done()
        if lease_lost.is_set():
            raise TakenOver(folder.location)
        if stop.is_set() and not started:
            raise Stopped("Stopped before training began.")
        if stop.is_set() and not stopping:
            stopping = True
            say("Saving a checkpoint, then stopping. Ctrl-C again stops at once.")
        for event in mailbox.collect(stop=stopping):
            last_heard, started = time.monotonic(), True
            yield event
        if over:
            raise RunError(f"Ray Train ended the run: {running.exception()}\nIts logs are in {log_folder()}.")
        if time.monotonic() - last_heard > SECONDS_BEFORE_EXPLAINING_A_WAIT:
            last_heard = time.monotonic()
            with suppress(ray.exceptions.RayError, OSError):  # A head that is too busy to answer ends no run.
                _explain_wait(resources)
        time.sleep(POLL_SECONDS)


def _explain_wait(resources: Any) -> None:
    kind = "GPU" if resources.use_gpu else "CPU"
    total, free = ray.cluster_resources(), ray.available_resources()
    say(
        f"Waiting for {resources.min_workers} {kind} worker(s) and their Mosaic tasks, or for a slow step. The cluster "
        f"has {free.get('GPU', 0):g} of {total.get('GPU', 0):g} GPUs and {free.get('CPU', 0):.3g} of "
        f"{total.get('CPU', 0):g} CPUs free."
    )
