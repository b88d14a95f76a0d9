"""What became of a job, read from Ray's record of it and from its log."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from rayolo.runtime.outages import OUTAGE_EXIT_CODE

Status = Literal["pending", "running", "succeeded", "failed", "stopped", "died"]

NAME_KEY, COMMAND_KEY = "rayolo.name", "rayolo.command"
RESULT_PREFIX = "Result: "
# rayolo exits with 0, 1 or 2, and a shell or Ray reports a signal as a number above 128 or below 0.
_OWN_EXIT_CODES = set(range(128)) - {OUTAGE_EXIT_CODE}


@dataclass(frozen=True)
class JobState:
    """`failed` is the job's own verdict; one that `died`, by a kill or an outage, is worth starting again."""

    id: str
    name: str
    command: str
    status: Status
    started: str | None = None
    exit_code: int | None = None
    detail: str = ""
    result: dict[str, Any] | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ("pending", "running")


def state_of(details: dict[str, Any], log: str = "") -> JobState:
    """From the REST API's `details`. With the log, it also has the result, or a running or failed job's last words."""
    status, code, metadata = details["status"].lower(), details.get("driver_exit_code"), details["metadata"] or {}
    if status == "failed" and code not in _OWN_EXIT_CODES:
        status = "died"
    lines = [line.strip() for line in without_result(log).splitlines() if line.strip()]
    if status in ("pending", "died") and code != OUTAGE_EXIT_CODE:
        detail = (details["message"] or "").partition(", last available logs")[0].strip()
    else:
        detail = lines[-1] if lines and status in ("running", "failed", "died") else ""
    started = datetime.fromtimestamp(details["start_time"] // 1000, UTC).isoformat() if details["start_time"] else None
    name, command = metadata.get(NAME_KEY, ""), metadata.get(COMMAND_KEY, "")
    return JobState(details["submission_id"], name, command, status, started, code, detail, _last_result(log))


def result_line(result: dict[str, Any]) -> str:
    """Ray keeps nothing of a job but its log and its exit code, so a result is a line of the log."""
    return RESULT_PREFIX + json.dumps(result)


def without_result(log: str) -> str:
    return "".join(line for line in log.splitlines(keepends=True) if not line.startswith(RESULT_PREFIX))


def _last_result(log: str) -> dict[str, Any] | None:
    _, found, rest = log.rpartition(f"\n{RESULT_PREFIX}")
    try:
        return dict(json.loads(rest.partition("\n")[0])) if found else None
    except (ValueError, TypeError):
        return None
