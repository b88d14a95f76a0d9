"""The writers and the names, apart from any snapshot."""

import json
import posixpath
import unicodedata

import numpy as np
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rayolo.datasets.export.coco import CocoWriter
from rayolo.datasets.export.formats import WRITERS
from rayolo.datasets.export.names import folder_names, unique_names
from rayolo.datasets.export.writer import LabelledImage
from rayolo.datasets.export.yolo import YoloWriter
from rayolo.ingest.readers.yolo_rows import parse_rows
from yolo_core.classes import ANY_CLASS


def image(boxes, classes=None, ignored=None, scores=None, name="a.jpg", size=(200, 100)):
    return LabelledImage(
        name,
        b"pixels",
        size,
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(classes or [0] * len(boxes), np.int32),
        np.array(ignored or [False] * len(boxes), np.bool_),
        scores and np.array(scores, np.float32),
    )


def written(writer_type, *images, classes=("cat", "dog")):
    writer = writer_type(classes, ["val"])
    files = dict(file for each in images for file in writer.add("val", each)) | dict(writer.indexes())
    assert {*files} == {*writer.index_paths(), *(path for each in images for path in writer.paths("val", each.name))}
    return files


def coco_of(*images):
    return json.loads(written(CocoWriter, *images)["annotations/instances_val.json"])


def rows_of(labelled):
    return written(YoloWriter, labelled)["labels/val/a.txt"]


@st.composite
def any_box(draw):
    size, spans = draw(st.tuples(st.integers(1, 60_000), st.integers(1, 60_000))), []
    for side in size:
        tiny = st.builds(lambda digits, power: digits * 10.0**-power, st.floats(1, 10), st.integers(1, 45))
        place = st.floats(0, side, width=32) | tiny.map(lambda value: float(np.float32(value))) | st.integers(0, side)
        spans.append(sorted(draw(st.lists(place, min_size=2, max_size=2, unique=True))))
    return image([np.transpose(spans).ravel()], size=size)


def as_ingested(rows, size):
    return (np.array([box.corners for box in parse_rows(rows).boxes]) * (size * 2)).astype(np.float32)


@settings(max_examples=300)
@given(any_box())
def test_coco_gives_back_the_same_float32_corners(labelled):
    x, y, width, height = coco_of(labelled)["annotations"][0]["bbox"]
    assert np.float32([x, y, x + width, y + height]).tolist() == labelled.boxes[0].tolist()


@settings(max_examples=300)
@given(any_box())
def test_yolo_gives_back_the_same_float32_corners(labelled):
    assert as_ingested(rows_of(labelled), labelled.size).tolist() == labelled.boxes.tolist()


@settings(max_examples=300)
@given(st.floats(0.001, 0.499) | st.sampled_from([0.125, 0.25]), st.integers(0, 40), st.integers(16, 9000))
@example(0.25, 1, 640)
def test_yolo_keeps_the_rounding_error_of_a_yolo_source_at_the_edge(centre, steps, side):
    width = 2 * centre
    for _ in range(steps):
        width = float(np.nextafter(width, 0))
    boxes = as_ingested(f"0 {centre!r} 0.5 {width!r} 1".encode(), (side, side))
    assert as_ingested(rows_of(image(boxes, size=(side, side))), (side, side)).tolist() == boxes.tolist()


def test_numbers_have_no_more_digits_than_they_need():
    labelled = image([[10.1, 20, 50.3, 100]], [1])
    assert rows_of(labelled) == b"1 0.151 0.6 0.201 0.8\n"
    assert coco_of(labelled)["annotations"][0]["bbox"] == [10.1, 20, 40.2, 80]


def test_predictions_keep_their_scores():
    found = image([[0, 0, 100, 50]], scores=[0.9])
    assert rows_of(found) == b"0 0.25 0.25 0.5 0.5 0.90000\n"
    assert coco_of(found)["annotations"][0]["score"] == 0.9
    assert "score" not in coco_of(image([[0, 0, 100, 50]]))["annotations"][0]


def test_yolo_never_writes_an_ignored_box_as_an_object():
    labelled = image([[0, 0, 9, 9], [0, 0, 100, 50], [5, 5, 9, 9]], [0, 1, ANY_CLASS], [True, False, True])
    assert rows_of(labelled) == b"1 0.25 0.25 0.5 0.5\n"


