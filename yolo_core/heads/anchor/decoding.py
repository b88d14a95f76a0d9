"""From an anchor head's raw predictions to boxes in the pixels of its input."""

import torch
from torch import Tensor

from yolo_core.settings import SizeDecoding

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
