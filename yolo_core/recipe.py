"""The settings that shape a trained model. `None` means: chosen from the model, the data and the length of the run."""

import math
from dataclasses import dataclass, replace
from typing import Literal

BoxLoss = Literal["iou", "giou", "diou", "ciou"]


def _require_between(settings: object, low: float, high: float, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not low <= value <= high:
            raise ValueError(f"{name} is {value}, but must be between {low:g} and {high:g}")


@dataclass(frozen=True)
class Augmentation:
    mosaic: float = 1.0
    """The share of samples that are a Mosaic of four images."""
    plain_ending: float | None = None
    """The share of the run, at its end, with no Mosaic, MixUp or CutMix. Default: 0.2, or 0 with `sgd`."""
    strength: float | None = None
    """Multiplies `scale`, `saturation` and `brightness`. Default: 0.4 up to 10 epochs, 1 from 100 or with `sgd`."""
    mixup: float = 0.0
    """The share of samples blended with a second one."""
    cutmix: float = 0.0
    """The share of samples with a patch from a second one."""
    scale: float = 0.5
    """Samples are scaled by 1 plus or minus this."""
    shift: float = 0.1
    """The largest shift, as a share of the image size."""
    rotation: float = 0.0
    """The largest rotation, in degrees."""
    shear: float = 0.0
    """The largest shear, in degrees."""
    horizontal_flip: float = 0.5
    """The share of samples mirrored left to right."""
    vertical_flip: float = 0.0
    """The share of samples mirrored top to bottom."""
    hue: float = 0.015
    """The largest turn of hue, as a share of the colour circle."""
    saturation: float = 0.7
    """Saturation is scaled by 1 plus or minus this."""
    brightness: float = 0.4
    """Brightness is scaled by 1 plus or minus this."""

    def __post_init__(self) -> None:
        _require_between(self, 0, 1, "mosaic", "plain_ending", "mixup", "cutmix", "horizontal_flip", "vertical_flip")
        _require_between(self, 0, 1, "strength", "hue", "saturation", "brightness")
        _require_between(self, 0, 0.9, "scale")
        _require_between(self, 0, 0.5, "shift")
        _require_between(self, 0, 180, "rotation")
        _require_between(self, 0, 40, "shear")

    def for_run(self, epochs: float, *, reference: bool) -> "Augmentation":
        """With the defaults settled and the strength applied. A short run cannot overfit, and learns from less."""
        by_length = min(1.0, max(0.4, 0.4 + 0.6 * math.log10(epochs / 10)))
        strength = (1.0 if reference else by_length) if self.strength is None else self.strength
        return replace(
            self,
            plain_ending=(0.0 if reference else 0.2) if self.plain_ending is None else self.plain_ending,
            strength=1.0,
            **{name: getattr(self, name) * strength for name in ("scale", "saturation", "brightness")},
        )


@dataclass(frozen=True)
class LossSettings:
    box: BoxLoss | None = None
    """The IoU variant in the box loss. Default: the preset's."""
    matching: Literal["side-ratio", "shape-iou"] | None = None
    """How boxes choose anchors. Default: the preset's."""
    side_ratio: float = 4.0
    """With `side-ratio`, a box takes the anchors whose sides are within this factor of its own."""
    shape_iou: float = 0.213
    """With `shape-iou`, a box takes its best anchor and those above this IoU. 1 takes the best alone."""
    neighbours: bool = True
    """Whether a box also takes the two nearest neighbouring cells."""
    label_smoothing: float = 0.0
    """Class targets become 1 minus half of this, and half of this."""
    box_gain: float = 0.05
    """The weight of the box loss."""
    objectness_gain: float = 1.0
    """The weight of the objectness loss."""
    class_gain: float | None = None
    """The weight of the class loss. Default: 1.2 * classes / 80, or 0.5 * classes / 80 with `sgd`."""

    def __post_init__(self) -> None:
        _require_between(self, 1.1, 100, "side_ratio")
        _require_between(self, 0, 1, "shape_iou", "label_smoothing")
        _require_between(self, 0, math.inf, "box_gain", "objectness_gain", "class_gain")


@dataclass(frozen=True)
class OptimiserSettings:
    recipe: Literal["muon", "sgd"] = "muon"
    """`muon` reaches an accuracy soonest; `sgd` is YOLOv5's reference recipe."""
    rate: float | None = None
    """The peak learning rate. Default: from the length of the run and what its weights know, or 0.01 with `sgd`."""
    freeze: int = 0
    """How many of the network's first layers keep their weights and batch-norm statistics."""
    sync_batch_norm: bool | None = None
    """Share batch-norm statistics between GPUs. Default: when each has fewer than 8 images a step."""

    def __post_init__(self) -> None:
        _require_between(self, 1e-9, math.inf, "rate")
        _require_between(self, 0, math.inf, "freeze")


@dataclass(frozen=True)
class RunShape:
    """What schedules scale with. `batch_size` is global."""

    steps: int
    batch_size: int
    epoch_size: int
    fine_tuning: bool
    start_ap: float | None = None
    """The starting weights' AP, if they know any of the classes."""
    boxes_per_known_class: float | None = None
    """The mean number of training boxes in a class, unless some class has to be learned from nothing."""
