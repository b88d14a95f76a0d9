"""Starting a network for new classes from trained weights."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from yolo_core.models.config import ModelConfig
from yolo_core.models.decoding import decode_cxcywh
from yolo_core.models.network import Network

_BOX_AND_OBJECTNESS = [0, 1, 2, 3, 4]
_LIKELY_LOGIT = 4.0


def transfer(trained: Network, classes: Sequence[str], image_size: int) -> Network:
    """A copy of `trained` that predicts `classes`, with its anchors and its way of decoding.

    The heads keep their box and objectness rows, and the row of every class whose name matches.
    Rows of new classes start as they would from scratch.
    """
    # Without its own output, one class of many would take every object that the others used to.
    lone = len(classes) == 1 and classes[0] in trained.config.classes and trained.config.uses_class_outputs
    network = Network(replace(trained.config, classes=tuple(classes), image_size=image_size, scores_lone_class=lone))
    network.layers.load_state_dict(trained.layers.state_dict())

    known = {name: 5 + index for index, name in enumerate(trained.config.classes)}
    new_rows = _BOX_AND_OBJECTNESS + [5 + index for index, name in enumerate(classes) if name in known]
    old_rows = _BOX_AND_OBJECTNESS + [known[name] for name in classes if name in known]
    by_anchor = (network.config.anchors_per_level, -1)
    for new, old in zip(network.heads.state_dict().values(), trained.heads.state_dict().values(), strict=True):
        new.unflatten(0, by_anchor)[:, new_rows] = old.unflatten(0, by_anchor)[:, old_rows]
        if not trained.config.uses_class_outputs:  # That row was never trained: every object was of its class.
            new.unflatten(0, by_anchor)[:, new_rows[5:]] = _LIKELY_LOGIT if new.ndim == 1 else 0
    return network


def with_decoding(trained: Network, config: ModelConfig) -> Network:
    """A copy of `trained` under `config`, which may decode boxes in another way and have further anchors.

    The outputs of further anchors start as they would from scratch. Box outputs are scaled and shifted to give the
    boxes that they gave before, as nearly as a straight line can.
    """
    network = Network(config)
    network.layers.load_state_dict(trained.layers.state_dict())
    with torch.no_grad():
        for level, (new, old) in enumerate(zip(network.heads, trained.heads, strict=True)):
            assert isinstance(new, nn.Conv2d) and isinstance(old, nn.Conv2d)
            assert new.bias is not None and old.bias is not None
            rows, (slopes, offsets) = len(old.bias), _box_conversion(trained.config, config, level)
            new.weight[:rows], new.bias[:rows] = old.weight, old.bias
            by_anchor = (trained.config.anchors_per_level, -1)
            new.weight[:rows].unflatten(0, by_anchor)[:, :4] *= slopes.view(4, 1, 1, 1)
            new.bias[:rows].unflatten(0, by_anchor)[:, :4].mul_(slopes).add_(offsets)
    return network


def _box_conversion(old: ModelConfig, new: ModelConfig, level: int) -> tuple[Tensor, Tensor]:
    """Slopes (4,) and offsets (4,) from the old logits of x, y, width and height to the new ones."""

    def decoded(logits: Tensor, config: ModelConfig) -> NDArray[np.float32]:
        scale, raw = config.centre_scales[level], logits[:, None].expand(-1, 4)
        return decode_cxcywh(raw, torch.zeros(2), torch.ones(2), 1, scale, config.size_decoding).T.numpy()

    usual, possible = torch.linspace(-1, 1, 21), torch.linspace(-4, 4, 801)
    lines = [
        (1, 0) if np.array_equal(wanted, kept) else np.polyfit(usual, np.interp(wanted, given, possible), 1)
        for wanted, kept, given in zip(decoded(usual, old), decoded(usual, new), decoded(possible, new), strict=True)
    ]
    slopes, offsets = torch.tensor(np.array(lines), dtype=torch.float32).T
    return slopes, offsets


def blend(first: Network, second: Network, share: float) -> Network:
    """The weights and statistics that lie `share` of the way from `first` to `second`, on the device of `first`."""
    network = copy.deepcopy(first)
    for ours, theirs in zip(network.state_dict().values(), second.state_dict().values(), strict=True):
        if ours.is_floating_point():
            ours.lerp_(theirs.to(ours.device), share)
    return network
