import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo_core.augment.batches import make_batch
from yolo_core.augment.mosaic import GREY, Tile, draw_view, place_four, render
from yolo_core.augment.sample import IGNORED, Sample
from yolo_core.settings import Augmentation

SIZE = 128
NO_COLOUR = {"hue": 0, "saturation": 0, "brightness": 0}
COLOURS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0]], np.uint8)


def marked(kind, rng):
    """A black image of any shape with one rectangle, in the colour of its class."""
    width, height = rng.integers(60, 260, 2)
    left, top = rng.integers(0, (width // 2, height // 2))
    right, bottom = rng.integers((left + 20, top + 20), (width + 1, height + 1))
    image = np.zeros((height, width, 3), np.uint8)
    image[top:bottom, left:right] = COLOURS[kind]
    return Sample(image, np.float32([[kind, left, top, right, bottom]]))


def extent(image, kind):
    rows, columns = np.nonzero(np.abs(image.astype(int) - COLOURS[kind]).max(-1) < 100)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else None


def mosaic(seed, settings):
    rng, out = np.random.default_rng(seed), np.empty((SIZE, SIZE, 3), np.uint8)
    tiles = place_four([marked(kind, rng) for kind in range(4)], SIZE, rng)
    return out, render(tiles, draw_view(SIZE, settings, rng), out)


@given(st.integers(0, 10**6))
def test_boxes_follow_their_pixels_through_scale_and_flips(seed):
    image, labels = mosaic(seed, Augmentation(vertical_flip=0.5))
    for kind, *box in labels:
        assert box == pytest.approx(extent(image, int(kind)), abs=1.5)


@given(st.integers(0, 10**6))
def test_boxes_enclose_their_pixels_through_rotation_and_shear(seed):
    image, labels = mosaic(seed, Augmentation(rotation=30, shear=10))
    for kind, *box in labels:
        if found := extent(image, int(kind)):
            assert np.all((np.array(found) - box) * [1, 1, -1, -1] > -1.5)


def test_a_quarter_turn_moves_pixels_and_box_exactly():
    image = np.zeros((64, 64, 3), np.uint8)
    image[10:20, 30:60] = COLOURS[0]
    tile, out = Tile(Sample(image, np.float32([[0, 30, 10, 60, 20]])), 1, 0, 0), np.empty((64, 64, 3), np.uint8)
    labels = render([tile], np.array([[0.0, -1, 64], [1, 0, 0]]), out)
    assert labels.tolist() == [[0, 44, 30, 54, 60]]
    assert np.array_equal(out[1:-1, 1:-1], np.rot90(image, -1)[1:-1, 1:-1])


@pytest.mark.parametrize(("kind", "shown", "kept"), [(0, 5, False), (0, 7, True), (IGNORED, 5, True)])
def test_a_box_needs_a_tenth_of_its_area_but_an_ignored_region_does_not(kind, shown, kept):
    sample = Sample(np.zeros((64, 64, 3), np.uint8), np.float32([[kind, 0, 0, 60, 60]]))
    view = np.array([[1.0, 0, shown - 60], [0, 1, 0]])
    assert len(render([Tile(sample, 1, 0, 0)], view, np.empty((64, 64, 3), np.uint8))) == kept


def test_without_mixing_a_sample_is_its_leader_letterboxed():
    image = np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8)
    sample = Sample(image, np.float32([[2, 4, 6, 24, 26]]))
    still = Augmentation(scale=0, shift=0, horizontal_flip=1, mixup=1, cutmix=1, **NO_COLOUR)
    batch = make_batch([sample], [sample], 64, still, np.random.default_rng(0), mixing=False)
    assert np.array_equal(batch.images[0, 16:48], image[:, ::-1])
    assert (batch.images[0, :16] == GREY).all()
    assert batch.boxes.tolist() == [[0, 2, 40, 22, 60, 42]]


def reference_mosaic(samples, rng):
    """Mosaic as published: paint a canvas of twice the size, then scale, shift, crop and flip it."""
    canvas, boxes = np.full((4 * SIZE, 4 * SIZE, 3), GREY, np.uint8), []
    x, y = rng.integers(SIZE // 2, 3 * SIZE // 2, 2)
    for corner, sample in enumerate(samples):
        ratio = SIZE / max(sample.image.shape)
        tile = cv2.resize(sample.image, None, fx=ratio, fy=ratio)
        left, top = x - (corner % 2 == 0) * tile.shape[1], y - (corner < 2) * tile.shape[0]
        canvas[SIZE + top : SIZE + top + tile.shape[0], SIZE + left : SIZE + left + tile.shape[1]] = tile
        boxes.append((sample.labels[:, 1:] * ratio + [left, top] * 2).clip(0, 2 * SIZE))
    zoom, shift = rng.uniform(0.5, 1.5), rng.uniform(0.4, 0.6, 2) * SIZE
    offset = shift - zoom * SIZE
    image = cv2.warpAffine(
        canvas[SIZE:-SIZE, SIZE:-SIZE], np.c_[zoom * np.eye(2), offset], (SIZE, SIZE), borderValue=(GREY,) * 3
    )
    whole = np.concatenate(boxes) * zoom + np.tile(offset, 2)
    boxes = whole.clip(0, SIZE)
    sides = boxes[:, 2:] - boxes[:, :2]
    boxes = boxes[(sides > 2).all(1) & (sides.prod(1) > 0.1 * (whole[:, 2:] - whole[:, :2]).prod(1))]
    if rng.random() < 0.5:
        boxes[:, [0, 2]] = SIZE - boxes[:, [2, 0]]
    return image, boxes


def test_box_counts_sizes_and_positions_are_distributed_as_the_published_mosaics():
    rng, pool = np.random.default_rng(0), []
    for _ in range(50):
        width, height = rng.integers(90, 200, 2)
        corners = rng.uniform(0, 0.6, (rng.integers(1, 9), 2))
        boxes = np.c_[corners, corners + rng.uniform(0.05, 0.4, corners.shape)] * ([width, height] * 2)
        pool.append(Sample(np.zeros((height, width, 3), np.uint8), np.c_[np.zeros(len(boxes)), boxes].astype("f4")))
    batch = make_batch(pool * 40, pool, SIZE, Augmentation(**NO_COLOUR), rng)
    published = [reference_mosaic([pool[index] for index in rng.integers(50, size=4)], rng) for _ in range(2000)]

    def measures(images, per_image):
        boxes = np.concatenate(per_image)
        grey = [(image[..., 0] > GREY / 2).mean() for image in images]
        return [list(map(len, per_image)), grey, *(boxes[:, 2:] - boxes[:, :2]).T, *(boxes[:, 2:] + boxes[:, :2]).T]

    ours = measures(batch.images, [batch.boxes[batch.boxes[:, 0] == index, 2:] for index in range(2000)])
    for mine, theirs in zip(ours, measures(*zip(*published, strict=True)), strict=True):
        points = np.quantile(theirs, np.linspace(0.1, 0.9, 9)) + 0.01
        shares = [np.searchsorted(np.sort(values), points) / len(values) for values in (mine, theirs)]
        assert shares[0] == pytest.approx(shares[1], abs=0.04)
