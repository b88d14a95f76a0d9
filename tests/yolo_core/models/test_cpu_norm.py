import copy
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from yolo_core.models.blocks import ConvUnit, Style
from yolo_core.models.cpu_norm import normalise_and_activate

ACTIVATIONS = ["silu", "leaky", "mish"]


def fresh(activation, channels):
    style = Style(activation, 1e-3)
    norm = style.make_norm(channels)
    norm.weight.data.normal_(1, 2)
    norm.bias.data.normal_()
    return norm, style.make_activation()


def outcome(function, features, norm, slopes):
    features = features.clone().requires_grad_()
    out = function(features)
    gradients = torch.autograd.grad(out, [features, norm.weight, norm.bias], slopes)
    return [each.double() for each in (out, *gradients, *norm.buffers())]


def assert_as_torch(features, activation, tolerance):
    norm, activate = fresh(activation, features.shape[1])
    exact = copy.deepcopy(norm).double()
    # What a concatenation hands back is a strided slice.
    slopes = torch.randn_like(torch.cat([features, features], 1))[:, : features.shape[1]]
    ours = outcome(lambda x: normalise_and_activate(x, norm, activate), features, norm, slopes)
    torchs = outcome(lambda x: activate(exact(x)), features.double(), exact, slopes.double())
    for actual, expected in zip(ours, torchs, strict=True):
        torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * max(1, expected.abs().max().item()))


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    st.tuples(st.integers(1, 5), st.sampled_from([1, 3, 16, 24, 80, 160]), st.integers(2, 13), st.integers(2, 13)),
    st.sampled_from(ACTIVATIONS),
    st.sampled_from([(torch.float32, 2e-5), (torch.bfloat16, 1e-2)]),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_values_gradients_and_statistics_are_torchs(shape, activation, precision, layout):
    torch.manual_seed(0)
    dtype, tolerance = precision
    assert_as_torch((3 * torch.randn(shape) + 1).to(dtype, memory_format=layout), activation, tolerance)


def test_a_large_layer_far_from_zero_keeps_its_variance():
    torch.manual_seed(0)
    assert_as_torch(torch.randn(8, 8, 320, 320) + 300, "silu", 1e-3)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_hold_far_out(activation):
    norm, activate = fresh(activation, 1)
    norm.weight.data.fill_(200)
    features = torch.linspace(-1, 1, 4001).view(1, 1, 1, -1)
    expected = activate(copy.deepcopy(norm)(features))
    torch.testing.assert_close(normalise_and_activate(features, norm, activate), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_diverged_channel_shows(activation, dtype, value):
    features = torch.randn(2, 4, 6, 6).to(dtype)
    features[1, 2, 3, 4] = value
    out = normalise_and_activate(features, *fresh(activation, 4))
    assert out.isnan().sum((0, 2, 3)).tolist() == [0, 0, 72, 0]


def test_only_training_is_fused():
    unit, features = ConvUnit(3, 8, Style("silu", 1e-3)), torch.randn(2, 3, 4, 4)
    assert unit(features).grad_fn.name() == "_FusedBackward"
    assert unit.eval()(features).grad_fn.name() == "SiluBackward0"


def test_torch_keeps_its_number_of_threads_and_predicting_needs_no_numba():
    script = """
import sys, torch
from yolo_core.models.blocks import ConvUnit, Style
torch.set_num_threads(1)
unit, features = ConvUnit(3, 8, Style("silu", 1e-3)), torch.randn(2, 3, 4, 4)
unit.eval()(features)
print("numba" in sys.modules)
unit.train()(features).sum().backward()
print(torch.get_num_threads(), sys.modules["numba"].get_num_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "1", "1"]
