"""COCO as CVAT and other tools write it, and how an annotation file's images are found."""

import pytest

SQUARE = [(1, 0, 0, 5, 5)]
MASK = {"counts": [1020, 5, 95, 8, 18872], "size": [100, 200]}  # Columns 10 and 11, rows 20 to 27.


def read(data, *changes, classes=("cat", "dog")):
    document = data.coco({"a.jpg": [(0, 60, 40, 80, 20)] * len(changes)}, dict(enumerate(classes)))
    for annotation, change in zip(document["annotations"], changes, strict=True):
        annotation |= change
    snapshot = data.write({"a.jpg": None, "labels.json": document}).ingest()
    return data.labels_of(snapshot)["train"]["a.jpg"], snapshot.report.counts


@pytest.mark.parametrize(
    ("change", "corners"),
    [
        ({"attributes": {"occluded": False, "rotation": 90.0}, "segmentation": []}, (90, 10, 110, 90)),
        ({"attributes": {"rotation": "270"}}, (90, 10, 110, 90)),
        ({"attributes": {"rotation": 30}, "segmentation": [[60, 50, 100, 40, 140, 50, 100, 60]]}, (60, 40, 140, 60)),
        ({"attributes": {"rotation": 30}, "segmentation": MASK}, (60, 40, 140, 60)),
        ({"attributes": {"rotation": "left"}}, (60, 40, 140, 60)),
        ({"attributes": [1, 2]}, (60, 40, 140, 60)),
        ({"bbox": [], "segmentation": [[1, 2, 9, 3, 4, 8], [20, 2, 29, 3, 24, 9]]}, (1, 2, 29, 9)),
        ({"bbox": None, "segmentation": MASK}, (10, 20, 12, 28)),
        ({"bbox": [0, 0, 0, 0], "segmentation": MASK}, (10, 20, 12, 28)),
    ],
)
def test_the_box_is_what_was_drawn(data, change, corners):
    assert read(data, change)[0] == [("cat", *corners)]


def test_cvats_masks_are_objects_and_true_crowds_are_not(data):
    crowd = {"iscrowd": 1, "segmentation": MASK}
    boxes, counts = read(data, crowd | {"attributes": {"occluded": False}}, crowd | {"bbox": [1, 1, 1, 1]})
    assert (boxes, counts) == ([("cat", 60, 40, 140, 60), ("cat", 1, 1, 2, 2, "ignored")], {})


@pytest.mark.parametrize(("segmentation", "marks"), [(MASK, ()), ([], ("ignored",))])
def test_a_class_of_nothing_but_crowds_is_never_ignored_in_silence(data, segmentation, marks):
    boxes, counts = read(data, {}, {"category_id": 1, "iscrowd": 1, "segmentation": segmentation})
    assert (boxes[1], counts) == (("dog", 60, 40, 140, 60, *marks), {"doubtful-classes": 1})


def test_subsets_of_any_name_are_trained_on_with_their_own_images(data):
    subsets = ["day", "day_2", "Night shift", "train", "train_extra"]
    for size, name in enumerate(subsets, 2):
        document = data.coco({"1.jpg": [(1, 0, 0, size, size)]}, {1: "cat"})
        data.write({f"images/{name}/1.jpg": None, f"annotations/instances_{name}.json": document})
    expected = {f"images/{name}/1.jpg": [("cat", 0, 0, size, size)] for size, name in enumerate(subsets, 2)}
    assert data.labels() == {"train": expected}


def test_a_subset_stays_apart_if_its_name_or_the_job_says_so(data):
    for name in ("day", "night", "holdout"):
        data.write({f"{name}.jpg": None, f"instances_{name}.json": data.coco({f"{name}.jpg": SQUARE}, {1: "cat"})})
    assert {name: sorted(images) for name, images in data.labels().items()} == {
        "train": ["day.jpg", "night.jpg"],
        "val": ["holdout.jpg"],
    }
    assert list(data.labels(val="night")["night"]) == ["night.jpg"]
    assert list(data.labels("instances_holdout.json")) == ["train"]


def test_an_image_that_is_there_is_never_called_missing(data):
    names = ["a.jpg", "converted.png", "gone.jpg", "moved.jpg", "raw.npy", "masked.jpg"]
    data.write(dict.fromkeys(["val/a.jpg", "val/converted.jpg", "train/moved.jpg", "masks/masked.png"]))
    data.write({"val/raw.npy": b"NUMPY", "val.json": data.coco(dict.fromkeys(names, SQUARE), {1: "cat"})})
    snapshot = data.ingest(max_unusable=1)
    assert sorted(data.labels_of(snapshot)["val"]) == ["val/a.jpg", "val/converted.jpg"]
    lost = [problem for problem in snapshot.report.problems if problem.kind == "missing-image"]
    assert [problem.split for problem in lost] == ["val"] * 4
    expected = ["gone.jpg is not there", "train/moved.jpg", "val/raw.npy is in a format", "masks/masked.png"]
    assert all(words in problem.message for words, problem in zip(expected, lost, strict=True))


def test_the_images_of_an_absent_folder_do_not_join_their_namesakes(data):
    document = data.coco({"one/1.jpg": SQUARE, "two/1.jpg": [(1, 0, 0, 9, 9)]}, {1: "cat"})
    snapshot = data.write({"one/1.jpg": None, "labels.json": document}).ingest(max_unusable=0.5)
    assert data.labels_of(snapshot) == {"train": {"one/1.jpg": [("cat", 0, 0, 5, 5)]}}
    assert snapshot.report.counts == {"missing-image": 1}
