"""Labels find their images however the folders are spelled, and never a namesake's."""

import pytest

from rayolo.datasets.split_names import split_of_folder
from yolo_core.errors import InputError

CAT = ("cat", 80, 30, 120, 70)
ROW = "0 0.5 0.5 0.2 0.4"


def counts(data, named="", **settings):
    """split -> its number of images, once each is seen to have its box."""
    found = data.labels(named, **settings)
    assert all(boxes == [CAT] for split in found.values() for boxes in split.values())
    return {name: len(split) for name, split in found.items()}


@pytest.mark.parametrize("named", [None, "", "data.yaml"])
@pytest.mark.parametrize(
    ("train", "train_labels", "val", "val_labels"),
    [
        ("images/train", "labels/train", "images/val", "labels/valid"),
        ("Training_Images", "Training_Labels", "Validation_Images", "Validation_Labels"),
        ("TrainImages", "TrainLabels", "valimages", "vallabels"),
        ("train", "train_labels", "val", "val_labels"),
        ("train/images", "train/labels", "val/images", "val/labels_yolo"),
        ("train/img", "train/ann", "val/img", "val/ann"),
        ("Images/Train", "Labels/train", "Images/Val", "Labels/VAL"),
        ("images/train", "yolo/train", "images/val", "yolo/val"),
        ("train/images", "labels/train", "val/images", "val/txt"),
        ("train/photos", "train/photos/labels", "val/photos", "val/Annotations"),
        ("images/cars_train", "labels/cars_train", "images/cars_val", "labels/cars_val"),
        ("JPEGImages/train2017", "YOLOLabels/train2017", "JPEGImages/val2017", "YOLOLabels/val2017"),
    ],
)
def test_folders_as_people_spell_them(data, train, train_labels, val, val_labels, named):
    data.yolo(range(3), train, train_labels).yolo(range(2), val, val_labels, row="1 .5 .5 .2 .4")
    description = f"train: {train}\nval: {val}\nnames: [cat, dog]"
    data.write({"classes.txt": "cat\ndog"} if named is None else {"data.yaml": description})
    assert data.labels(named or "") == {
        "train": {f"{train}/{n}.jpg": [CAT] for n in range(3)},
        "val": {f"{val}/{n}.jpg": [("dog", *CAT[1:])] for n in range(2)},
    }


@pytest.mark.parametrize("where", ["data", "data_in_s3"])
def test_a_named_yaml_finds_a_folder_of_labels_that_arrives_later(where, request):
    data = request.getfixturevalue(where).yolo("ab", "day/images", "day/labels")
    data.write({"night/images/c.jpg": None, "data.yaml": "train: [day/images, night/images]\nnames: [cat]"})
    assert data.labels("data.yaml")["train"]["night/images/c.jpg"] == []
    assert counts(data.write({"night/labels_yolo/c.txt": ROW}), "data.yaml") == {"train": 3}


def test_clips_with_the_same_frame_names_pair_by_the_words_they_share(data):
    for number in range(3):
        data.yolo(range(2), f"raw/clip{number}", f"saved/clip{number}", row=f"{number} .5 .5 .2 .4")
    found = data.labels()["train"]
    assert found == {f"raw/clip{clip}/{n}.jpg": [(str(clip), *CAT[1:])] for clip in range(3) for n in range(2)}


def test_only_one_side_need_be_split(data):
    (data / "flat images").yolo("ab", "images", "labels/train").yolo("c", "images", "labels/val")
    (data / "flat labels").yolo("ab", "images/train", "labels").yolo("c", "images/val", "labels")
    for name in ("flat images", "flat labels"):
        assert counts((data / name).write({"classes.txt": "cat"})) == {"train": 2, "val": 1}


def test_an_image_that_was_moved_without_its_labels_keeps_them(data):
    data.yolo(["train/IMG_0001", "train/IMG_0002", "val/IMG_0003"]).yolo(["IMG_0004"], "images/val", "labels/train")
    assert counts(data.write({"classes.txt": "cat"})) == {"train": 2, "val": 2}


@pytest.mark.parametrize("night", [["0"], ["0", "5"]])
def test_labels_do_not_cross_to_a_namesake_in_another_scene(data, night):
    data.yolo(night[1:], "night/images", "night/labels").yolo("12", "day/images", "day/labels")
    data.write({"day/images/0.jpg": None, "night/labels/0.txt": ROW})
    assert data.labels(max_unusable=1)["train"]["day/images/0.jpg"] == []


