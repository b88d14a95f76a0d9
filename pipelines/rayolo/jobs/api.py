"""Submitting jobs to the Ray cluster at RAY_ADDRESS, and looking after them."""

import re
import secrets
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import yaml
from ray.job_submission import JobDetails

from rayolo.config.job import Job
from rayolo.jobs.bundle import JOB_FILE, bundle
from rayolo.jobs.checks import HOME, check
from rayolo.jobs.connection import STOP_GRACE_SECONDS, Connection
from rayolo.jobs.records import RECORD_FILE, Record
from rayolo.jobs.states import NAME_KEY, JobState, state_of
from rayolo.jobs.weights import local_weights, ship_weights
from rayolo.registry.references import ResolvedModel
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import home, locate
from yolo_core.errors import InputError, RunError

_JOB_ID = re.compile(r"\w[\w.-]{0,199}", re.ASCII)


def submit(job: Job, *, retrain: bool = False, job_id: str | None = None) -> str:
    """Check the job against the cluster, start it there, and return its id. With `retrain`, it is one pass."""
    command = "retrain" if retrain else "train"
    job_id = _checked_id(job_id or f"{job.name}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")
    weights = local_weights(job)
    cluster = Connection()
    checked = check(cluster, job, command)
    files = job_files(checked.job, weights, home() if HOME in checked.environment else None)
    record = Record(job_id, job.name, command, checked.environment)
    record.launch(cluster, bundle({**files, RECORD_FILE: record.encode()}))
    return job_id


def job_files(job: Job, weights: ResolvedModel | None, root: Location | None) -> dict[str, bytes]:
    """The job as a file that means the same in any folder, and its local weights."""
    job, files = ship_weights(job, weights, root) if weights else (job, {})
    return {**files, JOB_FILE: yaml.safe_dump(portable_settings(job), sort_keys=False).encode()}


def portable_settings(job: Job) -> dict[str, Any]:
    sources = [str(locate(source)) for source in job.source]
    return job.model_dump(mode="json", exclude_unset=True) | {"source": sources}


def list_jobs() -> list[JobState]:
    """rayolo's jobs since the cluster started, oldest first."""
    ours = [details for details in Connection().list_jobs() if NAME_KEY in (details.metadata or {})]
    return [state_of(details) for details in sorted(ours, key=lambda details: details.start_time or 0)]


def job_status(job_id: str) -> JobState:
    """The state of a job, with its result, or with what it last said: its progress, its error, what it waits for."""
    cluster = Connection()
    return state_of(_find(cluster, job_id), cluster.get_job_logs(job_id))


def job_logs(job_id: str) -> str:
    cluster = Connection()
    _find(cluster, job_id)
    return cluster.get_job_logs(job_id)


def follow_job(job_id: str, write: Callable[[str], object] | None = None) -> JobState:
    """Pass the job's log to `write` (by default, to stderr) until the job ends."""
    cluster = Connection()
    _find(cluster, job_id)
    cluster.follow(job_id, write or sys.stderr.write)
    state = job_status(job_id)
    if not state.ended:
        raise RunError(f"The log ended, but the job has not. `rayolo jobs logs {job_id} --follow` picks it up again.")
    return state


def stop_job(job_id: str) -> JobState:
    """Stop a job and wait for its last checkpoint. Submitting it again resumes it."""
    cluster = Connection()
    _find(cluster, job_id)
    cluster.stop_job(job_id)
    deadline = time.monotonic() + 2 * STOP_GRACE_SECONDS
    while not (state := state_of(_find(cluster, job_id))).ended and time.monotonic() < deadline:
        time.sleep(0.5)
    return state


def _find(cluster: Connection, job_id: str) -> JobDetails:
    details = cluster.find(_checked_id(job_id))
    if details is None or NAME_KEY not in (details.metadata or {}) or details.submission_id != job_id:
        raise InputError(f"The cluster has no rayolo job {job_id}. See `rayolo jobs list`.")
    return details


def _checked_id(job_id: str) -> str:
    """An id becomes part of URLs and of file names."""
    if not _JOB_ID.fullmatch(job_id):
        raise InputError(f"{job_id!r} is not a job id. See `rayolo jobs list`.")
    return job_id
