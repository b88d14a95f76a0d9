import shutil
import socket
from dataclasses import replace

import numpy as np
import pytest

from rayolo.ingest.api import ingest
from rayolo.runtime import outages
from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.stream import dataset
from rayolo.stream.mosaic_worker import Feed
from rayolo.stream.plan import EpochOrder, Plan
from yolo_core.settings import Augmentation


def feed_of(shapes, rank=0, plain_from=40, augment=None, **options):
    split = ingest(shapes).split("train")
    plan = Plan(EpochOrder.of(split.groups, 3), 40, 32, 2, plain_from)
    return Feed(split, plan, rank, 64, augment or Augmentation(), **options)


@pytest.mark.parametrize(("first_step", "colour_on_device"), [(0, False), (13, True)])
def test_ray_data_gives_the_plans_batches_in_order_from_any_step(
    ray_session, home, shapes, monkeypatch, first_step, colour_on_device
):
    monkeypatch.setattr(dataset, "WINDOWS_PER_DATASET", 3)
    feed = feed_of(shapes, colour_on_device=colour_on_device)
    expected = [batch for window in feed.plan.windows() for batch in feed.batches(window)][first_step:]
    assert len(expected) == 40 - first_step
    for streamed, batch in zip(dataset.stream_batches(feed, first_step, tasks=2), expected, strict=True):
        np.testing.assert_equal(vars(streamed), vars(batch))


def test_ranks_make_different_samples(home, shapes):
    first, second = (next(feed_of(shapes, rank).batches(0)) for rank in (0, 1))
    assert not {image.tobytes() for image in first.images} & {image.tobytes() for image in second.images}


def test_boxes_stay_on_their_objects_when_images_are_decoded_smaller(home, shapes):
    still = Augmentation(scale=0, shift=0, horizontal_flip=0, hue=0, saturation=0, brightness=0)
    feed = feed_of(shapes, plain_from=0, augment=still)
    batch, leader = next(feed.batches(0)), feed.plan.leaders(0, 0)[0, 0]
    expected = feed.split.take([leader]).boxes * 0.4 + [0, 8, 0, 8]  # 160x120 in the middle of 64x64.
    assert batch.boxes[batch.boxes[:, 0] == 0, 2:] == pytest.approx(expected, abs=1e-3)
    for image, _, left, top, right, bottom in batch.boxes:
        assert batch.images[int(image), int((top + 2 * bottom) / 3), int((left + right) / 2)].mean() > 120


def test_a_batch_with_no_boxes_travels_too(ray_session, home, shapes):
    feed = feed_of(shapes)
    background = replace(feed.split, box_offsets=np.zeros_like(feed.split.box_offsets))
    batches = list(dataset.stream_batches(replace(feed, split=background), 38, tasks=1))
    assert [(batch.images.shape, batch.boxes.shape) for batch in batches] == [((16, 64, 64, 3), (0, 6))] * 2


def test_kept_pixels_give_the_same_batches_and_are_not_read_again(home, shapes):
    feed = feed_of(shapes)
    expected = [vars(batch) for batch in replace(feed, keep_decoded=False).batches(1)]
    np.testing.assert_equal([vars(batch) for batch in feed.batches(1)], expected)
    shutil.rmtree(home / "shards")
    np.testing.assert_equal([vars(batch) for batch in feed.batches(1)], expected)


def test_an_outage_is_reported_and_outlasted_but_not_for_ever(ray_session, home, shapes, monkeypatch):
    feed = feed_of(shapes, keep_decoded=False)
    expected = [vars(batch) for window in feed.plan.windows() for batch in feed.batches(window)][30:]
    shards = (home / "shards").rename(home / "away")
    (home / "shards").symlink_to("shards")  # A link to itself cannot be read, which is storage's fault.
    said = []
    monkeypatch.setattr(outages, "notify", said.append)
    monkeypatch.setattr(outages, "RETRY_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(StorageUnavailable):
        patch.setattr(outages, "PATIENCE_SECONDS", 0)
        next(dataset.stream_batches(feed, 30, tasks=1))
    assert f"on {socket.gethostname()} cannot read images. {home}/shards" in said[0]

    def come_back(text):
        (home / "shards").unlink()
        shards.rename(home / "shards")

    monkeypatch.setattr(outages, "notify", come_back)
    np.testing.assert_equal([vars(batch) for batch in dataset.stream_batches(feed, 30, tasks=1)], expected)
