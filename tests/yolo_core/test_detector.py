import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from yolo_core.detector import Detector
from yolo_core.errors import InputError
from yolo_core.weights.files import network_to_bytes


@pytest.fixture(scope="module")
def network(lively_network):
    return lively_network()


def assert_same(found, expected):
    assert len(expected) > 0
    assert found.classes.tolist() == expected.classes.tolist()
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)


@pytest.mark.parametrize("fast", [False, True])
def test_boxes_of_a_fixed_prediction_are_where_arithmetic_puts_them(lively_network, photo, fast):
    network = lively_network(image_size=64)
    with torch.no_grad():
        for head in network.heads:
            head.weight.zero_()
            head.bias.view(3, 8)[:] = torch.tensor([0, 0, 0, 0, -20, -20, 20, -20])
        network.heads[0].bias.view(3, 8)[0, 4] = 0  # The 10x13 anchor, in every 8 px cell.
    (found,) = Detector(network, fast=fast)(photo(640, 320, orientation=6))
    centres = [(80 * column + 40, 80 * row + 40) for row in range(4) for column in range(8)]
    expected = [[max(x - 50, 0), max(y - 65, 0), min(x + 50, 640), min(y + 65, 320)] for x, y in centres]
    assert sorted(found.boxes.tolist()) == sorted(expected)
    assert (set(found.classes), set(found.scores)) == ({1}, {0.5})


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_paths_bytes_and_upright_arrays_give_the_same_boxes(network, photo, tmp_path, orientation):
    data = photo(600, 350, orientation=orientation)
    (tmp_path / "photo.jpg").write_bytes(data)
    (tmp_path / "model.safetensors").write_bytes(network_to_bytes(network))
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    expected, *others = Detector.load(tmp_path)([upright, data, tmp_path / "photo.jpg"])
    assert upright.shape == (350, 600, 3)
    for found in others:
        assert_same(found, expected)


def test_an_images_boxes_do_not_depend_on_its_batch(network, photo):
    detector = Detector(network)
    photos = [photo(*size, seed=seed) for seed, size in enumerate([(300, 100), (90, 200), (310, 100), (64, 64)])]
    for together, data in zip(detector(iter(photos)), photos, strict=True):
        assert_same(together, detector(data)[0])
    assert detector([]) == []


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((8, 8), np.uint8), "uint8 RGB"),
        (np.zeros((8, 8, 3)), "not float64"),
        (b"text", "not a JPEG"),
        ("no-such.jpg", "Cannot read no-such.jpg"),
        (__file__, "test_detector.py: not a JPEG"),
        (None, "not NoneType"),
    ],
    ids=["grey", "float", "bytes", "absent", "text file", "none"],
)
def test_what_is_no_image_is_refused(network, image, message):
    with pytest.raises(InputError, match=message):
        Detector(network)([image])
