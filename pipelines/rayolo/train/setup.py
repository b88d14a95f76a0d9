"""From a job and a snapshot to the workers' setup. Whatever is wrong with them is said here, before Ray starts."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import mean

import numpy as np

from rayolo.config.class_map import ClassMap
from rayolo.config.job import DEFAULT_MODEL, Job
from rayolo.datasets.class_changes import class_changes, renamed_once
from rayolo.datasets.diff import unchanged_images
from rayolo.datasets.remapped import has_marks
from rayolo.datasets.snapshot import Snapshot
from rayolo.datasets.split import Mask, Split
from rayolo.registry.lineage import data_settings, images_trained_on, known_data, seen_by_any, training_data
from rayolo.registry.references import ResolvedModel
from rayolo.runs.folder import RunFolder
from rayolo.runs.spec import RunImages, RunInputs, RunSpec, read_images, read_spec
from rayolo.runtime.progress import say
from rayolo.stream.mosaic_worker import Feed
from rayolo.stream.plan import EpochOrder, Plan
from rayolo.stream.validation import max_detections_for
from rayolo.train.state import Setup, Start
from yolo_core.drawing import contact_sheet, draw_boxes, encode_jpeg
from yolo_core.errors import InputError
from yolo_core.models.config import ModelConfig, default_config
from yolo_core.training.recipe import resolve_augmentation


@dataclass(frozen=True)
class Replay:
    """Makes an epoch every image that is new or relabelled since a snapshot, and a fresh sample of the others."""

    parent_snapshot_id: str
    old_per_new: float


def set_up(
    job: Job,
    snapshot: Snapshot,
    folder: RunFolder,
    parent: ResolvedModel | None = None,
    origin: Mapping[str, str] | None = None,
    replay: Replay | None = None,
) -> Setup:
    """`origin` is the tags of the run that trained `parent`, if that is known."""
    job, origin, spec = folder.as_begun(job), origin or {}, read_spec(folder)
    earlier = known_data(origin) if origin else None
    inputs: RunInputs
    if spec:
        inputs, images = spec, read_images(folder)
        train, val = spec.splits(snapshot, images)
    else:
        train, val = snapshot.training_splits(job.data, parent=earlier.holdout if earlier else None)
        val = _new_to(parent.name, origin, val) if parent else val
        old = _unchanged_since(origin, train, snapshot.classes) if replay else np.zeros(len(train), bool)
        checksum = hashlib.sha256(parent.data).hexdigest() if parent else "scratch"
        inputs = RunInputs(snapshot.id, *snapshot.split_names(job.data), replay.old_per_new if replay else 0, checksum)
        images = RunImages(train.hashes, val.hashes, train.groups, old)
    order = EpochOrder.of(images.groups, spec.seed if spec else job.seed, images.old, inputs.old_per_new)
    limit = max_detections_for(train, val)
    if parent is None:
        fresh = default_config(job.model or DEFAULT_MODEL, snapshot.classes, job.image_size)
        fresh = replace(fresh, max_detections=limit, needs_pixel_rule=has_marks(train))
        config = spec.model if spec else _fitted(fresh, job, train, trained=False)
        return Setup(job, folder, inputs, images, config, None, train, val, order)
    changes = partial(
        class_changes, before=data_settings(origin).classes, now=job.data.classes, current=snapshot.classes
    )
    known, weights, config, first_weights = _transferred(parent, job, spec, snapshot.classes, changes, train, limit)
    start = None
    if known.intersection(val.labelled_classes(snapshot.classes)):
        # A class that the parent's dataset only named has an output, but has still to be learned.
        taught = earlier.under(changes(earlier.classes)).box_counts() if earlier else dict.fromkeys(known, 1)
        boxes = {name: count for name, count in train.box_counts(snapshot.classes).items() if count}
        start = Start(weights, known, mean(boxes.values()) if all(map(taught.get, boxes)) else None)
    return Setup(job, folder, inputs, images, config, first_weights, train, val, order, start)


def _transferred(
    parent: ResolvedModel,
    job: Job,
    spec: RunSpec | None,
    classes: Sequence[str],
    changes: Callable[[Sequence[str]], ClassMap],
    train: Split,
    max_detections: int,
) -> tuple[frozenset[str], bytes, ModelConfig, bytes]:
    """Those of the classes that the parent has; it as a model of them all; and the config and weights to train."""
    import torch

    from yolo_core.weights.darknet import BACKBONE_CLASSES
    from yolo_core.weights.files import load_starting_point, network_to_bytes
    from yolo_core.weights.transfer import reconfigured, transfer

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        loaded = load_starting_point(parent.data, parent.name, job.model)
        own = loaded.config.classes
        loaded.config = replace(loaded.config, classes=renamed_once(own, changes(own)))
        network = transfer(loaded, classes, job.image_size)
        network.config = replace(
            network.config,
            max_detections=max(max_detections, loaded.config.max_detections),
            needs_pixel_rule=loaded.config.needs_pixel_rule or has_marks(train),
        )
        trained = loaded.config.classes != BACKBONE_CLASSES
        config = spec.model if spec else _fitted(network.config, job, train, trained=trained)
        weights = network_to_bytes(network)
        first_weights = weights if config == network.config else network_to_bytes(reconfigured(network, config))
    return frozenset(loaded.config.classes).intersection(classes), weights, config, first_weights


def _unchanged_since(origin: Mapping[str, str], train: Split, classes: Sequence[str]) -> Mask:
    earlier = training_data(origin)
    return unchanged_images(train, classes, earlier.train, earlier.classes)


def _new_to(parent: str, origin: Mapping[str, str], val: Split) -> Split:
    """Without the images that the starting weights were trained on, which would flatter them and all that follow."""
    seen = seen_by_any(images_trained_on(origin), val)
    if not seen.any():
        return val
    unseen = val.where(~seen)
    if unseen.ignored.all():
        raise InputError(
            f"{parent} was trained on every validation image that has boxes, so no score would mean anything. "
            "Choose images that are new to it with data.val."
        )
    say(f"{parent} was trained on {seen.sum():,} of the {len(val):,} validation images, which are not scored.")
    return unseen


def _fitted(config: ModelConfig, job: Job, train: Split, *, trained: bool) -> ModelConfig:
    """`config` with the job's head settings, and a head that is fitted to the training boxes."""
    scales = np.repeat(job.image_size / train.sizes.max(1), np.diff(train.box_offsets)).astype(np.float32)
    sizes = (train.boxes[:, 2:] - train.boxes[:, :2]) * scales[:, None]
    head = config.head.for_dataset(job.head, sizes[~train.ignored], job.seed, say, trained=trained)
    return replace(config, head=head)


def mosaic_picture(setup: Setup) -> bytes:
    """Sixteen samples as training sees them, with their boxes."""
    job, plan = setup.job, Plan(setup.order, steps=1, batch_size=16, workers=1, plain_from=1)
    augment = resolve_augmentation(job.augment, job.optimiser.recipe, job.epochs).at_strength()
    batch = next(Feed(setup.train, plan, 0, job.image_size, augment, pixel_rule=setup.config.pixel_rule).batches(0))
    pictures = []
    for index, image in enumerate(batch.images):
        boxes = batch.boxes[(batch.boxes[:, 0] == index) & (batch.boxes[:, 1] >= 0)]
        pictures.append(draw_boxes(image, boxes[:, 2:], boxes[:, 1].astype(np.int64), setup.config.classes))
    return encode_jpeg(contact_sheet(pictures))
