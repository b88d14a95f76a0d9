"""A run's best weights become a version of a registered model."""

import hashlib
import tempfile
from pathlib import Path

from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from rayolo.datasets.gc import keep_for_model
from rayolo.registry.lock import model_lock
from rayolo.registry.packaging import save_model
from rayolo.registry.references import all_versions, find_run, run_weights
from rayolo.registry.tags import Tag
from rayolo.registry.tracking.store import client


def register_run(name: str, run_id: str) -> int:
    """The number of the version that holds the run's best weights so far, made if there is none."""
    run = find_run(run_id)
    weights = run_weights(run)
    checksum = hashlib.sha256(weights).hexdigest()
    with model_lock(name) as lock:
        versions = all_versions(name)
        for version in versions:
            if version.run_id == run_id and version.tags.get(Tag.CHECKSUM) == checksum:
                return version.number
        if not versions:
            _create_name(name)
        # Copied, so that a version says where it came from even when its run is deleted.
        tags = {key: value for key, value in run.data.tags.items() if key.startswith(Tag.PREFIX)}
        tags |= {f"{Tag.PREFIX}{key}": str(value) for key, value in run.data.metrics.items() if key in ("ap", "ap50")}
        tags[Tag.CHECKSUM] = checksum
        keep_for_model(name, tags.get(Tag.SNAPSHOT, ""))
        model_id = _log_model(run, weights)
        lock.confirm()
        return int(client().create_model_version(name, f"models:/{model_id}", run_id, tags, model_id=model_id).version)


def _create_name(name: str) -> None:
    try:
        client().create_registered_model(name, description="An object detector trained by rayolo.")
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def _log_model(run: Run, weights: bytes) -> str:
    tracking = client()
    model_id: str = tracking.create_logged_model(run.info.experiment_id, "detector", run.info.run_id).model_id
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        save_model(weights, folder, run.info.run_id, model_id)
        tracking.log_model_artifacts(model_id, str(folder))
    tracking.finalize_logged_model(model_id, "READY")
    return model_id
