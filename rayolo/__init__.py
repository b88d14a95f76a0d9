"""rayolo's Python API: the functions behind the commands. Each is imported when it is first used."""

from importlib import import_module
from typing import Any

# Each registered model has a copy of it, which MLflow would otherwise put in its place for the whole process.
import yolo_core  # noqa: F401

_NAMES = {
    "pipelines.config.job": ["Job"],
    "pipelines.config.loading": ["load_job"],
    "pipelines.config.data": ["DataSettings"],
    "pipelines.demo": ["demo"],
    "pipelines.ingest.api": ["ingest"],
    "pipelines.ingest.snapshot": ["open_snapshot"],
    "pipelines.ingest.diff": ["diff_snapshots"],
    "pipelines.ingest.housekeeping": ["list_snapshots", "collect_garbage"],
    "pipelines.training": ["train"],
    "pipelines.evaluate.api": ["evaluate"],
    "pipelines.register.api": ["list_models", "model_history", "describe_version", "register", "promote", "rollback"],
    "pipelines.predict.api": ["predict"],
    "pipelines.pull.api": ["pull"],
    "pipelines.retrain.api": ["retrain"],
    "pipelines.jobs.api": ["submit", "list_jobs", "job_status", "job_logs", "follow_job", "stop_job"],
    "pipelines.schedule.api": ["add_schedule", "list_schedules", "remove_schedule"],
    "yolo_core.detector": ["Detector"],
    "yolo_core.errors": ["InputError", "RunError"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'rayolo' has no attribute {name!r}")
    found = getattr(import_module(_MODULE_OF[name]), name)
    if isinstance(found, type):
        return found
    from pipelines.tracking import redacted_errors

    return redacted_errors()(found)  # MLflow's errors quote its URI, password and all.


def __dir__() -> list[str]:
    return __all__
