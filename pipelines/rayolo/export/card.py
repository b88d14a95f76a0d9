"""The model card: what a pulled model is, where it came from and how to run it."""

import re
from collections.abc import Mapping
from typing import Any

from yolo_core.letterbox import PADDING_VALUE
from yolo_core.models.config import ModelConfig
from yolo_core.pixel_rules import FIRST_PIXEL_RULE, PIXEL_RULE

_CARD = """\
# A {preset} object detector

It finds the classes in `classes.txt`, where the first line is class 0. `manifest.json` holds the facts on this page
and each file's SHA-256.

{facts}

Weights that began as someone else's keep that author's licence.

## Use

    rayolo predict THIS_FOLDER photo.jpg

or, in Python:

    from yolo_core.detector import Detector

    (found,) = Detector.load("THIS_FOLDER")(["photo.jpg"])
    print(found.boxes, found.scores, found.classes)

Boxes are x1, y1, x2, y2 in pixels of the upright photo.

## Preprocessing

1. Turn the image upright by its EXIF orientation, and take it as 8-bit RGB. What is transparent becomes white.
   {deep_pixels}
2. Scale its long side to {image_size} px, keeping its aspect: area interpolation to shrink, bilinear to enlarge.
3. Pad both sides evenly with {padding}, up to a multiple of {stride}. An odd pixel goes right or below.
4. Divide by 255, and order the axes batch, channel, height, width.
"""
_DEEP_PIXELS = {
    FIRST_PIXEL_RULE: "Of 16-bit samples, take the high byte.",
    PIXEL_RULE: "Scale deeper samples by the range that each image uses, as `yolo_core.depth.to_eight_bits` does.",
}


def preprocessing(config: ModelConfig) -> dict[str, Any]:
    """The card's four steps, for programs."""
    return {
        "apply_exif_orientation": True,
        "channels": "RGB",
        "transparent_becomes": "white",
        "pixel_rule": config.pixel_rule,
        "long_side": config.image_size,
        "interpolation": {"shrink": "area", "enlarge": "bilinear"},
        "pad_to_multiple_of": max(config.strides),
        "pad_value": PADDING_VALUE,
        "pad_position": "centred",
        "divide_by": 255,
        "layout": "NCHW",
    }


def model_card(config: ModelConfig, source: Mapping[str, Any], format_section: str) -> str:
    facts = {
        "classes": len(config.classes),
        "image size": config.image_size,
        "most boxes for an image": config.max_detections,
        **source,
    }
    return (_CARD + format_section).format(
        preset=config.preset,
        facts="\n".join(f"- {name}: {_as_code(value)}" for name, value in facts.items()),
        image_size=config.image_size,
        deep_pixels=_DEEP_PIXELS[config.pixel_rule],
        padding=PADDING_VALUE,
        stride=max(config.strides),
        class_count=len(config.classes),
    )


def _as_code(value: object) -> str:
    """Inline code, so that a file name is never read as Markdown."""
    return "`" + re.sub(r"[`\r\n]", " ", str(value)) + "`"
