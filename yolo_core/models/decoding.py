"""From a network's raw predictions to boxes in the pixels of its input."""

import torch
from torch import Tensor

from yolo_core.models.config import ModelConfig
from yolo_core.models.presets import SizeDecoding

# exp(8) is 2,981 anchors: past any real box, and its square is still far from overflowing.
MAX_LOG_SIZE = 8.0


def decode_cxcywh(
    raw: Tensor,
    cells: Tensor,
    anchors: Tensor,
    stride: float | Tensor,
    centre_scale: float | Tensor,
    size_decoding: SizeDecoding,
) -> Tensor:
    """Boxes as centre x, centre y, width, height, in pixels.

    raw: (..., 4) logits. cells: (..., 2) column and row. anchors: (..., 2) in pixels. `stride` and
    `centre_scale` are numbers, or (..., 1) where levels are mixed. Returns (..., 4).
    """
    centres = (centre_scale * raw[..., :2].sigmoid() - (centre_scale - 1) / 2 + cells) * stride
    if size_decoding == "exp":
        growth = raw[..., 2:4].clamp(max=MAX_LOG_SIZE).exp()
    else:
        growth = (2 * raw[..., 2:4].sigmoid()).square()
    return torch.cat([centres, anchors * growth], -1)


def decode_level(raw: Tensor, cells: Tensor, anchors: Tensor, config: ModelConfig, level: int) -> tuple[Tensor, Tensor]:
    """Predictions (..., 5 + classes) of one level, as boxes (..., 4) x1, y1, x2, y2 and scores (..., classes).

    `cells` and `anchors` are as for `decode_cxcywh`.
    """
    centres, sizes = decode_cxcywh(
        raw[..., :4], cells, anchors, config.strides[level], config.centre_scales[level], config.size_decoding
    ).split(2, -1)
    scores = raw[..., 4:5].sigmoid()
    if config.uses_class_outputs:
        scores = scores * raw[..., 5:].sigmoid()
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1), scores
