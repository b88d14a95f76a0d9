"""rayolo's Python API: the functions behind the commands. Each is imported when it is first used."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# Each registered model has a copy of it, which MLflow would otherwise put in its place for the whole process.
import yolo_core  # noqa: F401

__version__ = "0.1.0"

_NAMES = {
    "rayolo.config.job": ["Job"],
    "rayolo.config.loading": ["load_job"],
    "rayolo.config.data": ["DataSettings"],
    "rayolo.demo": ["demo"],
    "rayolo.ingest.api": ["ingest"],
    "rayolo.datasets.snapshot": ["open_snapshot"],
    "rayolo.datasets.diff": ["diff_snapshots"],
    "rayolo.datasets.gc": ["list_snapshots", "collect_garbage"],
    "rayolo.train.api": ["train"],
    "rayolo.evaluate.api": ["evaluate"],
    "rayolo.registry.api": ["list_models", "model_history", "describe_version", "register", "promote", "rollback"],
    "rayolo.predict.api": ["predict"],
    "rayolo.export.api": ["pull"],
    "rayolo.retrain.api": ["retrain"],
    "rayolo.jobs.api": ["submit", "list_jobs", "job_status", "job_logs", "follow_job", "stop_job"],
    "rayolo.schedule.api": ["add_schedule", "list_schedules", "remove_schedule"],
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
    from rayolo.runtime.redaction import redacted_errors

    return redacted_errors()(found)  # MLflow's errors quote its URI, password and all.


def __dir__() -> list[str]:
    return __all__


class _Package(ModuleType):
    """`train`, `ingest` and others name a function and a subpackage. Importing the second must not hide the first."""

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _MODULE_OF or not isinstance(value, ModuleType):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
