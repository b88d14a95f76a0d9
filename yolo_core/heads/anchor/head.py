"""One 1x1 convolution on each level, which predicts a box, an objectness and the classes for every anchor."""

import math
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from yolo_core.heads.anchor.config import AnchorConfig
from yolo_core.heads.anchor.decoding import decode_cxcywh
from yolo_core.heads.anchor.loss import AnchorLoss
from yolo_core.heads.head import Head
from yolo_core.settings import LossSettings

_LIKELY_LOGIT = 4.0


class AnchorHead(Head[AnchorConfig]):
    def make_level(self, width: int, stride: int) -> nn.Conv2d:
        """It starts by expecting 8 objects in a 640 px image, of any class."""
        objectness = math.log(8 / (640 / stride) ** 2)
        priors = [0.0] * 4 + [objectness] + [math.log(0.6 / (self.classes - 0.99))] * self.classes
        level = nn.Conv2d(width, self.config.anchors_per_level * len(priors), 1)
        level.bias = nn.Parameter(torch.tensor(priors * self.config.anchors_per_level))
        return level

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """By level (batch, rows, columns, anchors, 5 + classes): the logits of x, y, width, height, objectness and
        each class. With channels-last input these are views, not copies.
        """
        per_cell = (self.config.anchors_per_level, 5 + self.classes)
        return [
            level(each).permute(0, 2, 3, 1).unflatten(3, per_cell) for level, each in zip(self, features, strict=True)
        ]

    def decode(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        by_level = []
        for level, raw in enumerate(outputs):
            rows, columns = (torch.arange(count, device=raw.device) for count in raw.shape[1:3])
            cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)[:, :, None].float()
            by_level.append([each.flatten(1, 3) for each in self._decode(level, raw, cells, slice(None))])
        boxes, scores = (torch.cat(parts, 1) for parts in zip(*by_level, strict=True))
        return boxes, scores

    def candidates(self, outputs: list[Tensor], confidence: float) -> list[tuple[Tensor, Tensor]]:
        """No score exceeds its objectness, so most predictions need never be decoded."""
        boxes, scores = [], []
        for level, raw in enumerate(outputs):
            image, row, column, anchor = (raw[..., 4].float().sigmoid() > confidence).nonzero().unbind(1)
            found = self._decode(level, raw[image, row, column, anchor], torch.stack([column, row], 1), anchor)
            counts = torch.bincount(image, minlength=len(raw)).tolist()
            boxes.append(found[0].split(counts))
            scores.append(found[1].split(counts))
        by_image = (map(torch.cat, zip(*by_level, strict=True)) for by_level in (boxes, scores))
        return list(zip(*by_image, strict=True))

    def _decode(self, level: int, raw: Tensor, cells: Tensor, anchor: Tensor | slice) -> tuple[Tensor, Tensor]:
        """raw: (..., 5 + classes), of these cells (..., 2) and these of the level's anchors."""
        config, raw = self.config, raw.float()
        anchors = raw.new_tensor(config.anchors[level])[anchor]
        centres, sizes = decode_cxcywh(
            raw[..., :4], cells, anchors, self.strides[level], config.centre_scales[level], config.size_decoding
        ).split(2, -1)
        scores = raw[..., 4:5].sigmoid()
        if config.uses_class_outputs(self.classes):
            scores = scores * raw[..., 5:].sigmoid()
        return torch.cat([centres - sizes / 2, centres + sizes / 2], -1), scores

    def loss(self, settings: LossSettings, image_size: int, batch_size: int) -> AnchorLoss:
        return AnchorLoss(self.config, self.strides, self.classes, settings, image_size, batch_size)

    def inherit(self, trained: Self, sources: NDArray[np.int32]) -> None:
        """The box and objectness rows, and those of the known classes, of the anchors that both have.

        If the decoding differs, the box rows are scaled and shifted to give the boxes that they gave before, as nearly
        as a straight line can.
        """
        known = np.flatnonzero(sources >= 0)
        new_rows, old_rows = ([0, 1, 2, 3, 4, *(5 + classes).tolist()] for classes in (known, sources[known]))
        count = trained.config.anchors_per_level
        for level, (ours, theirs) in enumerate(zip(self, trained, strict=True)):
            slopes, offsets = _box_conversion(trained.config, self.config, level)
            for new, old in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
                rows, is_bias = new.view(self.config.anchors_per_level, 5 + self.classes, -1)[:count], new.ndim == 1
                rows[:, new_rows] = old.reshape(count, 5 + trained.classes, -1)[:, old_rows]
                rows[:, :4] = rows[:, :4] * slopes + offsets * is_bias
                if not trained.config.uses_class_outputs(trained.classes):
                    rows[:, new_rows[5:]] = _LIKELY_LOGIT * is_bias  # Never trained: every object was of that class.


def _box_conversion(old: AnchorConfig, new: AnchorConfig, level: int) -> tuple[Tensor, Tensor]:
    """Slopes (4, 1) and offsets (4, 1) from the old logits of x, y, width and height to the new ones."""

    def decoded(logits: Tensor, config: AnchorConfig) -> NDArray[np.float32]:
        scale, raw = config.centre_scales[level], logits[:, None].expand(-1, 4)
        return decode_cxcywh(raw, torch.zeros(2), torch.ones(2), 1, scale, config.size_decoding).T.numpy()

    usual, possible = torch.linspace(-1, 1, 21), torch.linspace(-4, 4, 801)
    lines = [
        (1, 0) if np.array_equal(wanted, kept) else np.polyfit(usual, np.interp(wanted, given, possible), 1)
        for wanted, kept, given in zip(decoded(usual, old), decoded(usual, new), decoded(possible, new), strict=True)
    ]
    slopes, offsets = torch.tensor(np.array(lines), dtype=torch.float32).split(1, 1)
    return slopes, offsets
