import io
import json
import os
import sys
import types
import zipfile
from pathlib import PosixPath

import numpy as np
import pytest
import torch
from torch import nn

from yolo_core.detections import VALIDATION
from yolo_core.detector import Detector
from yolo_core.errors import InputError
from yolo_core.metrics import Truth, coco_metrics
from yolo_core.models import blocks
from yolo_core.weights.coco import COCO_CLASSES
from yolo_core.weights.files import load_network

CONCAT_INPUTS = {12: [-1, 6], 16: [-1, 4], 19: [-1, 14], 22: [-1, 10]}


@pytest.fixture
def define(monkeypatch):
    """Makes a module that pickles under a dotted class name, as YOLOv5's own do."""

    def make(dotted, **attributes):
        path, _, name = dotted.rpartition(".")
        for depth in range(path.count(".") + 1):
            package = ".".join(path.split(".")[: depth + 1])
            if package not in sys.modules:
                monkeypatch.setitem(sys.modules, package, types.ModuleType(package))
        module = vars(sys.modules[path]).setdefault(name, type(name, (nn.Module,), {"__module__": path}))()
        for key, value in attributes.items():
            setattr(module, key, value)
        return module

    return make


@pytest.fixture
def network(lively_network):
    return lively_network()


@pytest.fixture
def model(request, define, network):
    package = getattr(request, "param", "models")

    def convert(ours):
        common = f"{package}.common"
        if isinstance(ours, blocks.ConvUnit):
            return define(f"{common}.Conv", conv=ours.conv, bn=ours.norm, act=ours.activation)
        if isinstance(ours, blocks.Bottleneck):
            return define(f"{common}.Bottleneck", cv1=convert(ours.reduce), cv2=convert(ours.expand), add=ours.residual)
        if isinstance(ours, blocks.C3):
            parts = {"cv1": convert(ours.main), "cv2": convert(ours.bypass), "cv3": convert(ours.merge)}
            return define(f"{common}.C3", **parts, m=nn.Sequential(*map(convert, ours.bottlenecks)))
        if isinstance(ours, blocks.SPP):
            return define(f"{common}.SPPF", cv1=convert(ours.reduce), cv2=convert(ours.merge), m=nn.MaxPool2d(5, 1, 2))
        return define(f"{common}.Concat") if isinstance(ours, nn.Identity) else ours

    layers = [convert(layer) for layer in network.layers]
    for number, layer in enumerate(layers):
        layer.f = CONCAT_INPUTS.get(number, -1)
    detect = define(f"{package}.yolo.Detect", m=nn.ModuleList(network.heads), f=[17, 20, 23])
    detect.register_buffer("anchors", torch.arange(1.0, 19).view(3, 3, 2))
    names = {0: "cat", 1: "dog", 2: 7}
    return define(f"{package}.yolo.DetectionModel", model=nn.Sequential(*layers, detect), names=names).half()


def saved(checkpoint):
    file = io.BytesIO()
    torch.save(checkpoint, file)
    return file.getvalue()


def test_the_official_checkpoint_scores_as_it_does_in_yolov5(real_data):
    folder = real_data / "coco-val129"
    coco = json.loads(next(folder.rglob("*.json")).read_text())
    detector = Detector.load(real_data / "yolov5n" / "yolov5n.pt", square=True, fast=True)
    assert detector.classes == COCO_CLASSES
    index = {category["id"]: detector.classes.index(category["name"]) for category in coco["categories"]}
    truths = []
    for image in coco["images"]:
        objects = [entry for entry in coco["annotations"] if entry["image_id"] == image["id"]]
        boxes = np.array([entry["bbox"] for entry in objects], np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        classes = np.array([index[entry["category_id"]] for entry in objects], int)
        truths.append(Truth(boxes, classes, np.array([entry["iscrowd"] for entry in objects], bool)))
    paths = {path.name: path for path in folder.rglob("*.jpg")}
    found = detector([paths[image["file_name"]] for image in coco["images"]], VALIDATION)
    assert coco_metrics(truths, found, detector.classes).ap == pytest.approx(0.3153, abs=0.005)


@pytest.mark.parametrize("model", ["models", "yolov5.models"], indirect=True)
def test_a_users_checkpoint_gives_its_ema_classes_anchors_and_size(model, network, define):
    checkpoint = {
        "model": define("models.yolo.Model"),
        "ema": model,
        "best_fitness": np.array([0.5]),
        "opt": {"imgsz": 400, "lr": np.float64(0.01), "project": PosixPath("runs")},
    }
    loaded = load_network(saved(checkpoint), "best.pt")
    assert (loaded.config.preset, loaded.config.classes) == ("yolov5n", ("cat", "dog", "7"))
    assert loaded.config.image_size == 416
    assert [level[0] for level in loaded.config.head.anchors] == [(8, 16), (112, 128), (416, 448)]
    torch.testing.assert_close(loaded.state_dict(), network.float().state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("path", "attribute", "value", "message"),
    [
        ("3", "act", nn.LeakyReLU(), "layer 3.act is LeakyReLU, not SiLU"),
        ("3", "bn", None, "layer 3.bn is NoneType, not BatchNorm2d"),
        ("3.conv", "stride", (1, 1), "stride of layer 3.conv"),
        ("3.conv", "bias", nn.Parameter(torch.zeros(64)), "shape of layer 3.conv"),
        ("2.m.0", "add", False, "residual of layer 2.m.0"),
        ("4", "m", nn.Sequential(), "parts of layer 4.m"),
        ("9.m", "kernel_size", 7, "pool size of layer 9"),
        ("12", "f", [6, -1], "input of layer 12"),
        ("24", "anchors", torch.ones(4, 3, 2), "P6 models"),
        ("24", "anchors", torch.ones(3), "not laid out as a YOLOv5"),
    ],
)
def test_a_changed_architecture_is_refused(model, path, attribute, value, message):
    setattr(model.model.get_submodule(path), attribute, value)
    with pytest.raises(InputError, match=message):
        load_network(saved({"model": model}), "best.pt")


def test_other_kinds_of_checkpoint_are_named(model, define):
    def whole(*layers):
        return saved({"model": define("models.yolo.Model", model=nn.Sequential(*layers))})

    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("best.pt", b"weights")
    flipped = bytearray(saved({"model": model}))
    flipped[flipped.index(model.model[7].conv.weight.detach().numpy().tobytes()[:64])] ^= 1
    others = {
        "fails its checksum": bytes(flipped),
        "YOLOv8": saved({"model": define("ultralytics.nn.tasks.DetectionModel")}),
        "segmentation": whole(*model.model[:-1], define("models.yolo.Segment")),
        "classification": saved({"model": define("models.yolo.ClassificationModel")}),
        "5.0 or earlier": whole(define("models.common.Focus"), *model.model[1:]),
        "bare state dict": saved(model.state_dict()),
        "truncated": saved({"model": model})[:-1000],
        "unzip it": archive.getvalue(),
    }
    for message, data in others.items():
        with pytest.raises(InputError, match=f"Cannot load best.pt: .*{message}"):
            load_network(data, "best.pt")


def test_a_pickle_that_calls_anything_is_refused_without_the_call(model, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match=r"asks for \w+\.mkdir"):
        load_network(saved({"model": model, "opt": MakesFolder()}), "best.pt")
    assert not (tmp_path / "made").exists()
