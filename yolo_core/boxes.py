"""The IoU of pairs of boxes, and the variants that also pull apart boxes together."""

import math

import torch
from torch import Tensor

from yolo_core.settings import BoxLoss

_EPSILON = 1e-7


def iou_cxcywh(predicted: Tensor, target: Tensor, variant: BoxLoss = "iou") -> Tensor:
    """predicted and target: (..., 4) as centre and size; they broadcast. Returns (...)."""
    # One tensor for each coordinate: reductions over an axis of length two are slow on a CPU.
    x, y, width, height = predicted.unbind(-1)
    target_x, target_y, target_width, target_height = target.unbind(-1)
    overlap_x, span_x = _overlap_and_span(x - target_x, width, target_width)
    overlap_y, span_y = _overlap_and_span(y - target_y, height, target_height)
    intersection = overlap_x * overlap_y
    union = width * height + target_width * target_height - intersection + _EPSILON
    iou = intersection / union
    if variant == "iou":
        return iou
    if variant == "giou":
        enclosing = span_x * span_y + _EPSILON
        return iou - (enclosing - union) / enclosing
    diou = iou - ((x - target_x) ** 2 + (y - target_y) ** 2) / (span_x**2 + span_y**2 + _EPSILON)
    if variant == "diou":
        return diou
    angle = torch.atan(target_width / (target_height + _EPSILON)) - torch.atan(width / (height + _EPSILON))
    aspect = 4 / math.pi**2 * angle**2
    return diou - (aspect / (1 - iou + aspect + _EPSILON)).detach() * aspect


def _overlap_and_span(offset: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The shared and the enclosing length of two intervals whose centres are `offset` apart."""
    span = torch.maximum((first + second) / 2 + offset.abs(), torch.maximum(first, second))
    return (first + second - span).clamp(min=0), span
