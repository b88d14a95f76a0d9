"""Taking MLflow's secrets out of text that other libraries wrote."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, unquote, unquote_plus

from rayolo.runtime.tracking_uri import VARIABLE, public_address

_SECRET_VARIABLES = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN", "PGPASSWORD")
_SECRET_OPTION = re.compile(r"[?&]\w*(?:pass|pwd|secret|token|key|odbc_connect)\w*=(.*)", re.IGNORECASE | re.DOTALL)
# A parser may cut a password at any of these, and then quote the piece as a host, a port or an option.
_DELIMITERS = re.compile(r"[@/:?#&=;\\\[\]\s]")
_SHORTEST_PIECE = 3


def redact(text: str) -> str:
    """`text` with no user or password in any URL, and with *** for MLflow's password, or any piece of it, elsewhere."""
    uri = os.environ.get(VARIABLE, "")
    public = public_address(uri) if "@" in uri or "?" in uri else uri
    text = text.replace(uri.rstrip("/"), public.rstrip("/"))
    # To hide a password that is also the database's name would be to point it out.
    for secret in sorted(_secrets(uri) - set(_DELIMITERS.split(public)), key=len, reverse=True):
        # Only whole words, or a short password would be cut out of every word that happens to hold it.
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return re.sub(r"(?<=://)[^\s/]*@", "", text)


@contextmanager
def redacted_errors() -> Iterator[None]:
    """Redact an error that passes through, and the errors behind it, for whoever prints its traceback."""
    try:
        yield
    except Exception as error:
        pending: list[BaseException] = [error]
        for each in pending:
            each.args = tuple(redact(value) if isinstance(value, str) else value for value in each.args)
            if isinstance(message := vars(each).get("message"), str):  # MLflow's errors keep a second copy.
                vars(each)["message"] = redact(message)
            pending += [cause for cause in {each.__cause__, each.__context__} if cause and cause not in pending]
        raise


def _secrets(uri: str) -> set[str]:
    """All that could be a password, however the URI is read: up to the last @, and to the end of the query."""
    credentials = uri.split("://", 1)[-1].rpartition("@")[0]
    passwords = {credentials.partition(":")[2], *_SECRET_OPTION.findall(uri)}
    passwords |= {decode(password) for password in passwords for decode in (unquote, unquote_plus)}
    pieces = {piece for password in passwords for piece in _DELIMITERS.split(password) if len(piece) >= _SHORTEST_PIECE}
    passwords |= {os.environ.get(name, "").strip() for name in _SECRET_VARIABLES}
    return (passwords | pieces | {quote(password, safe="", errors="replace") for password in passwords}) - {""}
