"""The formats of `rayolo pull`. The command's help imports this table, so an entry imports its tools when it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rayolo.export.script import standalone_script

if TYPE_CHECKING:
    from yolo_core.models.network import Network


@dataclass(frozen=True)
class Format:
    """What a pulled folder holds beside the weights, the class names, the card and the manifest."""

    summary: str
    files: Callable[["Network"], dict[str, bytes]] | None = None
    card: str = ""
    """Its section of the model card, which may use the fields of `card.model_card`."""
    packages: tuple[str, ...] = ()
    """Those that `files` needs and rayolo does not."""


def _onnx_files(network: "Network") -> dict[str, bytes]:
    from rayolo.export.onnx_export import export_onnx

    return {"model.onnx": export_onnx(network), "predict_onnx.py": standalone_script()}


_ONNX_CARD = """
## ONNX

    pip install onnxruntime opencv-python-headless pillow
    python predict_onnx.py photo.jpg

| tensor (float32) | shape | holds |
|---|---|---|
| `images` | batch, 3, height, width | any batch size; any height and width that are multiples of {stride} |
| `boxes` | batch, n, 4 | x1, y1, x2, y2 in pixels of `images` |
| `scores` | batch, n, {class_count} | each box's confidence in each class |

The caller thresholds the scores and suppresses overlapping boxes, as `predict_onnx.py` does.
"""

FORMATS = {
    "safetensors": Format("the weights alone"),
    "onnx": Format("also an ONNX graph", _onnx_files, _ONNX_CARD, ("onnx", "onnxscript", "onnxruntime")),
}
