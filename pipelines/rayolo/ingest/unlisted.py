"""The images that no split takes, and which of them are a loss."""

import re

from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import means_untrained, split_of_folder
from rayolo.ingest.dataset import Dataset
from rayolo.ingest.readers.folders import with_word
from rayolo.ingest.readers.matching import by_products, folder_of, name_of
from rayolo.ingest.tree import Tree, images_among, is_outside

_ORIGINALS = re.compile(r"raw|orig(inals?)?|source|src|all|unsplit")
_ROBOFLOW_ENDING = re.compile(r"_[a-z]{3,4}\.rf\.[0-9a-f]+$")


def unlisted_images(tree: Tree, dataset: Dataset) -> list[Problem]:
    others = sorted(set(images_among(tree.files)).difference(dataset.images))
    labelled = _with_labels_of_their_own(tree, dataset)
    lost = _lost(tree, dataset, labelled)

    def problem(path: str) -> Problem:
        if path not in labelled:
            return Problem(Kind.UNLISTED_IMAGE, path, None, "in no split and no annotation file; left out")
        split = (split_of_folder(folder_of(path)) or dataset.training_split()) if path in lost else None
        return Problem(Kind.UNLISTED_LABELS, path, None, f"has {dataset.unused_pairs[path]}, but is in no split", split)

    return list(map(problem, others))


def _with_labels_of_their_own(tree: Tree, dataset: Dataset) -> set[str]:
    """Of the images in no split, less the originals of those that were copied, resized or renamed into one."""
    labelled = {image for image, label in dataset.unused_pairs.items() if tree.files[label][0]}
    if not labelled:
        return labelled
    sizes = {(name_of(image), tree.files[image][0]) for image in dataset.images}
    names = {name for name, _ in sizes}
    exported = {
        _as_roboflow_spells(name[: match.start()]) for name in names if (match := _ROBOFLOW_ENDING.search(name))
    }
    originals = with_word(_ORIGINALS, set(map(folder_of, labelled)), set(map(folder_of, dataset.images)))

    def is_original(image: str) -> bool:
        name = name_of(image)
        copied = (name, tree.files[image][0]) in sizes or (name in names and folder_of(image) in originals)
        return copied or _as_roboflow_spells(name) in exported

    return {image for image in labelled if not is_original(image)}


def _as_roboflow_spells(name: str) -> str:
    return re.sub(r"[^\w]+", "-", name).strip("-")


def _lost(tree: Tree, dataset: Dataset, labelled: set[str]) -> set[str]:
    """None if the source is a file, which says what belongs."""
    used = set(map(folder_of, dataset.images)) if labelled else set()
    if not labelled or tree.named or any(map(is_outside, used)):
        return set()
    parts = {part for folder in used for part in folder.split("/")}
    spare = by_products([*dataset.images, *labelled], used) | {
        folder for folder in set(map(folder_of, labelled)) if any(map(means_untrained, set(folder.split("/")) - parts))
    }
    lost = {image for image in labelled if folder_of(image) not in spare}
    listed = {folder_of(dataset.images[row]) for name in dataset.listed for row in dataset.splits.get(name, ())}
    # A list may take some clips of many, each in its own folder.
    parents = {folder_of(folder) for folder in listed if not split_of_folder(folder.rpartition("/")[2])} - {""}
    passed_over = {image for image in lost if folder_of(image) in used or folder_of(folder_of(image)) in parents}
    # Lists that omit a few have chosen. Those that omit most are as likely to be older than the images.
    return lost if len(passed_over) > len(dataset.images) else lost - passed_over
