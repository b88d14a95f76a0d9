"""Whether the numbers justify replacing the champion."""

from collections.abc import Sequence

from rayolo.config.gate import GateSettings
from rayolo.registry.verdicts import ClassComparison, Comparison
from rayolo.runtime.progress import listed

_ON_EARLIER = "On the champion's own snapshot, with its labels as they were"
BY_HAND = "If that is intended, use `rayolo models promote`."


def decide(
    current: Comparison,
    earlier: Comparison | None,
    lost: Sequence[str],
    settings: GateSettings,
    changed: Sequence[str] = (),
) -> tuple[bool, str]:
    """Whether to promote, and why.

    `lost` is the classes that only the champion was trained on, and `changed` those that `data.classes` now changes.
    """
    if lost:
        return False, f"It was not trained on {listed(lost)}, which the champion was. {BY_HAND}"
    if fallen := fallen_classes(current.classes, settings):
        return False, f"AP fell by more than {settings.max_class_drop} for {fallen}."
    if earlier:
        fallen = fallen_classes(earlier.classes, settings)
        if fallen or earlier.gain < -settings.tolerance:
            cause = f"AP fell for {fallen}" if fallen else f"AP fell {_change(earlier)}"
            return False, f"{_ON_EARLIER}, {cause}. The new labels may be wrong. {BY_HAND}"
    if current.gain >= settings.margin:
        return True, f"AP on the shared classes rose {_change(current)}."
    learned = [row.name for row in current.classes if row.champion_ap is None and row.challenger_ap >= settings.min_ap]
    merit = f"learned {listed(learned)}" if learned else changed and f"follows data.classes for {listed(changed)}"
    if merit and current.gain >= -settings.tolerance:
        return True, f"It {merit}, and AP on the shared classes held, going {_change(current)}."
    needed = f"fall by at most {settings.tolerance}" if merit else f"rise by {settings.margin}"
    return False, f"AP on the shared classes went {_change(current)}, but must {needed}."


def fallen_classes(rows: Sequence[ClassComparison], settings: GateSettings) -> str:
    """The classes whose AP fell by more than the gate allows, in words; empty if there are none."""
    return listed(
        [
            f"{row.name} ({row.champion_ap:.3f} to {row.challenger_ap:.3f})"
            for row in rows
            if row.champion_ap is not None
            and row.boxes >= settings.min_boxes
            and row.champion_ap - row.challenger_ap > settings.max_class_drop
        ]
    )


def _change(comparison: Comparison) -> str:
    return f"from {comparison.champion_ap:.3f} to {comparison.challenger_ap:.3f} on {comparison.images} held-out images"
