"""The Ray cluster in use: the one at RAY_ADDRESS, or a private one that listens on loopback only."""

import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest.mock import DEFAULT, patch

from rayolo.runtime.caches import can_write
from rayolo.runtime.cores import usable_cores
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
# A socket's path has at most 103 bytes on macOS and 107 on Linux, and Ray adds up to 70 to its folder's.
_LONGEST_FOLDER = 32
_SHORT_PLACES = ("/tmp", "/var/tmp", "/dev/shm")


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
    if address in ("", "local"):
        _provide_token()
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
    address = os.environ.get("RAY_ADDRESS") or "local"
    with _private_folder() if address == "local" else nullcontext() as folder:
        try:
            _connect(address, folder)
            yield
        finally:
            ray.shutdown()
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)


def log_folder() -> Path:
    """Where Ray's processes on this node write, and where its messages to this process go."""
    import ray

    return Path(ray._private.worker.global_worker.node.get_logs_dir_path()).resolve()  # type: ignore[union-attr]


def _log_notice(data: dict[str, Any], ignore_prefix: bool) -> None:
    logging.getLogger("ray").error("\n".join(data["lines"]))


def _provide_token() -> None:
    """Ray would write a new token under HOME. A private Ray's processes can as well inherit one."""
    file = os.path.expanduser("~/.ray/auth_token")
    if "RAY_AUTH_TOKEN_PATH" not in os.environ and not os.path.exists(file) and not can_write(file):
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextmanager
def _private_folder() -> Iterator[str]:
    """Ray's usual folder, under a name that is short enough for the sockets in it."""
    folder = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), "ray").absolute()
    if not can_write(str(folder)):
        raise InputError(f"Ray cannot write in {folder}. Set RAY_TMPDIR to a folder that you can write to.")
    if len(os.fsencode(folder)) <= _LONGEST_FOLDER:
        yield str(folder)
        return
    place = next(filter(can_write, _SHORT_PLACES), None)
    if place is None:
        raise InputError(
            f"{folder} is too long a path for Ray's sockets, and none of {', '.join(_SHORT_PLACES)} can take a link to "
            f"it. Set RAY_TMPDIR to a folder of at most {_LONGEST_FOLDER - len('/ray')} characters."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=place) as short:
        Path(short, "ray").symlink_to(folder)
        try:
            yield f"{short}/ray"
        finally:
            with suppress(OSError):  # Ray's own link to its latest session would end with ours.
                session = (folder / "session_latest").resolve(strict=True)
                (folder / "session_latest").unlink()
                (folder / "session_latest").symlink_to(session)


def _connect(address: str, private_folder: str | None) -> None:
    import ray

    private = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": private_folder}
    options = private | {"num_cpus": usable_cores()} if private_folder else {}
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
