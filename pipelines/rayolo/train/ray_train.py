"""Ray Train, fitted to workers that have their own process group, stream and checkpoints.

All that leans on its internals is here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.data._internal.cluster_autoscaler.default_autoscaling_coordinator import get_or_create_autoscaling_coordinator
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
from ray.train.v2._internal.execution.callback import ControllerCallback, WorkerGroupCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from rayolo.train.mailbox import Mailbox
from rayolo.train.state import Restarting


class SharedGpus(BackendConfig):
    """The workers form their own process group; NCCL still needs each to see its node's other GPUs."""

    class _Backend(Backend):
        share_cuda_visible_devices = True

    @property
    def backend_cls(self) -> type[Backend]:
        return self._Backend


class _NoShards(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[None]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class StreamingTrainer(DataParallelTrainer):
    """Two processes fewer: each worker makes its own Dataset, and the mailbox frees the placement group."""

    def _create_default_callbacks(self) -> list[Any]:
        unneeded = DatasetsCallback | PlacementGroupCleanerCallback
        return [_NoShards(), *(each for each in super()._create_default_callbacks() if not isinstance(each, unneeded))]

    @contextmanager
    def claiming_resources(self, run: str) -> Iterator[None]:
        """Ray keeps a dead controller's GPUs from every range of workers for three minutes.

        So the claim is withdrawn at the end; and it is named after the run, so that a resumed run takes over its own.
        """
        name = f"{run}-{self.scaling_config.placement_strategy}"
        object.__setattr__(self.train_run_context, "run_id", name)
        coordinator = get_or_create_autoscaling_coordinator()
        try:
            yield
        finally:
            ray.wait([coordinator.cancel_request.remote(f"train-{name}")], timeout=5)


class Reporter(ControllerCallback, WorkerGroupCallback):
    """Runs in Ray's controller, to which the driver has no other line."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._errors: list[Exception] = []

    def after_controller_start(self, train_run_context: Any) -> None:
        self._mailbox.owns(ray.get_runtime_context().current_actor)

    def after_worker_group_start(self, worker_group: Any) -> None:
        group = worker_group.get_worker_group_state().placement_group_handle.placement_group
        self._mailbox.owns(ray.get_runtime_context().current_actor, group)

    def after_worker_group_poll_status(self, worker_group_status: Any) -> None:
        """While a preemption is waited out, Ray reports the same errors at every poll."""
        self._errors = list(worker_group_status.errors.values()) or self._errors

    def before_controller_execute_failure_decision(self, failure_decision: Any) -> None:
        if self._errors:  # With none, the workers are only waiting for resources.
            self._mailbox.post(Restarting(_cause(self._errors)))
        self._errors = []


def _cause(errors: list[Exception]) -> str:
    """When one worker dies, the others fail in the middle of an exchange with it. That is no news."""
    lost = any(isinstance(e, WorkerHealthCheckFailedError) or "Connection closed by peer" in str(e) for e in errors)
    return "its process or its node was lost" if lost else str(errors[0]).strip()
