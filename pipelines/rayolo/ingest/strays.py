"""The images and label files that a reader left over: which are a loss, to which split, and why."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import split_named_in, split_of_folder
from rayolo.ingest.dataset import Dataset, LabelFiles
from rayolo.ingest.readers.folders import by_products, holds_labels, in_different_splits, place, signature
from rayolo.ingest.readers.matching import folder_of, is_telling, name_of, shared_words
from rayolo.ingest.tree import Tree, images_among, is_outside, with_suffix
from yolo_core.errors import InputError

_MOST_NAMESAKES = 16  # More would make a dataset of clips with equal frame names take quadratic time.
_OTHER_LABELS = {".xml": rb"<object[\s>]", ".json": rb'"points"', ".txt": rb"\A\W*\d+(\s+[\d.]+){4}"}
_HEAD_BYTES = 4096


def unlisted_images(tree: Tree, dataset: Dataset) -> list[Problem]:
    """The images in no split. Labelled ones are a loss, unless a list chose among them or the source is a file."""
    others = sorted(set(images_among(tree.files)).difference(dataset.images))
    problems = [
        Problem(Kind.UNLISTED_IMAGE, path, None, "in no split and no annotation file; left out") for path in others
    ]
    if not dataset.unused_pairs:
        return problems
    used = set(map(folder_of, dataset.images))
    listed = {folder_of(dataset.images[row]) for name in dataset.listed for row in dataset.splits.get(name, ())}
    # A list may take some clips of many, each in its own folder.
    parents = {folder_of(folder) for folder in listed if not split_of_folder(folder.rpartition("/")[2])} - {""}
    copies = {(name_of(image), tree.files[image][0]) for image in dataset.images}
    elsewhere = tree.named or any(map(is_outside, used))
    spare = by_products(set(map(folder_of, dataset.unused_pairs)), used)
    for position, path in enumerate(others):
        label, folder = dataset.unused_pairs.get(path), folder_of(path)
        if label and tree.files[label][0] and (name_of(path), tree.files[path][0]) not in copies:
            chosen = elsewhere or folder in used or folder_of(folder) in parents or folder in spare
            split = None if chosen else split_of_folder(folder) or _training_split(dataset)
            problems[position] = Problem(Kind.UNLISTED_LABELS, path, None, f"has {label}, but is in no split", split)
    return problems


def judge_strays(tree: Tree, dataset: Dataset, holding: bool) -> set[str]:
    """Give each counted loss its split. Returns the images that have labels somewhere, and so are no background."""
    doubted: set[str] = set()
    if isinstance(dataset.labels, LabelFiles):
        pairs = {image: file for image, file in zip(dataset.images, dataset.labels.files, strict=True) if file}
        _check_links(tree, [image for image in dataset.images if image not in pairs])
        orphans = [problem.file for problem in dataset.problems if problem.kind == Kind.ORPHAN_LABELS]
        dataset.problems[:] = [problem for problem in dataset.problems if problem.kind != Kind.ORPHAN_LABELS]
        if orphans:
            judge = _Orphans(tree, dataset, pairs | dataset.unused_pairs, orphans)
            dataset.problems += map(judge.problem, orphans)
            doubted = judge.doubted
        doubted |= _labelled_in_another_format(tree, dataset, pairs)
    uncertain = (
        (Kind.MISSING_IMAGE,) if isinstance(dataset.labels, LabelFiles) else (Kind.MISSING_IMAGE, Kind.ORPHAN_LABELS)
    )
    for position, problem in enumerate(dataset.problems):
        if holding and problem.kind == Kind.ORPHAN_LABELS:  # Its image may be on its way.
            dataset.problems[position] = problem._replace(split=None)
        elif problem.kind in uncertain and problem.split is None:
            named = split_named_in(problem.file.rpartition("/")[2]) or split_of_folder(folder_of(problem.file))
            dataset.problems[position] = problem._replace(split=named or _training_split(dataset))
    return doubted


class _Orphans:
    """Label files that no image claimed."""

    def __init__(self, tree: Tree, dataset: Dataset, pairs: dict[str, str], orphans: Sequence[str]) -> None:
        self._tree, self._dataset, self._pairs = tree, dataset, pairs
        self.doubted: set[str] = set()
        self._split_of = {dataset.images[row]: name for name, rows in reversed(dataset.splits.items()) for row in rows}
        served: dict[str, Counter[str]] = defaultdict(Counter)
        for image, label in pairs.items():
            served[folder_of(label)][self._split_of.get(image, "")] += 1
        self._served = {
            folder: max(counts, key=lambda name: (bool(name), counts[name])) for folder, counts in served.items()
        }
        self._labelled_folders = set(map(folder_of, pairs))
        images = images_among(sorted(tree.files))
        image_folders, label_folders = set(map(folder_of, images)), {*served, *map(folder_of, orphans)}
        self._key = shared_words(image_folders, label_folders)
        anchors = self._labelled_folders | served.keys()
        self._by_products = by_products(image_folders | label_folders, anchors)
        self._namesakes = _by_name((image for image in images if folder_of(image) not in self._by_products), name_of)
        self._names_are_unique = all(len(found) == 1 for found in self._namesakes.values())
        strays = set(orphans) | set(images)
        self._others = _by_name((path for path in tree.files if path not in strays), _key_of)
        self._missing = {problem.split for problem in dataset.problems if problem.kind == Kind.MISSING_IMAGE}

    def problem(self, label: str) -> Problem:
        folder, namesakes = folder_of(label), self._namesakes.get(name_of(label), [])[:_MOST_NAMESAKES]
        if folder in self._by_products:
            return Problem(Kind.SPARE_LABELS, label, None, "taken for a model's output or a backup; not used")
        has_boxes = self._tree.files[label][0] > 0 or label in self._tree.broken_links
        split = self._served.get(folder) or split_of_folder(folder) or _training_split(self._dataset)
        near = [image for image in namesakes if self._may_belong(label, image)]
        if has_boxes and (unlabelled := [image for image in near if image not in self._pairs]):
            used = [image for image in unlabelled if image in self._split_of]
            self.doubted.update(used)
            message = f"could be for {' or '.join(unlabelled[:3])}, but the folders do not show it; not used"
            if used:  # The image's own split counts the loss.
                return Problem(Kind.UNPAIRED_LABELS, used[0], None, f"{label} {message}")
            return Problem(Kind.UNPAIRED_LABELS, label, None, message, split)
        if twin := next((image for image in namesakes if self._is_spare(label, image)), None):
            return Problem(Kind.SPARE_LABELS, label, None, f"{twin} has {self._pairs[twin]}; this one is not used")
        # A list says which images belong, and has already reported those of them that are missing.
        chosen = (split in self._dataset.listed and folder in self._served) or split in self._missing
        return Problem(
            Kind.ORPHAN_LABELS,
            label,
            None,
            self._absence(label, namesakes),
            split if has_boxes and not chosen else None,
        )

    def _may_belong(self, label: str, image: str) -> bool:
        one, other = folder_of(label), folder_of(image)
        if in_different_splits(one, other):
            return False
        return self._key(one) == self._key(other) or (one not in self._served and other not in self._labelled_folders)

    def _is_spare(self, label: str, image: str) -> bool:
        """A second label file for the image, as opposed to one for its absent namesake in another folder."""
        if (claimed := self._pairs.get(image)) is None:
            return False
        one, other = folder_of(label), folder_of(image)
        if one in self._served:  # The image was moved to another split, and its label file copied.
            same = self._tree.files[label][0] == self._tree.files[claimed][0]
            return same and self._names_are_unique and is_telling(name_of(label))
        parallel = label.count("/") == claimed.count("/") and self._key(one).words != self._key(other).words
        return not parallel and not in_different_splits(one, other)

    def _absence(self, label: str, namesakes: Sequence[str]) -> str:
        if others := [path for path in self._others.get(_key_of(label), []) if not with_suffix([path], *_OTHER_LABELS)]:
            return f"{others[0]} has this name, but is not an image of a kind that is read; not used"
        if namesakes:
            return f"only images in other folders, such as {namesakes[0]}, have this name; not used"
        if link := next(iter(self._tree.broken_folders), None):
            return f"no image has this name, and {link} is a link to nothing; not used"
        return "no image has this name; not used"


def _labelled_in_another_format(tree: Tree, dataset: Dataset, pairs: dict[str, str]) -> set[str]:
    """Images whose boxes were saved in another format than the rest, as labelImg does after one click."""
    if not pairs or len(pairs) == len(dataset.images):
        return set()
    own = "." + next(iter(pairs.values())).lower().rpartition(".")[2]
    others = _by_name(with_suffix(tree.files, *(_OTHER_LABELS.keys() - {own})), _key_of)
    twins = {image: others[key][0] for image in dataset.images if (key := _key_of(image)) in others} if others else {}
    # If most labelled images have both, one format was made from the other, and what it lacks was left out on purpose.
    if 2 * len(twins.keys() & pairs.keys()) > len(pairs):
        return set()
    found = set()
    for image, file in twins.items():
        if image not in pairs and re.search(
            _OTHER_LABELS["." + file.lower().rpartition(".")[2]], tree.head(file, _HEAD_BYTES)
        ):
            found.add(image)
            message = f"its boxes are in {file}, and the others' in {own} files. Convert it to their format"
            dataset.problems.append(Problem(Kind.UNPAIRED_LABELS, image, None, message))
    return found


def _check_links(tree: Tree, unlabelled: Sequence[str]) -> None:
    for link in filter(holds_labels, tree.broken_folders):
        split, words = signature(link)
        for folder in sorted(set(map(folder_of, unlabelled))):
            if split in (None, signature(folder).split) and set(words) <= set(signature(folder).words):
                raise InputError(
                    f"{tree.show(link)} is a link to nothing, and images in {folder or '.'} have no labels. "
                    "Restore the folder that it leads to, or remove the link."
                )


def _training_split(dataset: Dataset) -> str:
    names = list(dataset.splits)
    return names[0] if len(names) == 1 else "trainval" if "trainval" in names and "train" not in names else "train"


def _key_of(path: str) -> str:
    return f"{place(folder_of(path))}/{name_of(path)}"


def _by_name(paths: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path in paths:
        found[key(path)].append(path)
    return found
