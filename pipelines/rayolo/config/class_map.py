"""`data.classes`: what becomes of a source's classes."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_core.classes import ANY_CLASS, class_positions

DROP, IGNORE = "drop", "ignore"
DROPPED = ANY_CLASS - 1
ClassMap = Mapping[str, str]


def tidy_name(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def checked_class_map(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping) or not all(isinstance(n, str | int) for pair in given.items() for n in pair):
        raise ValueError("classes must map a source's names to new ones, as in {lorry: truck, DontCare: ignore}")
    fates = {tidy_name(str(name)): tidy_name(str(fate)) for name, fate in given.items()}
    for name, fate in fates.items():
        if fate.lower() in ("", "~", "null"):
            raise ValueError(f"classes gives nothing for {name!r}. Give a new name, `{DROP}` or `{IGNORE}`")
    return {name: fate.lower() if fate.lower() in (DROP, IGNORE) else fate for name, fate in fates.items()}


def map_classes(names: Sequence[str], fates: ClassMap) -> tuple[list[str], NDArray[np.int32]]:
    """The names that remain, and for each old one its new number, `ANY_CLASS` if it is ignored, or `DROPPED`."""
    gone = {DROP: DROPPED, IGNORE: ANY_CLASS}
    remaining = list(dict.fromkeys(fates.get(name, name) for name in names if fates.get(name) not in gone))
    numbers = class_positions([fates.get(name, name) for name in names], remaining).tolist()
    return remaining, np.array([gone.get(fates.get(n, ""), k) for n, k in zip(names, numbers, strict=True)], np.int32)
