"""YOLOv5 6.x and 7.x `.pt` checkpoints, official or trained by their users.

The checkpoint's modules arrive as inert stand-ins. Each is compared with ours before its tensors are
copied, because a changed activation, stride or connection leaves every shape as it was.
"""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from yolo_core.errors import InputError
from yolo_core.heads.anchor.config import AnchorConfig
from yolo_core.heads.anchor.fitting import as_anchors
from yolo_core.models import blocks, layers
from yolo_core.models.config import ModelConfig, default_config
from yolo_core.models.network import Network
from yolo_core.models.presets import PRESETS
from yolo_core.weights.pickles import StandIn, unpickle_checkpoint

_PRESET_BY_STEM_WIDTH = {
    stem.channels: name
    for name, preset in PRESETS.items()
    if isinstance(stem := preset.layers[0], layers.Conv) and stem.kernel == 6
}
# For each of our modules: the class's name in a checkpoint, and the names there of its parts.
_COUNTERPARTS: dict[type[nn.Module], tuple[str, dict[str, str]]] = {
    blocks.ConvUnit: ("Conv", {"conv": "conv", "norm": "bn", "activation": "act"}),
    blocks.Bottleneck: ("Bottleneck", {"reduce": "cv1", "expand": "cv2"}),
    blocks.C3: ("C3", {"main": "cv1", "bypass": "cv2", "merge": "cv3", "bottlenecks": "m"}),
    blocks.SPP: ("SPPF", {"reduce": "cv1", "merge": "cv2"}),
    nn.Identity: ("Concat", {}),
}
_SETTINGS = ("stride", "padding", "dilation", "groups", "eps", "scale_factor", "mode")


def read(data: bytes) -> Network:
    checkpoint = unpickle_checkpoint(data)
    model = (checkpoint.get("ema") or checkpoint.get("model")) if isinstance(checkpoint, dict) else checkpoint
    if not isinstance(model, StandIn):
        raise InputError("it has no YOLOv5 model under 'ema' or 'model'. A bare state dict lacks the class names.")
    try:
        return _convert(model, checkpoint.get("opt") if isinstance(checkpoint, dict) else None)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"it is not laid out as a YOLOv5 6.x or 7.x checkpoint ({error!r}).") from error


def _convert(model: Any, options: Any) -> Network:
    if _kind(model) == "ClassificationModel":
        raise InputError("it is a classification model, not a detector.")
    *body, detect = model.parts["model"].parts.values()
    if _kind(detect) == "Segment":
        raise InputError("it is a segmentation model. Only detection models can be read.")
    config = _config(model, body, detect, options)
    network = Network(config)
    try:
        _require("the number of layers", len(body), len(network.layers))
        for number, (theirs, ours, sources) in enumerate(zip(body, network.layers, network.sources, strict=True)):
            _require(f"the input of layer {number}", _sources(theirs, number), sources)
            _copy(theirs, ours, f"layer {number}")
        _require("the last layer", _kind(detect), "Detect")
        _require("the input of the last layer", _sources(detect, len(body)), network.taps)
        _copy(detect.parts["m"], nn.ModuleList(network.heads), "the last layer")
    except InputError as error:
        raise InputError(f"its architecture is not a standard {config.preset}: {error}") from error
    return network


def _config(model: Any, body: list[Any], detect: Any, options: Any) -> ModelConfig:
    if _kind(body[0]) == "Focus":
        raise InputError("it starts with Focus, so it is from YOLOv5 5.0 or earlier. Only 6.x and 7.x can be read.")
    width = len(body[0].parts["conv"].tensors["weight"])
    anchors = detect.tensors["anchors"]
    if width not in _PRESET_BY_STEM_WIDTH or len(anchors) != 3:
        raise InputError(
            f"its architecture, with a stem of {width} channels and {len(anchors)} detection levels, is none of "
            f"{', '.join(_PRESET_BY_STEM_WIDTH.values())}. P6 models, such as yolov5s6, are not supported."
        )
    preset = _PRESET_BY_STEM_WIDTH[width]
    strides = PRESETS[preset].strides
    names = [model.names[index] for index in range(len(model.names))]  # A list in 6.x, a dict in 7.x.
    if not all(isinstance(name, str | int | float) for name in names):
        raise InputError("its class names are not text.")
    trained_size = options.get("imgsz", 640) if isinstance(options, dict) else 640
    config = default_config(preset, [str(name) for name in names], math.ceil(trained_size / strides[-1]) * strides[-1])
    if anchors.shape[1:].numel() > 1024:
        raise InputError(f"its anchors have the shape {tuple(anchors.shape)}.")
    in_pixels = anchors.float() * torch.tensor(strides).view(-1, 1, 1)
    assert isinstance(config.head, AnchorConfig)
    return replace(config, head=replace(config.head, anchors=as_anchors(in_pixels.tolist())))


def _copy(theirs: Any, ours: nn.Module, where: str) -> None:
    same_names = {name: name for name, _ in ours.named_children()}
    kind, parts = _COUNTERPARTS.get(type(ours), (type(ours).__name__, same_names))
    _require(where, _kind(theirs).replace("SyncBatchNorm", "BatchNorm2d"), kind)
    their_parts = theirs.parts
    if isinstance(ours, blocks.SPP):
        _require(f"the pool size of {where}", their_parts.pop("m").kernel_size, 5)
    if isinstance(ours, blocks.Bottleneck):
        _require(f"the residual of {where}", theirs.add, ours.residual)
    _require(f"the list of parts of {where}", sorted(their_parts), sorted(parts.values()))
    for setting in _SETTINGS:
        if hasattr(ours, setting):
            _require(f"the {setting} of {where}", getattr(theirs, setting), getattr(ours, setting))

    if not parts:
        _require(f"the shape of {where}", _shapes(theirs.tensors), _shapes(ours.state_dict()))
        ours.load_state_dict(theirs.tensors)
    for our_name, their_name in parts.items():
        _copy(their_parts[their_name], ours.get_submodule(our_name), f"{where}.{their_name}")


def _sources(layer: Any, number: int) -> tuple[int, ...]:
    """The layer's inputs, numbered as in `Network.sources`. A negative one counts back from the layer."""
    inputs = [layer.f] if isinstance(layer.f, int) else layer.f
    return tuple(1 + (number + source if source < 0 else source) for source in inputs)


def _shapes(tensors: dict[str, torch.Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def _kind(module: object) -> str:
    return type(module).__name__


def _require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise InputError(f"{what} is {found}, not {expected}.")
