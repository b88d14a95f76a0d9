"""All that leans on private or undocumented names of Ray and MLflow, with the reason for each.

test_ray_internals.py checks each against the installed library. Savings are in a run on two cores. Each function does
its own imports, since no process needs them all.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from rayolo.runtime.overrides import attributes, environment, no_stderr

if TYPE_CHECKING:
    import psutil
    from mlflow.store.artifact.artifact_repo import ArtifactRepository as ArtifactRepository
    from ray.data import DataContext
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
    from requests import Response

SECONDS_BETWEEN_SCHEDULING = 0.1


@contextmanager
def private_node() -> Iterator[None]:
    """Within the block, `ray.init` starts a Ray that listens on loopback only and asks nothing of the network."""
    from ray._private import node, ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    # Even with no dashboard, the API server would ask the cloud metadata addresses where it is. The autoscaler and
    # the log monitor have no work here, and cost 2 s. `ray.init` has no switch for any of them.
    unneeded = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), lambda *_, **__: None)
    # A process remembers its first token, which would be wrong for this Ray, as this one's would be for the next.
    forget_token = AuthenticationTokenLoader.instance().reset_cache
    with (
        attributes(node.Node, **unneeded),
        # Otherwise Ray swaps 127.0.0.1 for the LAN address. This process read the variable when it imported Ray.
        environment({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}),
        attributes(ray_constants, ENABLE_RAY_CLUSTER=False),
    ):
        forget_token()
        try:
            yield
        finally:
            forget_token()


def notices_logged() -> AbstractContextManager[None]:
    """Ray prints notices, such as a worker's death, on stdout whatever `log_to_driver` says. That would spoil JSON.

    Its C++ half copies what it takes for errors to stderr, such as one about every pool of actors in Ray Data. The
    level is set only while this process connects, since the processes that Ray starts must keep their logs, and
    stderr is shut for that moment, since Ray announces the level there.
    """
    from ray._private import worker

    def log(data: dict[str, Any], ignore_prefix: bool) -> None:
        logging.getLogger("ray").error("\n".join(data["lines"]))

    quietly = environment({"RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")})
    return attributes(worker, print_to_stdstream=log, connect=quietly(no_stderr()(worker.connect)))


def start_loopback_node(address: str, name: str, cpus: int, folder: str) -> None:
    """Join the cluster at `address` as a worker node that listens on loopback only, and ends with this process.

    `ray start --address` cannot make one. It swaps 127.0.0.1 for the LAN address, and with the variable that stops the
    swap it takes the machine for a Mac and joins no cluster. So this starts the node as `ray.cluster_utils` does.
    """
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    settings = RayParams(
        gcs_address=address,
        node_ip_address="127.0.0.1",
        node_name=name,
        temp_dir=folder,  # In a shared one, each node would replace the code that the others are running.
        num_cpus=cpus,
        object_store_memory=2**30,
        # Nodes that share a machine cannot share Ray's fixed ports; 0 asks the system for one.
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    Node(settings, head=False)


def is_trainer(process: "psutil.Process") -> bool:
    """Whether it is a worker of Ray Train. Only its title tells a process of another job."""
    return "RayTrainWorker" in "".join(process.cmdline())


def here_while_there_is_room() -> "NodeAffinitySchedulingStrategy":
    """In the public forms a task waits for this node's CPUs, however many stand idle on the nodes kept for Mosaic."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    return NodeAffinitySchedulingStrategy(here, soft=True, _spill_on_unavailable=True)


def pace(context: "DataContext", blocks_a_task: int) -> None:
    """Ray Data's scheduler spins when its buffers are full. Inside a trainer that takes the GIL from the step.

    So it is made to pause, which saves a quarter of the step. A task may then hold all its blocks; with Ray's limit of
    two it would wait out the pauses, and the stream would run at a third of its speed.
    """
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    class Paced(ExecutionCallback):
        last = 0.0

        def on_execution_step(self, executor: object) -> None:
            time.sleep(max(0.0, self.last + SECONDS_BETWEEN_SCHEDULING - time.monotonic()))
            self.last = time.monotonic()

    context.custom_execution_callback_classes = [Paced]
    context._max_num_blocks_in_streaming_gen_buffer = blocks_a_task + 1


