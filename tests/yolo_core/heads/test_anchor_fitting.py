import numpy as np
import pytest

from yolo_core.heads.anchor.fitting import add_anchors, coverage, fit_anchors
from yolo_core.models.config import default_config

ANCHORS = default_config("yolov5n", ["a"], 640).head.anchors


def test_coverage_needs_both_sides_within_a_factor_of_four():
    assert coverage([[10, 10]], [[39, 3], [41, 10], [10, 2], [10, 10]]) == 0.5


@pytest.mark.parametrize("sizes", [[[30, 40], [200, 100]], np.empty((0, 2)), [[0, 0], [1, 300], [30, 30]]])
def test_anchors_that_cover_the_usable_boxes_stay(sizes):
    assert fit_anchors(ANCHORS, sizes, seed=0) is ANCHORS


@pytest.mark.parametrize("preset", ["yolov5n", "yolov4-tiny"])
@pytest.mark.parametrize("count", [1, 500])
def test_thin_boxes_get_anchors_of_their_shape(preset, count):
    published = default_config(preset, ["wire"], 640).head.anchors
    sizes = np.random.default_rng(0).uniform([300, 3], [600, 6], (count, 2))
    fitted = fit_anchors(published, sizes, seed=0)
    anchors = np.array(fitted)
    assert (coverage(published, sizes), coverage(anchors, sizes)) == (0, 1)
    assert anchors.shape == np.shape(published)
    assert (np.diff(anchors.prod(2).ravel()) > 0).all()
    assert fit_anchors(published, sizes, seed=0) == fitted


def test_trained_anchors_never_move_and_gain_others_only_for_boxes_out_of_reach():
    rng = np.random.default_rng(0)
    tiny, thin = rng.uniform(2.1, 2.4, (100, 2)), rng.uniform([300, 3], [600, 6], (100, 2))
    assert coverage(ANCHORS, tiny) == 0
    assert add_anchors(ANCHORS, tiny, seed=0) is ANCHORS

    extended = add_anchors(ANCHORS, thin, seed=0)
    assert tuple(level[:3] for level in extended) == ANCHORS
    assert (len(extended[0]), coverage(extended, thin)) == (4, 1)
    assert add_anchors(extended, thin, seed=0) is extended
