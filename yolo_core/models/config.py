"""Everything about a model except its weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from yolo_core.detections import DEFAULT_MAX_DETECTIONS
from yolo_core.errors import InputError
from yolo_core.heads.config import HeadConfig
from yolo_core.models.presets import preset_named
from yolo_core.pixel_rules import FIRST_PIXEL_RULE, PIXEL_RULE

MAX_IMAGE_SIZE = 8192
MAX_CLASSES = 10_000


@dataclass(frozen=True)
class ModelConfig:
    preset: str
    classes: tuple[str, ...]
    image_size: int
    head: HeadConfig
    max_detections: int = DEFAULT_MAX_DETECTIONS
    """The most boxes that prediction keeps for an image, unless it is given a number."""
    pixel_rule: int = PIXEL_RULE
    """How its images become 8-bit RGB."""
    needs_pixel_rule: bool = False
    """Whether it was trained on images that the first rule reads differently."""

    def __post_init__(self) -> None:
        check_image_size(self.image_size, self.strides)
        if not 1 <= len(self.classes) <= MAX_CLASSES:
            raise InputError(f"A model has from 1 to {MAX_CLASSES:,} classes, not {len(self.classes):,}.")
        if not all(isinstance(name, str) for name in self.classes):
            raise InputError("Class names must be text.")
        self.head.check(len(self.strides))
        if not isinstance(self.max_detections, int) or self.max_detections < 1:
            raise InputError(f"The most boxes to keep must be a whole number from 1, not {self.max_detections!r}.")
        if self.pixel_rule not in (FIRST_PIXEL_RULE, PIXEL_RULE):
            raise InputError(f"This rayolo does not know pixel rule {self.pixel_rule!r}. Upgrade rayolo.")

    @property
    def strides(self) -> tuple[int, ...]:
        return preset_named(self.preset).strides


def default_config(preset: str, classes: Sequence[str], image_size: int) -> ModelConfig:
    """The config with which `preset` trains from scratch."""
    return ModelConfig(preset, tuple(classes), image_size, preset_named(preset).head)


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
