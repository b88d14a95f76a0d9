"""Darknet's `.weights`: a header, then bare float32 values. Only its length says what it holds."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice

import numpy as np
import torch
from torch import Tensor

from yolo_core.errors import InputError
from yolo_core.heads.anchor.config import AnchorConfig
from yolo_core.models.blocks import ConvUnit
from yolo_core.models.config import MAX_CLASSES, default_config
from yolo_core.models.network import Network
from yolo_core.models.presets import PRESETS
from yolo_core.weights.coco import COCO_CLASSES
from yolo_core.weights.darknet_cfg import with_cfg

BACKBONE_CLASSES = ("no class: a Darknet backbone",)
"""The classes of a network whose heads are as they start from scratch."""


@dataclass(frozen=True)
class _Published:
    image_size: int
    centre_scales: tuple[float, ...]
    backbones: tuple[int, ...]
    """How many convolutions each published prefix holds."""


_PUBLISHED = {
    "yolov4-tiny": _Published(416, (1.05, 1.05), backbones=(17,)),  # yolov4-tiny.conv.29
    "yolov4": _Published(608, (1.2, 1.1, 1.05), backbones=(72, 92)),  # CSPDarknet53 alone, yolov4.conv.137
}


@dataclass(frozen=True)
class _Contents:
    preset: str
    class_count: int = 1
    convolutions: int | None = None
    """For a prefix, how many it holds."""


def is_darknet(data: bytes) -> bool:
    """Whether the file starts with a plausible major, minor and revision number."""
    return len(data) >= 20 and all(0 <= number < 100 for number in struct.unpack_from("<3i", data))


def read_trained(data: bytes, classes: Sequence[str] | None, cfg: str | None) -> Network:
    """A whole network. Without its `cfg` it must have 80 classes, and is taken for the published COCO model."""
    contents = _identify(data)
    if contents.convolutions is not None:
        raise InputError(
            f"it holds only the first {contents.convolutions} convolutions of a {contents.preset}, so it cannot "
            "detect anything. Train from it with --weights."
        )
    if cfg is None or classes is None:
        # People refit anchors and change masks, and a guess at either would give wrong boxes in silence.
        if contents.class_count != len(COCO_CLASSES):
            raise InputError(
                f"it is a {contents.preset} with {contents.class_count} classes, and a Darknet file holds neither "
                "their names nor its anchors. Convert it: "
                "rayolo pull FILE --darknet-names obj.names --darknet-cfg model.cfg --output DIR"
            )
        classes = COCO_CLASSES
    if len(classes) != contents.class_count:
        raise InputError(f"it has {contents.class_count} classes, but {len(classes)} names were given.")
    return _load(data, contents, classes, cfg)


def read_any(data: bytes) -> Network:
    """A whole network or a published prefix, whose later layers are left as they start from scratch."""
    contents = _identify(data)
    if contents.convolutions is not None:
        return _load(data, contents, BACKBONE_CLASSES)
    unnamed = [f"unnamed Darknet class {index}" for index in range(contents.class_count)]
    return _load(data, contents, COCO_CLASSES if contents.class_count == len(COCO_CLASSES) else unnamed)


def _load(data: bytes, contents: _Contents, classes: Sequence[str], cfg: str | None = None) -> Network:
    published = _PUBLISHED[contents.preset]
    config = default_config(contents.preset, classes, published.image_size)
    if contents.convolutions is None:
        assert isinstance(config.head, AnchorConfig)
        config = replace(config, head=replace(config.head, centre_scales=published.centre_scales))
    network = Network(config if cfg is None else with_cfg(config, cfg))
    offset = _header_size(data)
    with torch.no_grad():
        for tensors in islice(_in_file_order(network), contents.convolutions):
            for tensor in tensors:
                values = np.frombuffer(data, "<f4", tensor.numel(), offset)
                tensor.copy_(torch.tensor(values).view_as(tensor))
                offset += values.nbytes
    return network


def _identify(data: bytes) -> _Contents:
    size = len(data) - _header_size(data)
    expected = []
    for preset, published in _PUBLISHED.items():
        one_class, two_classes = _running_sizes(preset, 1), _running_sizes(preset, 2)
        for convolutions in published.backbones:
            if size == one_class[convolutions - 1]:
                return _Contents(preset, convolutions=convolutions)
        class_size = two_classes[-1] - one_class[-1]
        more_classes, left_over = divmod(size - one_class[-1], class_size)
        if not left_over and 0 <= more_classes < MAX_CLASSES:
            return _Contents(preset, class_count=1 + more_classes)
        expected.append(f"{_header_size(data) + one_class[-1] + 79 * class_size:,} for {preset}")
    raise InputError(
        f"its {len(data):,} bytes fit neither yolov4 nor yolov4-tiny with any number of classes (with 80: "
        f"{', '.join(expected)}), nor their published backbones. It is truncated, or for another architecture."
    )


def _header_size(data: bytes) -> int:
    major, minor = struct.unpack_from("<2i", data)
    return 20 if major * 10 + minor >= 2 else 16  # The count of images seen grew from 32 to 64 bits.


def _running_sizes(preset: str, class_count: int) -> list[int]:
    """The bytes stored up to the end of each convolution."""
    with torch.device("meta"):
        network = Network(default_config(preset, [""] * class_count, 32))
    return list(accumulate(sum(tensor.nbytes for tensor in tensors) for tensors in _in_file_order(network)))


def _in_file_order(network: Network) -> Iterator[list[Tensor]]:
    """Each convolution's tensors. An Out convolution follows the layer that it reads."""
    for layer, module in zip(PRESETS[network.config.preset].layers, network.layers, strict=True):
        for unit in module.modules():
            if isinstance(unit, ConvUnit):
                norm = unit.norm.state_dict()
                yield [*(norm[key] for key in ("bias", "weight", "running_mean", "running_var")), unit.conv.weight]
        if layer.level is not None:
            head = network.heads[layer.level].state_dict()
            yield [head["bias"], head["weight"]]
