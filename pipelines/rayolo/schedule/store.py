"""Schedules in storage, one file each, and the sign of life that their server leaves there."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from rayolo.config.names import check_name
from rayolo.runtime.storage.documents import DamagedDocument, Format, taking_apart
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import home
from rayolo.schedule.times import next_time
from yolo_core.errors import InputError

_FORMAT, _SERVER_FORMAT = Format("schedule", 1), Format("schedule-server", 1)
SERVER_SILENCE = timedelta(seconds=60)


@dataclass(frozen=True)
class Pass:
    """How a pass ended: `outcome` is one of `rayolo retrain`'s, or `stopped`."""

    outcome: str
    reason: str
    job_id: str
    ended: str


@dataclass(frozen=True)
class Schedule:
    name: str
    cron: str
    timezone: str
    job: dict[str, Any]
    since: str
    """When it was added, or last started a pass. However many times have come since, they make one pass."""
    running: str | None = None
    """The job id of the pass under way."""
    last: Pass | None = None

    @property
    def next_time(self) -> datetime:
        return next_time(self.cron, self.timezone, datetime.fromisoformat(self.since))

    def write_if(self, version: str | None) -> bool:
        """Conditional, so that a server never brings back a schedule that was just removed or replaced."""
        return schedule_file(self.name).write_if(_FORMAT.encode(asdict(self)), version)


def schedule_file(name: str) -> Location:
    return home() / "schedules" / f"{check_name(name)}.json"


def schedule_files() -> list[Location]:
    entries = (home() / "schedules").list()
    return [entry.location for entry in sorted(entries, key=lambda entry: entry.path) if entry.path.endswith(".json")]


def read_schedule(file: Location) -> tuple[Schedule, str]:
    data, version = file.read_versioned()
    try:
        with taking_apart(file):
            schedule = _FORMAT.decode(data, file, Schedule)
            try:
                _ = schedule.next_time
            except InputError as error:
                raise ValueError(error) from error
    except DamagedDocument as error:
        raise DamagedDocument(f"{error} Add the schedule again with --replace, or remove it.") from error
    return schedule, version


def note_server_alive() -> None:
    _SERVER_FORMAT.write(_server_file(), {"seen": datetime.now(UTC).isoformat()})


def note_server_gone() -> None:
    _server_file().delete()


def server_is_alive() -> bool:
    try:
        with taking_apart(_server_file()):
            seen = datetime.fromisoformat(_SERVER_FORMAT.read(_server_file(), dict)["seen"])
            return datetime.now(UTC) - seen < SERVER_SILENCE
    except (FileNotFoundError, DamagedDocument):  # A live server writes it anew every few seconds.
        return False


def _server_file() -> Location:
    return home() / "schedule-server.json"
