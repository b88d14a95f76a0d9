"""COCO's detection metrics, and what else follows from matching detections to labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from yolo_core.classes import ANY_CLASS, class_positions
from yolo_core.detections import Detections, detection_limit

RECALLS = np.linspace(0, 1, 101)
COCO_MAX_DETECTIONS = 100


@dataclass(frozen=True)
class Truth:
    """One image's labels: boxes (n, 4), classes (n,), and ignored (n,), true of crowd regions."""

    boxes: NDArray[np.float32]
    classes: NDArray[np.integer[Any]]
    ignored: NDArray[np.bool_]


@dataclass(frozen=True)
class ClassScores:
    """One class's AP, and the number of labelled boxes that it rests on."""

    ap: float
    ap50: float
    boxes: int


@dataclass(frozen=True)
class Scores:
    """Fractions, by COCO's protocol. A size with no boxes is None; such a class is left out."""

    ap: float
    ap50: float
    ap75: float
    small: float | None
    medium: float | None
    large: float | None
    per_class: dict[str, ClassScores]
    max_detections: int
    """The most detections that count for one class in one image: COCO's 100, unless an image has more objects."""


@dataclass(frozen=True)
class OperatingPoint:
    """What keeping the detections at or above one confidence gives, at IoU 0.5."""

    confidence: float
    precision: float
    recall: float
    f1: float


class Matching:
    """Detections matched to labels, image by image. Class numbers index `class_names`."""

    def __init__(self, truths: Sequence[Truth], detections: Sequence[Detections], class_names: Sequence[str]) -> None:
        if len(truths) != len(detections):
            raise ValueError(f"{len(truths)} images have labels, {len(detections)} detections")
        self._class_names = class_names
        self._images = len(truths)
        most_objects = max((len(truth.boxes) for truth in truths), default=0)
        truths = list(map(_with_regions_by_class, truths, detections))
        images, boxes, classes = _columns(truths)
        ignored = np.concatenate([np.zeros(0, bool), *(truth.ignored for truth in truths)])
        self._box_counts = np.bincount(classes[~ignored], minlength=len(class_names))
        labels = hotcoco.COCO.from_arrays(
            [{"id": index, "width": 0, "height": 0} for index in range(len(truths))],
            [{"id": index, "name": name} for index, name in enumerate(class_names)],
            images,
            classes,
            boxes,
            iscrowd=ignored,
        )
        images, boxes, classes = _columns(detections)
        self._confidences = np.concatenate([np.zeros(0), *(each.scores for each in detections)])
        found = labels.load_res(np.column_stack([images, boxes, self._confidences, classes]))
        self.evaluator = hotcoco.COCOeval(labels, found, "bbox")
        crowded = most_objects > COCO_MAX_DETECTIONS
        self._max_detections = detection_limit(most_objects) if crowded else COCO_MAX_DETECTIONS
        self.evaluator.params.max_dets = [self._max_detections]
        self.evaluator.evaluate()

    def _precision(self) -> NDArray[np.float64]:
        """(IoU threshold, recall, class, size), with -1 where there is no box to find."""
        if self.evaluator.eval is None:
            self.evaluator.accumulate()
        accumulated = self.evaluator.eval
        assert accumulated is not None
        return np.asarray(accumulated["precision"])[..., -1]

    def scores(self) -> Scores:
        """AP over IoU 0.50 to 0.95."""
        precision = self._precision()
        any_size = precision[..., 0]
        return Scores(
            ap=_mean(any_size) or 0.0,
            ap50=_mean(any_size[0]) or 0.0,
            ap75=_mean(any_size[5]) or 0.0,
            small=_mean(precision[..., 1]),
            medium=_mean(precision[..., 2]),
            large=_mean(precision[..., 3]),
            per_class={
                self._class_names[index]: ClassScores(
                    ap=float(any_size[..., index].mean()),
                    ap50=float(any_size[0, :, index].mean()),
                    boxes=int(self._box_counts[index]),
                )
                for index in np.flatnonzero(self._box_counts).tolist()
            },
            max_detections=self._max_detections,
        )

    def precision_curves(self) -> dict[str, NDArray[np.float64]]:
        """Each labelled class's precision at `RECALLS`, at IoU 0.5."""
        curves = self._precision()[0, :, :, 0]
        return {self._class_names[i]: curves[:, i] for i in np.flatnonzero(self._box_counts).tolist()}

    def best_operating_point(self) -> OperatingPoint:
        """The confidence threshold with the highest F1 over all classes' boxes together."""
        # Detections are numbered from 1; those on a crowd region have no status.
        status = self.evaluator.image_diagnostics()["dt_status"]
        if not status:
            return OperatingPoint(confidence=0.0, precision=0.0, recall=0.0, f1=0.0)
        confidences = self._confidences[np.fromiter(status, np.int64) - 1]
        order = np.argsort(-confidences)
        confidences = confidences[order]
        hits = np.array([value == "tp" for value in status.values()])[order].cumsum()
        kept = np.arange(1, len(hits) + 1)
        labelled = max(int(self._box_counts.sum()), 1)
        f1 = 2 * hits / (kept + labelled)
        # No threshold separates equal confidences.
        f1[:-1][confidences[:-1] == confidences[1:]] = -1
        best = f1.argmax()
        return OperatingPoint(
            confidence=float(confidences[best]),
            precision=float(hits[best] / kept[best]),
            recall=float(hits[best] / labelled),
            f1=float(f1[best]),
        )

    def confusion(self, confidence: float) -> NDArray[np.int64]:
        """Counts at IoU 0.5, (labelled class, detected class); the last of each is background."""
        counts = self.evaluator.confusion_matrix(min_score=confidence)["matrix"]
        return np.asarray(counts, np.int64)

    def mistakes(self) -> NDArray[np.int64]:
        """Missed boxes plus false detections in each image, at IoU 0.5."""
        counts = np.zeros(self._images, np.int64)
        for image, summary in self.evaluator.image_diagnostics()["img_summary"].items():
            counts[image] = summary["fp"] + summary["fn"]
        return counts

    def gain_interval(self, baseline: "Matching", resamples: int) -> tuple[float, float]:
        """A 95% interval for this AP minus the baseline's, drawing the same images for both."""
        compared = hotcoco.compare(baseline.evaluator, self.evaluator, resamples, seed=0)
        interval = compared["ci"]["AP"]
        return float(interval["lower"]), float(interval["upper"])


