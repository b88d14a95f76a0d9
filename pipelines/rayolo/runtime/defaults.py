"""The settings that rayolo gives its libraries. A variable that the user has set is left alone."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rayolo.runtime.caches import cache_variables

_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",  # Read as MLflow is imported, and again at each call.
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # It logs each error of its database, with a traceback, and then raises it.
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # MLflow's own defaults hold a call to a dead server for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    # Else OpenCV gives up after 4,096 packets of sound in a row, which is a minute and a half without a new frame.
    "OPENCV_FFMPEG_READ_ATTEMPTS": str(1 << 30),
}
# MLflow reads its logging level only as it is imported, and gives it to these loggers. With none, they get these.
_USUAL_LEVELS = {"mlflow": logging.INFO, "alembic": logging.WARNING, "huey": logging.WARNING}
_lock, _blocks, _undo = threading.Lock(), 0, ExitStack()


def set_defaults() -> ExitStack:
    """For a process that is rayolo's own. They hold until the result is closed, which it need never be."""
    undo = ExitStack()
    if "MLFLOW_LOGGING_LEVEL" not in os.environ:
        for logger in map(logging.getLogger, _USUAL_LEVELS):
            undo.callback(_restore_level, logger, logger.level, "mlflow" in sys.modules)
            logger.setLevel(_VARIABLES["MLFLOW_LOGGING_LEVEL"])
    for name, value in (_VARIABLES | cache_variables()).items():
        if name not in os.environ:
            os.environ[name] = value
            undo.callback(os.environ.pop, name, None)
    return undo


@contextmanager
def library_defaults() -> Iterator[None]:
    """For somebody else's process. They hold until the last such block, on any thread, has ended."""
    global _blocks, _undo
    with _lock:
        _undo = _undo if _blocks else set_defaults()
        _blocks += 1
    try:
        yield
    finally:
        with _lock:
            _blocks -= 1
            if not _blocks:
                _undo.close()


def _restore_level(logger: logging.Logger, level: int, was_imported: bool) -> None:
    logger.setLevel(_USUAL_LEVELS[logger.name] if "mlflow" in sys.modules and not was_imported else level)
