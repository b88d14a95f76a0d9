"""A run's folder in storage, named by all that shapes its result, so that the same job finds it again."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rayolo.config.job import DEFAULT_MODEL, Job
from rayolo.runtime.lease import Claim
from rayolo.runtime.storage.documents import DamagedDocument, Format, taking_apart
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import home

Row = dict[str, float]
"""Metrics by name, with their `step` and `time`."""

_FORMATS = {each.kind: each for each in (Format("run", 1), Format("spec", 1), Format("result", 2))}

UNGROUPED = {"group_by": "none", "val_max": 0}
"""How a run held images out if its records do not have these keys."""
SCORES_FILE, SCORES_FORMAT = "scores.json", Format("scores", 2)
_SHAPING_KEYS: dict[str, Any] = {
    **dict.fromkeys(("image_size", "epochs", "batch_size", "seed"), True),
    **dict.fromkeys(("head", "augment", "loss", "optimiser", "validation"), True),
    "data": {"train", "val", "val_share", "val_max", "group_by"},
}


def shaping_settings(job: Job, **more_keys: Any) -> dict[str, Any]:
    """Defaults are left out, so that a key added by a later release does not orphan unfinished runs."""
    settings = job.model_dump(mode="json", include=_SHAPING_KEYS | more_keys, exclude_defaults=True)
    return {key: value for key, value in settings.items() if value != {}}


@dataclass(frozen=True)
class RunFolder:
    location: Location
    claim: Claim | None = field(default=None, compare=False)
    """The lease that the run is written under."""

    @classmethod
    def of(cls, job: Job, snapshot_id: str, weights: bytes | None, replay: Mapping[str, Any] | None) -> "RunFolder":
        start = hashlib.sha256(weights).hexdigest() if weights else job.model or DEFAULT_MODEL
        identity = [snapshot_id, start, replay, shaping_settings(job)]
        key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
        return cls(home() / f"runs/{job.name}/{key}")

    def as_begun(self, job: Job) -> Job:
        """`job` with the defaults that it had when this run began, if it has."""
        with taking_apart(self.location / "run.json"):
            typed = run["job"] if (run := self.read("run")) else None
            begun = Job.model_validate(typed | {"data": UNGROUPED | typed["data"]}) if typed else job
        return job.model_copy(update={key: getattr(begun, key) for key in _SHAPING_KEYS})

    @property
    def lease(self) -> Location:
        return self.location / "lease.json"

    @property
    def checkpoints(self) -> Location:
        return self.location / "checkpoints"

    @property
    def best_weights(self) -> Location:
        return self.location / "best.safetensors"

    @property
    def pictures(self) -> Location:
        return self.location / "pictures"

    def read(self, kind: str) -> dict[str, Any] | None:
        """The document `run` (the job as it was typed), `spec`, or `result` (written once training is over)."""
        try:
            return _FORMATS[kind].read(self.location / f"{kind}.json", dict)
        except FileNotFoundError:
            return None

    def class_scores(self) -> dict[str, Any]:
        """Each class's `ap`, `ap50` and `boxes`, by the best weights of a finished run."""
        try:
            return dict(SCORES_FORMAT.read(self.pictures / SCORES_FILE, dict)["per_class"])
        except (FileNotFoundError, DamagedDocument):
            return {}

    def confirm(self) -> None:
        """Before each write: the lease may have lapsed while storage was out of the driver's reach."""
        if self.claim:
            self.claim.confirm()

    def write(self, kind: str, content: Mapping[str, Any]) -> None:
        self.confirm()
        _FORMATS[kind].write(self.location / f"{kind}.json", content)
