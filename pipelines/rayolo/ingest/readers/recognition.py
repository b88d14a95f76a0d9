"""Which layout a source has. Where there are two readings it asks, and never guesses."""

import posixpath
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rayolo.config.data import DataSettings
from rayolo.ingest.dataset import Dataset
from rayolo.ingest.readers import coco, voc, yolo
from rayolo.ingest.readers.class_names import is_names_file
from rayolo.ingest.readers.pairing import pair
from rayolo.ingest.tree import Tree, images_among, with_suffix
from yolo_core.errors import InputError

_EXPECTED = "YOLO or Darknet .txt files or Pascal VOC .xml files named like the images, or a COCO .json file"


class _Reading(NamedTuple):
    layout: str
    evidence: str
    read: Callable[[], Dataset]


def read_dataset(tree: Tree, settings: DataSettings) -> Dataset:
    if tree.named is not None:
        return _read_named(tree, tree.named, settings)
    paths = tree.under("")
    readings = _readings(tree, paths, settings)
    chosen = [reading for reading in readings if settings.layout in ("auto", reading.layout)]
    if not chosen and settings.layout in ("yolo", "darknet"):  # Their labels are the same.
        chosen = [reading for reading in readings if reading.layout in ("yolo", "darknet")]
    if len(chosen) == 1:
        return chosen[0].read()
    found = " and as ".join(f"{reading.layout} ({reading.evidence})" for reading in chosen or readings)
    if len({reading.layout for reading in chosen}) > 1:
        options = " or ".join(dict.fromkeys(f"--set data.layout={reading.layout}" for reading in chosen))
        raise InputError(f"{tree.root} can be read as {found}. Choose with {options}.")
    if chosen:
        raise InputError(
            f"{tree.root} can be read as {found}. Give the file to use as the source, or several to merge."
        )
    if readings:
        raise InputError(f"data.layout is {settings.layout}, but {tree.root} can only be read as {found}.")
    raise _no_labels(tree, paths)


def _read_named(tree: Tree, path: str, settings: DataSettings) -> Dataset:
    match posixpath.splitext(path.lower())[1]:
        case ".yaml" | ".yml":
            return yolo.read_data_yaml(tree, path, settings)
        case ".data":
            return yolo.read_darknet_data(tree, path, settings)
        case ".json":
            return coco.read_coco(tree, [path])
    if is_names_file(path):
        return yolo.read_bare(tree, settings)
    raise InputError(
        f"{tree.source} is not a dataset. Give a folder, a .zip, a data YAML, a Darknet .data file or a COCO .json."
    )


def _readings(tree: Tree, paths: Sequence[str], settings: DataSettings) -> list[_Reading]:
    others = []
    telling = with_suffix(paths, ".json", ".xml", ".yaml", ".yml", ".data")
    if files := coco.coco_files(tree, with_suffix(telling, ".json")):
        others.append(_Reading("coco", files[0], partial(coco.read_coco, tree, files)))
    if example := _first_label(tree, paths, with_suffix(telling, ".xml")):
        others.append(_Reading("voc", example, partial(voc.read_voc, tree)))
    yamls = [path for path in with_suffix(telling, ".yaml", ".yml") if yolo.is_data_yaml(tree, path)]
    datas = [path for path in with_suffix(telling, ".data") if yolo.is_darknet_data(tree, path)]
    configured = [_Reading("yolo", path, partial(yolo.read_data_yaml, tree, path, settings)) for path in yamls]
    configured += [_Reading("darknet", path, partial(yolo.read_darknet_data, tree, path, settings)) for path in datas]
    top = min((reading.evidence.count("/") for reading in configured), default=0)
    configured = [reading for reading in configured if reading.evidence.count("/") == top]
    if configured and not others:
        return configured
    if example := _first_label(tree, paths, yolo.label_candidates(paths)):
        return (configured or [_Reading("yolo", example, partial(yolo.read_bare, tree, settings))]) + others
    return others


def _first_label(tree: Tree, paths: Sequence[str], labels: Sequence[str]) -> str | None:
    """One of `labels` that belongs to an image."""
    if not labels:
        return None
    return next(iter(pair(tree, images_among(paths), labels, beside=True).values()), None)


def _no_labels(tree: Tree, paths: Sequence[str]) -> InputError:
    if images := images_among(paths):
        unread = with_suffix(paths, ".json", ".xml", ".csv")
        advice = (
            f"{unread[0]} is none of these." if unread else "If they are in another folder, give the one above both."
        )
        return InputError(f"{tree.root} has {len(images):,} images but no labels. Expected {_EXPECTED}. {advice}")
    if archives := with_suffix(paths, ".zip"):
        return InputError(
            f"{tree.root} has no images. To read an archive, give it as the source: {tree.show(archives[0])}"
        )
    return InputError(f"{tree.root} has no images (JPEG, PNG, WebP, BMP or TIFF).")
