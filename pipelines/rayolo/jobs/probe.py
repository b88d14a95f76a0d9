"""A short job that reports what a cluster's nodes have, so that `submit` can refuse a job that would fail late.

It must start where rayolo's libraries are missing, so it needs only what comes with Ray. It reports no secret.
"""

import json
import logging
import os
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path

from rayolo.jobs.states import result_line
from rayolo.runtime.defaults import set_defaults
from yolo_core.errors import InputError, RunError

QUESTION_FILE = "question.json"
NODE_SECONDS = 60


@dataclass(frozen=True)
class Question:
    packages: list[str]
    paths: list[str]
    variables: list[str]
    host: str
    """The machine that submits."""
    tracking_uris: list[str]
    """What it would give the job if the cluster is that machine alone, and if not. Empty for the cluster's own."""


@dataclass(frozen=True)
class Node:
    host: str
    packages: dict[str, str]
    """The versions of those that are installed."""
    paths: list[str]
    """Those that exist."""


@dataclass(frozen=True)
class Facts:
    nodes: list[Node]
    """The head, then the workers that are up."""
    most_gpus: int | None
    may_grow: bool
    variables: list[str]
    """Those that are set on the head."""
    home_is_bucket: bool
    tracking_is_server: bool
    tracking_refuses: str = ""
    """Why the store that the job would use turns the head away."""
    tracking_is_away: str = ""

    @property
    def one_host(self) -> bool:
        return len({node.host for node in self.nodes}) == 1 and not self.may_grow

    def all_on(self, host: str) -> bool:
        return self.one_host and self.nodes[0].host == host


def is_server(tracking_uri: str) -> bool:
    """Whether an MLflow store is reached over the network, and so can serve several machines."""
    return tracking_uri.startswith("databricks") or (
        "://" in tracking_uri and not tracking_uri.startswith(("sqlite", "file"))
    )


def describe_node(question: Question) -> Node:
    versions = {}
    for package in question.packages:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    paths = [path for path in question.paths if os.path.exists(path)]
    return Node(socket.gethostname(), versions, paths)


def gather(question: Question) -> Facts:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from rayolo.jobs.capacity import may_grow, most_gpus

    ray.init(logging_level=logging.ERROR, log_to_driver=False)
    here = ray.get_runtime_context().get_node_id()
    ask = ray.remote(describe_node)
    asked = [
        ask.options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, False)).remote(question)
        for node_id in (node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != here)
    ]
    nodes = [describe_node(question)]
    for answer in ray.wait(asked, num_returns=len(asked), timeout=NODE_SECONDS)[0]:
        try:
            nodes.append(ray.get(answer))
        except ray.exceptions.RayError as error:
            print(f"A node did not answer, as when a spot instance is taken away: {error}")
    facts = Facts(
        nodes,
        most_gpus(),
        may_grow(),
        [name for name in question.variables if os.environ.get(name)],
        "://" in os.environ.get("RAYOLO_HOME", ""),
        is_server(os.environ.get("MLFLOW_TRACKING_URI", "")),
    )
    alone, otherwise = question.tracking_uris
    return with_tracking(facts, alone if facts.all_on(question.host) else otherwise)


def with_tracking(facts: Facts, given_uri: str) -> Facts:
    """Ask MLflow from here, since the job will have this node's credentials and this node's name for the server."""
    if given_uri:
        os.environ["MLFLOW_TRACKING_URI"] = given_uri
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        return facts
    try:
        from rayolo.registry.tracking.store import ask_store

        ask_store()
    except ImportError:
        pass  # The node's list of packages says which is missing.
    except InputError as error:
        return replace(facts, tracking_refuses=str(error))
    except RunError as error:
        return replace(facts, tracking_is_away=str(error))
    return facts


if __name__ == "__main__":
    set_defaults()
    print(result_line(asdict(gather(Question(**json.loads(Path(QUESTION_FILE).read_text()))))))
