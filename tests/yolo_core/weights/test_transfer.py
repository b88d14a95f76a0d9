"""What weights know survives a change of classes, anchors or decoding."""

from dataclasses import replace

import pytest
import torch

from yolo_core.weights.files import load_network, network_to_bytes
from yolo_core.weights.transfer import blend, reconfigured, transfer

IMAGES = torch.nn.functional.interpolate(torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0)), 128)


@torch.no_grad()
def finest_predictions(network):
    """Boxes and scores, (image, row, column, anchor, ...), of the network as it is saved."""
    network = load_network(network_to_bytes(network), "the model").eval()
    finest = network(IMAGES)[0]
    return [each.unflatten(1, finest.shape[1:4]) for each in network.heads.decode([finest])]


def with_head(network, **changes):
    return replace(network.config, head=replace(network.config.head, **changes))


def test_one_class_of_many_keeps_its_scores(lively_network):
    network = lively_network()
    alone = transfer(network, ["dog"], 128)
    torch.testing.assert_close(finest_predictions(alone)[1][..., 0], finest_predictions(network)[1][..., 1])
    assert not transfer(network, ["eel"], 128).config.head.uses_class_outputs(1)


def test_the_only_class_keeps_its_scores_when_another_joins(lively_network):
    network = lively_network(classes=("dog",))
    joined = finest_predictions(transfer(network, ["cat", "dog"], 128))[1][..., 1]
    torch.testing.assert_close(joined, finest_predictions(network)[1][..., 0], rtol=0.02, atol=0)


def test_further_anchors_change_nothing_that_the_others_predict(lively_network):
    network = lively_network()
    anchors = tuple((*level, (100.0, 2.0)) for level in network.config.head.anchors)
    extended = finest_predictions(reconfigured(network, with_head(network, anchors=anchors)))
    for after, before in zip(extended, finest_predictions(network), strict=True):
        torch.testing.assert_close(after[..., :3, :], before)


@pytest.mark.parametrize("change", [{"centre_scales": (3.0,) * 3}, {"centre_scales": (1.2,) * 3}])
def test_boxes_stay_nearly_where_they_were_under_another_decoding(lively_network, change):
    network = lively_network()
    boxes, config = finest_predictions(network)[0], with_head(network, **change)
    converted = finest_predictions(reconfigured(network, config))[0]
    network.config = config
    assert (converted - boxes).abs().median() < (finest_predictions(network)[0] - boxes).abs().median() / 3


def test_a_blend_lies_between_the_two_in_weights_and_statistics(lively_network):
    first, second = lively_network(), lively_network()
    for tensor in second.state_dict().values():
        tensor += 4
    blended = blend(first, second, 0.25).state_dict()
    for name in ("heads.0.bias", "layers.0.norm.running_var"):
        torch.testing.assert_close(blended[name], first.state_dict()[name] + 1)
