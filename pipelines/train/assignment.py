"""From a job and a snapshot to the workers' assignment. Whatever is wrong with them is said here, before Ray starts."""

from dataclasses import dataclass, replace

import numpy as np

from pipelines.config.job import DEFAULT_MODEL, Job
from pipelines.ingest.diff import unchanged_images
from pipelines.ingest.snapshot import Snapshot, open_snapshot
from pipelines.ingest.split import Split
from pipelines.progress import say
from pipelines.references import ResolvedModel
from pipelines.stream.mosaic_worker import Feed
from pipelines.stream.plan import EpochOrder, Plan
from pipelines.train.folder import RunFolder
from pipelines.train.state import Assignment
from yolo_core.anchors import fit_anchors
from yolo_core.drawing import contact_sheet, draw_boxes, encode_jpeg
from yolo_core.models.config import ModelConfig, default_config


@dataclass(frozen=True)
class Replay:
    """Makes an epoch every image that is new or relabelled since a snapshot, and a fresh sample of the others."""

    parent_snapshot_id: str
    old_per_new: float


def assign(
    job: Job, snapshot: Snapshot, folder: RunFolder, start: ResolvedModel | None, replay: Replay | None
) -> Assignment:
    train, val = snapshot.training_splits(job.data)
    if start:
        import torch

        from yolo_core.weights.files import network_to_bytes
        from yolo_core.weights.transfer import start_from

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(job.seed)
            network = start_from(start.data, start.name, job.model, snapshot.classes, job.image_size)
        config, first_weights = network.config, network_to_bytes(network)
    else:
        config, first_weights = default_config(job.model or DEFAULT_MODEL, snapshot.classes, job.image_size), None
    order = EpochOrder.of(train.groups, job.seed)
    if replay:
        parent = open_snapshot(replay.parent_snapshot_id)
        old = unchanged_images(train, snapshot.classes, parent.training_splits(job.data)[0], parent.classes)
        order = EpochOrder.of(train.groups, job.seed, old, replay.old_per_new)
    return Assignment(job, folder, _with_head(config, job, train), first_weights, train, val, order)


def _with_head(config: ModelConfig, job: Job, train: Split) -> ModelConfig:
    if job.head.centre_scale:
        config = replace(config, centre_scales=(job.head.centre_scale,) * len(config.strides))
    config = replace(config, size_decoding=job.head.sizes or config.size_decoding)
    if not job.head.fit_anchors:
        return config
    scales = np.repeat(job.image_size / train.sizes.max(1), np.diff(train.box_offsets)).astype(np.float32)
    sizes = (train.boxes[:, 2:] - train.boxes[:, :2]) * scales[:, None]
    fitted = fit_anchors(config, sizes[~train.ignored], job.seed)
    if fitted != config:
        say("The anchors covered these boxes badly, and have been refitted.")
    return fitted


def mosaic_picture(assignment: Assignment) -> bytes:
    """Sixteen samples as training sees them, with their boxes."""
    job, plan = assignment.job, Plan(assignment.order, steps=1, batch_size=16, workers=1, plain_from=1)
    batch = next(Feed(assignment.train, plan, 0, job.image_size, assignment.augment).batches(0))
    pictures = []
    for index, image in enumerate(batch.images):
        boxes = batch.boxes[(batch.boxes[:, 0] == index) & (batch.boxes[:, 1] >= 0)]
        pictures.append(draw_boxes(image, boxes[:, 2:], boxes[:, 1].astype(np.int64), assignment.config.classes))
    return encode_jpeg(contact_sheet(pictures))
