"""Starting a network for new classes from trained weights."""

from collections.abc import Sequence
from dataclasses import replace

from yolo_core.models.network import Network
from yolo_core.weights.files import load_starting_point

_BOX_AND_OBJECTNESS = [0, 1, 2, 3, 4]


def start_from(data: bytes, name: str, preset: str | None, classes: Sequence[str], image_size: int) -> Network:
    """A network to fine-tune, from any supported weights file. `preset`, if given, is what it must hold."""
    return transfer(load_starting_point(data, name, preset), classes, image_size)


def transfer(trained: Network, classes: Sequence[str], image_size: int) -> Network:
    """A copy of `trained` that predicts `classes`, with its anchors and its way of decoding.

    The heads keep their box and objectness rows, and the row of every class whose name matches.
    Rows of new classes start as they would from scratch.
    """
    network = Network(replace(trained.config, classes=tuple(classes), image_size=image_size))
    network.layers.load_state_dict(trained.layers.state_dict())

    known = {name: 5 + index for index, name in enumerate(trained.config.classes)}
    new_rows = _BOX_AND_OBJECTNESS + [5 + index for index, name in enumerate(classes) if name in known]
    old_rows = _BOX_AND_OBJECTNESS + [known[name] for name in classes if name in known]
    by_anchor = (network.config.anchors_per_level, -1)
    for new, old in zip(network.heads.state_dict().values(), trained.heads.state_dict().values(), strict=True):
        new.unflatten(0, by_anchor)[:, new_rows] = old.unflatten(0, by_anchor)[:, old_rows]
    return network
