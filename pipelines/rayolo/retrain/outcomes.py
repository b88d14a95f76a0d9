"""How a pass ended, and telling a webhook."""

import html
import os
from dataclasses import asdict, dataclass, replace
from typing import Literal

import requests
from tenacity import retry, stop_after_attempt, wait_exponential

from rayolo.runtime.progress import say
from rayolo.runtime.redaction import redact
from yolo_core.errors import InputError


@dataclass(frozen=True)
class Outcome:
    outcome: Literal["no-new-data", "waiting", "promoted", "rejected", "busy", "failed"]
    reason: str
    snapshot: str | None = None
    run_id: str | None = None
    model_uri: str | None = None
    ap: float | None = None
    bad_input: bool = False
    """It failed on the job or the data, so it will fail again until somebody corrects them."""
    outage: bool = False
    """It failed because storage or MLflow was away, so a later pass will finish its work."""


def webhook_url(variable: str | None) -> str | None:
    if variable is None:
        return None
    url = os.environ.get(variable, "").strip()
    if not url.startswith(("https://", "http://")):
        raise InputError(f"retrain.webhook_variable is {variable}, so set {variable} to a URL where the pass runs.")
    return url


def announce(url: str, name: str, outcome: Outcome) -> None:
    """Post the outcome as JSON. A webhook that is down changes nothing about the pass."""
    outcome = replace(outcome, reason=redact(outcome.reason))
    # Chat services show `text`, and read <...> in it as a link or a mention.
    text = html.escape(f"{name}: {outcome.outcome}. {outcome.reason}", quote=False)
    try:
        _post(url, {"name": name, **asdict(outcome), "text": text})
    except (requests.RequestException, ValueError) as error:
        # The error's own message holds the URL, which is a secret.
        response = getattr(error, "response", None)
        cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
        say(f"The webhook was not told of this outcome ({cause}).")


@retry(stop=stop_after_attempt(3), wait=wait_exponential(0.5), reraise=True)
def _post(url: str, document: dict[str, object]) -> None:
    response = requests.post(url, json=document, timeout=10, allow_redirects=False)
    if response.status_code >= 300:
        raise requests.HTTPError(response=response)
