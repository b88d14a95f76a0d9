"""A training job, as flags, YAML and the Python API all describe it."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from rayolo.config.data import DataSettings
from rayolo.config.gate import GateSettings
from rayolo.config.names import check_name
from rayolo.config.retrain import RetrainSettings
from rayolo.config.section import Section
from yolo_core.errors import InputError
from yolo_core.models.config import check_image_size
from yolo_core.models.presets import preset_named
from yolo_core.settings import Augmentation, HeadSettings, LossSettings, OptimiserSettings

DEFAULT_MODEL = "yolov5n"

if TYPE_CHECKING:
    Sources = Any  # A job is given one or several, as text or paths, and holds them as a tuple of text.
else:
    Sources = tuple[str, ...]


class ValidationSettings(Section):
    every_epochs: float | None = Field(default=None, gt=0)
    """Epochs between validations. Default: as often as costs about 3% of the run, up to 50 times."""
    patience: float | None = Field(default=None, gt=0)
    """Stop early after this many epochs without a better AP. Default: never."""


class CheckpointSettings(Section):
    every_seconds: float = Field(default=30, gt=0)
    """The time between checkpoints, and so the most work that a fault can undo."""
    keep: int = Field(default=2, ge=2)
    """How many checkpoints stay. The older ones are there in case the newest is damaged."""
    max_restarts: int = Field(default=10, ge=0)
    """How many times in a row the workers restart without reaching a new checkpoint."""


class ResourceSettings(Section):
    gpu: bool | None = None
    """Whether to train on GPUs. Default: if the cluster has any."""
    threads: PositiveInt | None = None
    """Threads for each worker that trains on CPUs. Default: its share of its node."""
    mosaic_workers: PositiveInt | None = None
    """Mosaic workers for each training worker. Default: from its share of its node."""
    keep_decoded: bool = True
    """Whether each Mosaic worker keeps the training images in memory, if they fit in 512 MiB once decoded."""
    compile: bool | None = None
    """Whether to compile the step. Default: on GPUs, for runs of 5,000 steps or more."""


class Job(Section):
    name: str
    """The registered model, and the MLflow experiment."""
    source: Sources = Field(min_length=1)
    """A dataset's folder, file or s3:// URL; or a list of them, merged by class name."""
    model: str | None = None
    """The preset. Default: the weights' own, or else yolov5n."""
    weights: str | None = None
    """Where to start from: a registered model, a run id or a weights file. Default: from scratch."""
    image_size: int = 640
    """The long side of images, in pixels; a multiple of 32."""
    epochs: int = Field(default=50, ge=1, le=100_000)
    """Passes over the training images."""
    batch_size: int | None = Field(default=None, ge=1, le=65_536)
    """Images in a step, across all workers. Default: 16, or up to 64 a GPU if memory and the run's length allow."""
    workers: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """Training processes: a number, or a range such as 2-8. Default: one for each GPU, or one."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Decides the first weights, the order of images and their augmentation."""

    data: DataSettings = DataSettings()
    head: HeadSettings = HeadSettings()
    augment: Augmentation = Augmentation()
    loss: LossSettings = LossSettings()
    optimiser: OptimiserSettings = OptimiserSettings()
    validation: ValidationSettings = ValidationSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    resources: ResourceSettings = ResourceSettings()
    gate: GateSettings = GateSettings()
    retrain: RetrainSettings = RetrainSettings()

    @field_validator("source", mode="before")
    @classmethod
    def _one_source_or_several(cls, value: Any) -> Any:
        sources = value if isinstance(value, list | tuple) else [value]
        return [str(each) if isinstance(each, Path) else each for each in sources]

    @field_validator("weights", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return str(value.absolute()) if isinstance(value, Path) else value

    @field_validator("workers", mode="before")
    @classmethod
    def _range_from_text(cls, value: Any) -> Any:
        ends = re.fullmatch(r"(\d+) ?- ?(\d+)", value) if isinstance(value, str) else None
        return ends.groups() if ends else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_name(self.name)
        check_image_size(self.image_size, preset_named(self.model or DEFAULT_MODEL).strides)
        fewest, most = self.worker_range or (1, 1)
        if fewest > most:
            raise InputError(f"workers is {fewest}-{most}. Put the smaller number first.")
        if self.batch_size is not None and self.batch_size < most:
            raise InputError(
                f"The batch size, {self.batch_size}, is shared by all {most} workers, so some would get no image. "
                f"Use a batch of {most} or more, or fewer workers."
            )
        return self

    @property
    def worker_range(self) -> tuple[int, int] | None:
        return (self.workers, self.workers) if isinstance(self.workers, int) else self.workers
