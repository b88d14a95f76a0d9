"""Starting a network from trained weights."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from yolo_core.classes import class_positions
from yolo_core.models.config import ModelConfig
from yolo_core.models.network import Network
from yolo_core.pixel_rules import PIXEL_RULE


def transfer(trained: Network, classes: Sequence[str], image_size: int) -> Network:
    """A copy of `trained` that predicts `classes`, and still knows those whose names match.

    It is to be trained, so it takes the current pixel rule.
    """
    head = trained.config.head.for_classes(trained.config.classes, classes)
    config = replace(trained.config, classes=tuple(classes), image_size=image_size, head=head, pixel_rule=PIXEL_RULE)
    return reconfigured(trained, config)


def reconfigured(trained: Network, config: ModelConfig) -> Network:
    """A copy of `trained` under `config`. What its head cannot carry over starts as it would from scratch."""
    network = Network(config)
    network.layers.load_state_dict(trained.layers.state_dict())
    network.heads.inherit(trained.heads, class_positions(config.classes, trained.config.classes))
    return network


def blend(first: Network, second: Network, share: float) -> Network:
    """The weights and statistics that lie `share` of the way from `first` to `second`, on the device of `first`."""
    network = copy.deepcopy(first)
    for ours, theirs in zip(network.state_dict().values(), second.state_dict().values(), strict=True):
        if ours.is_floating_point():
            ours.lerp_(theirs.to(ours.device), share)
    return network
