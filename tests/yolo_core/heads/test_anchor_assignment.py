from dataclasses import replace

import pytest
import torch

from yolo_core.heads.anchor.assignment import Matcher, match_by_shape_iou, match_by_side_ratio
from yolo_core.models.config import default_config
from yolo_core.settings import LossSettings
from yolo_core.training.recipe import resolve_loss

ANCHORS = torch.tensor([[10.0, 10], [20, 40], [80, 80]])


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ([30, 30], [True, True, True]),  # 3, 1.5 and 2.67 times.
        ([40, 12], [False, True, False]),  # Exactly 4, then 3.33 and 6.67.
        ([1, 1], [True, False, False]),  # None within 4, so the nearest.
    ],
)
def test_side_ratio(size, expected):
    assert match_by_side_ratio(torch.tensor([size]), ANCHORS, 4)[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("size", "threshold", "expected"),
    [
        ([20, 20], 0.213, [True, True, False]),  # 100/400, 400/800 and 400/6400.
        ([20, 20], 1, [False, True, False]),
        ([2, 2], 0.213, [True, False, False]),  # 4/100 is the best there is.
    ],
)
def test_shape_iou(size, threshold, expected):
    assert match_by_shape_iou(torch.tensor([size]), ANCHORS, threshold)[:, 0].tolist() == expected


def cells_taken(x, y, centre_scale=2.0, kind=0, **settings):
    """The (column, row) cells at stride 8 that a 10x13 box takes with the first anchor."""
    config = replace(default_config("yolov5n", ["a"], 64).head, centre_scales=(centre_scale,) * 3)
    matcher = Matcher(config, (8, 16, 32), LossSettings(matching="side-ratio", **settings), 64)
    matches = matcher(torch.tensor([[0, kind, x - 5, y - 6.5, x + 5, y + 6.5]]))
    return matches.cells[0, 0][matches.taken[0, 0]].tolist()


def test_a_box_takes_its_cell_and_the_nearer_neighbours():
    assert cells_taken(18, 30) == [[2, 3], [1, 3], [2, 4]]


def test_a_centre_in_the_middle_of_its_cell_takes_that_cell_alone():
    assert cells_taken(20, 28) == [[2, 3]]


def test_neighbours_must_be_inside_the_image():
    assert cells_taken(2, 62) == [[0, 7]]


def test_neighbours_must_be_able_to_reach_the_centre():
    # At a centre scale of 1.2 a cell reaches 0.1 cells into the next: 16.4 is 0.05 in, and 30 is 0.25.
    assert cells_taken(16.4, 30, centre_scale=1.2) == [[2, 3], [1, 3]]


def test_neighbours_can_be_turned_off():
    assert cells_taken(18, 30, neighbours=False) == [[2, 3]]


def test_an_ignored_region_takes_nothing():
    assert cells_taken(18, 30, kind=-1) == []


@pytest.mark.parametrize(("preset", "rule"), [("yolov4", "shape-iou"), ("yolov5s-focus", "side-ratio")])
def test_each_preset_has_its_own_rule(preset, rule):
    assert resolve_loss(LossSettings(), "muon", default_config(preset, ["a"], 64)).matching == rule
