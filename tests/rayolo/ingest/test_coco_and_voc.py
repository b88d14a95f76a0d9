import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from yolo_core.errors import InputError
from yolo_core.images import decode_image


def test_categories_are_matched_by_name_whatever_their_ids(data):
    train = data.coco({"a.jpg": [(90, 1.5, 2.25, 10, 20)]}, {90: "dog", 0: "pets", 7: "cat", 8: "unseen"})
    train["categories"][0]["supercategory"] = "pets"
    val = data.coco({"a.jpg": [(1, 0, 0, 5, 5), (2, 0, 0, 6, 6)]}, {1: "dog", 2: "cat"})
    data.write({"train2017/a.jpg": None, "val2017/a.jpg": None, "annotations/captions_val2017.json": val})
    snapshot = data.write(
        {"annotations/instances_train2017.json": train, "annotations/instances_val2017.json": val}
    ).ingest()
    assert snapshot.classes == ("cat", "unseen", "dog")
    assert data.labels_of(snapshot) == {
        "train": {"train2017/a.jpg": [("dog", 1.5, 2.25, 11.5, 22.25)]},
        "val": {"val2017/a.jpg": [("dog", 0, 0, 5, 5), ("cat", 0, 0, 6, 6)]},
    }
    assert snapshot.report.counts == {"placeholder-class": 1}
    assert list(data.labels("annotations/instances_val2017.json")["val"]) == ["val2017/a.jpg"]


@pytest.mark.parametrize(
    ("ids", "references"),
    [([2**63 + 1, 2**63 + 2], None), (["a-1", "b-2"], None), ([7, 8], ["7", 8.0]), (["7", "07"], [7, "07"])],
)
def test_ids_may_be_huge_or_text(data, ids, references):
    document = data.coco({"a.jpg": [(1, 0, 0, 5, 5)], "b.jpg": [(1, 0, 0, 6, 6)]}, {"1": "cat"})
    for image, annotation, value, reference in zip(
        document["images"], document["annotations"], ids, references or ids, strict=True
    ):
        image["id"], annotation["image_id"] = value, reference
    found = data.write({"a.jpg": None, "b.jpg": None, "labels.json": document}).labels()
    assert found == {"train": {"a.jpg": [("cat", 0, 0, 5, 5)], "b.jpg": [("cat", 0, 0, 6, 6)]}}


def test_crowds_and_difficult_objects_are_kept_and_marked(data):
    document = data.coco({"a.jpg": [(1, 0, 0, 5, 5), (1, 1, 1, 8, 8)]}, {1: "cat"})
    document["annotations"][1] |= {"iscrowd": 1.0, "segmentation": {"counts": [1, 2], "size": [100, 200]}}
    hand = "<part><name>hand</name><bndbox><xmin>7</xmin><ymin>7</ymin><xmax>8</xmax><ymax>8</ymax></bndbox></part>"
    xml = data.voc(("cat", 0, 0, 5, 5, hand), ("cat", 1, 1, "9.0", " 9 ", "<difficult>1</difficult>"))
    data.write({"a.jpg": None, "labels.json": document, "a.xml": xml})
    for layout in ("coco", "voc"):
        assert data.labels(layout=layout) == {"train": {"a.jpg": [("cat", 0, 0, 5, 5), ("cat", 1, 1, 9, 9, "ignored")]}}


@pytest.mark.parametrize("layout", ["coco", "voc"])
@pytest.mark.parametrize(
    ("declared", "box", "choice", "expected"),
    [
        ((0, 0), (10, 20, 50, 60), "auto", (10, 20, 50, 60)),
        ((640, 480), (10, 20, 50, 60), "auto", (10, 20, 50, 60)),
        ((100, 50), (10, 20, 150, 60), "auto", (10, 20, 150, 60)),
        ((400, 200), (10, 20, 300, 60), "auto", (5, 10, 150, 30)),
        ((400, 200), (10, 20, 50, 60), "scale", (5, 10, 25, 30)),
        ((400, 200), (10, 20, 50, 60), "keep", (10, 20, 50, 60)),
        ((400, 200), (10, 20, 50, 60), "auto", None),
    ],
)
def test_a_wrong_size_field(data, layout, declared, box, choice, expected):
    document = data.coco({"a.jpg": [(1, *box[:2], box[2] - box[0], box[3] - box[1])]}, {1: "cat"}, declared)
    data.write({"a.jpg": None, "labels.json": document, "a.xml": data.voc(("cat", *box), size=declared)})
    if expected is None:
        with pytest.raises(InputError, match=r"is 200x100, but declared as 400x200.*wrong_size=scale.*wrong_size=keep"):
            data.ingest(layout=layout)
    else:
        snapshot = data.ingest(layout=layout, wrong_size=choice)
        assert data.labels_of(snapshot)["train"]["a.jpg"] == [("cat", *expected)]
        assert snapshot.report.counts == {"wrong-size": 1}


