"""The line between the workers and the driver. Unlike `ray.train.report`, it never makes a worker wait."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


class _Box:
    """Everything travels pickled, so that this process imports nothing and starts at once."""

    def __init__(self) -> None:
        self.events: list[bytes] = []
        self.stopping = False
        self.owned = b""

    def own(self, owned: bytes) -> None:
        self.owned = owned

    def what_is_owned(self) -> bytes:
        return self.owned

    def post(self, event: bytes) -> bool:
        self.events.append(event)
        return self.stopping

    def collect(self, stop: bool) -> list[bytes]:
        self.stopping |= stop
        events, self.events = self.events, []
        return events


class Mailbox:
    """Made by the driver, on its own node, so that it outlives any worker."""

    def __init__(self) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._box: Any = ray.remote(_Box).options(num_cpus=0, scheduling_strategy=here).remote()
        self._answer: Any = None
        self.asked_to_stop = False

    def post(self, event: object, *, wait: bool = False) -> None:
        """Send an event, and learn from the answer to an earlier one whether the driver wants a stop."""
        answer = self._box.post.remote(ray.cloudpickle.dumps(event))
        self._answer = answer if wait or self._answer is None else self._answer
        if ray.wait([self._answer], timeout=None if wait else 0)[0]:
            self.asked_to_stop, self._answer = ray.get(self._answer), answer

    def collect(self, *, stop: bool) -> list[Any]:
        return [ray.cloudpickle.loads(event) for event in ray.get(self._box.collect.remote(stop))]

    def owns(self, controller: Any, placement_group: Any = None) -> None:
        ray.get(self._box.own.remote(ray.cloudpickle.dumps((controller, placement_group))))

    def close(self) -> None:
        """End Ray Train's controller, and with it any workers that are left, and free their resources."""
        if owned := ray.get(self._box.what_is_owned.remote()):
            controller, placement_group = ray.cloudpickle.loads(owned)
            ray.kill(controller)
            if placement_group is not None:
                ray.util.remove_placement_group(placement_group)
        ray.kill(self._box)
