"""Saving a network, and loading one from any supported file, told apart by content."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from yolo_core.errors import InputError
from yolo_core.models.network import Network
from yolo_core.weights import darknet, native, yolov5
from yolo_core.weights.native import network_to_bytes as network_to_bytes


def load_network(
    data: bytes,
    name: str,
    preset: str | None = None,
    classes: Sequence[str] | None = None,
    darknet_cfg: str | None = None,
) -> Network:
    """A whole, trained network from a rayolo, YOLOv5 or Darknet file, or an InputError that says why not.

    `name` is for messages. `preset`, if given, is what the file must hold. A Darknet file has no
    class names or anchors: unless it is a published one, `classes` and the text of its `darknet_cfg`
    supply them together.
    """
    with _reading(name):
        network = (
            darknet.read_trained(data, classes, darknet_cfg) if darknet.is_darknet(data) else _read_described(data)
        )
        return _checked(network, preset)


def load_starting_point(data: bytes, name: str, preset: str | None = None) -> Network:
    """As `load_network`, but for training: a Darknet file may be only a backbone, or lack class names."""
    with _reading(name):
        return _checked(darknet.read_any(data) if darknet.is_darknet(data) else _read_described(data), preset)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot load {name}: {error}") from error


def _read_described(data: bytes) -> Network:
    if data.startswith(b"PK"):
        return yolov5.read(data)
    if native.is_safetensors(data):
        return native.read(data)
    if not data:
        raise InputError("it is empty. Copy or download it again.")
    if data.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    if data[:1024].lstrip().startswith(b"<"):
        raise InputError("it is a web page, which a failed download often leaves. Download it again.")
    if data[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise InputError("it is a bare pickle, which could run code, and not a YOLOv5 6.x or 7.x checkpoint.")
    raise InputError("it is not a rayolo .safetensors, a YOLOv5 .pt or a Darknet .weights file.")


def _checked(network: Network, preset: str | None) -> Network:
    found = network.config.preset
    if preset not in (None, found):
        raise InputError(f"it holds a {found}, but the model asked for is {preset}. Ask for {found}, or for none.")
    for name, tensor in network.state_dict().items():
        if not tensor.isfinite().all() or (name.endswith("running_var") and (tensor < 0).any()):
            raise InputError(f"{name} holds impossible values. The file is damaged, or its training diverged.")
    return network
