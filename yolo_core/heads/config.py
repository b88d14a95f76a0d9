"""What a model file and a run's spec say of a head. It needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from numpy.typing import ArrayLike

from yolo_core.settings import HeadSettings, LossSettings


@dataclass(frozen=True)
class HeadConfig(ABC):
    """A subclass's fields are stored in the model file, so they are numbers, text and tuples of those."""

    @abstractmethod
    def check(self, levels: int) -> None:
        """Raises InputError unless a network with this many detection levels can use it."""

    @abstractmethod
    def resolve_loss(self, settings: LossSettings, classes: int) -> LossSettings:
        """`settings` with this head's defaults in the blanks that its preset and the recipe have left."""

    def for_dataset(
        self, settings: HeadSettings, box_sizes: ArrayLike, seed: int, tell: Callable[[str], None], *, trained: bool
    ) -> Self:
        """The config to train with. box_sizes: (n, 2), in input pixels. `tell` hears what was fitted to them."""
        return self

    def for_classes(self, trained_on: Sequence[str], classes: Sequence[str]) -> Self:
        """The config of a trained head whose classes change."""
        return self
