"""The settings that shape a trained model. `None` is a blank, which `training.recipe` fills in."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

Algorithm = Literal["muon", "sgd"]
BoxLoss = Literal["iou", "giou", "diou", "ciou"]
SizeDecoding = Literal["exp", "squared-sigmoid"]
Settings = TypeVar("Settings", "Augmentation", "LossSettings")


def filled(settings: Settings, **defaults: Any) -> Settings:
    """`settings` with `defaults` in its blanks."""
    return replace(settings, **{name: value for name, value in defaults.items() if getattr(settings, name) is None})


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
    """The share of the run, at its end, with no Mosaic, MixUp or CutMix. Default: 0.2; 0 in the `sgd` recipe."""
    strength: float | None = None
    """Multiplies `scale`, `saturation` and `brightness`. Default: 0.4 to 1 over 10 to 100 epochs; 1 with `sgd`."""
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

    def at_strength(self) -> "Augmentation":
        """With `strength` multiplied into the settings that it scales, which are all that augmentation reads."""
        strength = 1.0 if self.strength is None else self.strength
        scaled = {name: getattr(self, name) * strength for name in ("scale", "saturation", "brightness")}
        return replace(self, strength=1.0, **scaled)


@dataclass(frozen=True)
class HeadSettings:
    centre_scale: float | None = None
    """How many cells' width a cell predicts centres over. Default: 2, or the weights' own."""
    sizes: SizeDecoding | None = None
    """How sizes are decoded. Default: the preset's, or the weights' own."""
    fit_anchors: bool = True
    """Whether to refit anchors that cover the training boxes badly."""

    def __post_init__(self) -> None:
        _require_between(self, 1, 4, "centre_scale")


@dataclass(frozen=True)
class LossSettings:
    normalisation: Literal["per-match", "per-level"] | None = None
    """Divide each loss by the batch's matches, or take YOLOv5's mean on each level. Default: the recipe's."""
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
    """The weight of the class loss. Default: 1.2 * classes / 80, or 0.5 * classes / 80 with `per-level`."""

    def __post_init__(self) -> None:
        _require_between(self, 1.1, 100, "side_ratio")
        _require_between(self, 0, 1, "shape_iou", "label_smoothing")
        _require_between(self, 0, math.inf, "box_gain", "objectness_gain", "class_gain")


@dataclass(frozen=True)
class OptimiserSettings:
    recipe: Literal["muon", "sgd"] = "muon"
    """A preset of the optimiser, the loss and the augmentation. `muon` learns soonest; `sgd` is YOLOv5's."""
    algorithm: Algorithm | None = None
    """The optimiser alone, with its schedule. Default: the recipe's."""
    rate: float | None = None
    """The peak learning rate. Default: from the length of the run and what its weights know, or 0.01 with SGD."""
    freeze: int = 0
    """How many of the network's first layers keep their weights and batch-norm statistics."""
    sync_batch_norm: bool | None = None
    """Share batch-norm statistics between GPUs. Default: when each has fewer than 8 images a step."""

    def __post_init__(self) -> None:
        _require_between(self, 1e-9, math.inf, "rate")
        _require_between(self, 0, math.inf, "freeze")