def test_pycocotools_forgives_any_class_in_a_region_that_is_ignored_for_all():
    truth = COCO()
    boxes = [[0, 0, 20, 20], [30, 0, 50, 20], [100, 0, 200, 100]]
    truth.dataset = coco_of(image(boxes, [0, 1, ANY_CLASS], [False, False, True]), image([], name="empty.jpg"))
    truth.createIndex()
    found = [(1, [0, 0, 20, 20], 0.5), (2, [30, 0, 20, 20], 0.5), (1, [120, 9, 20, 20], 0.9), (2, [150, 9, 9, 9], 0.9)]
    results = [{"image_id": 1, "category_id": number, "bbox": box, "score": score} for number, box, score in found]
    scoring = COCOeval(truth, truth.loadRes(results), "bbox")
    for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
        step()
    assert scoring.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("writer_type", WRITERS.values())
def test_the_order_of_the_stream_changes_no_file(writer_type):
    images = [image([[0, 0, 1 + n % 99, 9]] * (n % 3), name=f"{n}.jpg") for n in range(600)]
    assert written(writer_type, *images) == written(writer_type, *reversed(images))


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4))
@example(["no", "1", "a: b", "1e3", "null", "#x", "'", '"', "[a]", "*a", "猫", "long " * 40])
def test_class_names_stay_text_in_yaml(names):
    document = yaml.safe_load(written(YoloWriter, classes=names)["data.yaml"])
    assert document == {"val": "images/val", "names": dict(enumerate(names))}


def test_yolo_names_a_jfif_as_the_jpeg_that_it_is():
    assert {*written(YoloWriter, image([], name="a.JFIF"))} == {"images/val/a.jpg", "labels/val/a.txt", "data.yaml"}


@pytest.mark.parametrize(
    "names",
    [
        {"images/train/a.jpg": "a.jpg", "../other/b c.PNG": "b c.PNG"},
        {"x/clip1/0.jpg": "clip1_0.jpg", "x/clip1/1.jpg": "clip1_1.jpg", "x/clip2/0.jpg": "clip2_0.jpg"},
        {"s3://one/images/a.jpg": "one_a.jpg", "/two/../images/a.jpg": "two_a.jpg", "three/b.jpg": "b.jpg"},
        {"a.png": "4_a.png", "A.jpg": "A.jpg", "a.jpg": "3_a.jpg", "2_a.bmp": "2_a.bmp"},
        {"e\u0301.jpg": "e\u0301.jpg", "\xe9.jpg": "2_\xe9.jpg"},
        {".a.jpg": "image_.a.jpg", " b.jpg": "image_ b.jpg", "Classes.jpg": "image_Classes.jpg"},
        {"..\\..\\a\n\udcff.jpg": "image_.._.._a__.jpg"},
        {"猫" * 99 + ".jpg": "猫" * 83 + ".jpg"},
    ],
)
def test_a_name_changes_only_as_far_as_it_must(names):
    assert unique_names(list(names)) == list(names.values())


def test_a_splits_name_can_be_neither_a_path_nor_another_key_of_the_yaml():
    names = {"val": "val", "Val": "Val_2", "../a/b": "_a_b", "..": "split_", "download": "split_download"}
    names |= {"test hard": "test hard", "x" * 300: "x" * 50}
    assert folder_names(list(names)) == list(names.values())


PIECES = ["a", "A", "2_", "_", ".", "..", "/", "\\", " ", "\xe9", "e\u0301", "\udcff", "\0", "labels", "猫" * 50]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.lists(st.sampled_from(PIECES), max_size=5), st.sampled_from([".jpg", ".png"]))))
def test_any_paths_give_plain_names_with_stems_of_their_own_that_then_stay(pieces):
    names = unique_names(["".join(parts) + suffix for parts, suffix in pieces] * 2)
    stems = {unicodedata.normalize("NFD", posixpath.splitext(name)[0]).lower() for name in names}
    assert len(stems) == 2 * len(pieces)
    for name, (_, suffix) in zip(names, pieces * 2, strict=True):
        assert name.endswith(suffix) and len(name.encode()) <= 255 and name[0] not in ". " and not {*name} & {*"/\\\0"}
    assert unique_names(names) == names


@pytest.mark.timeout(20)
def test_one_name_many_times_takes_linear_time():
    assert len(set(unique_names(["a.jpg"] * 50_000))) == 50_000
