"""Ray's job server, by its REST API, with time limits on its requests and messages for its failures."""

import asyncio
import hashlib
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests

from rayolo.jobs.states import JobState, state_of
from yolo_core.errors import InputError, RunError

CONNECT_SECONDS, ANSWER_SECONDS = 10, 120
STOP_GRACE_SECONDS = 60  # for a last checkpoint; Ray's own default is 3
_DASHBOARD = "dashboard, such as http://127.0.0.1:8265"
_TOKEN_ADVICE = (
    "Run `ray get-auth-token` on the head node, and put what it prints in RAY_AUTH_TOKEN or ~/.ray/auth_token here. "
    "For a cluster with no authentication, set RAY_AUTH_MODE=disabled."
)


class ClusterUnreachable(RunError):
    """The job server did not answer. Its jobs may well be running."""


def cluster_address() -> str | None:
    """The variables that Ray's own job commands read, in the same order."""
    return os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS") or None


class Connection:
    """The cluster at RAY_ADDRESS."""

    def __init__(self) -> None:
        address = cluster_address()
        if address is None:
            raise InputError(f"Set RAY_ADDRESS to the cluster's {_DASHBOARD}.")
        if "@" in address:
            raise InputError("RAY_ADDRESS cannot carry credentials. The token goes in RAY_AUTH_TOKEN.")
        if "://" in address and not address.startswith(("http://", "https://")):
            raise InputError(f"RAY_ADDRESS is {address}. Jobs need the {_DASHBOARD}.")
        self._headers = _authorization(address)
        try:
            self._url = address.rstrip("/") if "://" in address else _dashboard_of(address)
            response = self._send("GET", "version")
            response.raise_for_status()
            self.ray_version: str = response.json()["ray_version"]
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            raise InputError(f"{address} is not a Ray {_DASHBOARD}: {error}") from error

    def list_jobs(self) -> list[dict[str, Any]]:
        return list(self._ask("GET", "jobs/").json())

    def find(self, job_id: str, *, read_log: bool = False) -> JobState | None:
        """None if the cluster has not had the job since it started. The log of a job that has ended is always read."""
        response = self._ask("GET", f"jobs/{job_id}", may_lack=True)
        if not response.ok or (details := response.json())["submission_id"] != job_id:
            return None
        return state_of(details, self.log(job_id) if read_log or state_of(details).ended else "")

    def wait(self, job_id: str, seconds: float) -> JobState:
        """The job's state once it has ended, or after `seconds`."""
        deadline = time.monotonic() + seconds
        while (state := self.find(job_id)) and not state.ended and time.monotonic() < deadline:
            time.sleep(0.2)
        if state is None:
            raise RunError(f"The cluster lost the job {job_id}.")
        return state

    def log(self, job_id: str) -> str:
        return str(self._ask("GET", f"jobs/{job_id}/logs").json()["logs"])

    def stop(self, job_id: str) -> None:
        self._ask("POST", f"jobs/{job_id}/stop")

    def delete(self, job_id: str) -> None:
        self._ask("DELETE", f"jobs/{job_id}")

    def launch(
        self, job_id: str, module: str, bundle: bytes, environment: Mapping[str, str], metadata: Mapping[str, str]
    ) -> None:
        """Run `python -m module` in the bundle. An id is launched once, however often this is called."""
        package = f"rayolo_{hashlib.sha256(bundle).hexdigest()[:32]}.zip"
        variables = {**environment, "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_GRACE_SECONDS)}
        job = {"submission_id": job_id, "entrypoint": f"exec python -m {module}", "metadata": metadata}
        try:
            # The question also makes Ray keep the package until the job has started.
            if not self._ask("GET", f"packages/gcs/{package}", may_lack=True).ok:
                self._ask("PUT", f"packages/gcs/{package}", data=bundle)
            runtime = {"working_dir": f"gcs://{package}", "env_vars": variables}
            self._ask("POST", "jobs/", json={**job, "runtime_env": runtime})
        except RunError:
            if self.find(job_id) is None:
                raise

    def follow(self, job_id: str, write: Callable[[str], object]) -> None:
        """Pass the job's log to `write`, from its start until the job ends."""
        import aiohttp  # The log comes by a WebSocket.

        async def copy() -> None:
            url = f"{self._url}/api/jobs/{job_id}/logs/tail"
            async with aiohttp.ClientSession(headers=self._headers) as session, session.ws_connect(url) as socket:
                async for message in socket:
                    if message.type == aiohttp.WSMsgType.TEXT:
                        write(message.data)
                if socket.close_code != aiohttp.WSCloseCode.OK:
                    raise aiohttp.ServerDisconnectedError

        try:
            asyncio.run(copy())
        except (aiohttp.ClientError, RuntimeError) as error:
            raise ClusterUnreachable(
                f"Lost the connection to the cluster, which does not stop the job. `rayolo jobs logs {job_id} "
                "--follow` picks it up again."
            ) from error

    def _ask(self, method: str, path: str, may_lack: bool = False, **body: Any) -> requests.Response:
        response = self._send(method, path, **body)
        if not response.ok and not (may_lack and response.status_code == 404):
            raise RunError(f"The Ray cluster answered {response.status_code}: {response.text.strip()[-2000:]}")
        return response

    def _send(self, method: str, path: str, **body: Any) -> requests.Response:
        url, limits = f"{self._url}/api/{path}", (CONNECT_SECONDS, ANSWER_SECONDS)
        try:
            response = requests.request(method, url, headers=self._headers, timeout=limits, **body)
        except (requests.ConnectionError, requests.Timeout) as error:
            raise ClusterUnreachable(
                f"No Ray dashboard answers at {self._url}. Check RAY_ADDRESS, and that the tunnel is open "
                "(`ray dashboard ray_cluster.yaml`)."
            ) from error
        if response.status_code in (401, 403):
            raise InputError(f"The Ray cluster at {self._url} refused the token. {_TOKEN_ADVICE}")
        return response


def _authorization(address: str) -> dict[str, str]:
    """The header with the token, which is looked for where Ray looks."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return {}
    token = os.environ.get("RAY_AUTH_TOKEN", "")
    with suppress(OSError, UnicodeError):
        file = os.environ.get("RAY_AUTH_TOKEN_PATH") or os.path.expanduser("~/.ray/auth_token")
        token = token or Path(file).read_text()
    # `requests` would refuse any other characters in a message that quotes the token.
    if not (token := token.strip()) or not (token.isascii() and token.isprintable()):
        raise InputError(f"There is no token for the Ray cluster at {address}. {_TOKEN_ADVICE}")
    return {"Authorization": f"Bearer {token}"}


def _dashboard_of(address: str) -> str:
    """Only Ray itself can ask `auto`, or the head's own port, where the dashboard is."""
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    try:
        return str(JobSubmissionClient(address).get_address())
    except AuthenticationError as error:
        raise InputError(f"The Ray cluster at {address} refused the token. {_TOKEN_ADVICE}") from error
