import math

import pytest
import torch

from yolo_core.models.config import default_config
from yolo_core.models.network import Network
from yolo_core.settings import LossSettings
from yolo_core.training.recipe import resolve_loss

LN2 = math.log(2)
ONLY_BEST = {"matching": "shape-iou", "shape_iou": 1}
# Centred in cell (2, 3) at stride 8; the first anchor, 10x13, covers half of it.
BOX = [0, 1, 20 - 10, 28 - 6.5, 20 + 10, 28 + 6.5]


def losses(boxes, reference=True, classes="ab", logit=0.0, **settings):
    """The three losses of one 64 px image whose predictions are their anchors, and the objectness gradients."""
    config = default_config("yolov5n", classes, 64)
    loss = Network(config).heads.loss(
        resolve_loss(LossSettings(**settings), "sgd" if reference else "muon", config), 64, 1
    )
    outputs = [torch.zeros(1, side, side, 3, 5 + len(classes)) for side in (8, 4, 2)]
    for output in outputs:
        output[..., 5:] = logit
        output.requires_grad_()
    boxes = torch.tensor(boxes, dtype=torch.float32)
    values = loss(outputs, boxes, *loss.assign(outputs, boxes))
    values.sum().backward()
    return values.tolist(), [output.grad[0, ..., 4] for output in outputs]


def test_the_reference_loss_of_one_match():
    (box, objectness, kind), _ = losses([BOX], box="iou", **ONLY_BEST)
    assert box == pytest.approx(0.05 * 0.5)
    assert objectness == pytest.approx((64 / 640) ** 2 * (4 + 1 + 0.4) * LN2)
    assert kind == pytest.approx(0.5 * 2 / 80 * LN2)


def test_the_default_loss_divides_every_term_by_the_matches():
    (box, objectness, _), _ = losses([BOX] * 32, reference=False, box="iou", **ONLY_BEST)
    assert box == pytest.approx(3 * 0.05 * 0.5)
    assert objectness == pytest.approx(0.1 * 3 * (64 + 16 + 4) * LN2 / 32)


@pytest.mark.parametrize("count", [2, 80, 365])
def test_each_class_weighs_the_same_however_many_there_are(count):
    (_, _, kind), _ = losses([BOX] * 32, reference=False, classes=list(map(str, range(count))), **ONLY_BEST)
    assert kind / count == pytest.approx(3 * 0.015 * LN2, rel=1e-5)


def test_label_smoothing_moves_the_class_targets():
    # Cross-entropy at logit z is softplus(z) - z * target, and the targets are 0.95, 0.05 and 0.05.
    (_, _, kind), _ = losses([BOX], classes="abc", logit=2.0, class_gain=1, label_smoothing=0.1, **ONLY_BEST)
    assert kind == pytest.approx(math.log1p(math.exp(2)) - 2 * 1.05 / 3)


def test_one_class_has_no_class_loss():
    assert losses([[0, 0, *BOX[2:]]], classes="a")[0][2] == 0


@pytest.mark.parametrize("order", [1, -1])
def test_where_two_boxes_claim_one_slot_the_larger_target_wins(order):
    closer = [0, 1, 20 - 6.25, 28 - 6.5, 20 + 6.25, 28 + 6.5]  # IoU 0.8.
    _, (gradient, *_) = losses([BOX, closer][::order], box="iou", **ONLY_BEST)
    assert gradient[3, 2, 0] / gradient[0, 0, 0] == pytest.approx((0.5 - 0.8) / 0.5, abs=1e-4)


def test_an_ignored_region_is_not_taught_as_background_but_an_object_in_it_is_taught():
    _, (fine, _, coarse) = losses([[0, -1, 8, 16, 32, 40], BOX], box="diou", **ONLY_BEST, objectness_gain=1)
    _, (with_object, *_) = losses([[0, -1, 8, 16, 32, 40], [0, 1, 15, 21.5, 25, 34.5]], **ONLY_BEST)
    assert (fine[2:5, 1:4, 1:] == 0).all()
    assert (fine[..., 1] > 0).sum() == 64 - 9
    assert (coarse[..., 0] > 0).tolist() == [[False, True], [False, True]]
    assert with_object[3, 2, 0] < 0


@pytest.mark.parametrize("reference", [False, True])
def test_padding_changes_nothing_and_no_boxes_is_finite(reference):
    padding = [0, -1, 0, 0, 0, 0]
    assert losses([BOX] + [padding] * 50, reference)[0] == pytest.approx(losses([BOX], reference)[0])
    values, gradients = losses([padding], reference)
    assert values[0] == values[2] == 0
    assert all((gradient > 0).all() for gradient in gradients)
