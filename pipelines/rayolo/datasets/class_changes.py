"""What an earlier model's classes, and its data's, are called under a later `data.classes`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from rayolo.config.class_map import DROP, DROPPED, IGNORE, ClassMap, map_classes
from rayolo.datasets.split import Split
from yolo_core.classes import ANY_CLASS


def class_changes(names: Sequence[str], before: ClassMap, now: ClassMap, current: Collection[str]) -> dict[str, str]:
    """The fate of those `names`, made under the map `before`, that are not among the `current` classes."""
    sources = {name: [name] for name in names if name not in current}
    for source, name in before.items():
        sources.get(name, []).append(source)
    known, changes = {*current, DROP, IGNORE}, {}
    for name, its_sources in sources.items():
        fates = {now[source] for source in its_sources if source in now} & known
        fates |= {source for source in its_sources if source in current and source not in now}
        if len(fates) == 1:  # A class that is now split in two has no successor.
            changes[name] = fates.pop()
    return changes


def renamed(names: Sequence[str], changes: ClassMap) -> list[str]:
    """One for each of `names`, so merged classes repeat a name. Those that are gone keep theirs."""
    return [name if (fate := changes.get(name, name)) in (DROP, IGNORE) else fate for name in names]


def renamed_once(names: Sequence[str], changes: ClassMap) -> tuple[str, ...]:
    """Of merged classes, only the one that had the name already, or else the first, takes it."""
    pairs = list(zip(renamed(names, changes), names, strict=True))
    heirs = dict(reversed(pairs)) | {name: name for name in names}
    return tuple(new if heirs[new] == old else old for new, old in pairs)


def relabelled(split: Split, names: Sequence[str], changes: ClassMap) -> tuple[list[str], Split]:
    """The classes and the split that ingest would have given with `changes` as well."""
    names, numbers = map_classes(names, changes)
    classes = np.append(numbers, np.int32(ANY_CLASS))[split.classes]
    ignored = split.ignored | (classes == ANY_CLASS)
    return names, replace(split, classes=classes, ignored=ignored).with_boxes(classes != DROPPED)
