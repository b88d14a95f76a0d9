"""What to say when the store fails: it is away, which passes, or it refuses, which only the user can mend."""

import os
import textwrap
from urllib.parse import urlsplit

from rayolo.runtime.redaction import redact
from rayolo.runtime.tracking_uri import VARIABLE, public_address, tracking_uri
from yolo_core.errors import InputError, RunError

_LONGEST_CAUSE = 400


class StoreAway(RunError):
    """The store does not answer now, and may later."""

    def __init__(self, cause: object) -> None:
        super().__init__(f"{_store()} does not answer ({_first_line(cause)}).")


def refusal(cause: object, advice: str) -> InputError:
    return InputError(f"{_store()} cannot be used: {_first_line(cause)}. {advice}")


def http_refusal(status: int, text: str) -> InputError | None:
    """What a server's answer means, if it turns this client away."""
    if status == 401:
        return refusal(
            "it refused the credentials (HTTP 401)",
            f"Check the password in {VARIABLE}, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
            "or MLFLOW_TRACKING_TOKEN.",
        )
    if status == 403 and "Invalid Host header" in text:
        host = urlsplit(public_address(tracking_uri())).netloc
        return refusal("it refuses requests under this host name", f"Add {host} to the server's --allowed-hosts.")
    if status == 403:
        return refusal(
            "it denied permission (HTTP 403)",
            "This user needs to write to the experiment and the model of the job's name. Ask the server's "
            "administrator, or choose another name.",
        )
    return None


def refusal_in(error: BaseException) -> InputError | None:
    """The user's mistake behind an error from MLflow, if there is one."""
    if not _is_from_store(error):
        return None
    from mlflow.exceptions import MlflowException

    return http_refusal(error.get_http_status_code(), str(error)) if isinstance(error, MlflowException) else None


def describe_failure(error: BaseException) -> str | None:
    """What to say of an error from MLflow or its database, with no password; None for any other error."""
    if not _is_from_store(error):
        return None
    import requests

    if isinstance(error.__context__, requests.ConnectionError | requests.Timeout):
        return str(StoreAway(type(error.__context__).__name__))
    return str(refusal_in(error) or f"{_store()} failed: {_first_line(error)}.")


def _is_from_store(error: BaseException) -> bool:
    return type(error).__module__.partition(".")[0] in ("mlflow", "sqlalchemy", "alembic")


def _store() -> str:
    return f"MLflow at {public_address(os.environ.get(VARIABLE) or tracking_uri())}"


def _first_line(cause: object) -> str:
    """Redacted first, since a password that has been cut is no longer recognised."""
    return textwrap.shorten(redact(str(cause)).partition("\n")[0], _LONGEST_CAUSE).rstrip(".")
