import os
import struct
import subprocess
import sys

import numpy as np
import pytest
import torch

from yolo_core.errors import InputError
from yolo_core.models.fusion import fused_copy
from yolo_core.weights.coco import COCO_CLASSES
from yolo_core.weights.files import load_network, load_starting_point
from yolo_core.weights.transfer import transfer

HEADER = struct.pack("<3iQ", 0, 2, 5, 64)
# The sizes of the published files, and what one class adds: 3 anchors on heads with 512 and 256 inputs.
TINY_BYTES, TINY_CONV_29_BYTES, CONV_137_BYTES = 24_251_276, 19_789_716, 170_038_676
TINY_CLASS_BYTES = 4 * 3 * (513 + 257)

OPENCV_FORWARD = """
import sys, cv2, numpy
net = cv2.dnn.readNetFromDarknet(sys.argv[1], "random.weights")
net.setInput(numpy.load("images.npy"))
numpy.savez("outputs.npz", *net.forward(net.getUnconnectedOutLayersNames()))
"""

CFG = """\
[net]
# width=608
width = 320
height=256
[convolutional]
filters=21
[yolo]
mask = 3,4,5
anchors = 1,2,  3,4,  5,6,  7,8,  9,10,  11,12.5
classes=2
scale_x_y = 1.1
[yolo]
mask = 0,1,2
anchors = 1,2,  3,4,  5,6,  7,8,  9,10,  11,12.5
classes=2
"""


