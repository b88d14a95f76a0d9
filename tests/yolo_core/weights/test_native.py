import hashlib
import json
import pickle
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from yolo_core.errors import InputError
from yolo_core.heads.anchor.config import AnchorConfig
from yolo_core.models.config import ModelConfig, default_config
from yolo_core.models.network import Network
from yolo_core.weights.description import metadata_of
from yolo_core.weights.files import load_network, load_starting_point, network_to_bytes
from yolo_core.weights.transfer import transfer

VERSION_1 = {
    "version": 1,
    "preset": "yolov5n",
    "classes": ["cat", "dog", "fish"],
    "image_size": 320,
    "anchors": [[[1, 2], [3, 4], [5, 6]], [[7, 8], [9, 10], [11, 12]], [[13, 14], [15, 16], [17, 18.5]]],
    "centre_scales": [1.2, 1.1, 2.0],
    "size_decoding": "exp",
}
VERSION_2 = VERSION_1 | {"version": 2, "max_detections": 1200, "scores_lone_class": True}
VERSION_3 = VERSION_2 | {"version": 3, "pixel_rule": 2, "needs_pixel_rule": True}


@pytest.fixture(scope="module")
def network(lively_network):
    return lively_network()


def file_of(tensors, **changes):
    return safetensors.torch.save(tensors, {"rayolo.model": json.dumps(VERSION_1 | changes)})


def test_a_saved_network_loads_exactly_and_saves_to_the_same_bytes(lively_network):
    network = lively_network(classes=("chat 'noir'", "犬", "a/b")).to(memory_format=torch.channels_last)
    data = network_to_bytes(network)
    loaded = load_network(data, "model")
    assert loaded.config == network.config
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=0, rtol=0)
    assert network_to_bytes(loaded) == data


def test_version_1_metadata_is_read(network):
    anchors = (((1, 2), (3, 4), (5, 6)), ((7, 8), (9, 10), (11, 12)), ((13, 14), (15, 16), (17, 18.5)))
    expected = ModelConfig("yolov5n", ("cat", "dog", "fish"), 320, AnchorConfig(anchors, (1.2, 1.1, 2.0), "exp"), 300)
    assert load_network(file_of(network.state_dict()), "model").config == replace(expected, pixel_rule=1)


def test_a_model_that_version_1_can_describe_is_written_as_that(network):
    data = network_to_bytes(load_network(file_of(network.state_dict()), "model"))
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    assert json.loads(header["__metadata__"]["rayolo.model"]) == VERSION_1


@pytest.mark.parametrize("stored", [VERSION_2, VERSION_2 | {"pixel_rule": 2}, VERSION_3])
def test_later_metadata_is_read_and_written(network, stored):
    data = network_to_bytes(load_network(file_of(network.state_dict(), **stored), "model"))
    assert load_network(data, "model").config.pixel_rule == stored.get("pixel_rule", 1)
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    assert json.loads(header["__metadata__"]["rayolo.model"]) == stored
    assert transfer(load_starting_point(data, "model"), ["eel"], 96).config.max_detections == 1200


@pytest.mark.parametrize(("needed", "version"), [(False, 1), (True, 3)])
def test_a_new_model_is_kept_from_earlier_code_only_if_it_needs_its_pixel_rule(needed, version):
    (text,) = metadata_of(replace(default_config("yolov5n", ["a"], 64), needs_pixel_rule=needed)).values()
    assert json.loads(text).items() >= {"version": version, "pixel_rule": 2}.items()


@pytest.mark.parametrize(
    ("preset", "digest"),
    [
        ("yolov5n", "d4eb1e2b23a8"),
        ("yolov5s-focus", "0740ebbb4786"),
        ("yolov4", "87fe6bde59b2"),
        ("yolov4-tiny", "91b598b69397"),
    ],
)
def test_version_1_tensor_names_and_shapes_never_change(preset, digest):
    """Users' files hold these names. If this fails, raise the format version and convert old files."""
    with torch.device("meta"):
        tensors = Network(default_config(preset, ["a"], 64)).state_dict()
    layout = json.dumps({name: tensor.shape for name, tensor in tensors.items()}, sort_keys=True)
    assert hashlib.sha256(layout.encode()).hexdigest()[:12] == digest


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4}, "version 4.*Upgrade rayolo"),
        ({"version": 2}, "description of its model is damaged"),
        (VERSION_2 | {"max_detections": 0.5}, "whole number"),
        ({"pixel_rule": 3}, "pixel rule 3.*Upgrade rayolo"),
        ({"preset": "yolov5s"}, "not those of a yolov5s"),
        ({"classes": ["cat"]}, "another shape, such as heads.0"),
        ({"anchors": 3}, "description of its model is damaged"),
    ],
)
def test_metadata_that_does_not_fit_is_refused(network, changes, message):
    with pytest.raises(InputError, match=f"Cannot load best.safetensors: .*{message}"):
        load_network(file_of(network.state_dict(), **changes), "best.safetensors")


def test_damaged_files_are_refused(network):
    tensors = network.state_dict()
    damaged = {
        "truncated": file_of(tensors)[:-1],
        "not a rayolo model": safetensors.torch.save(tensors),
        "missing.*heads.2.bias": file_of({name: tensor for name, tensor in tensors.items() if name != "heads.2.bias"}),
        "heads.2.bias holds impossible values": file_of(tensors | {"heads.2.bias": torch.full((24,), torch.nan)}),
        "empty": b"",
        "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
        "web page": b"\n<!DOCTYPE html>",
        "bare pickle": pickle.dumps({}),
        "not a rayolo .safetensors": b"\xff\xd8\xff\xe0" * 20,
    }
    for message, data in damaged.items():
        with pytest.raises(InputError, match=message):
            load_network(data, "model")


def test_weights_for_another_preset_are_refused(network):
    with pytest.raises(InputError, match="holds a yolov5n, but the model asked for is yolov5s"):
        transfer(load_starting_point(network_to_bytes(network), "model", "yolov5s"), ["cat"], 320)


def test_fine_tuning_keeps_boxes_objectness_and_the_classes_it_knows(network):
    tuned = transfer(
        load_starting_point(file_of(network.state_dict()), "model"), ["fish", "bird", "cat", "eel"], 96
    ).eval()
    stored = load_network(file_of(network.state_dict()), "model").config
    assert tuned.config == replace(stored, classes=("fish", "bird", "cat", "eel"), image_size=96, pixel_rule=2)
    images = torch.rand(1, 3, 64, 64)
    for before, after in zip(network(images), tuned(images), strict=True):
        torch.testing.assert_close(after[..., [0, 1, 2, 3, 4, 5, 7]], before[..., [0, 1, 2, 3, 4, 7, 5]])
    for head in tuned.heads:
        assert head.bias.view(3, 9)[:, [6, 8]].exp().flatten().tolist() == pytest.approx([0.6 / 3.01] * 6)
