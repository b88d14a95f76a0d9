"""A preset's layers, built and wired together."""

from dataclasses import fields

import torch
from torch import Tensor, nn

from yolo_core.heads.table import HEADS
from yolo_core.models import blocks, layers
from yolo_core.models.config import ModelConfig
from yolo_core.models.presets import PRESETS


class Network(nn.Module):
    """Images to raw predictions.

    `layers` holds the body in order, and `heads` the head's levels, finest first. `sources`
    and `taps` say what each of them reads: 0 is the images, and n + 1 the output of layer n.
    """

    def __init__(self, config: ModelConfig):
        super().__init__()
        self.config = config
        preset = PRESETS[config.preset]
        self.layers = nn.ModuleList()
        self.sources: list[tuple[int, ...]] = []
        widths = [3]
        numbers: dict[str, int] = {}
        taps: dict[int, int] = {}
        for previous, layer in enumerate(preset.layers):
            names = layer.parts if isinstance(layer, layers.Concat) else (layer.source,)
            sources = tuple(previous if name is None else numbers[name] for name in names)
            style = blocks.Style(layer.activation or preset.activation, preset.norm_epsilon)
            inputs = sum(widths[source] for source in sources)
            self.layers.append(_build(layer, inputs, style))
            self.sources.append(sources)
            widths.append(getattr(layer, "channels", inputs))
            if layer.name is not None:
                numbers[layer.name] = previous + 1
            if layer.level is not None:
                taps[layer.level] = previous + 1
        self.taps = tuple(taps[level] for level in range(len(config.strides)))
        self._needed_later = frozenset([*numbers.values(), *self.taps])
        tapped = [widths[tap] for tap in self.taps]
        self.heads = HEADS[type(config.head)](config.head, tapped, config.strides, len(config.classes))

    def forward(self, images: Tensor) -> list[Tensor]:
        """images: (batch, 3, height, width), RGB in 0..1. Returns the head's raw predictions."""
        outputs = {0: images}
        for previous, (layer, sources) in enumerate(zip(self.layers, self.sources, strict=True)):
            parts = [outputs[source] for source in sources]
            if previous not in self._needed_later:
                del outputs[previous]
            outputs[previous + 1] = layer(torch.cat(parts, 1) if len(parts) > 1 else parts[0])
        predictions: list[Tensor] = self.heads([outputs[tap] for tap in self.taps])
        return predictions


def _build(layer: layers.Layer, inputs: int, style: blocks.Style) -> nn.Module:
    """A layer with channels is the block of the same name, which takes its fields in their order."""
    match layer:
        case layers.Upsample():
            return nn.Upsample(scale_factor=2)
        case layers.MaxPool():
            return nn.MaxPool2d(2)
        case layers.Concat():
            return nn.Identity()  # The network joins the inputs of any layer that has several.
    block: type[nn.Module] = (
        blocks.ConvUnit if isinstance(layer, layers.Conv) else getattr(blocks, type(layer).__name__)
    )
    channels, *others = (getattr(layer, field.name) for field in fields(layer) if not field.kw_only)
    return block(inputs, channels, style, *others)
