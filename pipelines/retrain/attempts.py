"""The latest attempt at retraining a model, which is all that one pass leaves for the next."""

from dataclasses import asdict, dataclass
from typing import Literal

from pipelines.config.names import check_name
from pipelines.storage.documents import read_document, write_document
from pipelines.storage.location import Location
from pipelines.storage.roots import home

_FORMAT = ("retraining attempt", 1)


@dataclass(frozen=True)
class Attempt:
    snapshot: str
    parent: str | None = None
    """The champion that it starts from, as a models:/ URI."""
    status: Literal["unfinished", "abandoned", "promoted", "rejected"] = "unfinished"
    failures: int = 0

    @property
    def judged(self) -> bool:
        return self.status in ("promoted", "rejected")


def retraining_folder(name: str) -> Location:
    return home() / f"retrain/{check_name(name)}"


def read_attempt(name: str) -> Attempt | None:
    try:
        return Attempt(**read_document(retraining_folder(name) / "attempt.json", *_FORMAT))
    except FileNotFoundError:
        return None


def write_attempt(name: str, attempt: Attempt) -> None:
    write_document(retraining_folder(name) / "attempt.json", *_FORMAT, asdict(attempt))
