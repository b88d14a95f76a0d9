"""Every architecture that can be picked by name, with the head and the loss that it was published with."""

import math
from dataclasses import dataclass, replace

from yolo_core.errors import InputError
from yolo_core.heads.anchor.config import AnchorConfig
from yolo_core.heads.anchor.fitting import Anchors, as_anchors
from yolo_core.heads.config import HeadConfig
from yolo_core.models.layers import (
    C3,
    SPP,
    Activation,
    BottleneckCSP,
    Concat,
    Conv,
    DarknetCSP,
    Focus,
    Layer,
    MaxPool,
    TinyCSP,
    Upsample,
)
from yolo_core.settings import LossSettings


@dataclass(frozen=True)
class Preset:
    layers: tuple[Layer, ...]
    strides: tuple[int, ...]
    activation: Activation
    norm_epsilon: float
    head: HeadConfig
    loss: LossSettings
    """Fills the blanks of a job's."""


def _yolov4_layers() -> tuple[Layer, ...]:
    """In the order of Darknet's weight file."""

    def five(channels: int, name: str) -> list[Layer]:
        pair = [Conv(channels), Conv(2 * channels, 3)]
        return [*pair, *pair, Conv(channels, name=name)]

    backbone: list[Layer] = [Conv(32, 3)]
    for stage, (channels, repeats) in enumerate([(64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)], 1):
        branch = channels if stage == 1 else channels // 2
        backbone += [Conv(channels, 3, 2), DarknetCSP(channels, repeats, branch, name=f"stage{stage}")]
    return (
        *(replace(layer, activation="mish") for layer in backbone),
        Conv(512),
        Conv(1024, 3),
        SPP(512, widest_first=True),
        Conv(1024, 3),
        Conv(512, name="N5"),
        Conv(256),
        Upsample(name="up5"),
        Conv(256, source="stage4"),
        Concat((None, "up5")),
        *five(256, "N4"),
        Conv(128),
        Upsample(name="up4"),
        Conv(128, source="stage3"),
        Concat((None, "up4")),
        *five(128, "N3"),
        Conv(256, 3, level=0),
        Conv(256, 3, 2, source="N3"),
        Concat((None, "N4")),
        *five(256, "M4"),
        Conv(512, 3, level=1),
        Conv(512, 3, 2, source="M4"),
        Concat((None, "N5")),
        *five(512, "M5"),
        Conv(1024, 3, level=2),
    )


def _yolov4_tiny_layers() -> tuple[Layer, ...]:
    """In the order of Darknet's weight file."""
    layers: list[Layer] = [Conv(32, 3, 2), Conv(64, 3, 2)]
    for channels in (64, 128, 256):
        layers += [
            Conv(channels, 3, name=f"a{channels}"),
            TinyCSP(channels, name=f"d{channels}"),
            Concat((f"a{channels}", None)),
            MaxPool(),
        ]
    return (
        *layers,
        Conv(512, 3),
        Conv(256, name="T"),
        Conv(512, 3, level=1),
        Conv(128, source="T"),
        Upsample(),
        Concat((None, "d256")),
        Conv(256, 3, level=0),
    )


def _yolov5_layers(depth: float, width: float, focus: bool) -> tuple[Layer, ...]:
    """Numbered as in YOLOv5's checkpoints: the first ten layers are the backbone."""
    c64, c128, c256, c512, c1024 = (math.ceil(2**power * width / 8) * 8 for power in range(6, 11))
    n3, n6, n9 = (max(round(repeats * depth), 1) for repeats in (3, 6, 9))
    block = BottleneckCSP if focus else C3
    last_stage = [SPP(c1024), block(c1024, n3, residual=False)] if focus else [block(c1024, n3), SPP(c1024)]
    return (
        Focus(c64) if focus else Conv(c64, 6, 2),
        Conv(c128, 3, 2),
        block(c128, n3),
        Conv(c256, 3, 2),
        block(c256, n9 if focus else n6, name="stage2"),
        Conv(c512, 3, 2),
        block(c512, n9, name="stage3"),
        Conv(c1024, 3, 2),
        *last_stage,
        Conv(c512, name="A"),
        Upsample(),
        Concat((None, "stage3")),
        block(c512, n3, residual=False),
        Conv(c256, name="B"),
        Upsample(),
        Concat((None, "stage2")),
        block(c256, n3, residual=False, level=0),
        Conv(c256, 3, 2),
        Concat((None, "B")),
        block(c512, n3, residual=False, level=1),
        Conv(c512, 3, 2),
        Concat((None, "A")),
        block(c1024, n3, residual=False, level=2),
    )


def _yolov4(layers: tuple[Layer, ...], strides: tuple[int, ...], anchors: Anchors) -> Preset:
    return Preset(
        layers,
        strides,
        activation="leaky",
        norm_epsilon=1e-5,
        head=AnchorConfig(as_anchors(anchors), (2.0,) * len(strides), "exp"),
        loss=LossSettings(box="ciou", matching="shape-iou"),
    )


def _yolov5(depth: float, width: float, focus: bool) -> Preset:
    anchors = ((10, 13), (16, 30), (33, 23)), ((30, 61), (62, 45), (59, 119)), ((116, 90), (156, 198), (373, 326))
    return Preset(
        _yolov5_layers(depth, width, focus),
        strides=(8, 16, 32),
        activation="leaky" if focus else "silu",
        norm_epsilon=1e-3,
        head=AnchorConfig(as_anchors(anchors), (2.0,) * 3, "squared-sigmoid"),
        loss=LossSettings(box="giou" if focus else "ciou", matching="side-ratio"),
    )


_DEPTH_AND_WIDTH = {
    "n": (0.33, 0.25),
    "s": (0.33, 0.5),
    "m": (0.67, 0.75),
    "l": (1.0, 1.0),
    "x": (1.33, 1.25),
}

PRESETS: dict[str, Preset] = {
    **{f"yolov5{size}": _yolov5(*_DEPTH_AND_WIDTH[size], focus=False) for size in "nsmlx"},
    **{f"yolov5{size}-focus": _yolov5(*_DEPTH_AND_WIDTH[size], focus=True) for size in "smlx"},
    "yolov4": _yolov4(
        _yolov4_layers(),
        strides=(8, 16, 32),
        anchors=(
            ((12, 16), (19, 36), (40, 28)),
            ((36, 75), (76, 55), (72, 146)),
            ((142, 110), (192, 243), (459, 401)),
        ),
    ),
    "yolov4-tiny": _yolov4(
        _yolov4_tiny_layers(),
        strides=(16, 32),
        anchors=(((23, 27), (37, 58), (81, 82)), ((81, 82), (135, 169), (344, 319))),
    ),
}


def preset_named(name: str) -> Preset:
    if name not in PRESETS:
        raise InputError(f"There is no model called {name!r}. Choose one of: {', '.join(PRESETS)}.")
    return PRESETS[name]
