"""The latest attempt at retraining a model, which is all that one pass leaves for the next."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from rayolo.config.job import Job
from rayolo.config.names import check_name
from rayolo.runs.folder import shaping_settings
from rayolo.runtime.storage.documents import Format
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import home

_FORMAT = Format("retraining attempt", 2)


@dataclass(frozen=True)
class Attempt:
    snapshot: str
    parent: str | None = None
    """The champion that it starts from, as a models:/ URI."""
    status: Literal["unfinished", "abandoned", "promoted", "rejected"] = "unfinished"
    failures: int = 0
    settings: dict[str, Any] | None = None
    """Those that its verdict depended on. Version 1 did not record them."""

    def stands_for(self, job: Job) -> bool:
        """Whether this job on the same data has had its verdict. A rejection says nothing of other settings."""
        return self.status == "promoted" or (self.status == "rejected" and self.settings == deciding_settings(job))


def deciding_settings(job: Job) -> dict[str, Any]:
    return shaping_settings(job, model=True, weights=True, gate=True, retrain={"epochs", "rate", "old_per_new"})


def retraining_folder(name: str) -> Location:
    return home() / f"retrain/{check_name(name)}"


def read_attempt(name: str) -> Attempt | None:
    try:
        return _FORMAT.read(retraining_folder(name) / "attempt.json", Attempt)
    except FileNotFoundError:
        return None


def write_attempt(name: str, attempt: Attempt) -> None:
    _FORMAT.write(retraining_folder(name) / "attempt.json", asdict(attempt))
