"""The model card: what a pulled model is, where it came from and how to run it."""

import re
from collections.abc import Mapping
from typing import Any

from yolo_core.letterbox import PADDING_VALUE
from yolo_core.models.config import ModelConfig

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
2. Scale its long side to {image_size} px, keeping its aspect: area interpolation to shrink, bilinear to enlarge.
3. Pad both sides evenly with {padding}, up to a multiple of {stride}. An odd pixel goes right or below.
4. Divide by 255, and order the axes batch, channel, height, width.
"""


def preprocessing(config: ModelConfig) -> dict[str, Any]:
    """The card's four steps, for programs."""
    return {
        "apply_exif_orientation": True,
        "channels": "RGB",
        "transparent_becomes": "white",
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
        padding=PADDING_VALUE,
        stride=max(config.strides),
        class_count=len(config.classes),
    )


def _as_code(value: object) -> str:
    """Inline code, so that a file name is never read as Markdown."""
    return "`" + re.sub(r"[`\r\n]", " ", str(value)) + "`"
