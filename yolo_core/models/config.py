"""Everything about a model except its weights."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from yolo_core.detections import DEFAULT_MAX_DETECTIONS
from yolo_core.errors import InputError
from yolo_core.models.presets import Anchors, SizeDecoding, preset_named

MAX_IMAGE_SIZE = 8192
MAX_CLASSES = 10_000
MAX_ANCHORS_PER_LEVEL = 16


@dataclass(frozen=True)
class ModelConfig:
    preset: str
    classes: tuple[str, ...]
    image_size: int
    anchors: Anchors
    centre_scales: tuple[float, ...]
    """By level: a cell predicts centres over this many cells' width."""
    size_decoding: SizeDecoding
    max_detections: int = DEFAULT_MAX_DETECTIONS
    """The most boxes that prediction keeps for an image, unless it is given a number."""
    scores_lone_class: bool = False
    """Whether the only class's output is used. It is when it comes from a model that told it from others."""

    def __post_init__(self) -> None:
        levels = len(self.strides)
        check_image_size(self.image_size, self.strides)
        if not 1 <= len(self.classes) <= MAX_CLASSES:
            raise InputError(f"A model has from 1 to {MAX_CLASSES:,} classes, not {len(self.classes):,}.")
        if not all(isinstance(name, str) for name in self.classes):
            raise InputError("Class names must be text.")
        sizes = [size for level in self.anchors for size in level]
        if (
            len(self.anchors) != levels
            or len({len(level) for level in self.anchors}) != 1
            or not 1 <= self.anchors_per_level <= MAX_ANCHORS_PER_LEVEL
            or not all(0 < width < math.inf and 0 < height < math.inf for width, height in sizes)
        ):
            raise InputError(
                f"{self.preset} needs the same number of anchors (1 to {MAX_ANCHORS_PER_LEVEL}) on each of its "
                f"{levels} levels, each with a positive width and height."
            )
        if len(self.centre_scales) != levels or not all(1 <= s < math.inf for s in self.centre_scales):
            raise InputError(f"{self.preset} needs {levels} centre scales of 1 or more, not {self.centre_scales}.")
        if self.size_decoding not in get_args(SizeDecoding):
            raise InputError(f"Sizes are decoded by exp or squared-sigmoid, not {self.size_decoding!r}.")
        if not isinstance(self.max_detections, int) or self.max_detections < 1:
            raise InputError(f"The most boxes to keep must be a whole number from 1, not {self.max_detections!r}.")

    @property
    def strides(self) -> tuple[int, ...]:
        return preset_named(self.preset).strides

    @property
    def uses_class_outputs(self) -> bool:
        """Whether they are trained and count in a score. One class, learned from nothing, needs only objectness."""
        return len(self.classes) > 1 or self.scores_lone_class

    @property
    def anchors_per_level(self) -> int:
        return len(self.anchors[0])


def default_config(preset: str, classes: Sequence[str], image_size: int) -> ModelConfig:
    """The config with which `preset` trains from scratch."""
    published = preset_named(preset)
    return ModelConfig(
        preset=preset,
        classes=tuple(classes),
        image_size=image_size,
        anchors=as_anchors(published.anchors),
        centre_scales=(2.0,) * len(published.strides),
        size_decoding=published.size_decoding,
    )


def as_anchors(sizes: Iterable[Iterable[Iterable[float]]]) -> Anchors:
    """Nested lists or an array (levels, anchors, 2), in the immutable form that a config holds."""
    return tuple(tuple((float(width), float(height)) for width, height in level) for level in sizes)


def check_image_size(image_size: int, strides: Sequence[int]) -> None:
    stride = max(strides)
    if not stride <= image_size <= MAX_IMAGE_SIZE:
        raise InputError(f"The image size must be from {stride} to {MAX_IMAGE_SIZE}, not {image_size}.")
    if image_size % stride:
        below = image_size // stride * stride
        raise InputError(
            f"The image size must be a multiple of the model's largest stride, {stride}, and "
            f"{image_size} is not. Try {below} or {below + stride}."
        )
