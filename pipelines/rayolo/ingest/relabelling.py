"""Applies `data.classes` to a source's labels."""

import difflib
from collections.abc import Collection
from dataclasses import replace

from rayolo.config.class_map import DROPPED, ClassMap, map_classes
from rayolo.datasets.split import offsets_of
from rayolo.ingest.dataset import Labels
from rayolo.runtime.progress import listed
from yolo_core.classes import ANY_CLASS
from yolo_core.errors import InputError


def check_mapped_names(fates: ClassMap, names: Collection[str]) -> None:
    """A misspelt name would leave its class as it is, without a word."""
    for name in fates:
        if name not in names:
            spellings = {each.casefold(): each for each in names}
            close = difflib.get_close_matches(name.casefold(), spellings, 1)
            advice = f"Did you mean {spellings[close[0]]!r}?" if close else f"It has {listed([*map(repr, names)], 20)}."
            raise InputError(f"data.classes names {name!r}, which is not a class of the dataset. {advice}")


def relabel(labels: Labels, fates: ClassMap) -> Labels:
    if not fates:
        return labels
    names, numbers = map_classes(labels.class_names, fates)
    if labels.class_names and not names:
        raise InputError(f"data.classes leaves none of the classes {listed([*map(repr, labels.class_names)], 20)}.")
    classes = numbers[labels.classes]
    kept = classes != DROPPED
    return replace(
        labels,
        class_names=names,
        offsets=offsets_of(kept)[labels.offsets],
        corners=labels.corners[kept],
        classes=classes[kept],
        ignored=(labels.ignored | (classes == ANY_CLASS))[kept],
        lines=labels.lines[kept],
    )
