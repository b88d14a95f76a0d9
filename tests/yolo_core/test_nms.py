import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from yolo_core.detections import Thresholds
from yolo_core.errors import InputError
from yolo_core.nms import suppress

BOXES = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 9], [50, 50, 60, 60]])
SCORES = torch.tensor([[0.9, 0.6], [0.8, 0.0], [0.0, 0.5], [0.2, 0.1]])


@pytest.mark.parametrize(
    ("thresholds", "scores", "classes"),
    [
        (Thresholds(), [0.9, 0.5], [0, 1]),
        (Thresholds(iou=0.85), [0.9, 0.8, 0.5], [0, 0, 1]),
        (Thresholds(multi_label=True), [0.9, 0.6], [0, 1]),
        (Thresholds(confidence=0.15), [0.9, 0.5, 0.2], [0, 1, 0]),
        (Thresholds(max_detections=1), [0.9], [0]),
        (Thresholds(confidence=0.95), [], []),
    ],
)
def test_keeps_the_best_box_of_each_class(thresholds, scores, classes):
    found = suppress(BOXES, SCORES, thresholds)
    assert found.scores.tolist() == pytest.approx(scores)
    assert found.classes.tolist() == classes
    assert found.boxes.shape == (len(scores), 4)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), count=st.integers(0, 150), limit=st.integers(1, 30), spread=st.integers(1, 60))
def test_stopping_early_equals_suppressing_everything(seed, count, limit, spread):
    random = torch.Generator().manual_seed(seed)
    corners = (torch.rand(count, 2, generator=random) - 0.7) * spread
    boxes, scores = torch.cat([corners, corners + 15], 1), torch.rand(count, 3, generator=random)
    shared = (15 - (corners[:, None] - corners).abs()).clamp(min=0).prod(2)
    overlaps = (shared / (2 * 15**2 - shared)).tolist()
    candidates = [(score, row, label) for row in range(count) for label, score in enumerate(scores[row].tolist())]
    kept = []
    for score, row, label in sorted(candidates, reverse=True):
        if score > 0.1 and all(label != theirs or overlaps[row][other] <= 0.4 for _, other, theirs in kept):
            kept.append((score, row, label))
    found = suppress(boxes, scores, Thresholds(0.1, 0.4, limit, multi_label=True))
    assert found.scores.tolist() == [score for score, _, _ in kept[:limit]]
    assert found.boxes.tolist() == [boxes[row].tolist() for _, row, _ in kept[:limit]]


@pytest.mark.parametrize("values", [{"confidence": 25}, {"iou": float("nan")}, {"max_detections": 0}])
def test_impossible_thresholds_are_refused(values):
    with pytest.raises(InputError, match="must be"):
        Thresholds(**values)


def test_the_candidates_of_thousands_of_objects_are_all_considered():
    """Each object has 20 candidates that outscore all of the next object's."""
    corners = torch.arange(1600.0).repeat_interleave(20)[:, None].expand(-1, 2) * 10
    scores = torch.linspace(0.9, 0.5, len(corners))[:, None]
    assert len(suppress(torch.cat([corners, corners + 8], 1), scores, Thresholds(max_detections=3200))) == 1600
