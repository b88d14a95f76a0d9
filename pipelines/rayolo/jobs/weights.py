"""A job as the cluster must see it: with absolute sources, and with the weights that only this machine has."""

import hashlib
from pathlib import Path
from typing import Any

import yaml

from rayolo.config.job import Job
from rayolo.jobs.bundle import JOB_FILE, MAX_WEIGHTS_BYTES, WEIGHTS_FOLDER
from rayolo.registry.references import WEIGHTS_SUFFIXES, ResolvedModel, resolve_model
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import locate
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


def portable_settings(job: Job) -> dict[str, Any]:
    return job.model_dump(mode="json", exclude_unset=True) | {"source": [str(locate(each)) for each in job.source]}


def job_files(job: Job, weights: ResolvedModel | None, root: Location | None) -> dict[str, bytes]:
    """The job as a file that means the same in any folder, and its local weights. Large ones go by way of `root`."""
    files = {}
    if weights and len(weights.data) <= MAX_WEIGHTS_BYTES:
        path = f"{WEIGHTS_FOLDER}/{Path(weights.name).name}"
        job, files = job.model_copy(update={"weights": f"./{path}"}), {path: weights.data}
    elif weights:
        if root is None:
            raise InputError(
                f"{weights.name} is above {MAX_WEIGHTS_BYTES >> 20} MiB, too large to travel with a job. "
                "Set RAYOLO_HOME to the cluster's, and it goes there instead."
            )
        job = with_stored_weights(job, weights, root)
    return {**files, JOB_FILE: yaml.safe_dump(portable_settings(job), sort_keys=False).encode()}
