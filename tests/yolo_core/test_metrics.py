import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo_core.detections import Detections
from yolo_core.metrics import Matching, Truth, coco_metrics


def truth(boxes, classes, ignored=None):
    ignored = np.zeros(len(classes), bool) if ignored is None else np.array(ignored, bool)
    return Truth(np.float32(boxes).reshape(-1, 4), np.array(classes, np.int64), ignored)


def found(boxes, scores, classes):
    return Detections(np.float32(boxes).reshape(-1, 4), np.float32(scores), np.array(classes, np.int64))


def summary(scores):
    values = [scores.ap, scores.ap50, scores.ap75, scores.small, scores.medium, scores.large]
    return [-1 if value is None else value for value in values]


def pycocotools_scores(truths, detections, class_count):
    def rows(per_image, key, values):
        for image, each in enumerate(per_image):
            columns = each.boxes.tolist(), each.classes.tolist(), values(each).tolist()
            for (x1, y1, x2, y2), category, value in zip(*columns, strict=True):
                box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
                yield {"image_id": image, "category_id": category, key: value, **box}

    labels = COCO()
    annotations = rows(truths, "iscrowd", lambda each: each.ignored)
    labels.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(truths))],
        "categories": [{"id": category} for category in range(class_count)],
        "annotations": [{**row, "id": number} for number, row in enumerate(annotations, 1)],
    }
    labels.createIndex()
    results = labels.loadRes(list(rows(detections, "score", lambda each: each.scores)))
    evaluator = COCOeval(labels, results, "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator


def test_real_detections_score_what_pycocotools_gives_them(real_data):
    labels = json.loads((real_data / "coco-eval/truth.json").read_text())
    results = json.loads((real_data / "coco-eval/detections.json").read_text())
    index = {category["id"]: number for number, category in enumerate(labels["categories"])}

    def corners_and_classes(rows):
        boxes = [[x, y, x + w, y + h] for x, y, w, h in (row["bbox"] for row in rows)]
        return boxes, [index[row["category_id"]] for row in rows]

    truths, detections = [], []
    for image in sorted(each["id"] for each in labels["images"]):
        rows = [row for row in labels["annotations"] if row["image_id"] == image]
        truths.append(truth(*corners_and_classes(rows)))
        rows = [row for row in results if row["image_id"] == image]
        boxes, classes = corners_and_classes(rows)
        detections.append(found(boxes, [row["score"] for row in rows], classes))

    scores = coco_metrics(truths, detections, [each["name"] for each in labels["categories"]])

    published = [0.503647, 0.696973, 0.571667, 0.593252, 0.557991, 0.489363]
    assert summary(scores) == pytest.approx(published, abs=1e-6)


def random_scene(seed, images=12, noise=4):
    rng = np.random.default_rng(seed)
    truths, detections = [], []
    for _ in range(images):
        count = rng.integers(0, 9)
        corner = rng.uniform(0, 200, (count, 2))
        boxes = np.hstack([corner, corner + rng.uniform(30, 160, (count, 2))])
        classes = rng.integers(0, 3, count)
        truths.append(truth(boxes, classes, rng.random(count) < 0.25))
        # Up to 400 detections, with tied scores, reach COCO's cap of 100.
        picks = rng.integers(0, max(count, 1), rng.choice([5, 400]) if count else 0)
        jittered = boxes[picks] + rng.normal(0, noise, (len(picks), 4))
        detections.append(found(jittered, rng.random(len(picks)).round(2), classes[picks]))
    return truths, detections


@pytest.mark.parametrize("seed", range(3))
def test_crowd_boxes_ties_and_empty_images_score_as_in_pycocotools(seed):
    truths, detections = random_scene(seed)
    assert any(each.ignored.any() for each in truths)

    scores = coco_metrics(truths, detections, ["a", "b", "c", "never labelled"])

    reference = pycocotools_scores(truths, detections, 4)
    assert summary(scores) == pytest.approx(list(reference.stats[:6]), abs=1e-9)
    assert list(scores.per_class) == ["a", "b", "c"]
    precision = reference.eval["precision"]
    assert scores.per_class["b"].ap == pytest.approx(precision[:, :, 1, 0, -1].mean())


def test_finding_nothing_scores_zero():
    matching = Matching([truth([0, 0, 9, 9], [0])], [found([], [], [])], ["a"])
    assert matching.scores().ap == 0
    assert matching.best_operating_point().f1 == 0
    assert matching.mistakes().tolist() == [1]


def test_best_threshold_confusion_and_mistakes_worked_by_hand():
    left, right, elsewhere = [0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 60, 60]
    truths = [truth([left, right], [0, 1]), truth([left, right], [0, 0], [False, True])]
    detections = [
        found([left, right, elsewhere], [0.9, 0.3, 0.2], [0, 0, 1]),
        found([right, left], [0.8, 0.6], [0, 0]),
    ]
    matching = Matching(truths, detections, ["a", "b"])

    point = matching.best_operating_point()
    assert (point.confidence, point.precision, point.recall) == pytest.approx((0.6, 1, 2 / 3))
    assert matching.confusion(0.25)[:2].tolist() == [[2, 0, 0], [1, 0, 0]]
    assert matching.mistakes().tolist() == [3, 0]


def test_the_bootstrap_is_paired():
    names = ["a", "b", "c"]
    sharp = Matching(*random_scene(0, images=30, noise=1), names)
    blurred = Matching(*random_scene(0, images=30, noise=6), names)

    assert sharp.gain_interval(sharp, 50) == (0, 0)
    low, high = sharp.gain_interval(blurred, 50)
    assert 0 < low < sharp.scores().ap - blurred.scores().ap < high


def grid(count):
    corners = np.stack(np.divmod(np.arange(count), 50), 1) * 20
    return np.hstack([corners, corners + 16])


@pytest.mark.parametrize(("objects", "limit"), [(100, 100), (101, 300), (300, 600), (1210, 2500)])
def test_every_object_of_a_crowded_image_counts(objects, limit):
    classes = [0] * objects
    truths, perfect = [truth(grid(objects), classes)], found(grid(objects), np.linspace(0.9, 0.5, objects), classes)
    matching = Matching(truths, [perfect], ["a"])

    assert matching.scores().ap == 1
    assert matching.scores().max_detections == limit
    assert matching.confusion(0.25).tolist() == [[objects, 0], [0, 0]]
    assert (matching.best_operating_point().recall, matching.mistakes().tolist()) == (1, [0])
    half = Matching(truths, [perfect.take(slice(objects // 2))], ["a"])
    assert matching.gain_interval(half, 5) == pytest.approx((0.5, 0.5), abs=0.011)


def test_ignored_objects_do_not_crowd_out_the_others():
    labels = truth(grid(150), [0] * 150, np.arange(150) < 100)
    assert coco_metrics([labels], [found(grid(150), np.linspace(0.9, 0.5, 150), [0] * 150)], ["a"]).ap == 1
