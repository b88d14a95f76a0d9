"""From a job and a snapshot to the workers' setup. Whatever is wrong with them is said here, before Ray starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import mean

import numpy as np

from rayolo.config.job import DEFAULT_MODEL, Job
from rayolo.datasets.diff import unchanged_images
from rayolo.datasets.snapshot import Snapshot
from rayolo.datasets.split import Split
from rayolo.registry.lineage import images_trained_on, seen_by_any, training_boxes, training_data
from rayolo.registry.references import ResolvedModel
from rayolo.runs.folder import RunFolder
from rayolo.runtime.progress import say
from rayolo.stream.mosaic_worker import Feed
from rayolo.stream.plan import EpochOrder, Plan
from rayolo.stream.validation import max_detections_for
from rayolo.train.state import Setup, Start
from yolo_core.anchors import add_anchors, fit_anchors
from yolo_core.drawing import contact_sheet, draw_boxes, encode_jpeg
from yolo_core.errors import InputError
from yolo_core.models.config import ModelConfig, default_config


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
    train, val = snapshot.training_splits(job.data)
    order, limit = EpochOrder.of(train.groups, job.seed), max_detections_for(train, val)
    if parent is None:
        config = default_config(job.model or DEFAULT_MODEL, snapshot.classes, job.image_size)
        config = _with_head(replace(config, max_detections=limit), job, train, trained=False)
        return Setup(job, folder, config, None, train, val, order)

    origin = origin or {}
    val = _new_to(parent.name, origin, val)
    known, weights, config, first_weights = _transferred(parent, job, snapshot.classes, train, limit)
    start = None
    if known.intersection(val.labelled_classes(snapshot.classes)):
        # A class that the parent's dataset only named has an output, but has still to be learned.
        taught = training_boxes(origin) or dict.fromkeys(known, 1)
        boxes = {name: count for name, count in train.box_counts(snapshot.classes).items() if count}
        start = Start(weights, known, mean(boxes.values()) if all(map(taught.get, boxes)) else None)
    if replay:
        earlier = training_data(origin)
        old = unchanged_images(train, snapshot.classes, earlier.train, earlier.classes)
        order = EpochOrder.of(train.groups, job.seed, old, replay.old_per_new)
    return Setup(job, folder, config, first_weights, train, val, order, start)


def _transferred(
    parent: ResolvedModel, job: Job, classes: Sequence[str], train: Split, max_detections: int
) -> tuple[frozenset[str], bytes, ModelConfig, bytes]:
    """Those of the classes that the parent has; it as a model of them all; and the config and weights to train."""
    import torch

    from yolo_core.weights.darknet import BACKBONE_CLASSES
    from yolo_core.weights.files import load_starting_point, network_to_bytes
    from yolo_core.weights.transfer import transfer, with_decoding

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        loaded = load_starting_point(parent.data, parent.name, job.model)
        network = transfer(loaded, classes, job.image_size)
        network.config = replace(network.config, max_detections=max(max_detections, loaded.config.max_detections))
        config = _with_head(network.config, job, train, trained=loaded.config.classes != BACKBONE_CLASSES)
        weights = network_to_bytes(network)
        first_weights = weights if config == network.config else network_to_bytes(with_decoding(network, config))
    return frozenset(loaded.config.classes).intersection(classes), weights, config, first_weights


def _new_to(parent: str, origin: Mapping[str, str], val: Split) -> Split:
    """Without the images that the starting weights were trained on, which would flatter them and all that follow."""
    seen = seen_by_any(images_trained_on(origin), val)
    if not seen.any():
        return val
    unseen = val.take(np.flatnonzero(~seen))
    if unseen.ignored.all():
        raise InputError(
            f"{parent} was trained on every validation image that has boxes, so no score would mean anything. "
            "Choose images that are new to it with data.val."
        )
    say(f"{parent} was trained on {seen.sum():,} of the {len(val):,} validation images, which are not scored.")
    return unseen


def _with_head(config: ModelConfig, job: Job, train: Split, *, trained: bool) -> ModelConfig:
    if job.head.centre_scale:
        config = replace(config, centre_scales=(job.head.centre_scale,) * len(config.strides))
    config = replace(config, size_decoding=job.head.sizes or config.size_decoding)
    if not job.head.fit_anchors:
        return config
    scales = np.repeat(job.image_size / train.sizes.max(1), np.diff(train.box_offsets)).astype(np.float32)
    sizes = (train.boxes[:, 2:] - train.boxes[:, :2]) * scales[:, None]
    fitted = (add_anchors if trained else fit_anchors)(config, sizes[~train.ignored], job.seed)
    if fitted != config:
        say(f"The anchors covered these boxes badly, and have been {'added to' if trained else 'refitted'}.")
    return fitted


def mosaic_picture(setup: Setup) -> bytes:
    """Sixteen samples as training sees them, with their boxes."""
    job, plan = setup.job, Plan(setup.order, steps=1, batch_size=16, workers=1, plain_from=1)
    batch = next(Feed(setup.train, plan, 0, job.image_size, setup.augment).batches(0))
    pictures = []
    for index, image in enumerate(batch.images):
        boxes = batch.boxes[(batch.boxes[:, 0] == index) & (batch.boxes[:, 1] >= 0)]
        pictures.append(draw_boxes(image, boxes[:, 2:], boxes[:, 1].astype(np.int64), setup.config.classes))
    return encode_jpeg(contact_sheet(pictures))
