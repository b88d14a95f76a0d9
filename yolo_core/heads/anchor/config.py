"""An anchor head's anchors and its way of decoding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self, get_args

from numpy.typing import ArrayLike

from yolo_core.errors import InputError
from yolo_core.heads.anchor.fitting import MAX_ANCHORS_PER_LEVEL, Anchors, add_anchors, fit_anchors
from yolo_core.heads.config import HeadConfig
from yolo_core.settings import HeadSettings, LossSettings, SizeDecoding, filled


@dataclass(frozen=True)
class AnchorConfig(HeadConfig):
    anchors: Anchors
    centre_scales: tuple[float, ...]
    """By level: a cell predicts centres over this many cells' width."""
    size_decoding: SizeDecoding
    scores_lone_class: bool = False
    """Whether the only class's output is used. It is when it comes from a model that told it from others."""

    @property
    def anchors_per_level(self) -> int:
        return len(self.anchors[0])

    def uses_class_outputs(self, classes: int) -> bool:
        """Whether they are trained and count in a score. One class, learned from nothing, needs only objectness."""
        return classes > 1 or self.scores_lone_class

    def check(self, levels: int) -> None:
        if (
            len(self.anchors) != levels
            or len({len(level) for level in self.anchors}) != 1
            or not 1 <= self.anchors_per_level <= MAX_ANCHORS_PER_LEVEL
            or not all(0 < width < math.inf and 0 < height < math.inf for width, height in chain(*self.anchors))
        ):
            raise InputError(
                f"The model needs the same number of anchors (1 to {MAX_ANCHORS_PER_LEVEL}) on each of its "
                f"{levels} levels, each with a positive width and height."
            )
        if len(self.centre_scales) != levels or not all(1 <= scale < math.inf for scale in self.centre_scales):
            raise InputError(f"The model needs {levels} centre scales of 1 or more, not {self.centre_scales}.")
        if self.size_decoding not in get_args(SizeDecoding):
            raise InputError(f"Sizes are decoded by exp or squared-sigmoid, not {self.size_decoding!r}.")

    def resolve_loss(self, settings: LossSettings, classes: int) -> LossSettings:
        # The loss is a mean over the classes, so this gives each class the same weight however many there are.
        return filled(settings, class_gain=(0.5 if settings.normalisation == "per-level" else 1.2) * classes / 80)

    def for_dataset(
        self, settings: HeadSettings, box_sizes: ArrayLike, seed: int, tell: Callable[[str], None], *, trained: bool
    ) -> Self:
        fit = add_anchors if trained else fit_anchors
        anchors = fit(self.anchors, box_sizes, seed) if settings.fit_anchors else self.anchors
        if anchors != self.anchors:
            tell(f"The anchors covered these boxes badly, and have been {'added to' if trained else 'refitted'}.")
        return replace(
            self,
            anchors=anchors,
            centre_scales=tuple(settings.centre_scale or scale for scale in self.centre_scales),
            size_decoding=settings.sizes or self.size_decoding,
        )

    def for_classes(self, trained_on: Sequence[str], classes: Sequence[str]) -> Self:
        # Without its own output, one class of many would take every object that the others used to.
        lone = len(classes) == 1 and classes[0] in trained_on and self.uses_class_outputs(len(trained_on))
        return replace(self, scores_lone_class=lone)
