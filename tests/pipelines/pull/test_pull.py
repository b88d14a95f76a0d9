import hashlib
import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from pipelines.pull.api import pull
from pipelines.pull.onnx_export import DecodedNetwork, check_against_torch
from pipelines.references import resolve_model
from pipelines.storage.local import LocalLocation
from pipelines.storage.roots import locate
from yolo_core.detector import Detector
from yolo_core.errors import InputError, RunError
from yolo_core.weights.files import network_to_bytes


@pytest.fixture(scope="module")
def weights(lively_network, tmp_path_factory):
    file = tmp_path_factory.mktemp("weights") / "best.safetensors"
    file.write_bytes(network_to_bytes(lively_network("yolov4-tiny")))
    return file


@pytest.fixture(scope="module")
def exported(weights, tmp_path_factory):
    return Path(pull(weights, tmp_path_factory.mktemp("onnx") / "model", "onnx").output)


def contents(folder):
    return {entry.path: entry.location.read() for entry in locate(folder).list()}


@pytest.mark.parametrize("storage", ["tmp_path", "bucket"])
def test_a_pulled_folder_is_whole_checksummed_and_a_model_itself(weights, storage, request):
    folder = f"{request.getfixturevalue(storage)}/my 'best' model"
    pull(weights, folder)
    files = contents(folder)
    manifest = json.loads(files.pop("manifest.json"))
    assert manifest["files"] == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert (manifest["preprocessing"]["long_side"], manifest["source"]) == (128, {"from": "best.safetensors"})
    assert files["classes.txt"] == b"cat\ndog\nfish\n"
    assert b"yolov4-tiny" in files["README.md"]
    assert resolve_model(folder).data == weights.read_bytes()

    (locate(folder) / "model.safetensors").write(files["model.safetensors"][:-1] + b"!")
    with pytest.raises(InputError, match="checksum"):
        resolve_model(folder)
    pull(weights, folder)
    assert resolve_model(folder).data == weights.read_bytes()


@pytest.mark.parametrize("inside", [False, True], ids=["by rename", "in the working folder"])
def test_pulling_again_leaves_nothing_of_the_earlier_pull(weights, exported, tmp_path, monkeypatch, inside):
    for name, data in contents(exported).items():
        (locate(tmp_path) / f"model/{name}").write(data)
    monkeypatch.chdir(tmp_path / "model" if inside else tmp_path)
    pull(weights, tmp_path / "model")
    left = {path.name for path in tmp_path.rglob("*")}
    assert left == {"model", "model.safetensors", "classes.txt", "README.md", "manifest.json"}
    assert Path.cwd().exists()


def test_a_failed_pull_leaves_the_earlier_one(weights, lively_network, tmp_path, monkeypatch):
    other = tmp_path / "other.safetensors"
    other.write_bytes(network_to_bytes(lively_network()))
    pull(weights, tmp_path / "model")
    before, write = contents(tmp_path), LocalLocation.write

    def fill_the_disk(location, data):
        if location.name == "README.md":
            raise RunError("No space left on device")
        write(location, data)

    monkeypatch.setattr(LocalLocation, "write", fill_the_disk)
    with pytest.raises(RunError):
        pull(other, tmp_path / "model")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("pulled_before", [False, True])
def test_a_folder_with_other_files_is_never_replaced(weights, tmp_path, pulled_before):
    if pulled_before:
        pull(weights, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        pull(weights, tmp_path)
    with pytest.raises(InputError, match="is a file"):
        pull(weights, tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_darknet_weights_are_converted_with_their_names_and_cfg(tmp_path):
    values = 6_062_814 - 78 * 3 * (513 + 257)  # The published yolov4-tiny, less 78 classes.
    (tmp_path / "w.weights").write_bytes(struct.pack("<3iQ", 0, 2, 5, 0) + bytes(4 * values))
    (tmp_path / "obj.names").write_bytes("\ufeffcafé \r\nair plane\r\n\r\n".encode())
    section = "[yolo]\nmask={}\nanchors=1,2,3,4,5,6,7,8,9,10,11,12\nclasses=2\n"
    (tmp_path / "m.cfg").write_text("[net]\nwidth=64\nheight=64\n" + section.format("3,4,5") + section.format("0,1,2"))
    files = {"darknet_names": tmp_path / "obj.names", "darknet_cfg": tmp_path / "m.cfg"}
    config = Detector.load(pull(tmp_path / "w.weights", tmp_path / "model", **files).output).config
    assert (config.classes, config.anchors[0][0], config.image_size) == (("café", "air plane"), (1, 2), 64)
    with pytest.raises(InputError, match="--darknet-cfg too"):
        pull(tmp_path / "w.weights", tmp_path / "model", darknet_names=tmp_path / "obj.names")


def test_onnx_gives_the_detectors_boxes_on_oblong_rotated_and_transparent_photos(exported, photo, tmp_path):
    paths = []
    for width, height, orientation in [(500, 281, 1), (333, 700, 1), (640, 360, 6), (90, 50, 8), (400, 300, 3)]:
        paths.append(str(tmp_path / f"{width}.jpg"))
        Path(paths[-1]).write_bytes(photo(width, height, seed=width, orientation=orientation))
    with Image.open(paths[0]) as faded:
        faded.putalpha(Image.linear_gradient("L").resize(faded.size).point(lambda value: 255 * (value > 128)))
        faded.save(tmp_path / "faded.png")
    paths.append(str(tmp_path / "faded.png"))
    script = subprocess.run([sys.executable, exported / "predict_onnx.py", *paths], capture_output=True, check=True)
    detector = Detector.load(exported)
    for found, expected in zip(json.loads(script.stdout).values(), detector(paths), strict=True):
        assert len(found) == len(expected) > 0
        assert [entry["name"] for entry in found] == [detector.classes[index] for index in expected.classes]
        np.testing.assert_allclose([entry["box"] for entry in found], expected.boxes, atol=0.05)
        np.testing.assert_allclose([entry["score"] for entry in found], expected.scores, atol=1e-4)


def test_the_export_check_notices_a_difference(exported, lively_network):
    network = lively_network("yolov4-tiny")
    graph = (exported / "model.onnx").read_bytes()
    check_against_torch(graph, DecodedNetwork(network))
    with torch.no_grad():
        network.heads[1].bias[0] += 0.1
    with pytest.raises(RunError, match="disagrees with torch"):
        check_against_torch(graph, DecodedNetwork(network))


def test_the_export_holds_no_local_paths(exported):
    assert b"yolo_core/" not in (exported / "model.onnx").read_bytes()
