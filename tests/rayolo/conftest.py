"""Models of known quality without training: a seeded network labels the images, so it is right by construction."""

import copy
import functools
import itertools
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

CLASSES = ("ant", "bee", "cat")
WIDTH, HEIGHT = 128, 96
_numbers = itertools.count()


def _picture(number):
    patches = np.random.default_rng(number).integers(0, 256, (6, 8, 3), np.uint8)
    return cv2.resize(patches, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)


@functools.cache
def _teacher():
    import torch

    from yolo_core.models.config import default_config
    from yolo_core.models.network import Network

    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = Network(default_config("yolov5n", CLASSES, WIDTH))
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
                module.weight.fill_(0.3)  # Nearly linear, so that rounding errors do not grow with depth.
        images = (
            torch.from_numpy(np.stack([_picture(n) for n in (*range(8), *range(100, 116))])).permute(0, 3, 1, 2) / 255
        )
        for level, (head, raw) in enumerate(zip(network.heads, network(images), strict=True)):
            # Each output gets a chosen mean and spread. Only the finest level, whose boxes are small, is in use.
            spread = torch.tensor([0.3, 0.3, 0.1, 0.1, 2, 2, 2, 2]) / raw.std((0, 1, 2))
            mean = torch.tensor([0, 0, 0, 0, -30 if level else -4, 0, 0, 0])
            head.weight *= spread.view(-1, 1, 1, 1)
            head.bias.copy_(((head.bias.view(3, -1) - raw.mean((0, 1, 2))) * spread + mean).flatten())
    return network.eval()


@functools.cache
def _labels(number):
    from yolo_core.detections import VALIDATION

    found = _teacher_detector()(_picture(number), VALIDATION)[0]
    return found.take(found.scores > 0.4)


@functools.cache
def _teacher_detector():
    from yolo_core.detector import Detector

    return Detector(_teacher(), fast=True)


class Studio:
    """Makes datasets, and MLflow runs as training leaves them, for one model name."""

    def __init__(self, folder):
        self.folder = folder
        self.name = f"model-{next(_numbers)}"

    def dataset(self, train=range(8), val=range(100, 116), names=CLASSES, without=(), folder=None):
        """A YOLO folder of the numbered pictures. The teacher's class i is called names[i]."""
        folder = folder or self.folder / f"data-{next(_numbers)}"
        for split, numbers in (("train", train), ("val", val)):
            for number in numbers:
                image, label = folder / f"images/{split}/{number}.png", folder / f"labels/{split}/{number}.txt"
                image.parent.mkdir(parents=True, exist_ok=True)
                label.parent.mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(image), _picture(number)[..., ::-1])
                found = _labels(number)
                low, high = np.split(found.boxes / ((WIDTH, HEIGHT) * 2), 2, axis=1)
                rows = zip(found.classes, np.hstack([(low + high) / 2, high - low]), strict=True)
                lines = [" ".join(map(str, [index, *box])) for index, box in rows if names[index] not in without]
                label.write_text("\n".join(lines))
        (folder / "data.yaml").write_text(json.dumps({"names": list(names)}))
        return folder

    def weights(self, blur=0.0, names=CLASSES, blind_to=()):
        """The teacher, with boxes that are too large by `blur`, and unable to see some classes."""
        from yolo_core.weights.files import network_to_bytes

        network = copy.deepcopy(_teacher())
        network.config = replace(network.config, classes=tuple(names))
        bias = network.heads[0].bias.data.view(3, -1)
        bias[:, 2:4] += blur
        for name in blind_to:
            bias[:, 5 + names.index(name)] = -30
        return network_to_bytes(network)

    def run(self, data, weights, parent=None, ap=0.5, **chosen):
        """`data` is a dataset's folder or a snapshot, and `chosen` the job's `data` section."""
        from rayolo.config.data import DataSettings
        from rayolo.ingest.api import ingest
        from rayolo.registry.lineage import data_tags
        from rayolo.registry.tracking.store import client, experiment_id

        file = self.folder / f"best-{next(_numbers)}.safetensors"
        file.write_bytes(weights)
        snapshot = data if hasattr(data, "id") else ingest(data, DataSettings(**chosen))
        tags = {"snapshot": snapshot.id, "weights": str(file), "parent": parent or "", "code": "0.1.0+abc"}
        experiment = experiment_id(self.name)
        run_id = (
            client()
            .create_run(
                experiment, tags={f"rayolo.{key}": tags[key] for key in tags} | data_tags(DataSettings(**chosen))
            )
            .info.run_id
        )
        client().log_param(run_id, "epochs", 3)
        if ap is not None:
            client().log_metric(run_id, "ap", ap)
        return run_id

    def submit(self, data, weights, settings=None, **run):
        """Register a run and put it through the gate."""
        from rayolo.config.gate import GateSettings
        from rayolo.registry.gate import gate
        from rayolo.registry.versions import register_run

        version = register_run(self.name, self.run(data, weights, **run))
        return gate(self.name, version, GateSettings(**{"resamples": 20, **(settings or {})}))

    @property
    def champion(self):
        from rayolo.registry.tracking.store import client

        number = client().get_registered_model(self.name).aliases.get("champion")
        return number and int(number)


@pytest.fixture(scope="session")
def studio_home(tmp_path_factory):
    return tmp_path_factory.mktemp("studio")


@pytest.fixture
def studio(studio_home, tmp_path, monkeypatch):
    """Tests share one store, which is slow to make, and each has a model name of its own."""
    monkeypatch.setenv("RAYOLO_HOME", str(studio_home))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return Studio(tmp_path)
