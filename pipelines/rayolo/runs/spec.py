"""A run's spec: all that shapes its result, resolved once and stored, so that no later default can change it."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any
from zipfile import BadZipFile

import msgspec
import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.snapshot import Snapshot
from rayolo.datasets.split import Hashes, Split, is_among
from rayolo.runs.folder import RunFolder
from rayolo.runtime.storage.documents import DamagedDocument
from yolo_core.models.config import ModelConfig
from yolo_core.settings import Augmentation, LossSettings
from yolo_core.training.schedule import OptimiserSpec
from yolo_core.weights.description import model_config, model_fields

_IMAGES_FILE = "images.npz"
_LONGEST_PARAMETER = 60  # A table, such as the anchors, is easier to read in spec.json.
_DAMAGE = DamagedDocument, FileNotFoundError, EOFError, KeyError, TypeError, ValueError, BadZipFile, zlib.error


@dataclass(frozen=True, eq=False)
class RunImages:
    """The images on each side, and what their order is drawn from. It is the part of a spec that is not text."""

    train: Hashes
    val: Hashes
    groups: NDArray[np.int64]
    """Each training image's row group when the run began. An epoch visits a group's images together."""
    old: NDArray[np.bool_]
    """Which training images are replayed: an epoch has only a sample of them."""


@dataclass(frozen=True)
class RunInputs:
    """The part of a spec that says which data and weights a run starts from."""

    snapshot: str
    train_split: str
    val_split: str
    old_per_new: float
    """Replayed images in an epoch for each other one."""
    weights_sha256: str
    """Of the starting weights' file, or `scratch`."""

    def splits(self, snapshot: Snapshot, images: RunImages) -> tuple[Split, Split]:
        """The training and the validation images. A split's order is the same however its snapshot is stored."""
        train, val = map(cache(snapshot.split), (self.train_split, self.val_split))
        return train.where(is_among(train.hashes, images.train)), val.where(is_among(val.hashes, images.val))


@dataclass(frozen=True)
class RunSpec(RunInputs):
    train_images: int
    val_images: int
    model: ModelConfig
    seed: int
    epochs: int
    batch_size: int
    steps: int
    augment: Augmentation
    loss: LossSettings
    optimiser: OptimiserSpec
    validations: int
    """How many there are, evenly spaced, with the last at the end."""
    patience_epochs: float
    blend_shares: tuple[float, ...]
    """The blends of the first and the last weights that may be registered, as the last one's share."""

    @property
    def validation_steps(self) -> frozenset[int]:
        return frozenset(round(self.steps * (index + 1) / self.validations) for index in range(self.validations))

    def document(self) -> dict[str, Any]:
        return asdict(self) | {"model": model_fields(self.model)}

    def parameters(self) -> dict[str, Any]:
        """For MLflow, where `model` is the preset, as it is in a job."""
        head = {name: value for name, value in asdict(self.model.head).items() if len(str(value)) <= _LONGEST_PARAMETER}
        return asdict(self) | {"model": self.model.preset, "image_size": self.model.image_size, "head": head}


def write_spec(folder: RunFolder, spec: RunSpec, images: RunImages) -> None:
    np.savez_compressed(archive := io.BytesIO(), **vars(images))
    folder.confirm()
    (folder.location / _IMAGES_FILE).write(archive.getvalue())
    folder.write("spec", spec.document())


def read_spec(folder: RunFolder) -> RunSpec | None:
    """None until the run's first step, and for a run that release 0.1.0 trained."""
    with _undamaged(folder):
        stored = folder.read("spec")
        if stored is None:
            return None
        return msgspec.convert(stored | {"model": model_config(stored["model"])}, RunSpec)


def read_images(folder: RunFolder) -> RunImages:
    with _undamaged(folder):
        return RunImages(**np.load(io.BytesIO((folder.location / _IMAGES_FILE).read())))


@contextmanager
def _undamaged(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DamagedDocument(
            f"The spec in {folder.location} is damaged ({error}). Restore spec.json and {_IMAGES_FILE}, or delete "
            "spec.json to have it resolved again with today's defaults. The checkpoints are kept either way."
        ) from error
