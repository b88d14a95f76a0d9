"""A champion and a challenger, scored on the same images."""

from collections.abc import Sequence

import numpy as np

from pipelines.evaluate.api import detect_split
from pipelines.evaluate.classes import labelled_classes, renumber_detections, renumber_truths
from pipelines.evaluate.lineage import TrainingData, training_data
from pipelines.ingest.split import Seen, Split
from pipelines.references import Version, version_weights
from pipelines.register.verdicts import ClassComparison, Comparison
from pipelines.stream.validation import truths
from yolo_core.detections import Detections
from yolo_core.detector import Detector
from yolo_core.metrics import Matching
from yolo_core.weights.files import load_network


class Contestant:
    """A version with its data. It looks at an image once, however many snapshots label it."""

    def __init__(self, version: Version) -> None:
        self.version = version
        self.data = training_data(version.tags)
        self.classes = labelled_classes(self.data.train, self.data.classes)
        self._detector: Detector | None = None
        self._found: dict[bytes, Detections] = {}

    def match(self, images: Split, names: Sequence[str], scored: Sequence[str]) -> Matching:
        """Its detections against labels that are numbered by `names`, for the `scored` classes alone."""
        if self._detector is None:
            self._detector = Detector(load_network(version_weights(self.version), self.version.uri), fast=True)
        hashes = images.hashes.tolist()
        unseen = images.take([index for index, image in enumerate(hashes) if image not in self._found])
        detections = detect_split(self._detector, unseen, f"Scoring {self.version.uri}")
        self._found.update(zip(unseen.hashes.tolist(), detections, strict=True))
        found = renumber_detections([self._found[image] for image in hashes], self._detector.classes, scored)
        return Matching(renumber_truths(truths(images), names, scored), found, scored)


def compare(
    champion: Contestant, challenger: Contestant, data: TrainingData, trained_on: Sequence[Seen], resamples: int
) -> Comparison | None:
    """Both on the validation images of `data` that are new to both; None if those show no shared class."""
    images = data.val.take(np.flatnonzero(~np.any([each.includes(data.val) for each in trained_on], axis=0)))
    labelled = [name for name in labelled_classes(images, data.classes) if name in challenger.classes]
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
