"""One S3 client a process, made again when its credentials stop working."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import boto3
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from yolo_core.errors import InputError

if TYPE_CHECKING:
    from botocore.credentials import Credentials
    from mypy_boto3_s3 import S3Client

Action = Literal["list", "read", "write"]
Allowed = frozenset[tuple[Action, str]]

_finding = threading.Lock()


class CredentialsUnavailable(Exception):
    """The service or program that hands out credentials gave none."""


@dataclass(frozen=True)
class Client:
    s3: S3Client
    credentials: Credentials | None
    """With none, requests go unsigned, which a public bucket accepts."""


@dataclass
class Connection:
    allowed: Allowed = frozenset()
    """What the credentials of this process, or of the one that it works for, were let do, and below which URL."""
    public_buckets: set[str] = field(default_factory=set)
    """The buckets that have answered without credentials."""
    conditional_buckets: set[str] = field(default_factory=set)
    """The buckets that were seen to honour conditional writes."""
    _client: Client | None = None
    _creating: threading.Lock = field(default_factory=threading.Lock)

    def client(self) -> Client:
        with self._creating:
            client = self._client = self._client or _new_client()
        return client

    def discard(self, client: Client) -> None:
        """botocore looks for credentials once a client, and after a failed refresh keeps dead ones for minutes."""
        with self._creating:
            if self._client is client:
                self._client = None

    def note_allowed(self, allowed: Allowed) -> None:
        if not allowed <= self.allowed:
            with _finding:
                self.allowed |= allowed

    def was_allowed(self, action: Action, url: str) -> bool:
        return any(action == earlier and is_below(url, top) for earlier, top in self.allowed)


def is_below(url: str, top: str) -> bool:
    return f"{url}/".startswith(f"{top}/")


def connection() -> Connection:
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _finding:
        return _connection_for(os.getpid(), settings)


@lru_cache(maxsize=1)
def _connection_for(_process: int, _settings: tuple[tuple[str, str], ...]) -> Connection:
    """The arguments are the cache's key: a fork or changed AWS_* variables need a new client."""
    return Connection()


def check_credentials(credentials: Credentials) -> None:
    """Refresh them if they are due, so that a failure to do so is not taken for an answer from S3."""
    try:
        keys = credentials.get_frozen_credentials()
    except Exception as error:  # Each of botocore's sources fails in its own way.
        raise CredentialsUnavailable(error) from error
    if any("\n" in (key or "") or "\r" in (key or "") for key in (keys.access_key, keys.secret_key, keys.token)):
        # The HTTP library would refuse the header, and quote it.
        raise InputError(
            "The S3 credentials hold a line break. "
            "Remove it from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY or AWS_SESSION_TOKEN."
        )


def _new_client() -> Client:
    session = boto3.Session()
    try:
        credentials = session.get_credentials()
    except (exceptions.PartialCredentialsError, exceptions.InvalidConfigError):
        raise
    except Exception as error:
        raise CredentialsUnavailable(error) from error
    config = Config(
        retries={"mode": "standard", "total_max_attempts": 1},
        connect_timeout=5,
        read_timeout=30,
        max_pool_connections=64,
    )
    # botocore's messages quote the endpoint whole, so one with a password goes no further.
    bad_endpoint = InputError("AWS_ENDPOINT_URL must look like http://host:port, with no user or password.")
    try:
        s3 = session.client("s3", config=config if credentials else config.merge(Config(signature_version=UNSIGNED)))
    except exceptions.BotoCoreError:
        raise
    except ValueError:
        raise bad_endpoint from None
    if "@" in s3.meta.endpoint_url:
        raise bad_endpoint
    return Client(s3, credentials)
