"""What a label file that no image claimed is: a loss, a spare copy, or the labels of an image that did not pair."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import split_of_folder
from rayolo.ingest.dataset import Dataset
from rayolo.ingest.readers.folders import in_different_splits, may_be_output, place
from rayolo.ingest.readers.matching import (
    by_products,
    folder_of,
    grouped,
    is_telling,
    name_of,
    place_and_name,
    shared_words,
)
from rayolo.ingest.tree import Tree, images_among, with_suffix

_MOST_NAMESAKES = 16  # More would make a dataset of clips with equal frame names take quadratic time.
# As in `a_label`, `a (1)` and `gt_a`.
_ADDITIONS = re.compile(r"([ _.-][a-z]{1,16}| ?\(\d+\)| )$"), re.compile(r"^[a-z]{1,16}[ _.-]")


class Orphans:
    """`pairs` are those of every image, in a split or not. `doubted` gathers the images that an orphan may be for."""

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
        self._by_products = by_products(images, anchors) | by_products([*pairs.values(), *orphans], anchors)
        self._namesakes = grouped((image for image in images if folder_of(image) not in self._by_products), name_of)
        self._first_named = {name_of(image): image for image in reversed(images)}
        self._names_are_unique = all(len(found) == 1 for found in self._namesakes.values())
        strays = set(orphans) | set(images)
        self._others = grouped((path for path in tree.files if path not in strays), place_and_name)
        self._missing = Counter(problem.split for problem in dataset.problems if problem.kind == Kind.MISSING_IMAGE)
        self._unlabelled = Counter(split for image, split in self._split_of.items() if image not in pairs)
        self._in_folder = Counter(map(folder_of, orphans))

    def problem(self, label: str) -> Problem:
        """With a split, if that split counts it as a loss."""
        folder, name = folder_of(label), name_of(label)
        namesakes = self._namesakes.get(name, [])[:_MOST_NAMESAKES]
        output = folder not in self._served and any(may_be_output(folder, folder_of(image)) for image in namesakes)
        if folder in self._by_products or (output and self._pairs and len(namesakes) == 1):
            return Problem(Kind.SPARE_LABELS, label, None, "taken for a model's output or a backup; not used")
        has_boxes = self._tree.files[label][0] > 0 or label in self._tree.broken_links
        split = self._served.get(folder) or split_of_folder(folder) or self._dataset.training_split()
        # `a_label.txt` may be for a.jpg, which is then not known to be background.
        candidates = namesakes or [
            image
            for addition in _ADDITIONS
            for image in self._namesakes.get(addition.sub("", name), [])[:_MOST_NAMESAKES]
        ]
        near = [image for image in candidates if self._may_belong(label, image)]
        if has_boxes and (unlabelled := [image for image in near if image not in self._pairs]):
            used = [image for image in unlabelled if image in self._split_of]
            self.doubted.update(used)
            message = f"could be for {' or '.join(unlabelled[:3])}, but its name and folder do not settle it; not used"
            if used:  # The image's own split counts the loss.
                return Problem(Kind.UNPAIRED_LABELS, used[0], None, f"{label} {message}")
            return Problem(Kind.UNPAIRED_LABELS, label, None, message, split)
        if twin := next((image for image in namesakes if self._is_spare(label, image)), None):
            return Problem(Kind.SPARE_LABELS, label, None, f"{twin} has {self._pairs[twin]}; this one is not used")
        # A list says which images belong, and has already reported those of them that are missing.
        # But each of its images that has no label file may be the one that an orphan is for.
        chosen = split in self._dataset.listed and folder in self._served and self._unlabelled[split] <= 0
        self._unlabelled[split] -= has_boxes
        counted = has_boxes and not chosen and self._in_folder[folder] > self._missing[split]
        return Problem(Kind.ORPHAN_LABELS, label, None, self._absence(label), split if counted else None)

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
        if place(one) == place(other):
            return True
        if one in self._served:  # The image was moved to another split, and its label file copied.
            same = self._tree.files[label][0] == self._tree.files[claimed][0]
            return same and self._names_are_unique and is_telling(name_of(label))
        parallel = label.count("/") == claimed.count("/") and self._key(one).words != self._key(other).words
        return not parallel and not in_different_splits(one, other)

    def _absence(self, label: str) -> str:
        if others := [
            path
            for path in self._others.get(place_and_name(label), [])
            if not with_suffix([path], ".txt", ".xml", ".json")
        ]:
            return f"{others[0]} has this name, but is not an image of a kind that is read; not used"
        if namesake := self._first_named.get(name_of(label)):
            return f"only images in other folders, such as {namesake}, have this name; not used"
        if link := next(iter(self._tree.broken_folders), None):
            return f"no image has this name, and {link} is a link to nothing; not used"
        return "no image has this name; not used"
