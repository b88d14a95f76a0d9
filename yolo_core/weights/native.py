"""rayolo's own model file: safetensors, with the config and a format version in its metadata."""

import safetensors.torch
from safetensors import SafetensorError

from yolo_core.errors import InputError
from yolo_core.models.network import Network
from yolo_core.weights.description import HEADER_START, metadata_of, read_config


def is_safetensors(data: bytes) -> bool:
    return data[HEADER_START : HEADER_START + 2] == b'{"'


def network_to_bytes(network: Network) -> bytes:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    return safetensors.torch.save(tensors, metadata_of(network.config))


def read(data: bytes) -> Network:
    try:
        tensors = safetensors.torch.load(data)
    except SafetensorError as error:
        raise InputError(f"it is truncated or damaged ({error}). Copy or download it again.") from error
    network = Network(read_config(data))
    expected = {name: tensor.shape for name, tensor in network.state_dict().items()}
    found = {name: tensor.shape for name, tensor in tensors.items()}
    if differences := sorted({name for name, _ in expected.items() ^ found.items()}):
        raise InputError(
            f"its tensors are not those of a {network.config.preset} with {len(network.config.classes)} classes: "
            f"{len(differences)} are missing, extra or of another shape, such as {differences[0]}."
        )
    network.load_state_dict(tensors)
    return network
