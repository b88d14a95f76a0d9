import pytest

from tests.rayolo.ingest.tool_exports import kitti_row, labelme_json, labelme_shape
from yolo_core.errors import InputError

CAT = ("cat", 80, 30, 120, 70)
RECTANGLE = labelme_shape("cat", [[120, 70], [80, 30]])


def test_each_labelme_shape_gives_the_box_around_it(data):
    shapes = [
        RECTANGLE,
        labelme_shape("ball", [[50, 50], [53, 54]], "circle"),
        labelme_shape("dog", [[5, 6], [8, 8]], "mask", mask="iVBOR"),
        labelme_shape("sofa", [[1, 1], [9, 2], [5, 7]], "polygon", group_id=0),
        labelme_shape("sofa", [[21, 1], [29, 2], [25, 9]], None, group_id=0),
        labelme_shape("nose", [[5, 6]], "point"),
        labelme_shape("tail", [[5, 6], [9, 9]], "linestrip"),
    ]
    snapshot = data.write({"a.jpg": None, "a.json": labelme_json("a.jpg", *shapes, imageData="A" * (9 << 20))}).ingest()
    assert data.labels_of(snapshot)["train"]["a.jpg"] == [
        CAT,
        ("ball", 45, 45, 55, 55),
        ("dog", 5, 6, 9, 9),
        ("sofa", 1, 1, 29, 9),
    ]
    assert snapshot.report.counts == {"polygon": 3, "mask": 1, "not-a-box": 2}


def test_labelme_pairs_by_name_and_then_by_image_path(data):
    data.write({"images/renamed.jpg": None, "labels/renamed.json": labelme_json("..\\images\\b.jpg", RECTANGLE)})
    data.write({"images/b.jpg": None, "labels/other.json": labelme_json("..\\images\\b.jpg")})
    snapshot = data.write({"settings.json": {"theme": "dark"}}).ingest()
    assert data.labels_of(snapshot) == {"train": {"images/renamed.jpg": [CAT], "images/b.jpg": []}}
    assert snapshot.report.counts == {"empty-labels": 1}


def test_labelme_files_without_their_images_are_explained(data):
    data.write({"a.json": labelme_json("a.jpg", RECTANGLE)})
    with pytest.raises(InputError, match="holds both"):
        data.ingest()
    with pytest.raises(InputError, match="Give the folder"):
        data.ingest("a.json")


def test_kitti_as_published(data):
    for number in ("000000", "000001"):
        for part in ("training", "testing"):
            data.write({f"data_object_image_2/{part}/image_2/{number}.png": None, f"{part}/image_3/{number}.png": None})
            data.write({f"{part}/calib/{number}.txt": "P0: 7.07e+02 0 6.04e+02 0 0 7.07e+02 1.80e+02 0 0 0 1 0\n"})
        dont_care = "DontCare -1 -1 -10 1.00 2.00 30.00 40.00 -1 -1 -1 -1000 -1000 -1000 -10\n"
        data.write({f"data_object_label_2/training/label_2/{number}.txt": kitti_row(*CAT) + dont_care})
    data.write({"ImageSets/train.txt": "000000\n", "ImageSets/val.txt": "000001\n", "ImageSets/test.txt": "000000\n"})
    snapshot = data.ingest()
    assert (snapshot.classes, list(snapshot.splits)) == (("cat",), ["train", "val"])
    assert set(snapshot.report.counts) == {"unlisted-image"}
    val = snapshot.split("val")
    assert val.path(0) == "data_object_image_2/training/image_2/000001.png"
    assert (val.boxes.tolist(), val.ignored.tolist()) == ([[80, 30, 120, 70], [1, 2, 30, 40]], [False, True])
    assert data.ingest(classes={"DontCare": "other"}).classes == ("other", "cat")


@pytest.mark.parametrize(
    "row", [kitti_row(*CAT).strip() + kitti_row(*CAT), kitti_row(*CAT).replace("80.00", "80,5"), "cat 0 0 0 80 30"]
)
def test_a_bad_kitti_row_costs_its_image(data, row):
    data.yolo("ab", row=kitti_row(*CAT)).yolo("c", row=kitti_row(*CAT) + row)
    problems = data.ingest(max_unusable=0.5).report.problems
    assert [problem[:3] for problem in problems] == [("unreadable-labels", "labels/c.txt", 2)]


def test_a_folder_of_empty_files_is_kittis_too(data):
    data.yolo("a", "train/images", "train/labels", kitti_row(*CAT)).yolo("b", "val/images", "val/labels", "")
    assert data.labels() == {"train": {"train/images/a.jpg": [CAT]}, "val": {"val/images/b.jpg": []}}
