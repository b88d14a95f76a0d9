"""A run's folder in storage, named by all that shapes its result, so that the same job finds it again."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rayolo.config.job import DEFAULT_MODEL, Job
from rayolo.runtime.lease import Claim
from rayolo.runtime.storage.documents import read_document, write_document
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import home

Row = dict[str, float]
"""Metrics by name, with their `step` and `time`."""

FORMAT_VERSIONS = {"run": 1, "result": 2}

_SHAPING_KEYS: dict[str, Any] = {
    **dict.fromkeys(("image_size", "epochs", "batch_size", "seed"), True),
    **dict.fromkeys(("head", "augment", "loss", "optimiser", "validation"), True),
    "data": {"train", "val", "val_share"},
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
        """The document `run`, written at the start, or `result`, written once training is over."""
        try:
            return read_document(self.location / f"{kind}.json", kind, FORMAT_VERSIONS[kind])
        except FileNotFoundError:
            return None

    def confirm(self) -> None:
        """Before each write: the lease may have lapsed while storage was out of the driver's reach."""
        if self.claim:
            self.claim.confirm()

    def write(self, kind: str, content: Mapping[str, Any]) -> None:
        self.confirm()
        write_document(self.location / f"{kind}.json", kind, FORMAT_VERSIONS[kind], content)
