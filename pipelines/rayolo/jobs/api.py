"""Submitting jobs to the Ray cluster at RAY_ADDRESS, and looking after them."""

import re
import secrets
import sys
from collections.abc import Callable
from datetime import UTC, datetime

from rayolo.config.job import Job
from rayolo.jobs.bundle import bundle
from rayolo.jobs.checks import HOME, check
from rayolo.jobs.connection import STOP_GRACE_SECONDS, Connection
from rayolo.jobs.records import RECORD_FILE, Record
from rayolo.jobs.states import JobState, state_of
from rayolo.jobs.weights import job_files, local_weights
from rayolo.runtime.storage.roots import home
from yolo_core.errors import InputError, RunError

_JOB_ID = re.compile(r"\w[\w.-]{0,199}", re.ASCII)


def submit(job: Job, *, retrain: bool = False, job_id: str | None = None) -> str:
    """Check a job against the cluster at RAY_ADDRESS, start it there, and return its id without waiting.

    Args:
        job: What to train. Its sources must be readable on every node. Local weights travel with it.
        retrain: Make one retraining pass, not a new run.
        job_id: The id to give it, in place of its name and the time. The cluster starts an id only once.
    """
    command = "retrain" if retrain else "train"
    job_id = _checked_id(job_id or f"{job.name}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")
    weights = local_weights(job)
    cluster = Connection()
    job, environment = check(cluster, job, command)
    files = job_files(job, weights, home() if HOME in environment else None)
    record = Record(job_id, job.name, command, environment)
    record.launch(cluster, bundle({**files, RECORD_FILE: record.encode()}))
    return job_id


def list_jobs() -> list[JobState]:
    """The states of rayolo's jobs since the cluster at RAY_ADDRESS started, oldest first."""
    jobs = sorted(Connection().list_jobs(), key=lambda details: details["start_time"] or 0)
    return [state for state in map(state_of, jobs) if state.name]


def job_status(job_id: str) -> JobState:
    """The state of a job, with its result, or with what it last said: its progress, its error, what it waits for.

    Args:
        job_id: An id from `submit` or `list_jobs`.
    """
    return _find(job_id, read_log=True)[1]


def job_logs(job_id: str) -> str:
    """All that a job has printed so far.

    Args:
        job_id: An id from `submit` or `list_jobs`.
    """
    cluster, _ = _find(job_id)
    return cluster.log(job_id)


def follow_job(job_id: str, write: Callable[[str], object] | None = None) -> JobState:
    """Show a job's log from its start until the job ends, and return its last state.

    Args:
        job_id: An id from `submit` or `list_jobs`.
        write: Called with each new piece of the log. By default the log goes to stderr.
    """
    cluster, _ = _find(job_id)
    cluster.follow(job_id, write or sys.stderr.write)
    state = job_status(job_id)
    if not state.ended:
        raise RunError(f"The log ended, but the job has not. `rayolo jobs logs {job_id} --follow` picks it up again.")
    return state


def stop_job(job_id: str) -> JobState:
    """Stop a job, wait for its last checkpoint, and return its state. Submitting it again resumes it.

    Args:
        job_id: An id from `submit` or `list_jobs`.
    """
    cluster, _ = _find(job_id)
    cluster.stop(job_id)
    return cluster.wait(job_id, 2 * STOP_GRACE_SECONDS)


def _find(job_id: str, read_log: bool = False) -> tuple[Connection, JobState]:
    cluster = Connection()
    state = cluster.find(_checked_id(job_id), read_log=read_log)
    if state is None or not state.name:
        raise InputError(f"The cluster has no rayolo job {job_id}. See `rayolo jobs list`.")
    return cluster, state


def _checked_id(job_id: str) -> str:
    """An id becomes part of URLs and of file names."""
    if not _JOB_ID.fullmatch(job_id):
        raise InputError(f"{job_id!r} is not a job id. See `rayolo jobs list`.")
    return job_id
