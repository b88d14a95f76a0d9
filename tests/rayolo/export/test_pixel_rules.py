"""Every way to run a model shows it the pixels of its own rule."""

import json
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rayolo.export.api import pull
from rayolo.predict.api import predict
from rayolo.registry.rayolo_pyfunc import DetectorModel
from yolo_core.detections import Thresholds
from yolo_core.detector import Detector
from yolo_core.weights.files import network_to_bytes

PHOTO = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8), (128, 96))
DEEP = PHOTO.astype(np.uint16) * 16
WITH_FEW_PACKAGES = (
    "import runpy, sys; sys.modules.update(dict.fromkeys(['simplejpeg', 'tifffile', 'torch', 'yolo_core']));"
    "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.mark.parametrize(("rule", "seen"), [(1, PHOTO // 16), (2, PHOTO)], ids=["first", "current"])
def test_twelve_bits_are_read_alike_everywhere(lively_network, tmp_path, rule, seen):
    network = lively_network("yolov4-tiny")
    network.config = replace(network.config, pixel_rule=rule, max_detections=5)
    (weights := tmp_path / "best.safetensors").write_bytes(network_to_bytes(network))
    cv2.imwrite(file := str(tmp_path / "deep.tif"), DEEP[..., ::-1])
    detector = Detector.load(weights)
    for given in (file, DEEP, DEEP.astype(">u2"), Image.open(file)):
        assert np.array_equal(detector.prepare(given).pixels, seen)
    for grey in (DEEP[..., 0], Image.fromarray(DEEP[..., 0])):
        assert np.array_equal(detector.prepare(grey).pixels[..., 2], seen[..., 0])

    expected = pytest.approx(detector(seen, Thresholds(0))[0].scores.tolist(), abs=1e-4)
    assert detector(Image.fromarray(seen), Thresholds(0))[0].scores.tolist() == expected
    assert [found["score"] for found in predict(weights, file, confidence=0).predictions[0]["detections"]] == expected
    request = pd.DataFrame({"image": [(tmp_path / "deep.tif").read_bytes()]})
    assert DetectorModel(detector).predict(request, {"confidence": 0})["scores"][0] == expected
    pull(weights, tmp_path / "model", "onnx")
    command = [sys.executable, "-c", WITH_FEW_PACKAGES, tmp_path / "model/predict_onnx.py", file, "--confidence=0"]
    assert [found["score"] for found in json.loads(subprocess.check_output(command))[file]] == expected


def test_predict_says_that_pages_were_not_searched(lively_network, tmp_path, capfd):
    (weights := tmp_path / "best.safetensors").write_bytes(network_to_bytes(lively_network()))
    page = Image.fromarray(PHOTO)
    page.save(tmp_path / "scan.tif", save_all=True, append_images=[page, page])
    result = predict(weights, tmp_path / "scan.tif")
    assert "first of its 3 pages" in result.predictions[0]["note"] and not result.problems
    assert "first of its 3 pages" in " ".join(capfd.readouterr().err.split())
