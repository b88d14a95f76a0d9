"""Opening a YOLOv5 checkpoint, which is a pickled module, without YOLOv5 and without running its code."""

import io
import zipfile
from typing import Any

import torch

from yolo_core.errors import InputError

_MODULE_PACKAGES = ("models.", "yolov5.models.", "torch.nn.modules.")
# Training settings and scores, which nothing here reads.
_BOOKKEEPING = {
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"{module}.{name}" for module in ("pathlib", "pathlib._local") for name in ("PosixPath", "WindowsPath")),
    "numpy.dtype",
    "numpy.ndarray",
}
_MAX_EXPANSION = 20


class StandIn:
    """Takes the place of a class or function that the pickle names. It keeps attributes and does nothing."""

    def __init__(self, *arguments: object):
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)

    @property
    def parts(self) -> dict[str, Any]:
        """A module's children, under the key that published files have for them."""
        return dict(vars(self)["_modules"])

    @property
    def tensors(self) -> dict[str, Any]:
        """A module's own parameters and buffers."""
        stored = vars(self)["_parameters"] | vars(self)["_buffers"]
        return {name: tensor for name, tensor in stored.items() if tensor is not None}


def unpickle_checkpoint(data: bytes) -> Any:
    """The checkpoint's tensors and plain values, with a StandIn subclass of the same name for each other object."""
    try:
        _check_archive(data)
        names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))
        _check_names(names)
        stand_ins = [(type(name.rpartition(".")[2], (StandIn,), {}), name) for name in names]
        with torch.serialization.safe_globals([*stand_ins]):
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except InputError:
        raise
    except zipfile.BadZipFile as error:
        raise InputError("it is truncated or damaged: its archive has no end. Copy or download it again.") from error
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(f"it is damaged, or not a plain PyTorch checkpoint ({type(error).__name__}).") from error


def _check_archive(data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_EXPANSION * len(data):
            raise InputError(f"it unpacks to over {_MAX_EXPANSION} times its size, which no checkpoint does.")
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise InputError("it is a TorchScript export. Use the .pt checkpoint that it was exported from.")
        if not any(name.endswith("/data.pkl") for name in archive.namelist()):
            raise InputError("it is a zip archive, but not a PyTorch checkpoint. If the weights are inside, unzip it.")
        if damaged := archive.testzip():  # torch does not look at the checksums.
            raise InputError(f"it is damaged: {damaged} inside it fails its checksum. Copy or download it again.")


def _check_names(names: list[str]) -> None:
    if any(name.startswith("ultralytics.") for name in names):
        raise InputError(
            "it comes from the Ultralytics package (YOLOv8 or later, or YOLOv5u), whose models have no anchors. "
            "Only YOLOv5 6.x and 7.x checkpoints can be read."
        )
    if foreign := sorted(name for name in names if not name.startswith(_MODULE_PACKAGES) and name not in _BOOKKEEPING):
        raise InputError(
            f"its pickle asks for {', '.join(foreign[:5])}, which a YOLOv5 checkpoint has no need of. "
            "Nothing in it was run."
        )
