"""The Ray cluster in use: the one at RAY_ADDRESS, or a private one that listens on loopback only."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import DEFAULT, patch

from yolo_core.errors import InputError, RunError

_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Otherwise Ray listens on the LAN address.
    "RAY_USAGE_STATS_ENABLED": "0",
    # Nothing is preempted here, and nothing collects metrics; each would cost a process or a thread.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}
# `ray.init` has no switch for these. A private Ray neither grows nor shows its logs, and even with no dashboard the
# API server would ask the cloud metadata addresses where it is.
_UNNEEDED_SERVICES: dict[str, Any] = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), DEFAULT)


def import_ray() -> None:
    """Ray reads its environment as it is imported, so every other import of it comes after this one."""
    address = os.environ.get("RAY_ADDRESS", "")
    if address.startswith(("http://", "https://", "ray://")):
        raise InputError(
            "RAY_ADDRESS names a cluster's job server, which only `rayolo submit` and `rayolo jobs` can use. "
            "Submit the job, or unset RAY_ADDRESS to work on this machine."
        )
    if "ray" not in sys.modules and address in ("", "local"):
        os.environ.update({name: os.environ.get(name, value) for name, value in _PRIVATE.items()})
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    import ray.data
    import ray.train  # noqa: F401


@contextmanager
def connected() -> Iterator[None]:
    """Connect for the length of the block, unless this process is connected already."""
    import_ray()
    import ray

    if ray.is_initialized():
        yield
        return
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        _connect(os.environ.get("RAY_ADDRESS") or "local")
        yield
    finally:
        ray.shutdown()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)


def log_folder() -> Path:
    """Where Ray's processes on this node write, and where its messages to this process go."""
    import ray

    return Path(ray._private.worker.global_worker.node.get_logs_dir_path())  # type: ignore[union-attr]


def _log_notice(data: dict[str, Any], ignore_prefix: bool) -> None:
    logging.getLogger("ray").error("\n".join(data["lines"]))


def _connect(address: str) -> None:
    import ray

    options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if address == "local" else {}
    # Notices such as a worker's death are printed on stdout whatever `log_to_driver` says.
    ray._private.worker.print_to_stdstream = _log_notice
    try:
        with redirect_stdout(sys.stderr), patch.multiple("ray._private.node.Node", **_UNNEEDED_SERVICES):
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)  # type: ignore[arg-type]
    except ConnectionError as error:
        raise RunError(f"No Ray cluster answers at RAY_ADDRESS={address}: {error}") from error
    log = logging.FileHandler(log_folder() / f"rayolo-{os.getpid()}.log", delay=True)
    for name in ("ray", "ray.data", "ray.train"):
        logging.getLogger(name).handlers = [log]
    progress = ray.data.DataContext.get_current()
    progress.enable_progress_bars = progress.print_on_execution_start = False
