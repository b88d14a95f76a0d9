"""One S3 client a process, and what its failures mean."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

import boto3
import tenacity
from botocore import exceptions
from botocore.config import Config

from pipelines.storage.location import StorageUnavailable
from yolo_core.errors import InputError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

Result = TypeVar("Result")

ATTEMPTS = 7
_PASSING_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
)
_PASSING_CODES = {"RequestTimeout", "SlowDown", "Throttling", "ConditionalRequestConflict"}
_CREDENTIAL_CODES = {"ExpiredToken", "InvalidToken", "AuthorizationHeaderMalformed"}
_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
_creating = threading.Lock()


def request(url: str, call: Callable[[S3Client], Result]) -> Result:
    """Run `call`, again after each passing fault, and turn a lasting one into a message on `url`.

    The retries are here because botocore's own end before a response's body is read.
    """
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(multiplier=0.2) + tenacity.wait_random(0, 0.1),
        reraise=True,
    )
    try:
        return retrying(call, _client())
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise _explain(url, error) from error


def status(error: exceptions.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, exceptions.ClientError):
        return status(error) in (408, 429, 500, 502, 503, 504) or _code(error) in _PASSING_CODES
    return isinstance(error, _PASSING_ERRORS)


def _explain(url: str, error: Exception) -> Exception:
    if _may_pass(error):
        return StorageUnavailable(f"{url}: S3 failed {ATTEMPTS} times in a row. {error}")
    if isinstance(error, exceptions.NoCredentialsError):
        return InputError(f"{url}: no S3 credentials were found. {_CREDENTIALS}.")
    if isinstance(error, exceptions.ClientError):
        if _code(error) == "NoSuchBucket":
            return InputError(f"{url}: there is no such bucket. Check it and AWS_ENDPOINT_URL.")
        if status(error) == 404:
            return FileNotFoundError(url)
        if status(error) in (401, 403) or _code(error) in _CREDENTIAL_CODES:
            return InputError(
                f"{url}: S3 refused the credentials ({_code(error)}). "
                f"{_CREDENTIALS}, and that they give access to this bucket."
            )
    return InputError(f"{url}: {error}")


def _client() -> S3Client:
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _creating:
        return _client_for(os.getpid(), settings)


@lru_cache(maxsize=1)
def _client_for(_process: int, _settings: tuple[tuple[str, str], ...]) -> S3Client:
    """The arguments are the cache's key: a fork or changed AWS_* variables need a new client."""
    config = Config(
        retries={"mode": "standard", "total_max_attempts": 1},
        connect_timeout=5,
        read_timeout=30,
        max_pool_connections=64,
    )
    try:
        return boto3.Session().client("s3", config=config)
    except ValueError as error:
        raise InputError(f"{error}. AWS_ENDPOINT_URL looks like http://host:port.") from error
