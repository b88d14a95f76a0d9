"""The Ray cluster in use: the one at RAY_ADDRESS, or a private one that listens on loopback only."""

import logging.handlers
import os
import secrets
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from rayolo.runtime import ray_internals
from rayolo.runtime.caches import can_write
from rayolo.runtime.cores import usable_cores
from rayolo.runtime.overrides import attributes, environment
from yolo_core.errors import InputError, RunError

# A socket's path has at most 103 bytes on macOS and 107 on Linux, and Ray adds up to 70 to its folder's.
_LONGEST_FOLDER = 32
_SHORT_PLACES = ("/tmp", "/var/tmp", "/dev/shm")


def import_ray() -> None:
    """Raises InputError first if RAY_ADDRESS is of no use here."""
    if os.environ.get("RAY_ADDRESS", "").startswith(("http://", "https://", "ray://")):
        raise InputError(
            "RAY_ADDRESS names a cluster's job server, which only `rayolo submit` and `rayolo jobs` can use. "
            "Submit the job, or unset RAY_ADDRESS to work on this machine."
        )
    import ray.data
    import ray.train  # noqa: F401


@contextmanager
def connected() -> Iterator[None]:
    """Connect for the length of the block, unless this process is connected already. It is then left as it was."""
    import_ray()
    import ray

    with ExitStack() as changes:
        if not ray.is_initialized():
            _connect(os.environ.get("RAY_ADDRESS") or "local", changes)
        yield


def log_folder() -> Path:
    """Where Ray's processes on this node write, and where its messages to this process go."""
    import ray

    context = ray.get_runtime_context()
    return Path(os.path.realpath(context.get_temp_dir()), context.get_session_name(), "logs")


def _connect(address: str, changes: ExitStack) -> None:
    import ray

    private = {"include_dashboard": False, "num_cpus": usable_cores()} if address == "local" else {}
    if private:
        # With no token in the environment, Ray would write one under HOME, and say so on the terminal.
        token = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
        folder = changes.enter_context(_temporary_folder())
        variables = {"RAY_AUTH_TOKEN": token, "RAY_TMPDIR": folder, "RAY_USAGE_STATS_ENABLED": "0"}
        changes.enter_context(environment(variables))
        changes.enter_context(ray_internals.private_node())
    log = logging.handlers.MemoryHandler(0)  # It keeps messages until the file for them is known.
    for name in ("ray", "ray.data", "ray.train"):
        logger = logging.getLogger(name)
        changes.callback(logger.setLevel, logger.level)
        changes.enter_context(attributes(logger, handlers=[log], propagate=False))
    changes.enter_context(ray_internals.notices_logged())
    data = ray.data.DataContext.get_current()
    changes.enter_context(attributes(data, enable_progress_bars=False, print_on_execution_start=False))
    # `ray.init` replaces the debugger and the handler of SIGTERM, and `ray.shutdown` puts neither back.
    changes.enter_context(environment({"PYTHONBREAKPOINT": ""}))
    if threading.current_thread() is threading.main_thread():
        changes.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    changes.callback(ray.shutdown)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **private)  # type: ignore[arg-type]
    except ConnectionError as error:
        raise RunError(f"No Ray cluster answers at RAY_ADDRESS={address}: {error}") from error
    log.setTarget(logging.NullHandler())
    with suppress(OSError):  # The folder may be another user's, or full.
        log.setTarget(changes.enter_context(closing(logging.FileHandler(log_folder() / f"rayolo-{os.getpid()}.log"))))


@contextmanager
def _temporary_folder() -> Iterator[str]:
    """The parent of Ray's usual folder, or of a link to it that is short enough for the sockets in it."""
    folder = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), "ray").absolute()
    if not can_write(str(folder)):
        raise InputError(f"Ray cannot write in {folder}. Set RAY_TMPDIR to a folder that you can write to.")
    if len(os.fsencode(folder)) <= _LONGEST_FOLDER:
        yield str(folder.parent)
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
            yield short
        finally:
            with suppress(OSError):  # Ray's own link to its latest session would end with ours.
                session = (folder / "session_latest").resolve(strict=True)
                (folder / "session_latest").unlink()
                (folder / "session_latest").symlink_to(session)
