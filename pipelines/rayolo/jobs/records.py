"""A job's record in storage. Ray forgets its jobs with its head node; with this, one can be started again."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from rayolo.jobs.connection import Connection
from rayolo.jobs.states import COMMAND_KEY, NAME_KEY, JobState
from rayolo.runtime.storage.documents import Format
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import home

_FORMAT = Format("job-record", 2)
RECORD_FILE = "record.json"


@dataclass(frozen=True)
class Record:
    id: str
    name: str
    command: str
    environment: dict[str, str]
    attempt: int = 1
    ending: JobState | None = None
    checkpoint: str = ""
    """The newest that an earlier attempt left, below the folder of the name's runs. Version 1 lacks it."""
    stalled: int = 0
    """How many attempts in a row have died without a new checkpoint. Version 1 lacks it."""

    @property
    def attempt_id(self) -> str:
        """Ray takes each id once."""
        return self.id if self.attempt == 1 else f"{self.id}-try{self.attempt}"

    @property
    def file(self) -> Location:
        return _folder() / f"{self.id}.json"

    @property
    def bundle_file(self) -> Location:
        return _folder() / f"{self.id}.zip"

    def encode(self) -> bytes:
        return _FORMAT.encode(asdict(self))

    @classmethod
    def decode(cls, data: bytes, name: str) -> "Record":
        return _FORMAT.decode(data, name, cls)

    def launch(self, cluster: Connection, bundle: bytes) -> None:
        metadata = {NAME_KEY: self.name, COMMAND_KEY: self.command}
        cluster.launch(self.attempt_id, "rayolo.jobs.driver", bundle, self.environment, metadata)


def record_files() -> Iterator[Location]:
    return (entry.location for entry in _folder().list() if entry.path.endswith(".json"))


def _folder() -> Location:
    return home() / "jobs"
