import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yolo_core.detections import Detections
from yolo_core.letterbox import letterbox


@pytest.mark.parametrize(("square", "height", "top"), [(False, 192, 6), (True, 320, 70)])
def test_pads_evenly_to_the_stride_or_to_a_square(square, height, top):
    fitted = letterbox(np.zeros((720, 1280, 3), np.uint8), 320, 32, square)
    expected = np.full((height, 320, 3), 114, np.uint8)
    expected[top : top + 180] = 0
    assert np.array_equal(fitted.pixels, expected)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(width=st.integers(1, 700), height=st.integers(1, 700), square=st.booleans())
def test_a_painted_corner_maps_back_to_where_it_was_painted(width, height, square):
    image = np.zeros((height, width, 3), np.uint8)
    image[height // 3 :, width // 3 :] = 255
    fitted = letterbox(image, 96, 32, square)
    assert max(fitted.pixels.shape[:2]) == 96
    assert min(fitted.pixels.shape[:2]) % 32 == 0
    rows, columns = np.nonzero(fitted.pixels[..., 0] > 127)
    seen = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], np.float32)
    one_pixel = max(width, height) / 96
    assert fitted.to_original(seen)[0] == pytest.approx([width // 3, height // 3, width, height], abs=one_pixel)


def test_boxes_are_clipped_and_those_in_the_padding_dropped():
    fitted = letterbox(np.zeros((50, 100, 3), np.uint8), 64, 32, square=True, original_size=(640, 320))
    boxes = np.array([[0, 0, 10, 15], [-5, 20, 30, 60]], np.float32)
    restored = fitted.restore(Detections(boxes, np.array([0.9, 0.8], np.float32), np.array([0, 1])))
    assert restored.boxes.tolist() == [[0, 40, 300, 320]]
    assert restored.classes.tolist() == [1]
