"""A head with no anchors, no objectness and other losses needs its two classes, a line of the table and a preset."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rayolo.export.onnx_export import export_onnx
from yolo_core.augment.sample import Batch
from yolo_core.detections import Thresholds
from yolo_core.detector import Detector
from yolo_core.heads.config import HeadConfig
from yolo_core.heads.head import Head, Loss
from yolo_core.heads.table import HEADS
from yolo_core.models.config import default_config
from yolo_core.models.network import Network
from yolo_core.models.presets import PRESETS
from yolo_core.settings import LossSettings, OptimiserSettings
from yolo_core.training.device_batch import to_device
from yolo_core.training.recipe import RunShape, resolve_loss, resolve_optimiser
from yolo_core.training.step import TrainingStep
from yolo_core.weights.files import load_network, network_to_bytes
from yolo_core.weights.transfer import transfer

CPU, SIZE, STEPS = torch.device("cpu"), 64, 80
BOXES = np.float32([[0, 0, 8, 12, 30, 40], [1, 1, 30, 24, 58, 44]])


@dataclass(frozen=True)
class PointConfig(HeadConfig):
    reach: float

    def check(self, levels):
        assert self.reach > 0

    def resolve_loss(self, settings, classes):
        return settings


class PointLoss(Loss):
    names = ("distance", "class")

    def __init__(self, head):
        super().__init__()
        self.decode = head.decode

    def assign(self, outputs, boxes):
        """Each box takes the cell whose prediction is nearest to it."""
        predicted = self.decode(outputs)[0][boxes[:, 0].long()]
        return (predicted - boxes[:, None, 2:]).abs().sum(2).argmin(1), (boxes[:, 1] >= 0).sum()

    def forward(self, outputs, boxes, cells, total):
        images, classes, logits = boxes[:, 0].long(), boxes[:, 1].long(), torch.cat(outputs, 1)[..., 4:]
        wanted = torch.zeros_like(logits).index_put((images, cells, classes), torch.ones(()))
        distance = (self.decode(outputs)[0][images, cells] - boxes[:, 2:]).abs().sum() / SIZE
        return torch.stack([distance, binary_cross_entropy_with_logits(logits, wanted, reduction="sum")]) / total


class PointHead(Head):
    def make_level(self, width, stride):
        level = nn.Conv2d(width, 4 + self.classes, 1)
        nn.init.constant_(level.bias[4:], -4)
        return level

    def forward(self, features):
        """By level (batch, cells, 4 + classes), with the corners in pixels."""
        outputs = []
        for level, each, stride in zip(self, features, self.strides, strict=True):
            raw = level(each).permute(0, 2, 3, 1)
            rows, columns = torch.meshgrid(torch.arange(raw.shape[1]), torch.arange(raw.shape[2]), indexing="ij")
            middles = torch.stack([columns, rows] * 2, -1) + 0.5
            corners = (middles + raw[..., :4].sigmoid() * torch.tensor([-1, -1, 1, 1]) * self.config.reach) * stride
            outputs.append(torch.cat([corners, raw[..., 4:]], -1).flatten(1, 2))
        return outputs

    def decode(self, outputs):
        joined = torch.cat(outputs, 1).float()
        return joined[..., :4], joined[..., 4:].sigmoid()

    def loss(self, settings, image_size, batch_size):
        return PointLoss(self)

    def inherit(self, trained, sources):
        for new, old in zip(self.state_dict().values(), trained.state_dict().values(), strict=True):
            new[:4], new[4:][sources >= 0] = old[:4], old[4:][sources[sources >= 0]]


@pytest.fixture(scope="module")
def trained():
    """The model after a trip through its file, and the two images that it has learned."""
    images = np.full((2, SIZE, SIZE, 3), 60, np.uint8)
    for image, kind, left, top, right, bottom in BOXES.astype(int):
        images[image, top:bottom, left:right, kind] = 255
    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng():
        patch.setitem(HEADS, PointConfig, PointHead)
        patch.setitem(PRESETS, "points", replace(PRESETS["yolov5n"], head=PointConfig(3.0), loss=LossSettings()))
        torch.manual_seed(0)
        network = Network(default_config("points", ["red", "green"], SIZE))
        loss = resolve_loss(LossSettings(), "muon", network.config)
        optimiser = resolve_optimiser(OptimiserSettings(), RunShape(STEPS, 2, 2, fine_tuning=False))
        step = TrainingStep(network, loss, optimiser, STEPS, 2, CPU, dtype=torch.float32)
        for number in range(STEPS):
            assert step(to_device(Batch(images, BOXES), CPU), number).shape == (2,)
        yield load_network(network_to_bytes(step.ema), "the model"), images


def test_it_trains_and_predicts(trained):
    network, images = trained
    found = Detector(network)(images, Thresholds(max_detections=1))
    assert network.config.head == PointConfig(3.0)
    assert [each.classes.tolist() for each in found] == [[0], [1]]
    np.testing.assert_allclose([each.boxes[0] for each in found], BOXES[:, 2:], atol=4)


def test_its_classes_carry_over_by_name(trained):
    network, images = trained
    (found,) = Detector(transfer(network, ["blue", "yellow", "green"], SIZE))(images[1], Thresholds(max_detections=1))
    assert found.classes.tolist() == [2]


def test_it_exports(trained):
    import onnxruntime

    network, images = trained
    session = onnxruntime.InferenceSession(export_onnx(network))
    boxes, scores = session.run(None, {"images": images[:1].transpose(0, 3, 1, 2) / np.float32(255)})
    np.testing.assert_allclose(boxes[0, scores[0, :, 0].argmax()], BOXES[0, 2:], atol=4)
