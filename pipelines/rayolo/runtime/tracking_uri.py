"""The store's URI, and the part of it that is safe to show."""

import os
import re
from pathlib import Path
from urllib.parse import quote, urlsplit

from rayolo.runtime.storage.roots import home
from yolo_core.errors import InputError

VARIABLE = "MLFLOW_TRACKING_URI"
_DATABASE = re.compile(r"(postgresql|mysql|mssql)(\+\w+)?://")


def tracking_uri() -> str:
    """Raises InputError for a URI whose password would be taken for a host or a path, and so be sent and quoted."""
    uri = os.environ.get(VARIABLE)
    if not uri:
        return sqlite_uri(own_database())
    if not _reads_one_way(uri):
        raise InputError(
            f"{VARIABLE} does not divide into a user, a password, a host and a port, and is not shown, since it may "
            "hold a password. Percent-encode that: %40 for @, %2F for /, %3F for ?, %23 for #, %5B and %5D for [ and "
            "]. A server's address takes no query, and its password can go in MLFLOW_TRACKING_PASSWORD instead."
        )
    return uri


def own_database() -> Path:
    """The store that rayolo keeps when it is given none."""
    if not home().is_local:
        raise InputError(
            f"RAYOLO_HOME is {home()}, and MLflow's SQLite store cannot live in a bucket. "
            f"Set {VARIABLE} to a tracking server."
        )
    return Path(str(home()), "mlflow.db")


def sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def is_http(uri: str) -> bool:
    return uri.lower().startswith(("http://", "https://"))


def is_database_server(uri: str) -> bool:
    return _DATABASE.match(uri) is not None


def public_address(uri: str) -> str:
    """The scheme, host, port and path, if the parser that connects is sure of them. Never the user or the query."""
    if not _reads_one_way(uri):
        return VARIABLE
    if is_database_server(uri):
        from sqlalchemy import URL, make_url

        url = make_url(uri)
        return str(URL.create(url.drivername, host=url.host, port=url.port, database=url.database))
    if uri.startswith(("/", "sqlite:///", "file:///")):
        return uri.partition("?")[0]
    parts = urlsplit(uri)
    if not is_http(uri) and "@" in parts.path + parts.query + parts.fragment:
        return VARIABLE
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def _reads_one_way(uri: str) -> bool:
    try:
        urlsplit(uri)  # MLflow gives every kind of URI to this parser first.
        if is_http(uri):
            return _is_sound_address(uri)
        return _is_sound_database(uri) if is_database_server(uri) else True
    except ValueError:
        return False


def _is_sound_address(uri: str) -> bool:
    from urllib3.util import parse_url

    url = parse_url(uri)
    # In http://me:12/34@host the parser finds the host `me` and the port 12.
    cut_short = "@" in (url.path or "") and ":" in uri.split("/")[2]
    return bool(url.host) and not cut_short and "?" not in uri and "#" not in uri


def _is_sound_database(uri: str) -> bool:
    from sqlalchemy import exc, make_url

    try:
        url, rest = make_url(uri), uri.partition("://")[2]
    except exc.ArgumentError:
        return False
    # SQLAlchemy ends a password at its first @, so in me:a@b/c@host it finds the host `b`.
    cut_short = url.password is not None and "@" in rest.partition(":")[2].partition("@")[2]
    # And in host:5432/db?password=a@b it finds the user `host`, and the host `b`.
    credentials = rest.rpartition("@")[0] if url.password is not None else url.username or ""
    return not cut_short and not re.search(r"\?\w+=", credentials)
