"""Which layout a source has. Where there are two readings it asks, and never guesses."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import NamedTuple

from rayolo.config.data import LAYOUTS, DataSettings
from rayolo.ingest.dataset import Dataset, Layout
from rayolo.ingest.tree import Tree, images_among, with_suffix
from yolo_core.errors import InputError


class _Reading(NamedTuple):
    name: str
    layout: Layout
    files: list[str]


def read_dataset(tree: Tree, settings: DataSettings) -> Dataset:
    layouts: dict[str, Layout] = {name: import_module(f"{__package__}.{name}").LAYOUT for name in LAYOUTS}
    if tree.named is not None:
        for layout in layouts.values():
            if with_suffix([f"/{tree.named}"], *layout.source_endings):
                return layout.read(tree, [tree.named], settings)
        sources = _either(["a folder", "a .zip", *(layout.source_words for layout in layouts.values())])
        raise InputError(f"{tree.source} is not a dataset. Give {sources}.")
    paths = tree.under("")
    readings = _readings(tree, paths, layouts)
    if not readings:
        raise _no_labels(tree, paths, _either(layout.label_words for layout in layouts.values()))
    chosen = [each for each in readings if settings.layout in ("auto", each.name)]
    chosen = chosen or [each for each in readings if each.layout.find_labels is layouts[settings.layout].find_labels]
    if len(chosen) == 1:
        return chosen[0].layout.read(tree, chosen[0].files, settings)
    found = " and as ".join(f"{each.name} ({each.files[0]})" for each in chosen or readings)
    if not chosen:
        raise InputError(f"data.layout is {settings.layout}, but {tree.root} can only be read as {found}.")
    options = {f"--set data.layout={each.name}": None for each in chosen}
    fix = (
        f"Choose with {_either(options)}"
        if len(options) > 1
        else "Give the file to use as the source, or several to merge"
    )
    raise InputError(f"{tree.root} can be read as {found}. {fix}.")


def _readings(tree: Tree, paths: list[str], layouts: dict[str, Layout]) -> list[_Reading]:
    """One for each outermost file that describes a dataset, and one for each other kind of label."""
    described = [
        _Reading(name, layout, [path])
        for name, layout in layouts.items()
        for path in with_suffix(paths, *layout.source_endings)
        if layout.describes(tree, path)
    ]
    top = min((each.files[0].count("/") for each in described), default=0)
    described = [each for each in described if each.files[0].count("/") == top]
    others, tried = [], {each.layout.find_labels for each in described}
    for name, layout in layouts.items():
        if layout.find_labels not in tried and (files := layout.find_labels(tree, paths)):
            others.append(_Reading(name, layout, files))
        tried.add(layout.find_labels)
    # A description with none of its labels is only left over from another export.
    return [each for each in described if not others or each.layout.find_labels(tree, paths)] + others


def _either(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(filter(None, words))
    return f"{', '.join(others)} or {last}" if others else last


def _no_labels(tree: Tree, paths: Sequence[str], expected: str) -> InputError:
    if images := images_among(paths):
        unread = with_suffix(paths, ".json", ".xml", ".csv")
        advice = (
            f"{unread[0]} is none of these." if unread else "If they are in another folder, give the one above both."
        )
        return InputError(f"{tree.root} has {len(images):,} images but no labels. Expected {expected}. {advice}")
    if archives := with_suffix(paths, ".zip"):
        return InputError(
            f"{tree.root} has no images. To read an archive, give it as the source: {tree.show(archives[0])}"
        )
    return InputError(f"{tree.root} has no images (JPEG, PNG, WebP, BMP or TIFF).")
