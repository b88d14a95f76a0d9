"""Starting weights that only this machine has."""

import hashlib
from pathlib import Path

from rayolo.config.job import Job
from rayolo.jobs.bundle import MAX_WEIGHTS_BYTES, WEIGHTS_FOLDER
from rayolo.registry.references import WEIGHTS_SUFFIXES, ResolvedModel, resolve_model
from rayolo.runtime.storage.location import Location
from yolo_core.errors import InputError


def local_weights(job: Job) -> ResolvedModel | None:
    """The job's weights if they are a file or pulled folder here. The cluster looks up every other kind itself."""
    if not job.weights or "://" in job.weights or job.weights.startswith("models:/"):
        return None
    is_path = job.weights.startswith(("/", ".", "~")) or job.weights.lower().endswith(WEIGHTS_SUFFIXES)
    return resolve_model(job.weights) if is_path or Path(job.weights).exists() else None


def with_stored_weights(job: Job, weights: ResolvedModel, root: Location) -> Job:
    """The job, with its weights copied to storage."""
    file = root / "weights" / hashlib.sha256(weights.data).hexdigest()[:32] / Path(weights.name).name
    if not file.exists():
        file.write(weights.data)
    return job.model_copy(update={"weights": str(file)})


def ship_weights(job: Job, weights: ResolvedModel, root: Location | None) -> tuple[Job, dict[str, bytes]]:
    """The job as the cluster must see it, and the files for its bundle. Large weights go by way of `root`."""
    if len(weights.data) <= MAX_WEIGHTS_BYTES:
        path = f"{WEIGHTS_FOLDER}/{Path(weights.name).name}"
        return job.model_copy(update={"weights": f"./{path}"}), {path: weights.data}
    if root is None:
        raise InputError(
            f"{weights.name} is above {MAX_WEIGHTS_BYTES >> 20} MiB, too large to travel with a job. "
            "Set RAYOLO_HOME to the cluster's, and it goes there instead."
        )
    return with_stored_weights(job, weights, root), {}
