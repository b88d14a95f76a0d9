"""A batch on the training device, in the shapes that the compiled step expects."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from yolo_core.augment.sample import IGNORED, Batch


class DeviceBatch(NamedTuple):
    """`Batch` as tensors. Padding boxes are ignored regions with no area."""

    images: Tensor
    boxes: Tensor
    colours: Tensor | None


def padded_length(boxes: int) -> int:
    """1,024 times a power of four, since each length is compiled once and padding costs a GPU next to nothing."""
    length = 1024
    while length < boxes:
        length *= 4
    return length


def to_device(batch: Batch, device: torch.device, length: int = 1) -> DeviceBatch:
    """Pads the boxes to `length`. To a GPU the copies go through pinned memory, and are only queued."""

    def move(array: NDArray[np.generic]) -> Tensor:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Read-only memory, which is only read.
            tensor = torch.from_numpy(array)
        return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)

    count = len(batch.boxes)
    boxes = np.zeros((max(count, length), 6), np.float32)
    boxes[:count], boxes[count:, 1] = batch.boxes, IGNORED
    return DeviceBatch(move(batch.images), move(boxes), None if batch.colours is None else move(batch.colours))


def network_input(images: Tensor, colours: Tensor | None, dtype: torch.dtype) -> Tensor:
    """uint8 (batch, size, size, 3) to channels-last (batch, 3, size, size) in 0..1."""
    if colours is None:
        return images.to(dtype).div_(255).permute(0, 3, 1, 2)
    red, green, blue = images[..., None].unbind(3)
    from_red, from_green, from_blue = (colours / 255)[:, None, None].unbind(4)
    jittered = (red * from_red).addcmul_(green, from_green).addcmul_(blue, from_blue)
    return jittered.clamp_(0, 1).to(dtype).permute(0, 3, 1, 2)
