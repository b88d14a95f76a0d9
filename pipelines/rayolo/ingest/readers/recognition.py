"""Which layout a source has. Where there are two readings it asks, and never guesses."""

import re
from collections.abc import Iterable, Sequence
from importlib import import_module

from rayolo.config.data import LAYOUTS, DataSettings
from rayolo.ingest.dataset import Dataset, Layout
from rayolo.ingest.readers.conversions import Reading, forget_originals, rivals
from rayolo.ingest.readers.other_formats import folders_format, look_alikes, other_format
from rayolo.ingest.readers.sniffing import label_files, spread
from rayolo.ingest.tree import Tree, images_among, with_suffix
from rayolo.runtime.storage.text import LFS_FAULT, LFS_POINTER
from yolo_core.errors import InputError

# People convert these to YOLO, COCO or VOC and keep both, so they give way to those unless they label more images.
_OFTEN_CONVERTED = ("cvat", "labelme", "label-studio", "kitti", "csv")
_SHARED_SUFFIXES = (".json", ".xml", ".csv")
_YOLO_ROW = re.compile(rb"^[^\w\n]{0,9}\d+(\.0*)?([ \t,]+[-+.\deE]+){4}", re.MULTILINE)


def read_dataset(tree: Tree, settings: DataSettings) -> Dataset:
    layouts: dict[str, Layout] = {
        name: import_module(f"{__package__}.{name.replace('-', '_')}").LAYOUT for name in LAYOUTS
    }
    if tree.named is not None:
        return _layout_of_file(tree, tree.named, layouts, settings).read(tree, [tree.named], settings)
    paths = tree.under("")
    usual, originals = _all_readings(tree, paths, layouts, settings)
    readings = usual + originals
    if not readings:
        raise _no_labels(tree, paths, _either(layout.label_words for layout in layouts.values()))
    if settings.layout == "auto" and len(usual) == 1:
        dataset = usual[0].layout.read(tree, usual[0].files, settings)
        readings = usual + rivals(tree, usual[0], dataset, originals, settings)
        if len(readings) == 1:
            return forget_originals(dataset, originals)
    chosen = [each for each in readings if settings.layout in ("auto", each.name)]
    chosen = chosen or [each for each in readings if each.layout.find_labels is layouts[settings.layout].find_labels]
    if len(chosen) == 1:
        dataset = chosen[0].layout.read(tree, chosen[0].files, settings)
        return forget_originals(dataset, originals) if chosen[0] in usual else dataset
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


def _layout_of_file(tree: Tree, file: str, layouts: dict[str, Layout], settings: DataSettings) -> Layout:
    fitting = {name: each for name, each in layouts.items() if with_suffix([f"/{file}"], *each.source_endings)}
    if settings.layout in fitting:
        return fitting[settings.layout]
    # Where formats share a suffix, the content decides.
    for layout in fitting.values() if with_suffix([file], *_SHARED_SUFFIXES) else ():
        if layout.find_labels(tree, [file]):
            return layout
    if other := other_format(tree, [file], is_named=True):
        raise InputError(f"{tree.root}/{other}")
    if fitting:
        return next(iter(fitting.values()))  # Its reader says what is wrong with the file.
    sources = _either(["a folder", "a .zip", *(layout.source_words for layout in layouts.values())])
    raise InputError(f"{tree.source} is not a dataset. Give {sources}.")


def _all_readings(
    tree: Tree, paths: list[str], layouts: dict[str, Layout], settings: DataSettings
) -> tuple[list[Reading], list[Reading]]:
    """Those as YOLO, COCO or VOC, and those as a format that is often converted to them."""
    usual = {name: layout for name, layout in layouts.items() if name not in _OFTEN_CONVERTED}
    described = _descriptions(tree, paths, usual)
    # A data YAML vouches for the text files in `labels`, which spares reading unchanged ones again.
    vouches = described and settings.layout not in _OFTEN_CONVERTED
    doubtful = [p for p in paths if not (p.endswith(".txt") and "/labels/" in f"/{p}")] if vouches else paths
    originals = _readings(tree, doubtful, {name: layouts[name] for name in _OFTEN_CONVERTED})
    # YOLO and VOC go by the names of files, so they must not see those whose content is another format's.
    taken = {*look_alikes(tree, doubtful), *(f for each in originals for f in with_suffix(each.files, ".txt", ".xml"))}
    if originals:  # Such as the ground planes beside KITTI's labels, or a transcript of each image.
        texts = with_suffix(doubtful, ".txt")
        taken |= set(texts).difference(label_files(tree, texts, _YOLO_ROW.search))
    rest = [path for path in paths if path not in taken] if taken else paths
    tried = {each.layout.find_labels for each in described}
    others = _readings(tree, rest, {name: each for name, each in usual.items() if each.find_labels not in tried})
    # A description with none of its labels is only left over from another export.
    return [
        each for each in described if not (others or originals or taken) or each.layout.find_labels(tree, rest)
    ] + others, originals


def _descriptions(tree: Tree, paths: list[str], layouts: dict[str, Layout]) -> list[Reading]:
    """One for each outermost file that describes a dataset."""
    described = [
        Reading(name, layout, [path])
        for name, layout in layouts.items()
        for path in with_suffix(paths, *layout.source_endings)
        if layout.describes(tree, path)
    ]
    top = min((each.files[0].count("/") for each in described), default=0)
    return [each for each in described if each.files[0].count("/") == top]


def _readings(tree: Tree, paths: list[str], layouts: dict[str, Layout]) -> list[Reading]:
    """One for each kind of label."""
    readings, tried = [], set()
    for name, layout in layouts.items():
        if layout.find_labels not in tried and (files := layout.find_labels(tree, paths)):
            readings.append(Reading(name, layout, files))
        tried.add(layout.find_labels)
    return readings


def _either(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(filter(None, words))
    return f"{', '.join(others)} or {last}" if others else last


def _no_labels(tree: Tree, paths: Sequence[str], expected: str) -> InputError:
    if other := other_format(tree, paths):
        return InputError(f"{tree.root}/{other}")
    if images := images_among(paths):
        unread = with_suffix(paths, *_SHARED_SUFFIXES)
        for file in spread(unread, 8):
            if not tree.files[file][0] or tree.head(file, len(LFS_POINTER)) == LFS_POINTER or tree.fault(file):
                fault = tree.fault(file) or (LFS_FAULT if tree.files[file][0] else "empty. Export it again")
                return InputError(f"{tree.root} has no labels: {file} is {fault}.")
        if rows := label_files(tree, with_suffix(paths, ".txt"), _YOLO_ROW.search):
            return InputError(
                f"{tree.root} has label files such as {rows[0]} and images such as {images[0]}, but no label file is "
                "named like an image. Give each its image's name, with .txt as the suffix."
            )
        advice = f"{unread[0]} is none of these." if unread else folders_format(paths) or ""
        advice += "" if unread else " If the labels are in another folder, give the one above both."
        return InputError(
            f"{tree.root} has {len(images):,} images but no labels. Expected {expected}. {advice.strip()}"
        )
    if archives := with_suffix(paths, ".zip"):
        return InputError(
            f"{tree.root} has no images. To read an archive, give it as the source: {tree.show(archives[0])}"
        )
    return InputError(f"{tree.root} has no images (JPEG, PNG, WebP, BMP or TIFF).")
