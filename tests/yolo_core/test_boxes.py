import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from yolo_core.boxes import iou_cxcywh

VARIANTS = ["iou", "giou", "diou", "ciou"]
boxes = st.tuples(st.floats(-100, 100), st.floats(-100, 100), st.floats(1, 100), st.floats(1, 100))


def value(first, second, variant):
    return iou_cxcywh(*torch.tensor([first, second], dtype=torch.float64), variant).item()


@pytest.mark.parametrize(("variant", "loss"), [("iou", 0.5), ("giou", 0.5), ("diou", 0.53125), ("ciou", 0.5345)])
def test_a_box_and_its_right_half(variant, loss):
    # Centres 0.5 apart in a 2x2 enclosure: 0.25 / 8. v = 4/pi^2 (atan 1 - atan 0.5)^2 = 0.04196, alpha = 0.0774.
    assert 1 - value([0, 0, 2, 2], [0.5, 0, 1, 2], variant) == pytest.approx(loss, abs=1e-4)


@pytest.mark.parametrize(("variant", "expected"), [("iou", 0), ("giou", -17 / 25), ("diou", -0.36), ("ciou", -0.36)])
def test_squares_that_do_not_touch(variant, expected):
    # Two 2x2 squares in opposite corners of a 5x5 enclosure; the centres' distance squared is 18, the diagonal's 50.
    assert value([1, 1, 2, 2], [4, 4, 2, 2], variant) == pytest.approx(expected, abs=1e-6)


def test_no_gradient_flows_through_alpha():
    # For widths w and 1 at height 2: d(ciou - diou)/dw = -alpha * dv/dw = -0.07742 * 8/pi^2 * 0.32175 * 0.25.
    box, target = torch.tensor([0.0, 0, 2, 2], requires_grad=True), torch.tensor([0.5, 0, 1, 2])
    (iou_cxcywh(box, target, "ciou") - iou_cxcywh(box, target, "diou")).backward()
    assert box.grad[2].item() == pytest.approx(-0.005048, abs=1e-5)


@given(boxes, boxes)
def test_iou_is_shared_area_over_joint_area(first, second):
    def shared(axis):
        ends = [(box[axis] - box[axis + 2] / 2, box[axis] + box[axis + 2] / 2) for box in (first, second)]
        return max(0, min(end for _, end in ends) - max(start for start, _ in ends))

    area = shared(0) * shared(1)
    expected = area / (first[2] * first[3] + second[2] * second[3] - area)
    assert value(first, second, "iou") == pytest.approx(expected, abs=1e-6)


@given(boxes, boxes, st.sampled_from(VARIANTS))
def test_variants_are_symmetric_and_at_most_the_iou(first, second, variant):
    assert value(first, second, variant) == pytest.approx(value(second, first, variant), abs=1e-5)
    assert value(first, second, variant) <= value(first, second, "iou") + 1e-6
    assert value(first, first, variant) == pytest.approx(1, abs=1e-5)
