"""Asking a server, in one round trip, whether it is there and will take a run."""

import os
import re
from typing import TYPE_CHECKING, Any

from rayolo.runtime.background import in_background
from rayolo.runtime.ray_internals import request_as_mlflow
from rayolo.runtime.tracking_errors import StoreAway, http_refusal, refusal
from rayolo.runtime.tracking_uri import VARIABLE, is_database_server, is_http

if TYPE_CHECKING:
    from requests import Response

# /health and /version are exempt from the check of the Host header. This is not, it is open to every user who can
# log in, it reaches the server's database, and only MLflow 3 has it.
_SEARCH = "/api/2.0/mlflow/logged-models/search"
_QUERY = {"experiment_ids": ["0"], "max_results": 1}
# Drivers give a failed login no code of its own, so these are PostgreSQL's, MySQL's and SQL Server's words.
_TURNED_AWAY = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|(database|role) \S+ does not exist|permission denied for"
    r"|not permitted to log in|invalid \w+ value|Access denied|Unknown database|Login failed"
)


def reach(uri: str, seconds: float) -> None:
    """Raise InputError if a tracking or database server refuses, and StoreAway if it is silent for `seconds`."""
    if is_http(uri):
        _reach_tracking_server(uri, seconds)
    elif is_database_server(uri):
        _reach_database(uri, seconds)


def _reach_tracking_server(uri: str, seconds: float) -> None:
    if _answers_plain_request(uri, seconds):
        return
    response = _ask_as_mlflow(uri, "POST", _SEARCH, seconds, json=_QUERY)
    if refused := http_refusal(response.status_code, response.text):
        raise refused
    if response.status_code in (404, 405):
        version = _ask_as_mlflow(uri, "GET", "/version", seconds).text.strip()
        if re.fullmatch(r"[12]\.\d[\w.]*", version):
            raise refusal(f"it is version {version}", "Registering a model needs MLflow 3, so upgrade the server.")
    if response.status_code >= 500:
        raise StoreAway(f"HTTP {response.status_code}")
    # A proxy whose server is down can answer with any page, so this proves no mistake.
    if not _is_json(response):
        raise StoreAway(f"HTTP {response.status_code} from something that is not MLflow; is the address right?")


def _answers_plain_request(uri: str, seconds: float) -> bool:
    """Importing MLflow takes seconds, which a healthy server with the usual credentials should not cost."""
    import requests

    user, password, token, authority, certificate = (
        os.environ.get(f"MLFLOW_TRACKING_{name}")
        for name in ("USERNAME", "PASSWORD", "TOKEN", "SERVER_CERT_PATH", "CLIENT_CERT_PATH")
    )
    in_uri = "@" in uri.split("/")[2]
    try:
        response = requests.post(
            uri.rstrip("/") + _SEARCH,
            json=_QUERY,
            auth=(user, password) if user and password and not in_uri else None,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            verify=authority or True,
            cert=certificate,
            timeout=seconds,
        )
    except requests.Timeout:
        raise StoreAway(f"nothing in {seconds:g} s") from None
    except (OSError, ValueError):
        return False
    return response.ok and _is_json(response)


def _ask_as_mlflow(uri: str, method: str, path: str, seconds: float, **options: Any) -> "Response":
    """MLflow has more ways to log in, such as plugins and a credentials file, so only its own request can condemn."""
    import requests
    from mlflow.exceptions import MlflowException

    try:
        return request_as_mlflow(uri, method, path, seconds, **options)
    except MlflowException as error:
        cause = error.__context__ or error
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            advice = "Give its authority's certificate in MLFLOW_TRACKING_SERVER_CERT_PATH."
            raise refusal("its TLS certificate is not trusted", advice) from None
        if "WRONG_VERSION_NUMBER" in str(cause):
            raise refusal("it does not speak TLS", f"Begin {VARIABLE} with http://.") from None
        if isinstance(cause, requests.RequestException) and not isinstance(cause, ValueError):
            raise StoreAway(type(cause).__name__) from None
        raise refusal(cause, "Check the MLFLOW_TRACKING_* variables.") from None


def _is_json(response: "Response") -> bool:
    return "json" in response.headers.get("Content-Type", "")


def _reach_database(uri: str, seconds: float) -> None:
    """MLflow's own first connection tries for 100 s in silence, even with a wrong password."""
    from sqlalchemy import NullPool, create_engine, exc

    try:
        engine = create_engine(uri, poolclass=NullPool)
    except (ImportError, exc.ArgumentError) as error:
        raise refusal(error, "Install the database's driver. PostgreSQL's comes with rayolo[server].") from None
    try:
        # On a thread, since drivers differ in how they are given a time limit, and none limits the look-up of a name.
        failure = in_background(lambda: engine.connect().close()).exception(seconds)
    except TimeoutError:
        raise StoreAway(f"nothing in {seconds:g} s") from None
    if failure is None:
        return
    cause = getattr(failure, "orig", failure)
    if isinstance(failure, exc.OperationalError | exc.InterfaceError) and not _TURNED_AWAY.search(str(cause)):
        raise StoreAway(cause)
    raise refusal(cause, f"Check the user, the password, the database and the options in {VARIABLE}.")
