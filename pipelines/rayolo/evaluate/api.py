"""`rayolo evaluate`: any model on any labelled source, scored as training scores it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from rayolo.config.data import DataSettings
from rayolo.datasets.class_changes import class_changes, renamed
from rayolo.datasets.split import Split, is_among
from rayolo.datasets.split_names import USUAL_SPLITS, usual_split_name
from rayolo.evaluate.caveats import caveats
from rayolo.ingest.api import ingest_mapped
from rayolo.registry.lineage import (
    data_settings,
    images_trained_on,
    known_data,
    origin_of,
    seen_by_any,
)
from rayolo.registry.references import resolve_model
from rayolo.registry.tags import Tag
from rayolo.runtime.progress import listed
from rayolo.stream.validation import detect_split, truths
from yolo_core.classes import renumber_detections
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
    left_out: int
    """How many images were not scored because the model or a parent was trained on them."""
    notes: list[str]
    """What to know before trusting the AP."""


def evaluate(
    model: str | Path,
    source: str | Path | Sequence[str | Path],
    *,
    image_size: int | None = None,
    split: str | None = None,
    square: bool = False,
    preset: str | None = None,
    data: DataSettings | None = None,
    include_trained: bool = False,
) -> Evaluation:
    """Score a model on labelled images, matching classes by name, and return its AP overall and by class.

    Args:
        model: `NAME` (its champion), `NAME@alias`, `NAME/3`, a `models:/` URI, a run id, a pulled folder or a
            weights file.
        source: One or more labelled datasets, as `ingest` takes them.
        image_size: The longest side that images are scaled to. By default, the model's own.
        split: The split to score. By default, the validation split, or all of a source that has only one.
        square: Pad every image to a square, not to the smallest rectangle that the model takes.
        preset: The architecture of weights that do not say it, such as "yolov4-tiny".
        data: How to read the source and split it, as in a job's `data`. Unless it sets `classes`, those that the
            model was trained with apply.
        include_trained: Also score the images that the model or a parent was trained on. Otherwise they are left
            out, unless `split` is `train`.
    """
    resolved = resolve_model(model)
    tags, data = origin_of(resolved), data or DataSettings()
    own, earlier = data_settings(tags), known_data(tags) if tags else None
    inherited = {} if "classes" in data.model_fields_set else own.classes
    # A subset under a name of the user's stays a split only if it is asked for.
    asked = own.model_dump(include={"train", "val"}) | data.model_dump(include={"train", "val"}, exclude_unset=True)
    asked |= {"val": split} if split and usual_split_name(split) not in USUAL_SPLITS else {}
    snapshot = ingest_mapped(source, data.model_copy(update=asked), inherited)
    network = load_network(resolved.data, resolved.name, preset)
    detector = Detector(network, image_size=image_size, square=square, fast=True)
    changes = partial(class_changes, before=own.classes, now=inherited | data.classes, current=snapshot.classes)
    names = renamed(detector.classes, changes(detector.classes))

    if tags.get(Tag.SNAPSHOT) == snapshot.id:
        # `val` is no fair default for a model that was trained on `trainval` and validated on `test`.
        data = own.model_copy(update=data.model_dump(exclude_unset=True))
    offered = snapshot.evaluation_split(split, data, earlier.holdout if earlier else None)
    include_trained = include_trained or usual_split_name(split or "") == "train"
    images, notes = _images_to_score(offered, resolved.name, tags, include_trained)
    if earlier and earlier.snapshot == snapshot.id and len(snapshot.splits) == 1 and not include_trained:
        held_out = is_among(images.hashes, earlier.val.hashes)
        if gap := np.count_nonzero(~held_out):
            notes.append(f"So were {gap:,} more, which lie next to its training images in a clip.")
        images = images.where(held_out)

    labelled = images.labelled_classes(snapshot.classes)
    unknown = [name for name in labelled if name not in names]
    if not labelled:
        raise InputError(f"The {len(images)} images to score have no boxes. Choose another split with --split.")
    if unknown == labelled:
        raise InputError(
            f"{resolved.name} has none of the dataset's classes, which are matched by name. "
            f"It has {listed([*map(repr, detector.classes)], 8)}; the dataset has {listed([*map(repr, labelled)], 8)}."
        )
    found = renumber_detections(detect_split(detector, images, "Evaluating"), names, snapshot.classes)
    taught = earlier.under(changes(earlier.classes)).box_counts() if earlier else None
    return Evaluation(
        **vars(coco_metrics(truths(images), found, snapshot.classes)),
        model=resolved.name,
        snapshot=snapshot.id,
        images=len(images),
        image_size=detector.image_size,
        unknown_classes=unknown,
        left_out=len(offered) - len(images),
        notes=notes + caveats(images.box_counts(snapshot.classes), taught),
    )


def _images_to_score(images: Split, model: str, tags: Mapping[str, str], include: bool) -> tuple[Split, list[str]]:
    """The images, less those that were trained on unless they are to be included, and a note that says so."""
    trained_on = images_trained_on(tags)
    if not trained_on:
        return images, [f"rayolo does not know what {model} was trained on, so it left no image out."]
    seen = seen_by_any(trained_on, images)
    share = f"{seen.sum():,} of the {len(images):,} images"
    if not seen.any():
        return images, []
    if include:
        return images, [f"The model or a parent was trained on {share}, which flatters it."]
    if seen.all():
        raise InputError(
            f"{model} or a parent was trained on all {len(images):,} of these images, so its score would flatter it. "
            "Choose other images, or give --include-trained."
        )
    return images.where(~seen), [f"{share} were left out: the model or a parent was trained on them."]
