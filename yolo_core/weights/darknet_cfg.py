"""What a Darknet `.cfg` knows and its weights do not: anchors, centre scales and the image size."""

from dataclasses import replace

from yolo_core.errors import InputError
from yolo_core.heads.anchor.config import AnchorConfig
from yolo_core.heads.anchor.fitting import as_anchors
from yolo_core.models.config import ModelConfig
from yolo_core.models.presets import PRESETS

_ANCHORS_PER_LEVEL = 3


def with_cfg(config: ModelConfig, text: str) -> ModelConfig:
    """`config`, with the settings of the `.cfg` that its weights were trained under."""
    sections = _sections(text)
    outputs = [options for kind, options in sections if kind == "yolo"]
    levels = [layer.level for layer in PRESETS[config.preset].layers if layer.level is not None]
    if len(outputs) != len(levels):
        raise InputError(f"its .cfg has {len(outputs)} [yolo] sections, but a {config.preset} has {len(levels)}.")
    outputs = [outputs[levels.index(level)] for level in range(len(levels))]
    try:
        for options in outputs:
            if int(options["classes"]) != len(config.classes):
                raise InputError(f"its .cfg has {options['classes']} classes, and the weights {len(config.classes)}.")
            if int(options.get("new_coords", 0)):
                raise InputError("its .cfg sets new_coords, which belongs to Scaled-YOLOv4 and is not supported.")
        net = sections[0][1]
        anchors = as_anchors(_masked_anchors(options, _ANCHORS_PER_LEVEL) for options in outputs)
        head = AnchorConfig(anchors, tuple(float(options.get("scale_x_y", 1)) for options in outputs), "exp")
        return replace(config, image_size=max(int(net["width"]), int(net["height"])), head=head)
    except KeyError as error:
        raise InputError(f"its .cfg does not set {error}.") from error
    except ValueError as error:
        raise InputError(f"its .cfg has a value that is not a number ({error}).") from error


def _masked_anchors(options: dict[str, str], count: int) -> list[list[float]]:
    sides = [float(side) for side in options["anchors"].rstrip(",").split(",")]
    mask = [int(index) for index in options["mask"].rstrip(",").split(",")]
    if len(mask) != count or not all(0 <= index < len(sides) // 2 for index in mask):
        raise InputError(f"mask={options['mask']} in its .cfg must pick {count} of its {len(sides) // 2} anchors.")
    return [sides[2 * index : 2 * index + 2] for index in mask]


def _sections(text: str) -> list[tuple[str, dict[str, str]]]:
    """Sections repeat and keep their order, which rules out configparser. Like Darknet, this ignores all spaces."""
    sections: list[tuple[str, dict[str, str]]] = []
    for line in text.splitlines():
        line = "".join(line.partition("#")[0].partition(";")[0].split())
        if line.startswith("["):
            sections.append((line.strip("[]"), {}))
        elif "=" in line and sections:
            key, _, value = line.partition("=")
            sections[-1][1].setdefault(key, value)
    return sections
