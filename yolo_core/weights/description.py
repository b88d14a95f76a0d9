"""The config and the format version in a model file's metadata, which can be read without torch."""

import json
from dataclasses import asdict

from yolo_core.detections import DEFAULT_MAX_DETECTIONS
from yolo_core.errors import InputError
from yolo_core.models.config import ModelConfig, as_anchors

FORMAT_VERSION = 2
HEADER_START = 8
# One key, because safetensors writes several in a random order, and equal models should be equal files.
_METADATA_KEY = "rayolo.model"
_ADDED_IN_VERSION_2 = {"max_detections": DEFAULT_MAX_DETECTIONS, "scores_lone_class": False}


def metadata_of(config: ModelConfig) -> dict[str, str]:
    """In the lowest version that can say it. A serving process keeps the code of the first model that it loaded."""
    fields = {"version": FORMAT_VERSION, **asdict(config)}
    if fields.items() >= _ADDED_IN_VERSION_2.items():
        fields = {key: value for key, value in fields.items() if key not in _ADDED_IN_VERSION_2} | {"version": 1}
    return {_METADATA_KEY: json.dumps(fields)}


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
        return ModelConfig(
            preset=stored["preset"],
            classes=tuple(stored["classes"]),
            image_size=stored["image_size"],
            anchors=as_anchors(stored["anchors"]),
            centre_scales=tuple(stored["centre_scales"]),
            size_decoding=stored["size_decoding"],
            max_detections=stored["max_detections"],
            scores_lone_class=bool(stored["scores_lone_class"]),
        )
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the description of its model is damaged ({error!r}).") from error
