"""The config and the format version in a model file's metadata, which can be read without torch."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from yolo_core.detections import DEFAULT_MAX_DETECTIONS
from yolo_core.errors import InputError
from yolo_core.models.config import ModelConfig
from yolo_core.models.presets import preset_named
from yolo_core.pixel_rules import FIRST_PIXEL_RULE

FORMAT_VERSION = 3
HEADER_START = 8
# One key, because safetensors writes several in a random order, and equal models should be equal files.
_METADATA_KEY = "rayolo.model"
_ADDED_IN_VERSION_2 = {"max_detections": DEFAULT_MAX_DETECTIONS, "scores_lone_class": False}
_ADDED_IN_VERSION_3 = {"pixel_rule": FIRST_PIXEL_RULE, "needs_pixel_rule": False}


def model_fields(config: ModelConfig) -> dict[str, Any]:
    """The config as it is stored, with the head's fields beside the model's."""
    return {name: value for name, value in vars(config).items() if name != "head"} | asdict(config.head)


def model_config(stored: Mapping[str, Any]) -> ModelConfig:
    """The reverse of `model_fields`. The preset says which kind of head the fields describe."""
    kind = type(preset_named(stored["preset"]).head)
    head = kind(**{field.name: _frozen(stored[field.name]) for field in fields(kind)})
    rule = {key: stored.get(key, earlier) for key, earlier in _ADDED_IN_VERSION_3.items()}
    classes = tuple(stored["classes"])
    return ModelConfig(stored["preset"], classes, stored["image_size"], head, stored["max_detections"], **rule)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def metadata_of(config: ModelConfig) -> dict[str, str]:
    """In the lowest version that can say it. A serving process keeps the code of the first model that it loaded.

    Earlier code passes over `pixel_rule`. So only a model that it would show the wrong pixels is kept from it.
    """
    stored = {"version": FORMAT_VERSION if config.needs_pixel_rule else 2, **model_fields(config)}
    stored = {key: value for key, value in stored.items() if (key, value) not in _ADDED_IN_VERSION_3.items()}
    if not config.needs_pixel_rule and stored.items() >= _ADDED_IN_VERSION_2.items():
        stored = {key: value for key, value in stored.items() if key not in _ADDED_IN_VERSION_2} | {"version": 1}
    return {_METADATA_KEY: json.dumps(stored)}


def read_config(data: bytes) -> ModelConfig:
    header_size = int.from_bytes(data[:HEADER_START], "little")
    metadata = json.loads(data[HEADER_START : HEADER_START + header_size]).get("__metadata__") or {}
    if _METADATA_KEY not in metadata:
        raise InputError(
            "it is a safetensors file, but not a rayolo model. Use a run's best.safetensors, or the "
            "model.safetensors that `rayolo pull` writes."
        )
    try:
        stored = json.loads(metadata[_METADATA_KEY])
        if stored["version"] > FORMAT_VERSION:
            raise InputError(
                f"its format is version {stored['version']}, and this rayolo reads up to {FORMAT_VERSION}. "
                "Upgrade rayolo."
            )
        stored |= _ADDED_IN_VERSION_2 if stored["version"] == 1 else {}
        return model_config(stored)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the description of its model is damaged ({error!r}).") from error
