"""rayolo's Python API: the functions behind the commands. Each is imported when it is first used."""

import ast
import inspect
import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

# Each registered model has a copy of it, which MLflow would otherwise put in its place for the whole process.
import yolo_core  # noqa: F401

__version__ = "0.1.0"

if TYPE_CHECKING:
    # The one list of public names. Editors and mypy read these imports, and so does `_MODULE_OF` below.
    from rayolo.config.data import DataSettings as DataSettings
    from rayolo.config.job import Job as Job
    from rayolo.config.loading import load_job as load_job
    from rayolo.datasets.diff import diff_snapshots as diff_snapshots
    from rayolo.datasets.export.api import export_snapshot as export_snapshot
    from rayolo.datasets.gc import collect_garbage as collect_garbage
    from rayolo.datasets.gc import list_snapshots as list_snapshots
    from rayolo.datasets.snapshot import open_snapshot as open_snapshot
    from rayolo.demo import demo as demo
    from rayolo.evaluate.api import evaluate as evaluate
    from rayolo.export.api import pull as pull
    from rayolo.ingest.api import ingest as ingest
    from rayolo.jobs.api import follow_job as follow_job
    from rayolo.jobs.api import job_logs as job_logs
    from rayolo.jobs.api import job_status as job_status
    from rayolo.jobs.api import list_jobs as list_jobs
    from rayolo.jobs.api import stop_job as stop_job
    from rayolo.jobs.api import submit as submit
    from rayolo.predict.api import predict as predict
    from rayolo.registry.api import describe_version as describe_version
    from rayolo.registry.api import list_models as list_models
    from rayolo.registry.api import model_history as model_history
    from rayolo.registry.api import promote as promote
    from rayolo.registry.api import register as register
    from rayolo.registry.api import rollback as rollback
    from rayolo.retrain.api import retrain as retrain
    from rayolo.schedule.api import add_schedule as add_schedule
    from rayolo.schedule.api import list_schedules as list_schedules
    from rayolo.schedule.api import remove_schedule as remove_schedule
    from rayolo.train.api import train as train
    from yolo_core.detector import Detector as Detector
    from yolo_core.errors import InputError as InputError
    from yolo_core.errors import RunError as RunError
else:  # Out of mypy's sight, which would take any misspelt name for one that `__getattr__` gives.
    _MODULE_OF = {
        alias.asname: node.module
        for node in ast.walk(ast.parse(inspect.getsource(sys.modules[__name__])))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'rayolo' has no attribute {name!r}")
        from rayolo.runtime.defaults import library_defaults
        from rayolo.runtime.redaction import redacted_errors

        with library_defaults():
            found = getattr(import_module(_MODULE_OF[name]), name)
        if inspect.isfunction(found):
            found = library_defaults()(redacted_errors()(found))  # MLflow's errors quote its URI, password and all.
            found.__module__ = __name__  # Where pickle finds it again.
        return globals().setdefault(name, found)

    def __dir__() -> list[str]:
        return __all__

    class _Package(ModuleType):
        """`train`, `ingest` and others name a function and a subpackage. Importing the second must not hide it."""

        def __setattr__(self, name: str, value: object) -> None:
            if name not in _MODULE_OF or not isinstance(value, ModuleType):
                super().__setattr__(name, value)

    sys.modules[__name__].__class__ = _Package
