"""MLflow's UI on the store in use."""

import os
import socket
import sys

from rayolo.registry.tracking.store import client
from rayolo.runtime.caches import can_write
from rayolo.runtime.progress import say
from rayolo.runtime.storage.roots import home
from rayolo.runtime.tracking_uri import VARIABLE, is_http, public_address, tracking_uri
from yolo_core.errors import InputError


def ui_address(port: int) -> str:
    """A tracking server's own address, less any password, or where `serve_ui` will listen."""
    return public_address(tracking_uri()) if is_http(tracking_uri()) else f"http://127.0.0.1:{port}"


def serve_ui(port: int) -> None:
    """Become MLflow's UI server, unless the store is a server already."""
    if is_http(tracking_uri()):
        return
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError):
        raise InputError(f"Port {port} is taken or not allowed. Choose another with --port.") from None
    uri = client().tracking_uri
    if not os.environ.get(VARIABLE) and not can_write(str(home())):
        say(f"{home()} is read-only, so changes made in the UI will not be kept.")
    say("It takes a few seconds to start, and runs until Ctrl-C.")
    # Through the environment, since a command line, and a password in it, is public.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    settings |= {"PYTHONWARNINGS": "ignore", "MLFLOW_LOGGING_LEVEL": "CRITICAL"}
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    options += ["--uvicorn-opts", "--no-access-log --log-level critical"]  # Or Ctrl-C prints a traceback.
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], {**os.environ, **settings})
