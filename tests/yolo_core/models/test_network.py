import math

import pytest
import torch
from torch.nn import functional

from yolo_core.errors import InputError
from yolo_core.heads.anchor.decoding import decode_cxcywh
from yolo_core.models import blocks
from yolo_core.models.config import default_config
from yolo_core.models.fusion import fused_copy
from yolo_core.models.network import Network
from yolo_core.models.presets import PRESETS
from yolo_core.weights.description import model_config, model_fields

STYLE = blocks.Style("leaky", 1e-3)


def names(count):
    return [f"class {index}" for index in range(count)]


@pytest.mark.parametrize(
    ("preset", "published"),
    [
        ("yolov4", 64_363_101),
        ("yolov4-tiny", 6_056_606),
        ("yolov5s-focus", 7_468_157),
        ("yolov5n", 1_872_157),
        ("yolov5s", 7_235_389),
        ("yolov5m", 21_190_557),
        ("yolov5l", 46_563_709),
        ("yolov5x", 86_749_405),
    ],
)
def test_parameter_counts_are_the_originals(preset, published):
    with torch.device("meta"):
        network = Network(default_config(preset, names(80), 640))
    assert sum(parameter.numel() for parameter in network.parameters()) == published


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_finite_with_a_gradient_on_every_parameter(preset):
    torch.manual_seed(0)
    network = Network(default_config(preset, names(2), 64))
    outputs = network(torch.rand(2, 3, 64, 96))
    assert [output.shape for output in outputs] == [(2, 64 // s, 96 // s, 3, 7) for s in PRESETS[preset].strides]
    assert all(output.isfinite().all() for output in outputs)
    sum(output.square().mean() for output in outputs).backward()
    for name, parameter in network.named_parameters():
        assert 0 < parameter.grad.norm() < math.inf, name


def test_focus_equals_a_6x6_convolution():
    torch.manual_seed(0)
    focus, plain = blocks.Focus(3, 8, STYLE), blocks.ConvUnit(3, 8, STYLE, kernel=6, stride=2)
    with torch.no_grad():
        for group, (row, column) in enumerate([(0, 0), (1, 0), (0, 1), (1, 1)]):
            plain.conv.weight[:, :, row::2, column::2] = focus.conv.weight[:, 3 * group : 3 * group + 3]
    images = torch.rand(2, 3, 12, 20)
    torch.testing.assert_close(focus(images), plain(images))


@pytest.mark.parametrize(("widest_first", "sizes"), [(False, (1, 5, 9, 13)), (True, (13, 9, 5, 1))])
def test_chained_pools_equal_spp(widest_first, sizes):
    torch.manual_seed(0)
    block, features = blocks.SPP(8, 8, STYLE, widest_first), torch.randn(2, 8, 17, 20)
    reduced = block.reduce(features)
    pools = [functional.max_pool2d(reduced, size, 1, size // 2) for size in sizes]
    assert torch.equal(block(features), block.merge(torch.cat(pools, 1)))


def test_heads_start_at_the_priors():
    head = Network(default_config("yolov5n", names(3), 320)).heads[0]
    expected = torch.tensor([0, 0, 0, 0, -6.68461, -1.20896, -1.20896, -1.20896])
    torch.testing.assert_close(head.bias.view(3, 8), expected.expand(3, 8), atol=1e-4, rtol=0)


def test_channels_last_outputs_are_dense():
    network = Network(default_config("yolov5n", names(3), 64)).to(memory_format=torch.channels_last)
    assert all(output.is_contiguous() for output in network(torch.rand(2, 64, 64, 3).permute(0, 3, 1, 2)))


@pytest.mark.parametrize("preset", ["yolov4-tiny", "yolov5s-focus"])
def test_compiles_as_one_graph(preset):
    torch.manual_seed(0)
    network, images = Network(default_config(preset, names(2), 64)), torch.rand(2, 3, 64, 64)
    compiled = torch.compile(network, fullgraph=True, backend="eager", dynamic=False)
    # Uncompiled, a CPU runs float32 through the fused batch norm, which rounds differently. So float64 judges both.
    unfused, fused, exact = compiled(images), network(images), network.double()(images.double())
    torch.testing.assert_close(compiled(images.double()), exact)
    for by_torch, by_us, truth in zip(unfused, fused, exact, strict=True):
        assert (by_torch - truth).abs().max() < 3e-3
        assert (by_us - truth).norm() < 4 * (by_torch - truth).norm()


@pytest.mark.parametrize("preset", ["yolov5n", "yolov5s-focus"])
def test_a_fused_copy_predicts_the_same_and_leaves_the_original(preset, lively_network):
    network, images = lively_network(preset), torch.rand(2, 3, 64, 96)
    fused = fused_copy(network.train())
    assert network.training
    assert all(parameter.requires_grad for parameter in network.parameters())
    assert len(fused.state_dict()) < len(network.state_dict()) / 2
    torch.testing.assert_close(fused(images), network.eval()(images), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("scale", "sizes", "expected"),
    [(2.0, "squared-sigmoid", [32, 44, 22.5, 5]), (1.2, "exp", [30.4, 44, 30, 20 / 3])],
)
def test_decoding_matches_values_worked_by_hand(scale, sizes, expected):
    raw = torch.tensor([3.0, 1.0, 3.0, 1 / 3]).log()  # Sigmoids of 0.75, 0.5, 0.75 and 0.25.
    box = decode_cxcywh(raw, torch.tensor([3, 5]), torch.tensor([10.0, 20.0]), 8, scale, sizes)
    assert box.tolist() == pytest.approx(expected)


def test_a_huge_size_logit_stays_finite():
    box = decode_cxcywh(torch.full((4,), 1e4), torch.zeros(2), torch.full((2,), 459.0), 32, 2.0, "exp")
    assert box.square().isfinite().all()


@pytest.mark.parametrize(("classes", "score"), [(1, 0.5), (2, 0.25)])
def test_a_lone_class_is_scored_by_objectness_alone(classes, score):
    head = Network(default_config("yolov5n", names(classes), 64)).heads
    boxes, scores = head.decode([torch.zeros(1, 1, 2, 3, 5 + classes)])
    assert boxes[0, 3].tolist() == [12 - 5, 4 - 6.5, 12 + 5, 4 + 6.5]  # The first anchor, 10x13, of the second cell.
    assert scores[0, 3].tolist() == [score] * classes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"preset": "yolov8n"}, "no model called 'yolov8n'"),
        ({"image_size": 300}, "Try 288 or 320"),
        ({"image_size": 0}, "from 32 to 8192"),
        ({"classes": ()}, "from 1 to 10,000 classes"),
        ({"anchors": (((1, 1),),) * 2}, "each of its 3 levels"),
        ({"anchors": (((1, math.nan),),) * 3}, "positive width"),
        ({"centre_scales": (0.5, 2, 2)}, "1 or more"),
        ({"size_decoding": "linear"}, "exp or squared-sigmoid"),
    ],
)
def test_an_impossible_config_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        model_config(model_fields(default_config("yolov5n", names(2), 64)) | change)
