"""A picture of a snapshot's images with their boxes drawn, to check the labels by eye."""

from collections.abc import Sequence

import cv2
import numpy as np

from rayolo.datasets.split import Split
from yolo_core.classes import ANY_CLASS
from yolo_core.drawing import contact_sheet, draw_boxes, encode_jpeg
from yolo_core.images import decode_image

_SAMPLES, _SIDE = 12, 480


def draw_samples(split: Split, classes: Sequence[str]) -> bytes:
    """A JPEG of the split's first labelled images, which in hash order are a fair sample."""
    chosen = split.take(np.argsort(np.diff(split.box_offsets) == 0, kind="stable")[:_SAMPLES])
    pictures = []
    for index, data in enumerate(chosen.read(range(len(chosen)), _SIDE)):
        scale = _SIDE / chosen.sizes[index].max()
        size = [max(1, round(side * scale)) for side in chosen.sizes[index].tolist()]
        image = np.asarray(cv2.resize(decode_image(data, _SIDE, checked=True), size), np.uint8)
        boxes = slice(*chosen.box_offsets[index : index + 2])
        numbers = np.where(chosen.classes[boxes] == ANY_CLASS, len(classes), chosen.classes[boxes])
        pictures.append(draw_boxes(image, chosen.boxes[boxes] * scale, numbers, [*classes, "ignored"]))
    return encode_jpeg(contact_sheet(pictures))
