"""How many GPUs a cluster can ever supply. An autoscaled one has none until a job asks."""

import os
from pathlib import Path
from typing import Any

import ray
import yaml

LIMIT_VARIABLE = "RAYOLO_MAX_GPUS"


def autoscaler_settings() -> dict[str, Any]:
    """What `ray up` left on the head node; empty for a cluster started any other way."""
    file = Path.home() / "ray_bootstrap_config.yaml"
    return (yaml.safe_load(file.read_text()) or {}) if file.exists() else {}


def may_grow() -> bool:
    """Whether nodes may appear later. KubeRay's limits are not ours to read, so any pod's cluster may grow."""
    return bool(autoscaler_settings().get("available_node_types")) or "KUBERNETES_SERVICE_HOST" in os.environ


def most_gpus() -> int | None:
    """None if nothing says. Call it on the head node, connected to Ray."""
    if limit := os.environ.get(LIMIT_VARIABLE):
        return int(limit)
    if (settings := autoscaler_settings()).get("available_node_types"):
        return most_gpus_launched(settings)
    return None if may_grow() else int(ray.cluster_resources().get("GPU", 0))


def most_gpus_launched(settings: dict[str, Any]) -> int:
    """The head's GPUs, and those of the richest workers that the limits by type and for the cluster allow."""

    def gpus(node_type: dict[str, Any]) -> int:
        return int(node_type.get("resources", {}).get("GPU", 0))

    types = settings["available_node_types"]
    total, room = gpus(types[settings["head_node_type"]]), settings["max_workers"]
    for node_type in sorted(types.values(), key=gpus, reverse=True):
        count = min(node_type["max_workers"], room)
        total, room = total + count * gpus(node_type), room - count
    return total
