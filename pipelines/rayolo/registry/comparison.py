"""A champion and a challenger, scored on the same images."""

from collections.abc import Sequence

from rayolo.datasets.class_changes import class_changes, renamed
from rayolo.datasets.split import Seen, Split
from rayolo.registry.lineage import TrainingData, data_settings, seen_by_any, training_data
from rayolo.registry.references import Version, version_weights
from rayolo.registry.verdicts import ClassComparison, Comparison
from rayolo.stream.validation import detect_split, max_detections_for, truths
from yolo_core.classes import renumber_detections
from yolo_core.detections import Detections
from yolo_core.detector import Detector
from yolo_core.metrics import Matching, renumber_truths
from yolo_core.weights.files import load_network


class ComparedVersion:
    """A version with its data. It looks at an image once, however many snapshots label it."""

    def __init__(self, version: Version, later: "ComparedVersion | None" = None) -> None:
        """Its classes and its labels take the names that they have under the `data.classes` of `later`."""
        self.version = version
        self.data = training_data(version.tags)
        self.changes: dict[str, str] = {}
        if later:
            before, now = (data_settings(each.tags).classes for each in (version, later.version))
            self.changes = class_changes(self.data.classes, before, now, later.data.classes)
            self.data = self.data.under(self.changes)
        self.classes = self.data.train.labelled_classes(self.data.classes)
        self._detector: Detector | None = None
        self._found: dict[int, dict[bytes, Detections]] = {}

    def match(self, images: Split, names: Sequence[str], scored: Sequence[str]) -> Matching:
        """Its detections against labels that are numbered by `names`, for the `scored` classes alone."""
        if self._detector is None:
            self._detector = Detector(load_network(version_weights(self.version), self.version.uri), fast=True)
        hashes, limit = images.hashes.tolist(), max_detections_for(images)
        known = self._found.setdefault(limit, {})
        unseen = images.take([index for index, image in enumerate(hashes) if image not in known])
        detections = detect_split(self._detector, unseen, f"Scoring {self.version.uri}", limit)
        known.update(zip(unseen.hashes.tolist(), detections, strict=True))
        own_names = renamed(self._detector.classes, self.changes)
        found = renumber_detections([known[image] for image in hashes], own_names, scored)
        return Matching(renumber_truths(truths(images), names, scored), found, scored)


def compare(
    champion: ComparedVersion,
    challenger: ComparedVersion,
    data: TrainingData,
    trained_on: Sequence[Seen],
    resamples: int,
) -> Comparison | None:
    """Both on the validation images of `data` that are new to both; None if those show no shared class."""
    images = data.val.where(~seen_by_any(trained_on, data.val))
    labelled = [name for name in images.labelled_classes(data.classes) if name in challenger.classes]
    shared = [name for name in labelled if name in champion.classes]
    if not shared:
        return None
    before, after = (each.match(images, data.classes, shared) for each in (champion, challenger))
    old, new = before.scores(), after.scores()
    rows = [ClassComparison(name, each.boxes, old.per_class[name].ap, each.ap) for name, each in new.per_class.items()]
    if added := [name for name in labelled if name not in shared]:
        per_class = challenger.match(images, data.classes, added).scores().per_class
        rows += [ClassComparison(name, each.boxes, None, each.ap) for name, each in per_class.items()]
    return Comparison(data.snapshot, len(images), old.ap, new.ap, after.gain_interval(before, resamples), tuple(rows))
