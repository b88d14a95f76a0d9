"""`rayolo evaluate`: any model on any labelled source, scored as training scores it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines.config.data import DataSettings
from pipelines.evaluate.classes import labelled_classes, renumber_detections
from pipelines.evaluate.lineage import SNAPSHOT_TAG, data_settings
from pipelines.ingest.api import ingest
from pipelines.ingest.split import Split
from pipelines.progress import progress, say
from pipelines.references import resolve_model
from pipelines.stream.validation import ValidationImages, truths
from yolo_core.detections import Detections
from yolo_core.detector import Detector
from yolo_core.errors import InputError
from yolo_core.metrics import Scores, coco_metrics
from yolo_core.weights.files import load_network


@dataclass(frozen=True)
class Evaluation(Scores):
    model: str
    snapshot: str
    images: int
    image_size: int
    unknown_classes: list[str]
    """Classes that have boxes but that the model lacks. Each counts with an AP of 0."""


def evaluate(
    model: str | Path,
    source: str | Path | Sequence[str | Path],
    *,
    image_size: int | None = None,
    split: str | None = None,
    square: bool = False,
    preset: str | None = None,
    data: DataSettings | None = None,
) -> Evaluation:
    """Score `model` on the validation split, or on all of a source that has only one, matching classes by name.

    `preset` names the architecture of weights that do not say it. `square` pads every image to a square.
    """
    resolved = resolve_model(model)
    data = data or DataSettings()
    snapshot = ingest(source, data)
    network = load_network(resolved.data, resolved.name, preset)
    detector = Detector(network, image_size=image_size, square=square, fast=True)

    tags = resolved.version.tags if resolved.version else {}
    if tags.get(SNAPSHOT_TAG) == snapshot.id:
        # `val` is no fair default for a model that was trained on `trainval` and validated on `test`.
        data = data_settings(tags).model_copy(update=data.model_dump(exclude_unset=True))
        if split is None and len(snapshot.splits) == 1:
            say(f"{resolved.name} was trained on most of these images. `--split {data.val}` scores only the others.")
    images = snapshot.evaluation_split(split, data)

    labelled = labelled_classes(images, snapshot.classes)
    unknown = [name for name in labelled if name not in detector.classes]
    if not labelled:
        raise InputError(f"The {len(images)} images to score have no boxes. Choose another split with --split.")
    if unknown == labelled:
        raise InputError(
            f"{resolved.name} has none of the dataset's classes, which are matched by name. "
            f"It has {_first_few(detector.classes)}; the dataset has {_first_few(labelled)}."
        )
    found = renumber_detections(detect_split(detector, images, "Evaluating"), detector.classes, snapshot.classes)
    return Evaluation(
        **vars(coco_metrics(truths(images), found, snapshot.classes)),
        model=resolved.name,
        snapshot=snapshot.id,
        images=len(images),
        image_size=detector.image_size,
        unknown_classes=unknown,
    )


def detect_split(detector: Detector, split: Split, description: str) -> list[Detections]:
    """One pass over a split, with a progress bar."""
    with progress(description, len(split)) as bar:
        return ValidationImages(split, cache_bytes=0).detect(detector, bar.advance)


def _first_few(names: Sequence[str], count: int = 8) -> str:
    return ", ".join(map(repr, names[:count])) + (f" and {len(names) - count} more" if len(names) > count else "")
