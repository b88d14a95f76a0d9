"""The geometry of the tools' shapes against other ways to compute it, and their parsers on damaged files."""

import json
from contextlib import suppress

import cv2
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_masks

from rayolo.ingest.dataset import BadLabelsError
from rayolo.ingest.readers.coco_shapes import segmentation_box
from rayolo.ingest.readers.csv_file import parse_table
from rayolo.ingest.readers.cvat import parse_annotations
from rayolo.ingest.readers.kitti import parse_kitti
from rayolo.ingest.readers.label_studio_file import parse_label_studio
from rayolo.ingest.readers.labelme import parse_labelme
from rayolo.ingest.readers.shapes import around_ellipse, around_hinged, around_rotated
from tests.rayolo.ingest.tool_exports import every_format, studio_record, studio_value

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
lengths, angles = st.floats(1, 100), st.floats(-360, 360)


def around_turned(points, pivot, degrees):
    """OpenCV turns anticlockwise."""
    matrix = cv2.getRotationMatrix2D(pivot, -degrees, 1)
    turned = np.asarray(points) @ matrix[:, :2].T + matrix[:, 2]
    return pytest.approx([*turned.min(axis=0), *turned.max(axis=0)], abs=0.01)


@seeded
@given(lengths, lengths, lengths, lengths, angles)
def test_the_box_around_a_turned_shape_touches_it(x, y, width, height, degrees):
    rectangle = [(x, y), (x + width, y), (x, y + height), (x + width, y + height)]
    assert around_hinged(x, y, width, height, degrees) == around_turned(rectangle, (x, y), degrees)
    centre = x + width / 2, y + height / 2
    assert around_rotated((x, y, x + width, y + height), degrees) == around_turned(rectangle, centre, degrees)
    steps = np.linspace(0, 2 * np.pi, 2000)
    ellipse = np.stack([x + width * np.cos(steps), y + height * np.sin(steps)], axis=1)
    assert around_ellipse(x, y, width, height, degrees) == around_turned(ellipse, (x, y), degrees)


@seeded
@given(arrays(np.uint8, st.tuples(st.integers(1, 40), st.integers(1, 40)), elements=st.integers(0, 1)))
def test_a_compressed_coco_mask_has_the_box_of_its_pixels(mask):
    encoded = coco_masks.encode(np.asfortranarray(mask))
    text = json.dumps({"size": encoded["size"], "counts": encoded["counts"].decode()})
    ys, xs = np.nonzero(mask)
    expected = (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1) if len(xs) else (0, 0, 0, 0)
    assert segmentation_box(msgspec.Raw(text)) == expected


@seeded
@given(st.lists(st.integers(0, 5000), min_size=4, max_size=4))
def test_percentages_land_on_the_float32_of_their_pixels(hundredths):
    x1, y1, x2, y2 = (np.cumsum(np.reshape(hundredths, (2, 2)), axis=0).ravel() / 100).tolist()
    parsed = parse_label_studio(json.dumps([studio_record("a.jpg", studio_value("cat", x1, y1, x2, y2))]).encode())
    assert ((parsed.corners[0] * [200, 100, 200, 100]).astype(np.float32) == np.float32([x1, y1, x2, y2])).all()


EXPORTS = every_format({"val": {"a.jpg": [("cat", 1, 2, 30, 40)], "b.jpg": []}}, str.encode)
PARSERS = {
    "cvat for images": ("annotations.xml", lambda data: parse_annotations(data, [])),
    "cvat for video": ("val/annotations.xml", lambda data: parse_annotations(data, ["1.jpg", "2.jpg"])),
    "labelme": ("val/a.json", parse_labelme),
    "label studio": ("val.json", parse_label_studio),
    "label studio min": ("val.json", parse_label_studio),
    "kitti": ("val/label_2/a.txt", parse_kitti),
    "tensorflow": ("val_labels.csv", lambda data: parse_table(data, {})),
    "retinanet": ("val/_annotations.csv", lambda data: parse_table(data, {})),
}


@pytest.mark.parametrize("name", PARSERS)
@settings(seeded, max_examples=150)
@given(
    st.integers(0, 999),
    st.integers(0, 4),
    st.binary(max_size=3) | st.text('09-e.,;:"[]{}<>/&= \n', max_size=3).map(str.encode),
)
def test_a_damaged_export_is_read_or_explained_and_never_crashes(name, start, length, insertion):
    file, parse = PARSERS[name]
    content = EXPORTS[name][file]
    sound = (content if isinstance(content, str) else json.dumps(content)).encode()
    start %= len(sound)
    assert parse(sound)
    with suppress(BadLabelsError):
        parse(sound[:start] + insertion + sound[start + length :])
