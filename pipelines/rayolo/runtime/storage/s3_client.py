"""Requests to S3, and what their failures mean.

A refusal looks the same whether the user has the wrong keys or a role's keys are just being replaced. What tells them
apart is whether the same thing was allowed earlier: if it was, the refusal is a fault that may pass.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, TypeVar

import tenacity
from botocore import exceptions

from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.runtime.storage.s3_connection import Action, CredentialsUnavailable, check_credentials, connection, is_below
from yolo_core.errors import InputError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

Result = TypeVar("Result")

ATTEMPTS = 7
# How long credentials that have never worked are asked for. A user who has none waits this long to hear it.
CREDENTIAL_SECONDS = 5
_PASSING_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
)
_PASSING_CODES = {"RequestTimeout", "SlowDown", "Throttling", "ConditionalRequestConflict", "KMS.ThrottlingException"}
# The answer to a HEAD has no body, so an expired token shows there as a bare 400.
_STALE_CODES = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired", "400"}
_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"


class _Fault(Enum):
    NETWORK = auto()
    CREDENTIALS = auto()
    """There are none, or they have expired."""
    DENIED = auto()


def request(url: str, action: Action, top: str, call: Callable[[S3Client], Result]) -> Result:
    """Run `call`, again after each passing fault, and turn a lasting one into a message on `url`.

    A success shows that `action` is allowed below the URL `top`. The retries are here because botocore's own end
    before a response's body is read.
    """
    link, bucket = connection(), url.split("/")[2]

    def may_pass(error: BaseException) -> bool:
        fault = _fault(error)
        return (
            fault is _Fault.NETWORK
            or (fault is _Fault.CREDENTIALS and bool(link.allowed))
            or (fault is _Fault.DENIED and link.was_allowed(action, url))
        )

    def worth_retrying(state: tenacity.RetryCallState) -> bool:
        error = state.outcome.exception() if state.outcome else None
        if error is None:
            return False
        is_early = (state.seconds_since_start or 0) < CREDENTIAL_SECONDS
        return may_pass(error) or (_fault(error) is _Fault.CREDENTIALS and is_early)

    def attempt() -> Result:
        client = link.client()
        try:
            if client.credentials:
                check_credentials(client.credentials)
            result = call(client.s3)
        except Exception as error:
            denied = _fault(error) is _Fault.DENIED
            # Outside a public bucket, to be refused for want of credentials is a reason to look for them again.
            if denied and not client.credentials and (action == "write" or bucket not in link.public_buckets):
                link.discard(client)
                raise exceptions.NoCredentialsError from error
            if _fault(error) is _Fault.CREDENTIALS or (denied and may_pass(error)):
                link.discard(client)
            raise
        if not client.credentials:
            link.public_buckets.add(bucket)
        elif is_below(url, top):
            link.note_allowed(frozenset([(action, top)]))
        return result

    retrying = tenacity.Retrying(
        retry=worth_retrying,
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(multiplier=0.2) + tenacity.wait_random(0, 0.1),
        reraise=True,
    )
    try:
        return retrying(attempt)
    except (exceptions.BotoCoreError, exceptions.ClientError, CredentialsUnavailable) as error:
        if not may_pass(error):
            raise _explain(url, action, error) from error
        cause = error if _fault(error) is _Fault.NETWORK else f"It gave access earlier, but {_refusal(action, error)}"
        raise StorageUnavailable(f"{url}: S3 failed {ATTEMPTS} times in a row. {cause}") from error


def status(error: exceptions.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def is_network_fault(error: BaseException) -> bool:
    return _fault(error) is _Fault.NETWORK


def _code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def _fault(error: BaseException) -> _Fault | None:
    if isinstance(error, exceptions.ClientError):
        if status(error) in (408, 429, 500, 502, 503, 504) or _code(error) in _PASSING_CODES:
            return _Fault.NETWORK
        if _code(error) in _STALE_CODES:
            return _Fault.CREDENTIALS
        return _Fault.DENIED if status(error) in (401, 403) or _code(error) == "AuthorizationHeaderMalformed" else None
    if isinstance(error, CredentialsUnavailable | exceptions.NoCredentialsError | exceptions.CredentialRetrievalError):
        return _Fault.CREDENTIALS
    return _Fault.NETWORK if isinstance(error, _PASSING_ERRORS) else None


def _refusal(action: Action, error: Exception) -> str:
    if isinstance(error, exceptions.NoCredentialsError):
        return f"no S3 credentials were found, and the bucket does not let the public {action} here. {_CREDENTIALS}."
    if isinstance(error, exceptions.ClientError):
        return (
            f"S3 refused the credentials ({_code(error)}). {_CREDENTIALS}, and that they may {action} here "
            "and use the bucket's KMS key, if it has one."
        )
    return f"the S3 credentials could not be fetched ({str(error).strip()}). {_CREDENTIALS}."


def _explain(url: str, action: Action, error: Exception) -> Exception:
    if _fault(error):
        return InputError(f"{url}: {_refusal(action, error)}")
    if isinstance(error, exceptions.ClientError):
        if _code(error) == "NoSuchBucket":
            return InputError(f"{url}: there is no such bucket. Check it and AWS_ENDPOINT_URL.")
        if status(error) == 404:
            return FileNotFoundError(url)
    return InputError(f"{url}: {error}")
