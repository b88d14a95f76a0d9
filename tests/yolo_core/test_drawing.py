import numpy as np

from yolo_core.drawing import class_colour, contact_sheet, draw_boxes, encode_jpeg
from yolo_core.images import decode_image


def test_a_box_is_drawn_on_its_own_pixels_in_a_copy():
    image = np.zeros((100, 200, 3), np.uint8)
    drawn = draw_boxes(image, [[20, 40, 120, 90]], [1], ["cat", "dog"], [0.5])
    rows, columns = np.nonzero(drawn[50:].any(2))
    assert (columns.min(), columns.max(), 50 + rows.max()) == (20, 119, 89)
    assert tuple(drawn[89, 60]) == class_colour(1) != class_colour(0)
    assert drawn[30:39, 20:40].any(), "the label sits above the box"
    assert not drawn[60, 60].any()
    assert not image.any()


def test_a_sheet_shrinks_images_and_keeps_their_order():
    images = [np.full((100, 200, 3), value, np.uint8) for value in (10, 20, 30)]
    sheet = contact_sheet(images, long_side=100)
    assert sheet.shape == (104, 204, 3)
    assert sheet[25::54, 50::104, 0].tolist() == [[10, 20], [30, 255]]


def test_a_jpeg_keeps_red_red():
    red = np.full((16, 16, 3), (255, 0, 0), np.uint8)
    assert np.abs(decode_image(encode_jpeg(red)).astype(int) - red).max() < 3
