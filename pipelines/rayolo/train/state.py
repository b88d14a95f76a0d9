"""What the driver gives the workers, and what they tell it."""

from dataclasses import dataclass, field

from rayolo.config.job import Job
from rayolo.datasets.split import Split
from rayolo.runs.folder import Row, RunFolder
from rayolo.runs.spec import RunImages, RunInputs
from rayolo.stream.plan import EpochOrder
from yolo_core.detections import Detections
from yolo_core.errors import RunError
from yolo_core.models.config import ModelConfig


class Stopped(RunError):
    """The run was asked to stop, and can be resumed."""


@dataclass(frozen=True)
class Start:
    """The starting weights as a model of the dataset's classes, with their own anchors and decoding."""

    weights: bytes
    classes: frozenset[str]
    """Those of the dataset's classes that they have an output for."""
    boxes_per_known_class: float | None
    """As in `RunShape`."""


@dataclass(frozen=True, eq=False)
class Setup:
    """What the driver has read and checked. Once there is a spec, `job` gives only resources and checkpointing."""

    job: Job
    folder: RunFolder
    inputs: RunInputs
    images: RunImages
    config: ModelConfig
    first_weights: bytes | None
    train: Split
    val: Split
    order: EpochOrder
    start: Start | None = None
    """None unless the starting weights know a class that is scored."""


@dataclass
class Progress:
    """Where a run stands. It is saved with every checkpoint."""

    batch_size: int
    steps: int
    workers: int = 0
    threads: int = 0
    """Each CPU worker's. They decide the order of sums, so they stay while the worker count does."""
    step: int = 0
    best_step: int = 0
    """0 while nothing has beaten the starting weights."""
    ap: float = -1.0
    ap50: float = -1.0
    stopped_early: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    history: list[Row] = field(default_factory=list)
    start_ap: float | None = None
    start_class_ap: dict[str, float] = field(default_factory=dict)
    last_class_ap: dict[str, float] = field(default_factory=dict)
    """Each class's AP at the latest validation."""
    passed_over: list[list[int]] = field(default_factory=list)
    """The start and stop of each range of steps that is not trained on, because the loss was not finite there."""

    @property
    def finished(self) -> bool:
        return self.stopped_early or self.step == self.steps


@dataclass(frozen=True)
class Started:
    progress: Progress
    workers: int
    hardware: str
    epochs: int


@dataclass(frozen=True)
class Advanced:
    step: int
    rows: list[Row]


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Failed:
    """`error` is set if another attempt could only end the same way."""

    step: int
    text: str
    error: Exception | None


@dataclass(frozen=True)
class Restarting:
    cause: str


@dataclass(frozen=True)
class Ended:
    """`detections` are the best weights' on the validation images, or None if the run was stopped."""

    progress: Progress
    detections: list[Detections] | None


Event = Started | Advanced | Notice | Failed | Restarting | Ended
