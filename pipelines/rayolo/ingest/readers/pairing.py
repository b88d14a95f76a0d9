"""Which label file belongs to which image, and which split a folder stands for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import split_of_folder
from rayolo.ingest.dataset import Dataset, LabelFiles
from rayolo.ingest.tree import Tree, fold, images_among
from yolo_core.errors import InputError
from yolo_core.images import IMAGE_SUFFIXES

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_LABEL_FOLDERS = ("labels", "label", "annotations", "annotation", "xml", "xmls")


@lru_cache(maxsize=4096)
def place(folder: str) -> str:
    """A folder less the parts that say what it holds: `images/train` and `train/labels` are one place."""
    return "/".join(part for part in fold(folder).split("/") if part not in ("", *IMAGE_FOLDERS, *_LABEL_FOLDERS))


def key_of(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{place(folder)}/{name.rpartition('.')[0]}"


def pair(tree: Tree, images: Sequence[str], labels: Sequence[str], beside: bool | None = None) -> dict[str, str]:
    """image -> label file. Where one lies beside the image and one apart, `beside` chooses."""
    by_key: dict[str, str] = {}
    rivals: dict[str, list[str]] = defaultdict(list)
    for label in labels:
        if by_key.setdefault(key := key_of(label), label) is not label:
            rivals[key].append(label)
    pairs, unpaired = {}, []
    for image in images:
        if (key := key_of(image)) in rivals:
            pairs[image] = _choose(tree, image, [by_key[key], *rivals[key]], beside)
        elif key in by_key:
            pairs[image] = by_key[key]
        else:
            unpaired.append(image)
    if unpaired:
        claimed = set(pairs.values())
        free = [label for label in labels if label not in claimed]
        pairs |= _pair_loosely(unpaired, free, by_place=True)
        if not pairs:
            pairs = _pair_loosely(unpaired, free, by_place=False)
    return pairs


def paired_labels(tree: Tree, paths: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Those of `labels` that belong to an image."""
    return list(pair(tree, images_among(paths), labels, beside=True).values()) if labels else []


def _pair_loosely(images: Sequence[str], labels: Sequence[str], by_place: bool) -> dict[str, str]:
    """Allow for case, accents and `a.jpg.txt`, and without `by_place` for folders of any name, if only one fits."""

    def loose(path: str) -> str:
        folder, _, stem = fold(key_of(path)).rpartition("/")
        stem = stem.rpartition(".")[0] if stem.endswith(IMAGE_SUFFIXES) else stem
        return f"{folder if by_place else split_of_folder(folder)}/{stem}"

    image_keys, label_keys = [loose(image) for image in images], [loose(label) for label in labels]
    image_counts, label_counts = Counter(image_keys), Counter(label_keys)
    by_key = dict(zip(label_keys, labels, strict=True))
    keyed = zip(images, image_keys, strict=True)
    return {image: by_key[key] for image, key in keyed if image_counts[key] == label_counts[key] == 1}


def _choose(tree: Tree, image: str, labels: list[str], beside: bool | None) -> str:
    folder = image.rpartition("/")[0]
    near = [label for label in labels if label.rpartition("/")[0] == folder]
    chosen = labels if beside is None else near if beside else [label for label in labels if label not in near]
    if len(chosen) == 1:
        return chosen[0]
    option = ", or set data.layout=darknet for those beside the images or data.layout=yolo for the others"
    raise InputError(
        f"{tree.show(image)} has two label files, {labels[0]} and {labels[1]}. "
        f"Remove one{option if near and near[0].lower().endswith('.txt') else ''}."
    )


def splits_by_folder(tree: Tree, images: Sequence[str], pairs: Mapping[str, str]) -> dict[str, list[str]]:
    """For a dataset that does not list its splits. Folders with no labels at all, such as masks, are left out."""
    labelled = {image.rpartition("/")[0] for image in pairs}
    split_names = {folder: split_of_folder(f"{tree.root.name}/{folder}") or "train" for folder in labelled}
    splits = defaultdict(list)
    for image in images:
        if name := split_names.get(image.rpartition("/")[0]):
            splits[name].append(image)
    return splits


def paired_dataset(
    splits: Mapping[str, Sequence[str]], pairs: Mapping[str, str], labels: LabelFiles, label_paths: Iterable[str]
) -> Dataset:
    """Number the images of `splits`, give `labels` their files, and report label files that fit no image or two."""
    images = list(dict.fromkeys(image for members in splits.values() for image in members))
    numbers = {image: number for number, image in enumerate(images)}
    labels.files = [pairs.get(image) for image in images]
    claimed = set(pairs.values())
    orphans = [label for label in label_paths if label not in claimed]
    problems = [Problem(Kind.ORPHAN_LABELS, label, None, "no image has this name; not used") for label in orphans]
    if len(claimed) < len(pairs):
        problems += [
            Problem(Kind.SHARED_LABELS, label, None, f"{count} images have this name; each gets these boxes")
            for label, count in Counter(labels.files).items()
            if label and count > 1
        ]
    numbered = {name: [numbers[image] for image in members] for name, members in splits.items() if members}
    return Dataset(images, numbered, labels, problems)


def unlisted_images(tree: Tree, dataset: Dataset) -> list[Problem]:
    others = sorted(images_among(tree.files.keys() - set(dataset.images)))
    return [Problem(Kind.UNLISTED_IMAGE, path, None, "in no split and no annotation file; left out") for path in others]
