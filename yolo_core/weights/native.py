"""rayolo's own model file: safetensors, with the config and a format version in its metadata."""

import json
from dataclasses import asdict

import safetensors.torch
from safetensors import SafetensorError

from yolo_core.errors import InputError
from yolo_core.models.config import ModelConfig, as_anchors
from yolo_core.models.network import Network

FORMAT_VERSION = 1
# One key, because safetensors writes several in a random order, and equal models should be equal files.
_METADATA_KEY = "rayolo.model"
_HEADER_START = 8


def is_safetensors(data: bytes) -> bool:
    return data[_HEADER_START : _HEADER_START + 2] == b'{"'


def to_bytes(network: Network) -> bytes:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    description = json.dumps({"version": FORMAT_VERSION, **asdict(network.config)})
    return safetensors.torch.save(tensors, {_METADATA_KEY: description})


def read(data: bytes) -> Network:
    try:
        tensors = safetensors.torch.load(data)
    except SafetensorError as error:
        raise InputError(f"it is truncated or damaged ({error}). Copy or download it again.") from error
    network = Network(_read_config(data))
    expected = {name: tensor.shape for name, tensor in network.state_dict().items()}
    found = {name: tensor.shape for name, tensor in tensors.items()}
    if differences := sorted({name for name, _ in expected.items() ^ found.items()}):
        raise InputError(
            f"its tensors are not those of a {network.config.preset} with {len(network.config.classes)} classes: "
            f"{len(differences)} are missing, extra or of another shape, such as {differences[0]}."
        )
    network.load_state_dict(tensors)
    return network


def _read_config(data: bytes) -> ModelConfig:
    header_size = int.from_bytes(data[:_HEADER_START], "little")
    metadata = json.loads(data[_HEADER_START : _HEADER_START + header_size]).get("__metadata__") or {}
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
        return ModelConfig(
            preset=stored["preset"],
            classes=tuple(stored["classes"]),
            image_size=stored["image_size"],
            anchors=as_anchors(stored["anchors"]),
            centre_scales=tuple(stored["centre_scales"]),
            size_decoding=stored["size_decoding"],
        )
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the description of its model is damaged ({error!r}).") from error
