"""Which anchors and cells answer for each box. Shapes depend only on the padded length of the box list."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from yolo_core.heads.anchor.config import AnchorConfig
from yolo_core.settings import LossSettings


class Matches(NamedTuple):
    """Every box has three candidate cells on each level: its own and the nearer neighbour across and down.

    cells: (levels, 1, 3, boxes, 2) as column and row. taken: bool (levels, anchors, 3, boxes).
    """

    cells: Tensor
    taken: Tensor


def match_by_side_ratio(box_sizes: Tensor, anchors: Tensor, limit: float) -> Tensor:
    """Which anchors are within `limit` times each box's width and height, or else the nearest one.

    box_sizes: (boxes, 2) and anchors: (anchors, 2), in pixels. Returns bool (anchors, boxes).
    """
    ratio = box_sizes / anchors[:, None]
    worst = torch.maximum(ratio, 1 / ratio).amax(-1)
    return (worst < limit) | (worst == worst.amin(0))


def match_by_shape_iou(box_sizes: Tensor, anchors: Tensor, threshold: float) -> Tensor:
    """Each box's best anchor, and those whose IoU with it, centred alike, exceeds `threshold`. Shapes as above."""
    shared = torch.minimum(box_sizes, anchors[:, None]).prod(-1)
    iou = shared / (box_sizes.prod(-1) + anchors.prod(-1)[:, None] - shared)
    return (iou > threshold) | (iou == iou.amax(0))


class Matcher(nn.Module):
    anchors: Tensor
    strides: Tensor
    centre_scales: Tensor
    moves: Tensor

    def __init__(self, config: AnchorConfig, strides: Sequence[int], settings: LossSettings, image_size: int) -> None:
        super().__init__()
        self.settings, self.image_size = settings, image_size
        self.register_buffer("anchors", torch.tensor(config.anchors, dtype=torch.float32))
        self.register_buffer("strides", torch.tensor(strides, dtype=torch.float32).view(-1, 1, 1, 1, 1))
        self.register_buffer("centre_scales", torch.tensor(config.centre_scales).view(-1, 1, 1, 1, 1))
        self.register_buffer("moves", torch.tensor([[0.0, 0], [1, 0], [0, 1]]).view(3, 1, 2))

    def forward(self, boxes: Tensor) -> Matches:
        """boxes: (boxes, 6) as image, class, x1, y1, x2, y2. Ignored regions and padding take nothing."""
        sizes, anchors = boxes[:, 4:6] - boxes[:, 2:4], self.anchors.flatten(0, 1)
        if self.settings.matching == "side-ratio":
            fits = match_by_side_ratio(sizes, anchors, self.settings.side_ratio)
        else:
            fits = match_by_shape_iou(sizes, anchors, self.settings.shape_iou)
        fits = (fits & (boxes[:, 1] >= 0)).view(*self.anchors.shape[:2], 1, -1)

        centres = (boxes[:, 2:4] + boxes[:, 4:6]) / 2 / self.strides
        last_cell = self.image_size / self.strides - 1
        own = torch.minimum(centres.floor(), last_cell)
        moves = self.moves * (centres - own - 0.5).sign()
        cells = own + moves
        # A cell's predictions reach half the centre scale from its middle.
        reaches = ((centres - cells - 0.5).abs() < self.centre_scales / 2) & (cells >= 0) & (cells <= last_cell)
        usable = (self.moves == 0) | (reaches & (moves != 0) & self.settings.neighbours)
        return Matches(torch.minimum(cells.clamp(min=0), last_cell), fits & usable.all(-1))
