import hashlib
import itertools
import json
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from rayolo.export.api import pull
from rayolo.export.formats import FORMATS, Format
from rayolo.export.onnx_export import DecodedNetwork, check_against_torch
from rayolo.predict.api import predict
from rayolo.registry.references import resolve_model
from rayolo.registry.tracking.store import client
from rayolo.runtime.storage.local import LocalLocation
from rayolo.runtime.storage.roots import locate
from yolo_core.detector import Detector
from yolo_core.errors import InputError, RunError
from yolo_core.weights.files import network_to_bytes


@pytest.fixture(scope="module")
def weights(lively_network, tmp_path_factory):
    file = tmp_path_factory.mktemp("weights") / "best.safetensors"
    network = lively_network("yolov4-tiny")
    network.config = replace(network.config, max_detections=200)
    file.write_bytes(network_to_bytes(network))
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
    assert (config.classes, config.head.anchors[0][0], config.image_size) == (("café", "air plane"), (1, 2), 64)
    with pytest.raises(InputError, match="--darknet-cfg too"):
        pull(tmp_path / "w.weights", tmp_path / "model", darknet_names=tmp_path / "obj.names")


def awkward_images(photo, folder):
    for width, height, orientation in [(500, 281, 1), (333, 700, 1), (640, 360, 6), (90, 50, 8), (400, 300, 3)]:
        (folder / f"{width}.jpg").write_bytes(photo(width, height, seed=width, orientation=orientation))
    plain = Image.open(folder / "500.jpg")
    faded = plain.copy()
    faded.putalpha(Image.linear_gradient("L").resize(plain.size))
    for orientation, suffix in itertools.product((1, 3, 6), ("png", "tif", "webp")):
        exif = Image.Exif()
        exif[0x0112] = orientation
        for name, image in (("plain", plain), ("faded", faded)):
            image.save(folder / f"{name}-{orientation}.{suffix}", exif=exif)
    plain.convert("CMYK").save(folder / "cmyk.jpg")
    plain.convert("P").save(folder / "palette.png", transparency=0)
    faded.convert("LA").save(folder / "grey and faded.png")
    Image.fromarray(np.asarray(plain.convert("L")).astype(np.uint16) * 257).save(folder / "16 bits.png")
    return sorted(map(str, folder.iterdir()))


def run_script(exported, *arguments):
    """In a Python that can import nothing of ours, and no torch."""
    barred = "import runpy, sys; sys.modules.update(dict.fromkeys(['torch', 'yolo_core', 'rayolo', 'matplotlib']))"
    code = f"{barred}; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    return subprocess.run([sys.executable, "-c", code, exported / "predict_onnx.py", *arguments], capture_output=True)


def test_the_onnx_script_gives_predicts_boxes_for_every_kind_of_image(exported, photo, tmp_path):
    paths = awkward_images(photo, tmp_path)
    script = run_script(exported, *paths)
    assert script.returncode == 0, script.stderr
    for found, row in zip(json.loads(script.stdout).values(), predict(exported, paths).predictions, strict=True):
        expected = row["detections"]
        assert len(found) == len(expected) > 0, row["source"]
        # Rounding may swap two boxes that score alike, so each is compared with the nearest.
        boxes = [np.array([entry["box"] for entry in each]) for each in (found, expected)]
        distances = np.abs(boxes[0][:, None] - boxes[1]).max(2)
        for entry, row_of_distances in zip(found, distances, strict=True):
            alike = [expected[index] for index in np.flatnonzero(row_of_distances < 0.05)]
            assert (entry["name"], pytest.approx(entry["score"], abs=1e-4)) in [(e["name"], e["score"]) for e in alike]


def test_the_onnx_script_keeps_the_models_limit_and_survives_a_bad_file(exported, photo, tmp_path):
    good, bad = tmp_path / "good.jpg", tmp_path / "bad.jpg"
    good.write_bytes(photo(128, 128))
    bad.write_bytes(b"")
    everything = ["--confidence=0", "--iou=1"]
    script = run_script(exported, bad, good, *everything)
    assert (script.returncode, script.stderr.decode().partition(": not a JPEG")[0]) == (2, str(bad))
    assert len(json.loads(script.stdout)[str(good)]) == 200
    assert len(json.loads(run_script(exported, good, *everything, "--max-detections=230").stdout)[str(good)]) == 230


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


def test_a_pulled_folder_names_the_file_that_its_run_started_from_but_not_its_place(studio, tmp_path):
    studio.submit(studio.dataset(), studio.weights(), parent="s3://private-bucket/weights/yolov5n.pt")
    pull(studio.name, tmp_path / "model")
    assert json.loads((tmp_path / "model/manifest.json").read_text())["source"]["parent"] == "yolov5n.pt"
    assert "private-bucket" not in (tmp_path / "model/README.md").read_text()


def test_the_manifest_writes_numbers_as_numbers(studio, tmp_path):
    studio.submit(studio.dataset(), studio.weights())
    for name, value in {"ap": "0.25", "ap50": "0.5", "val_share": "0.3"}.items():
        client().set_model_version_tag(studio.name, "1", f"rayolo.{name}", value)
    pull(studio.name, tmp_path / "model")
    source = json.loads((tmp_path / "model/manifest.json").read_text())["source"]
    assert (source["ap"], source["ap50"], source["val_share"]) == (0.25, 0.5, 0.3)


def test_a_new_format_is_one_entry(weights, tmp_path, monkeypatch):
    def files(network):
        return {"model.toy": network.config.preset.encode()}

    monkeypatch.setitem(FORMATS, "toy", Format("also a toy", files, "\n## Toy of {class_count}\n", ("numpy",)))
    assert "model.toy" in pull(weights, tmp_path / "model", "toy").files
    found = contents(tmp_path / "model")
    assert found["model.toy"] == b"yolov4-tiny" and found["README.md"].endswith(b"## Toy of 3\n")
    with pytest.raises(InputError, match="Choose safetensors or onnx or toy"):
        pull(weights, tmp_path / "model", "other")
    monkeypatch.setitem(FORMATS, "toy", replace(FORMATS["toy"], packages=("numpy", "toy_runtime")))
    with pytest.raises(InputError, match=r"pip install toy_runtime$"):
        pull(weights, tmp_path / "model", "toy")


def test_the_help_offers_a_new_format():
    program = (
        "from rayolo.export.formats import FORMATS, Format; FORMATS['toy'] = Format('a plaything'); "
        "from rayolo.cli.app import main; main()"
    )
    shown = subprocess.check_output([sys.executable, "-c", program, "pull", "--help"], text=True)
    assert "toy: a plaything" in " ".join(shown.split())
