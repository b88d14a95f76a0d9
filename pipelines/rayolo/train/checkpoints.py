"""Checkpoints: one safetensors file with all that a resume needs, written in the background and pruned."""

import json
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from rayolo.runs.folder import RunFolder
from rayolo.runtime.lease import TakenOver
from rayolo.runtime.storage.documents import Format
from rayolo.runtime.storage.location import Location
from rayolo.train.state import Progress
from yolo_core.errors import RunError

_FORMAT = Format("checkpoint", 2)
RETRY_SECONDS = 5
REMINDER_SECONDS = 20
PATIENCE_SECONDS = 600


class Damaged(Exception):
    """The file is not the one that was written."""


@dataclass(frozen=True)
class Checkpoint:
    """`network`, `ema` and `best` are model files; `best` is `ema` until the first validation.

    In the file, the EMA is called `average`.
    """

    progress: Progress
    network: bytes
    ema: bytes
    best: bytes
    optimiser: Mapping[str, NDArray[np.generic]]

    def encode(self) -> bytes:
        files = {"network": self.network, "average": self.ema, "best": self.best}
        files["progress"] = _FORMAT.encode(asdict(self.progress))
        arrays = {name: np.frombuffer(data, np.uint8) for name, data in files.items()}
        state = {f"optimiser.{name}": array for name, array in self.optimiser.items()}
        return safetensors.numpy.save({**arrays, **state, "crc32": _checksum({**arrays, **state})})

    @classmethod
    def decode(cls, data: bytes, name: str) -> "Checkpoint":
        try:
            arrays = safetensors.numpy.load(data)
        except safetensors.SafetensorError as error:
            raise Damaged(name) from error
        if not np.array_equal(arrays.pop("crc32", []), _checksum(arrays)):
            raise Damaged(name)
        progress = _FORMAT.decode(arrays.pop("progress").tobytes(), name, dict)
        network, ema, best = (arrays.pop(part).tobytes() for part in ("network", "average", "best"))
        optimiser = {key.removeprefix("optimiser."): array for key, array in arrays.items()}
        return cls(Progress(**progress), network, ema, best, optimiser)


def _checksum(arrays: Mapping[str, NDArray[np.generic]]) -> NDArray[np.uint32]:
    total = zlib.crc32(json.dumps(sorted(arrays)).encode())
    for name in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(arrays[name]).data, total)
    return np.array([total], np.uint32)


def _oldest_first(folder: RunFolder) -> list[Location]:
    names = sorted(entry.path for entry in folder.checkpoints.list() if entry.path.endswith(".safetensors"))
    return [folder.checkpoints / name for name in names]


def newest_checkpoint(folder: RunFolder, notify: Callable[[str], None]) -> Checkpoint | None:
    """The newest sound one. A damaged file is deleted, so that it cannot outrank those that follow."""
    for file in reversed(_oldest_first(folder)):
        try:
            return Checkpoint.decode(file.read(), str(file))
        except Damaged:
            notify(f"The checkpoint {file} is damaged. Going back to the one before.")
            file.delete()
    return None


class CheckpointWriter:
    """Training goes on while storage is away or full: the newest checkpoint is kept in memory and tried again."""

    def __init__(self, folder: RunFolder, keep: int, notify: Callable[[str], None]) -> None:
        self._folder, self._keep, self._notify = folder, keep, notify
        self._changed = threading.Condition()
        self._pending: Checkpoint | None = None
        self._stored_best = b""
        self._fault: Exception | None = None
        threading.Thread(target=self._work, daemon=True).start()

    def save(self, checkpoint: Checkpoint) -> None:
        if isinstance(self._fault, TakenOver):
            raise self._fault
        with self._changed:
            self._pending = checkpoint
            self._changed.notify_all()

    def flush(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        with self._changed:
            while not self._changed.wait_for(lambda: self._pending is None, min(REMINDER_SECONDS, PATIENCE_SECONDS)):
                if isinstance(self._fault, TakenOver):
                    raise self._fault
                if time.monotonic() >= deadline:
                    raise RunError(
                        f"No checkpoint could be written for {PATIENCE_SECONDS} s: {self._fault} "
                        "Mend that and run the same command to resume."
                    ) from self._fault
                self._notify(f"Waiting for storage to take the last checkpoint. {self._fault or ''}".rstrip())

    def _work(self) -> None:
        while True:
            with self._changed:
                checkpoint = self._changed.wait_for(lambda: self._pending)
            assert checkpoint is not None
            try:
                self._write(checkpoint)
            except Exception as fault:
                if self._fault is None:
                    self._notify(f"Cannot write a checkpoint, and will keep trying: {fault}")
                self._fault = fault
                time.sleep(RETRY_SECONDS)
                continue
            with self._changed:
                self._fault = None
                if self._pending is checkpoint:
                    self._pending = None
                self._changed.notify_all()

    def _write(self, checkpoint: Checkpoint) -> None:
        self._folder.confirm()
        (self._folder.checkpoints / f"step-{checkpoint.progress.step:010}.safetensors").write(checkpoint.encode())
        if checkpoint.best != self._stored_best:
            self._folder.best_weights.write(checkpoint.best)
            self._stored_best = checkpoint.best
        for file in _oldest_first(self._folder)[: -self._keep]:
            file.delete()