def coco_metrics(truths: Sequence[Truth], detections: Sequence[Detections], class_names: Sequence[str]) -> Scores:
    """Score each image's detections against its labels."""
    return Matching(truths, detections, class_names).scores()


def renumber_truths(per_image: Sequence[Truth], names: Sequence[str], into: Sequence[str]) -> list[Truth]:
    """Labels numbered by `names`, numbered by `into` instead, without the classes that it lacks."""
    positions = np.append(class_positions(names, into), ANY_CLASS).astype(np.int64)
    renumbered = []
    for truth in per_image:
        classes = positions[truth.classes]
        kept = (classes >= 0) | (truth.classes == ANY_CLASS)
        renumbered.append(replace(truth, boxes=truth.boxes[kept], classes=classes[kept], ignored=truth.ignored[kept]))
    return renumbered


def _with_regions_by_class(truth: Truth, found: Detections) -> Truth:
    """COCO's crowd regions have a class, so one for any class is repeated for each that was detected."""
    general = truth.classes == ANY_CLASS
    if not general.any():
        return truth
    detected = np.unique(found.classes)
    rows = np.concatenate([np.flatnonzero(~general), np.repeat(np.flatnonzero(general), len(detected))])
    classes = np.concatenate([truth.classes[~general], np.tile(detected, general.sum())])
    return Truth(truth.boxes[rows], classes, truth.ignored[rows])


def _columns(
    per_image: Sequence[Truth] | Sequence[Detections],
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.int64]]:
    """Image number (n,), x, y, width, height (n, 4) and class (n,) of every box."""
    counts = np.array([len(each.boxes) for each in per_image], np.int64)
    boxes = np.concatenate([np.zeros((0, 4)), *(each.boxes for each in per_image)])
    boxes[:, 2:] -= boxes[:, :2]
    classes = np.concatenate([np.zeros(0, np.int64), *(each.classes for each in per_image)]).astype(np.int64)
    return np.repeat(np.arange(len(counts)), counts), boxes, classes


def _mean(precision: NDArray[np.float64]) -> float | None:
    measured = precision[precision >= 0]
    return float(measured.mean()) if measured.size else None