@pytest.mark.parametrize(
    ("orientation", "labelled_upright"), [(n, True) for n in range(1, 9)] + [(n, False) for n in range(5, 9)]
)
def test_boxes_cover_their_object_at_every_orientation(data, orientation, labelled_upright):
    stored = Image.new("RGB", (200, 100))
    stored.paste("white", (16, 8, 64, 32))
    stored.getexif()[0x0112] = orientation
    stored.save(file := io.BytesIO(), "JPEG", exif=stored.getexif())
    seen = ImageOps.exif_transpose(stored) if labelled_upright else stored
    snapshot = data.write(
        {"a.jpg": file.getvalue(), "a.xml": data.voc(("cat", *seen.getbbox()), size=seen.size)}
    ).ingest()
    split = snapshot.split("train")
    pixels = decode_image(split.read([0])[0])
    ys, xs = np.nonzero(pixels[..., 0] > 128)
    assert split.boxes.tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]
    assert split.sizes.tolist() == [list(pixels.shape[1::-1])]
    assert snapshot.report.counts == ({} if labelled_upright else {"rotated": 1})


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split(data):
    boxes = {name: [(1, 0, 0, 5, 5)] for name in ("1.jpg", "2.jpg")}
    data.write(dict.fromkeys(["train/1.jpg", "val/1.jpg", "val/2.jpg"]) | {"train.json": data.coco(boxes, {1: "cat"})})
    snapshot = data.ingest(max_unusable=0.5)
    assert list(data.labels_of(snapshot)["train"]) == ["train/1.jpg"]
    assert snapshot.report.counts == {"missing-image": 1, "unlisted-image": 2}


def test_annotations_that_cannot_be_used_are_counted(data):
    document = data.coco({"a.jpg": [(1, 0, 0, 5, 5)], "b.jpg": [(1, 0, 0, 5, 5), (1, 0, 0)]}, {1: "cat"})
    document["annotations"].append({"image_id": 99, "category_id": 1, "bbox": [0, 0, 1, 1]})
    snapshot = data.write({"a.jpg": None, "b.jpg": None, "labels.json": document}).ingest(max_unusable=0.5)
    assert data.labels_of(snapshot) == {"train": {"a.jpg": [("cat", 0, 0, 5, 5)]}}
    assert snapshot.report.counts == {"orphan-labels": 1, "unreadable-labels": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d["annotations"][0].update(category_id=0), "category_id 0, which `categories` does not list"),
        (lambda d: d["images"].append(d["images"][0]), "two `images` have the id 0"),
        (lambda d: d["annotations"][0].update(bbox=[0.1, 0.1, 0.5, 0.5]), "boxes are in pixels"),
        (lambda d: d["annotations"][0].update(bbox="1 2 3 4"), r"annotations\[0\].bbox"),
        (lambda d: d["images"][0].update(file_name="other.jpg"), "None of the 1 images"),
    ],
)
def test_a_coco_file_that_contradicts_itself_is_refused(data, change, message):
    change(document := data.coco({"a.jpg": [(1, 0, 0, 5, 5)]}, {1: "cat"}))
    with pytest.raises(InputError, match=message):
        data.write({"a.jpg": None, "labels.json": document}).ingest()


def test_two_coco_files_for_the_same_images_are_asked_about(data):
    old, new = (data.coco({"a.jpg": [(1, 0, 0, 5, height)]}, {1: "cat"}) for height in (5, 6))
    with pytest.raises(InputError, match=r"new.json and .*old.json both label a.jpg.*Give the file"):
        data.write({"a.jpg": None, "old.json": old, "new.json": new}).ingest()


def test_a_voc_problem_has_its_line(data):
    data.write({"a.jpg": None, "a.xml": data.voc(("cat", 0, 0, 5, 5), ("cat", 4, 4, 4, 9))})
    data.write({"b.jpg": None, "b.xml": data.voc(("cat", 0, 0, 5, 5), ("cat", 0, 0, 6, 6), ("cat", "1,5", 0, 5, 5))})
    problems = data.ingest(max_unusable=0.5).report.problems
    assert {problem[:3] for problem in problems} == {("no-area", "a.xml", 3), ("unreadable-labels", "b.xml", 4)}