def controller_watch(owns: Callable[..., None], restarts: Callable[[str], None]) -> Any:
    """A callback that runs in Ray Train's controller, to which the driver has no other line.

    `owns` is given the controller, and then its placement group too, since nothing public ends a run from the driver.
    `restarts` is given the cause of each restart. The public callback hears of errors, but not of what Ray decides.
    """
    import ray
    from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
    from ray.train.v2._internal.execution.callback import ControllerCallback, WorkerGroupCallback

    def is_loss(error: Exception) -> bool:
        """When one worker dies, the others fail in the middle of an exchange with it. That is no news."""
        return isinstance(error, WorkerHealthCheckFailedError) or "Connection closed by peer" in str(error)

    class Watch(ControllerCallback, WorkerGroupCallback):
        cause: str | None = None

        def after_controller_start(self, train_run_context: Any) -> None:
            owns(ray.get_runtime_context().current_actor)

        def after_worker_group_start(self, worker_group: Any) -> None:
            group = worker_group.get_worker_group_state().placement_group_handle.placement_group
            owns(ray.get_runtime_context().current_actor, group)

        def after_worker_group_poll_status(self, worker_group_status: Any) -> None:
            """While a preemption is waited out, Ray reports the same errors at every poll."""
            if errors := list(worker_group_status.errors.values()):
                self.cause = "its process or its node was lost" if any(map(is_loss, errors)) else str(errors[0]).strip()

        def before_controller_execute_failure_decision(self, failure_decision: Any) -> None:
            if self.cause is not None:  # With none, the workers are only waiting for resources.
                restarts(self.cause)
            self.cause = None

    return Watch()


@contextmanager
def lean_trainer(run: str, work: Callable[..., None], **settings: Any) -> Iterator[Any]:
    """Ray Train's trainer, for workers that have their own process group, stream and checkpoints.

    `TorchTrainer` is the public one, and would import torch in the driver and in the controller. This also starts no
    process to manage datasets or to free the placement group, which saves 1 to 2 s; the caller must free it.

    Ray holds a dead controller's GPUs from every range of workers for three minutes. So its request to the autoscaler
    is cancelled at the end, and is named after the `run`, so that a resumed run replaces its own.
    """
    import ray
    from ray.data._internal.cluster_autoscaler import default_autoscaling_coordinator as autoscaling
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2._internal.execution.callback import WorkerGroupCallback
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class NoShards(WorkerGroupCallback):
        def before_init_train_context(self, workers: list[Any]) -> dict[str, list[None]]:
            return {"dataset_shard_provider": [None] * len(workers)}

    class Trainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            usual, unneeded = super()._create_default_callbacks(), DatasetsCallback | PlacementGroupCleanerCallback
            return [NoShards(), *(each for each in usual if not isinstance(each, unneeded))]

    trainer = Trainer(work, **settings)
    name = f"{run}-{trainer.scaling_config.placement_strategy}"
    object.__setattr__(trainer.train_run_context, "run_id", name)
    coordinator = autoscaling.get_or_create_autoscaling_coordinator()
    try:
        yield trainer
    finally:
        ray.wait([coordinator.cancel_request.remote(f"train-{name}")], timeout=5)


def artifacts_at(uri: str) -> "ArtifactRepository":
    """MLflow's public way to upload remembers a run's place by its id, which a copy of the home has too."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(uri)


def request_as_mlflow(uri: str, method: str, path: str, seconds: float, **options: Any) -> "Response":
    """One request with MLflow's credentials. Its public client takes no time limit, retries, and hides the answer."""
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    response: Response = http_request(
        get_default_host_creds(uri), path, method, max_retries=0, timeout=seconds, raise_on_status=False, **options
    )
    return response
