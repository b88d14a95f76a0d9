"""A run's folder in storage, named by all that shapes its result, so that the same job finds it again."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pipelines.config.job import DEFAULT_MODEL, Job
from pipelines.storage.documents import read_document, write_document
from pipelines.storage.location import Location
from pipelines.storage.roots import home

FORMAT_VERSION = 1

_SHAPING_KEYS: dict[str, Any] = {
    **dict.fromkeys(("image_size", "epochs", "batch_size", "seed"), True),
    **dict.fromkeys(("head", "augment", "loss", "optimiser", "validation"), True),
    "data": {"train", "val", "val_share"},
}


@dataclass(frozen=True)
class RunFolder:
    location: Location

    @classmethod
    def of(cls, job: Job, snapshot_id: str, weights: bytes | None, replay: Mapping[str, Any] | None) -> "RunFolder":
        # Defaults are left out, so that a key added by a later release does not orphan unfinished runs.
        settings = job.model_dump(mode="json", include=_SHAPING_KEYS, exclude_defaults=True)
        start = hashlib.sha256(weights).hexdigest() if weights else job.model or DEFAULT_MODEL
        identity = [snapshot_id, start, replay, {key: value for key, value in settings.items() if value != {}}]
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
            return read_document(self.location / f"{kind}.json", kind, FORMAT_VERSION)
        except FileNotFoundError:
            return None

    def write(self, kind: str, content: Mapping[str, Any]) -> None:
        write_document(self.location / f"{kind}.json", kind, FORMAT_VERSION, content)
