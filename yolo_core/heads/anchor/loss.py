"""Box, objectness and class loss, with static shapes and no value read back from the device."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from yolo_core.boxes import iou_cxcywh
from yolo_core.heads.anchor.assignment import Matcher, Matches
from yolo_core.heads.anchor.config import AnchorConfig
from yolo_core.heads.anchor.decoding import decode_cxcywh
from yolo_core.heads.head import Loss
from yolo_core.settings import LossSettings

REFERENCE_BALANCE = {8: 4.0, 16: 1.0, 32: 0.4}
OBJECTNESS_PER_MATCH = 0.1
FEWEST_MATCHES_PER_IMAGE = 16


class AnchorLoss(Loss):
    """`per-match` divides each sum over the global batch by its matches, so sparse and crowded images balance alike.

    `per-level` is YOLOv5's: a mean on each level, over its matches or, for objectness, over its cells.
    """

    names = ("box", "objectness", "class")

    def __init__(
        self,
        config: AnchorConfig,
        strides: Sequence[int],
        classes: int,
        settings: LossSettings,
        image_size: int,
        batch_size: int,
    ) -> None:
        super().__init__()
        assert settings.box and settings.class_gain is not None
        self.config, self.strides, self.settings, self.batch_size = config, strides, settings, batch_size
        self.matcher = Matcher(config, strides, settings, image_size)
        self.variant, self.class_gain = settings.box, settings.class_gain * config.uses_class_outputs(classes)

    def assign(self, outputs: list[Tensor], boxes: Tensor) -> tuple[Matches, Tensor]:
        """The matches, which no prediction has a say in, and how many there are on each level."""
        matches = self.matcher(boxes)
        return matches, matches.taken.sum((1, 2, 3))

    def forward(self, outputs: list[Tensor], boxes: Tensor, matches: Matches, counts: Tensor) -> Tensor:
        slots = [_flat_slots(output, boxes[:, 0], cells) for output, cells in zip(outputs, matches.cells, strict=True)]
        chosen = torch.stack(
            [
                output.flatten(0, 3).index_select(0, slot.flatten()).unflatten(0, slot.shape)
                for output, slot in zip(outputs, slots, strict=True)
            ]
        ).float()
        per_match, per_cell = self._weights(counts)
        weights = matches.taken * per_match.view(-1, 1, 1, 1)
        raw_boxes, _, class_logits = chosen.split([4, 1, chosen.shape[-1] - 5], -1)

        matcher = self.matcher
        anchors, decoding = matcher.anchors[:, :, None, None], self.config.size_decoding
        predicted = decode_cxcywh(raw_boxes, matches.cells, anchors, matcher.strides, matcher.centre_scales, decoding)
        targets = torch.cat([(boxes[:, 2:4] + boxes[:, 4:6]) / 2, boxes[:, 4:6] - boxes[:, 2:4]], 1)
        iou = iou_cxcywh(predicted, targets, self.variant)
        box_loss = ((1 - iou) * weights).sum()

        quality = iou.detach().clamp(min=0) * matches.taken
        objectness = [
            self._objectness(output[..., 4].float(), slots[level], quality[level], boxes, stride) * per_cell[level]
            for level, (output, stride) in enumerate(zip(outputs, self.strides, strict=True))
        ]
        class_loss = (self._classification(class_logits, boxes[:, 1]) * weights).sum()
        return torch.stack(
            [
                self.settings.box_gain * box_loss,
                self.settings.objectness_gain * torch.stack(objectness).sum(),
                self.class_gain * class_loss,
            ]
        )

    def _weights(self, counts: Tensor) -> tuple[Tensor, Sequence[Tensor | float]]:
        """By level: the weight of one match in the box and class loss, and of one slot in the objectness loss."""
        levels = len(counts)
        if self.settings.normalisation == "per-level":
            slots_at_640 = [self.config.anchors_per_level * (640 / stride) ** 2 for stride in self.strides]
            per_cell = [
                3 / levels * REFERENCE_BALANCE[stride] / (self.batch_size * slots)
                for stride, slots in zip(self.strides, slots_at_640, strict=True)
            ]
            return 3 / levels / counts.clamp(min=1), per_cell
        # The floor keeps a batch of nearly empty images from counting for more than any other.
        matches = counts.sum().clamp(min=FEWEST_MATCHES_PER_IMAGE * self.batch_size)
        return (3 / matches).expand(levels), [OBJECTNESS_PER_MATCH / matches] * levels

    def _objectness(self, logits: Tensor, slots: Tensor, quality: Tensor, boxes: Tensor, stride: int) -> Tensor:
        # Where two boxes claim one slot the larger target wins, whatever their order.
        target = logits.new_zeros(logits.numel()).scatter_reduce(0, slots.flatten(), quality.flatten(), "amax")
        target = target.view(logits.shape)
        taught = (target > 0) | ~_inside_ignored_regions(boxes, logits.shape, stride)[..., None]
        return (cross_entropy(logits, target, reduction="none") * taught).sum()

    def _classification(self, logits: Tensor, classes: Tensor) -> Tensor:
        smoothing = self.settings.label_smoothing
        is_class = classes[:, None] == torch.arange(logits.shape[-1], device=logits.device)
        target = is_class * (1 - smoothing) + smoothing / 2
        return cross_entropy(logits, target.expand_as(logits), reduction="none").mean(-1)


def _flat_slots(output: Tensor, images: Tensor, cells: Tensor) -> Tensor:
    """Where each candidate, (anchors, 3, boxes), lies among a level's flattened predictions."""
    _, rows, columns, anchors, _ = output.shape
    cell = (images.long() * rows + cells[..., 1].long()) * columns + cells[..., 0].long()
    return cell * anchors + torch.arange(anchors, device=output.device).view(-1, 1, 1)


def _inside_ignored_regions(boxes: Tensor, shape: torch.Size, stride: int) -> Tensor:
    """bool (batch, rows, columns): the cells that an ignored region touches, by summing signed marks at its corners."""
    batch, rows, columns = shape[:3]
    left, top = (boxes[:, 2:4] / stride).floor().long().unbind(1)
    right, bottom = (boxes[:, 4:6] / stride).ceil().long().unbind(1)
    image_rows = boxes[:, 0].long() * (rows + 1)
    corners = (image_rows + torch.stack([top, top, bottom, bottom])) * (columns + 1)
    corners = corners + torch.stack([left, right, left, right])
    ignored = (boxes[:, 1] < 0).float()
    marks = boxes.new_zeros(batch * (rows + 1) * (columns + 1))
    marks = marks.index_add(0, corners.flatten(), torch.cat([ignored, -ignored, -ignored, ignored]))
    return marks.view(batch, rows + 1, columns + 1).cumsum(1).cumsum(2)[:, :rows, :columns] > 0.5
