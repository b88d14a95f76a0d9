"""Ray's job server, with time limits on its requests and messages for its failures."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobSubmissionClient

from yolo_core.errors import InputError, RunError

CONNECT_SECONDS, ANSWER_SECONDS = 10, 120
STOP_GRACE_SECONDS = 60  # for a last checkpoint; Ray's own default is 3
_TOKEN_ADVICE = (
    "Run `ray get-auth-token` on the head node, and put what it prints in RAY_AUTH_TOKEN or ~/.ray/auth_token here. "
    "For a cluster with no authentication, set RAY_AUTH_MODE=disabled."
)


class ClusterUnreachable(RunError):
    """The job server did not answer. Its jobs may well be running."""


def cluster_address() -> str | None:
    """The variables that Ray's own job commands read, in the same order."""
    return os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS") or None


class Connection(JobSubmissionClient):
    """The cluster at RAY_ADDRESS."""

    def __init__(self) -> None:
        address = cluster_address()
        if address is None:
            raise InputError("Set RAY_ADDRESS to the cluster's dashboard, such as http://127.0.0.1:8265.")
        if "@" in address:
            raise InputError("RAY_ADDRESS cannot carry credentials. The token goes in RAY_AUTH_TOKEN.")
        if "://" in address and urlsplit(address).scheme not in ("http", "https"):
            raise InputError(f"RAY_ADDRESS is {address}. Jobs need the dashboard, such as http://127.0.0.1:8265.")
        for talkative in ("ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk"):
            logging.getLogger(talkative).setLevel(logging.WARNING)
        try:
            super().__init__(address)
        except AuthenticationError as error:
            raise InputError(f"There is no token for the Ray cluster at {address}. {_TOKEN_ADVICE}") from error
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            raise InputError(f"{address} is not a Ray dashboard, such as http://127.0.0.1:8265: {error}") from error

    def _do_request(self, method: str, endpoint: str, **options: Any) -> requests.Response:
        try:
            response = super()._do_request(method, endpoint, timeout=(CONNECT_SECONDS, ANSWER_SECONDS), **options)
        except AuthenticationError as error:
            raise InputError(f"The Ray cluster at {self._address} refused the token. {_TOKEN_ADVICE}") from error
        except (requests.ConnectionError, requests.Timeout) as error:
            raise ClusterUnreachable(
                f"No Ray dashboard answers at {self._address}. Check RAY_ADDRESS, and that the tunnel is open "
                "(`ray dashboard ray_cluster.yaml`)."
            ) from error
        return response

    def _raise_error(self, r: requests.Response) -> None:
        raise RunError(f"The Ray cluster answered {r.status_code}: {r.text.strip()[-2000:]}")

    def find(self, job_id: str) -> JobDetails | None:
        """None if this cluster has never had the job, or has been restarted since."""
        response = self._do_request("GET", f"/api/jobs/{job_id}")
        if response.status_code == 404:
            return None
        if not response.ok:
            self._raise_error(response)
        return JobDetails(**response.json())

    def launch(
        self, job_id: str, module: str, bundle: bytes, environment: Mapping[str, str], metadata: Mapping[str, str]
    ) -> None:
        """Run `python -m module` in the bundle. An id is launched once, however often this is called."""
        variables = {**environment, "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_GRACE_SECONDS)}
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "bundle.zip"
            file.write_bytes(bundle)
            try:
                self.submit_job(
                    submission_id=job_id,
                    entrypoint=f"exec python -m {module}",
                    runtime_env={"working_dir": str(file), "env_vars": variables},
                    metadata=dict(metadata),
                )
            except RunError:
                if self.find(job_id) is None:
                    raise

    def follow(self, job_id: str, write: Callable[[str], object]) -> None:
        """Pass the job's log to `write`, from its start until the job ends."""

        async def copy() -> None:
            async for text in self.tail_job_logs(job_id):
                write(text)

        try:
            asyncio.run(copy())
        except (aiohttp.ClientError, RuntimeError) as error:
            raise ClusterUnreachable(
                f"Lost the connection to the cluster, which does not stop the job. `rayolo jobs logs {job_id} "
                "--follow` picks it up again."
            ) from error
