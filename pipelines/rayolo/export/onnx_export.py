"""A network as an ONNX graph that ends in decoded boxes, checked against torch."""

import json
import logging
import warnings

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

from yolo_core.errors import RunError
from yolo_core.models.fusion import fused_copy
from yolo_core.models.network import Network

OPSET = 18
BOX_TOLERANCE = 0.05  # Pixels, plus RELATIVE_TOLERANCE of the value.
SCORE_TOLERANCE = 1e-3
RELATIVE_TOLERANCE = 1e-3


class DecodedNetwork(nn.Module):
    """Every prediction of a network, decoded but not yet thresholded or suppressed."""

    def __init__(self, network: Network):
        super().__init__()
        self.network = fused_copy(network).cpu()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, 3, height, width) to boxes (batch, n, 4) x1, y1, x2, y2 and scores (batch, n, classes)."""
        return self.network.heads.decode(self.network(images))


def export_onnx(network: Network) -> bytes:
    """The graph, with a free batch size, and a free height and width in multiples of the largest stride."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    decoded = DecodedNetwork(network).eval()
    stride = max(network.config.strides)
    with warnings.catch_warnings(action="ignore"):  # The exporter warns of its own internals.
        program = torch.onnx.export(
            decoded,
            (torch.zeros(2, 3, 3 * stride, 5 * stride),),
            input_names=["images"],
            output_names=["boxes", "scores"],
            dynamic_shapes=({0: Dim("batch"), 2: stride * Dim("rows"), 3: stride * Dim("columns")},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with this machine's paths.
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[1].dim_param = "predictions"
    config = network.config
    facts = {
        "classes": config.classes,
        "image_size": config.image_size,
        "stride": stride,
        "max_detections": config.max_detections,
        "pixel_rule": config.pixel_rule,
    }
    for key, value in facts.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    graph: bytes = model.SerializeToString()
    check_against_torch(graph, decoded)
    return graph


def check_against_torch(graph: bytes, decoded: DecodedNetwork) -> None:
    """Run both on sizes that the export never saw, and raise RunError if they differ."""
    import onnxruntime

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    stride = max(decoded.network.config.strides)
    random = torch.Generator().manual_seed(0)
    for batch, rows, columns in ((1, 7, 4), (3, 1, 6)):
        images = torch.rand(batch, 3, rows * stride, columns * stride, generator=random)
        outputs = zip(session.run(None, {"images": images.numpy()}), decoded(images), strict=True)
        for (found, expected), tolerance in zip(outputs, (BOX_TOLERANCE, SCORE_TOLERANCE), strict=True):
            if found.shape != expected.shape or not np.allclose(found, expected.numpy(), RELATIVE_TOLERANCE, tolerance):
                raise RunError(
                    f"The ONNX export disagrees with torch on an input of shape {tuple(images.shape)}, "
                    "so nothing was written."
                )