def constant_file(size):
    return HEADER + np.full((size - len(HEADER)) // 4, 0.5, "<f4").tobytes()


def tiny_file(classes):
    return constant_file(TINY_BYTES + (classes - 80) * TINY_CLASS_BYTES)


def random_weights(cfg):
    """A file laid out from the .cfg alone, scaled so that the signal neither dies nor explodes."""
    random = np.random.default_rng(0)
    lines = [line.replace(" ", "") for line in cfg.splitlines() if line.strip() and not line.startswith("#")]
    widths, values = [], []
    for section in "\n".join(lines).split("[")[2:]:
        kind, *settings = section.split()
        options = dict(setting.split("=") for setting in settings)
        width = widths[-1] if widths else 3
        if kind == "route]":
            width = sum(widths[int(layer)] for layer in options["layers"].split(",")) // int(options.get("groups", 1))
        if kind == "convolutional]":
            fan_in, width = width * int(options["size"]) ** 2, int(options["filters"])
            values.append(random.normal(0, 0.2, width))
            if "batch_normalize" in options:
                values += [
                    random.uniform(0.8, 1.4, width),
                    random.normal(0, 0.2, width),
                    random.uniform(0.7, 1.3, width),
                ]
            values.append(random.standard_normal(width * fan_in, np.float32) / np.float32(fan_in**0.5))
        widths.append(width)
    return HEADER + b"".join(value.astype("<f4").tobytes() for value in values)


@pytest.mark.skipif("RAYOLO_TEST_OPENCV4" not in os.environ, reason="OpenCV 5 has no Darknet reader")
@pytest.mark.parametrize("preset", ["yolov4-tiny", "yolov4"])
def test_agrees_with_opencvs_darknet_reader(preset, real_data, tmp_path):
    cfg = real_data / "darknet" / f"{preset}.cfg"
    data = random_weights(cfg.read_text())
    height, width = 160, 256
    images = torch.nn.functional.interpolate(torch.rand(1, 3, 20, 32, generator=torch.manual_seed(0)), (height, width))
    (tmp_path / "random.weights").write_bytes(data)
    np.save(tmp_path / "images.npy", images.numpy())
    environment = os.environ | {"PYTHONPATH": os.path.abspath(os.environ["RAYOLO_TEST_OPENCV4"])}
    subprocess.run([sys.executable, "-c", OPENCV_FORWARD, cfg.resolve()], cwd=tmp_path, env=environment, check=True)
    (tmp_path / "random.weights").unlink()
    by_level = sorted(np.load(tmp_path / "outputs.npz").values(), key=len, reverse=True)

    network = load_network(data, "random.weights", preset)
    outputs = fused_copy(network)(images)
    decoded = (each[0].split([len(level) for level in by_level]) for each in network.heads.decode(outputs))
    for raw, corners, scores, expected in zip(outputs, *decoded, by_level, strict=True):
        low, high = (corners.reshape(-1, 4) / torch.tensor([width, height] * 2)).split(2, 1)
        scores = scores.reshape(-1, 80).numpy()
        reported = expected[:, 5:] > 0  # OpenCV zeroes scores under 0.2.
        assert expected[:, 4].reshape(-1, 3).std(0).min() > 0.01, "the signal died, so agreeing would prove nothing"
        assert reported.mean() > 0.2
        np.testing.assert_allclose(torch.cat([(low + high) / 2, high - low], 1), expected[:, :4], atol=1e-3, rtol=0)
        np.testing.assert_allclose(raw[..., 4].sigmoid().flatten(), expected[:, 4], atol=1e-3, rtol=0)
        np.testing.assert_allclose(scores[reported], expected[:, 5:][reported], atol=1e-3, rtol=0)
        assert scores[~reported].max() < 0.2 + 1e-3


def test_the_preset_and_cocos_classes_follow_from_the_length():
    config = load_network(tiny_file(80), "w", classes=sorted(COCO_CLASSES)).config
    assert (config.preset, config.image_size, config.head.centre_scales) == ("yolov4-tiny", 416, (1.05, 1.05))
    assert config.classes[:3] == ("person", "bicycle", "car")


def test_an_old_header_is_four_bytes_shorter():
    network = load_network(struct.pack("<4i", 0, 1, 0, 64) + tiny_file(80)[20:], "w")
    assert all((parameter == 0.5).all() for parameter in network.parameters())


def test_a_users_own_weights_need_their_cfg_and_names_except_to_train_from():
    with pytest.raises(InputError, match=r"yolov4-tiny with 2 classes.*--darknet-cfg"):
        load_network(tiny_file(2), "w", classes=["a", "b"])
    with pytest.raises(InputError, match="2 classes, but 3 names"):
        load_network(tiny_file(2), "w", classes=["a", "b", "c"], darknet_cfg=CFG)
    assert transfer(load_starting_point(tiny_file(2), "w"), ["x"], 64).config.head.centre_scales == (1.05, 1.05)


@pytest.mark.parametrize(
    ("size", "preset", "convolutions"), [(TINY_CONV_29_BYTES, "yolov4-tiny", 17), (CONV_137_BYTES, "yolov4", 92)]
)
def test_a_published_prefix_starts_training_but_cannot_predict(size, preset, convolutions):
    data = constant_file(size)
    network = transfer(load_starting_point(data, "w"), ["a"], 64)
    loaded = [bool((unit.weight == 0.5).all()) for unit in network.modules() if isinstance(unit, torch.nn.Conv2d)]
    assert network.config.preset == preset
    assert set(network.config.head.centre_scales) == {2}
    assert loaded == [True] * convolutions + [False] * (len(loaded) - convolutions)
    with pytest.raises(InputError, match=f"only the first {convolutions} convolutions"):
        load_network(data, "w")


@pytest.mark.parametrize("size", [20, 20 + 4 * (4 * 32 + 32 * 27), TINY_BYTES - 4, TINY_BYTES + 4])
def test_any_other_length_is_refused(size):
    with pytest.raises(InputError, match=f"{size:,} bytes.*truncated, or for another architecture"):
        transfer(load_starting_point(constant_file(size), "w"), ["a"], 64)


def test_a_cfg_gives_anchors_scales_and_size():
    config = load_network(tiny_file(2), "w", classes=["a", "b"], darknet_cfg=CFG.replace("\n", " \r\n")).config
    assert config.head.anchors == (((1, 2), (3, 4), (5, 6)), ((7, 8), (9, 10), (11, 12.5)))
    assert (config.head.centre_scales, config.image_size) == ((1.0, 1.1), 320)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("classes=2", "classes=3", "3 classes"),
        ("[convolutional]", "[yolo]", r"3 \[yolo\] sections"),
        ("3,4,5", "4,5,6", "must pick 3 of its 6 anchors"),
        ("width = 320", "", "does not set 'width'"),
        ("12.5", "x", "not a number"),
        ("scale_x_y = 1.1", "new_coords=1", "Scaled-YOLOv4"),
    ],
)
def test_a_cfg_that_does_not_fit_is_refused(old, new, message):
    with pytest.raises(InputError, match=message):
        load_network(tiny_file(2), "w", classes=["a", "b"], darknet_cfg=CFG.replace(old, new))