def test_labels_that_fit_two_folders_are_asked_about(data):
    data.yolo(range(3), "day", "labels").yolo(range(3), "night", "labels")
    with pytest.raises(InputError, match=r"labels/0.txt: could be for day/0.jpg or night/0.jpg"):
        data.ingest()
    assert counts(data.write({"data.yaml": "train: night\nnames: [cat]"})) == {"train": 3}


def test_by_products_neither_pair_nor_count(data):
    data.yolo(range(4), "photos", "saved").write(
        {"classes.txt": "cat", "requirements.txt": "numpy", "docs/a.gif": b"GIF"}
    )
    data.write({f"{folder}/{n}.png": None for folder in ("masks", "visualisation") for n in range(4)})
    data.write({f"test/{name}.jpg": None for name in "xyz"})
    data.write({f"runs/detect/exp/labels/{name}.txt": f"{ROW} 0.9" for name in "xyz"})
    assert counts(data) == {"train": 4}


@pytest.mark.parametrize("copy", ["labels_old", "all_labels/v1"])
def test_a_second_set_of_labels_is_no_loss(data, copy):
    data.yolo(range(4)).write({"classes.txt": "cat"} | {f"{copy}/{n}.txt": "0 .1 .1 .1 .1" for n in range(4)})
    assert counts(data) == {"train": 4}
    assert data.ingest().report.counts == {"spare-labels": 4}


@pytest.mark.parametrize("named", ["", "obj.data"])
@pytest.mark.parametrize("where", ["data", "data_in_s3"])
def test_a_darknet_export_without_images_is_read_beside_them(where, named, request):
    data = request.getfixturevalue(where).yolo("ab", "photos", "obj_Train_data").yolo("c", "photos", "obj_Test_data")
    data.write(
        {"Train.txt": "data/obj_Train_data/a.jpg\ndata/obj_Train_data/b.PNG", "Test.txt": "data/obj_Test_data/c.jpg"}
    )
    data.write({"obj.data": "Train = data/Train.txt\nTest = data/Test.txt\nnames = data/obj.names", "obj.names": "cat"})
    assert counts(data, named) == {"train": 2, "test": 1}


def test_a_voc_export_without_images_is_read_beside_them(data):
    data.write(
        {f"frames/{name}.png": None for name in "abc"} | {f"task/Annotations/{n}.xml": data.voc(CAT) for n in "ab"}
    )
    data.write({"task/ImageSets/Main/Train.txt": "a\nc", "task/ImageSets/Main/Validation.txt": "b"})
    assert data.labels() == {"train": {"frames/a.png": [CAT], "frames/c.png": []}, "val": {"frames/b.png": [CAT]}}


def test_a_list_does_not_take_a_namesake_from_another_split(data):
    data.yolo(["train/0", "train/1", "val/0"]).write({"train.txt": "images/train/0.jpg\nimages/train/1.jpg"})
    with pytest.raises(InputError, match=r"images/val/1.jpg is not at that path. images/train/1.jpg has its name"):
        data.write({"val.txt": "images/val/0.jpg\nimages/val/1.jpg"}).ingest()


@pytest.mark.parametrize("named", ["", "data.yaml"])
def test_a_yaml_may_spell_a_folder_otherwise(data, named):
    data.yolo("ab", "Images/Train", "Labels/Train").yolo("c", "Validation_Images", "Validation_Labels")
    data.write({"data.yaml": "train: images/train\nval: images/val\nnames: [cat]"})
    assert counts(data, named) == {"train": 2, "val": 1}


@pytest.mark.parametrize(
    ("folder", "split"),
    [
        ("Validation_Images", "val"),
        ("trainset", "train"),
        ("TestPhotos/cats", "test"),
        ("test_tube", None),
        ("contest", None),
    ],
)
def test_the_split_of_a_folder(folder, split):
    assert split_of_folder(folder) == split


def test_a_models_output_does_not_become_the_labels_of_a_test_set(data):
    data.yolo("a", "train/images", "train/labels").yolo(["IMG_0001", "IMG_0002"], "test/images", "output/labels")
    found = data.write({"data.yaml": "train: train/images\ntest: test/images\nnames: [cat]"}).labels()
    assert list(found["test"].values()) == [[], []]


def test_a_named_yaml_finds_labels_in_a_folder_of_any_name(data):
    data.yolo("a", "day/images", "day/labels").yolo("bc", "night", "saved/night")
    data.write({"data.yaml": "train: [day/images, night]\nnames: [cat]"})
    assert counts(data, "data.yaml") == {"train": 3}
