"""A network that finds a box in each of an image's 400 cells, and an image that is labelled just so."""

import json
from dataclasses import replace

import mlflow
import pytest
import torch

from rayolo.evaluate.api import evaluate
from rayolo.export.api import pull
from rayolo.predict.api import predict
from rayolo.registry.packaging import save_model
from yolo_core.detections import Thresholds
from yolo_core.detector import Detector
from yolo_core.models.config import default_config
from yolo_core.models.network import Network
from yolo_core.weights.files import network_to_bytes


def weights(**changes):
    config = default_config("yolov5n", ["seed"], 160)
    network = Network(replace(config, head=replace(config.head, anchors=(((6.0, 6.0),),) * 3), **changes))
    with torch.no_grad():
        for level, head in enumerate(network.heads):
            head.weight.zero_()
            head.bias.copy_(torch.tensor([0, 0, 0, 0, -20 if level else 2, 0]))
    return network_to_bytes(network)


@pytest.fixture
def image(photo, tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    rows = [f"0 {(x + 0.5) / 20} {(y + 0.5) / 20} {6 / 160} {6 / 160}" for x in range(20) for y in range(20)]
    (tmp_path / "data/labels/a.txt").write_text("\n".join(rows))
    (tmp_path / "data/classes.txt").write_text("seed")
    (tmp_path / "data/images/a.jpg").write_bytes(photo(160, 160))
    return tmp_path / "data/images/a.jpg"


def test_a_perfect_model_scores_one_whatever_its_own_limit(image, home, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(weights())
    scores = evaluate(tmp_path / "model.safetensors", tmp_path / "data")
    assert scores.ap == 1
    assert scores.max_detections == 800


def test_the_models_limit_holds_wherever_no_number_is_given(image, home, tmp_path, capsys):
    model = tmp_path / "model.safetensors"
    model.write_bytes(weights(max_detections=350))

    detector = Detector.load(model)
    given = [Thresholds(), Thresholds(confidence=0.4), Thresholds(max_detections=300), Thresholds(max_detections=999)]
    assert [len(detector(image, thresholds)[0]) for thresholds in given] == [350, 350, 300, 400]

    assert predict(model, image, max_detections=300).counts == {"seed": 300}
    assert "limit" not in capsys.readouterr().err
    assert predict(model, image, tmp_path / "out").counts == {"seed": 350}
    assert "limit of 350" in capsys.readouterr().err
    settings = json.loads((tmp_path / "out/predictions.json").read_text())["settings"]
    assert settings["thresholds"]["max_detections"] == 350

    pull(model, tmp_path / "pulled")
    assert json.loads((tmp_path / "pulled/manifest.json").read_text())["max_detections"] == 350

    save_model(model.read_bytes(), tmp_path / "pyfunc", "run", "model")
    served = mlflow.pyfunc.load_model(str(tmp_path / "pyfunc"))
    counts = [len(served.predict({"image": [image.read_bytes()]}, p).scores[0]) for p in (None, {"max_detections": 7})]
    assert counts == [350, 7]
