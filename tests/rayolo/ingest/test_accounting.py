"""Every label is used, or counted against the limit of its own split."""

import os
import shutil
from pathlib import Path

import pytest

from rayolo.config.data import DataSettings
from rayolo.ingest import source
from rayolo.ingest.api import ingest
from yolo_core.errors import InputError

CAT = ("cat", 80, 30, 120, 70)
ROW = "0 0.5 0.5 0.2 0.4"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def sizes(snapshot):
    return {name: counts["images"] for name, counts in snapshot.splits.items()}


def break_link(data, path):
    link = Path(str(data.root / path))
    shutil.rmtree(link) if link.is_dir() else link.unlink()
    os.symlink(link.parent / "nowhere", link)


def to_dicom(data, number):
    (data.root / f"images/val/{number}.jpg").delete()
    data.write({f"images/val/{number}.dcm": b"DICM"})


@pytest.fixture
def split(data):
    data.yolo([f"train/{n}" for n in range(40)]).yolo([f"val/{n}" for n in range(4)])
    return data.write({"data.yaml": "train: images/train\nval: images/val\nnames: [cat]"})


EARLY = {
    "no image has this name|only images in other folders": lambda data, n: (data.root / f"images/val/{n}.jpg").delete(),
    "val/0.dcm: DCM images are not read": to_dicom,
    "val/0.jpg: a link to a file that does not exist": lambda data, n: break_link(data, f"images/val/{n}.jpg"),
    "val/0.txt: a link to a file that does not exist": lambda data, n: break_link(data, f"labels/val/{n}.txt"),
    "val/0.txt: a Git LFS pointer": lambda data, n: data.write({f"labels/val/{n}.txt": POINTER}),
    "val/0.txt, line 1: expected": lambda data, n: data.write({f"labels/val/{n}.txt": "0 1"}),
}
LATE = {
    "images/val/0.jpg: ": lambda data, n: data.write({f"images/val/{n}.jpg": b"text"}),
    "val/0.jpg has lost every box": lambda data, n: data.write({f"labels/val/{n}.txt": "0 .5 .5 0 .4"}),
}


@pytest.mark.parametrize("named", ["", "data.yaml"])
@pytest.mark.parametrize("cause", EARLY | LATE)
def test_a_small_split_that_loses_half_is_refused(split, cause, named, monkeypatch):
    for number in (0, 1):
        (EARLY | LATE)[cause](split, number)
    assert sizes(split.ingest(named, max_unusable=0.5)) == {"train": 40, "val": 2}
    if cause in EARLY:
        monkeypatch.setattr(source, "pack_images", lambda *_: pytest.fail("the images were decoded"))
    with pytest.raises(InputError, match=rf"(?s)in `val`, 2 of 4 images are unusable.*({cause})"):
        split.ingest(named)


def test_a_list_says_why_an_image_that_is_there_is_lost(data):
    data.yolo("a").write({"images/b.jxl": b"", "labels/b.txt": ROW, "train.txt": "images/a.jpg\nimages/b.jpg"})
    with pytest.raises(InputError, match=r"1 of 2 images(?s:.*)images/b.jxl: JXL images are not read"):
        data.ingest()


def test_a_coco_image_that_is_a_broken_link_is_named_as_one(data):
    data.write(
        {"a.jpg": None, "b.jpg": None, "x.json": data.coco({f"{n}.jpg": [(1, 0, 0, 5, 5)] for n in "ab"}, {1: "cat"})}
    )
    break_link(data, "b.jpg")
    with pytest.raises(InputError, match=r"b\.jpg: a link to a file that does not exist"):
        data.ingest()


def test_an_original_beside_its_converted_copy_is_no_loss(data):
    assert data.yolo("a").write({"images/a.dcm": b"DICM", "classes.txt": "cat"}).ingest().report.counts == {}


@pytest.mark.parametrize("named", ["", "data.yaml"])
@pytest.mark.parametrize("folder", ["labels/val", "images/val"])
def test_a_folder_that_is_a_broken_link_is_named(split, folder, named):
    break_link(split, folder)
    with pytest.raises(InputError, match=f"{folder} is a link to nothing"):
        split.ingest(named)


@pytest.mark.parametrize("file", ["data.yaml", "classes.txt", "val.txt", "set.zip"])
def test_a_pointer_in_place_of_a_datasets_own_file_is_named(data, file):
    with pytest.raises(InputError, match=f"{file} is a Git LFS pointer.*git lfs pull"):
        data.yolo("a").write({file: POINTER}).ingest(file if file == "set.zip" else "")


def test_boxes_are_counted_though_their_images_remain(data):
    data.yolo("ab", row=f"{ROW}\n0 .5 .5 0 .4")
    assert data.ingest().report.counts["no-area"] == 2
    with pytest.raises(InputError, match=r"in `train`, 3 of 6 boxes are unusable.*no area"):
        data.yolo("c", row=f"{ROW}\n0 1.2 .5 .1 .4").ingest()


def test_an_image_that_lost_its_only_box_is_no_background(data):
    data.yolo("a").yolo("b", row="0 .5 .5 0 .4").yolo("cde", row="0 0 0 0 0").write({"classes.txt": "cat"})
    assert data.labels()["train"] == {"images/a.jpg": [CAT]} | {f"images/{name}.jpg": [] for name in "cde"}


def test_images_emptied_by_dropping_a_class_are_background(data):
    data.yolo("a").yolo("bcd", row="1 .5 .5 .2 .4").write({"classes.txt": "cat\ndog"})
    assert sizes(data.ingest(classes={"dog": "drop"})) == {"train": 4}


def test_backgrounds_and_unlabelled_test_images_are_welcome(data):
    data.yolo(["train/a"]).yolo(["train/b", "train/c"], row="").write({"labels/README.txt": "Drawn in May."})
    data.write({f"{folder}/{name}.jpg": None for folder in ("images/train", "empty", "images/test") for name in "xyz"})
    data.write({"data.yaml": "train: [images/train, empty]\ntest: images/test\nnames: [cat]"})
    assert (sizes(data.ingest()), data.ingest().report.problems) == ({"train": 9, "test": 3}, [])


def test_in_retraining_labels_may_come_before_their_images(data):
    data.yolo("a").write({f"labels/{name}.txt": ROW for name in "bcd"} | {"images/e.jpg": None})
    assert data.ingest(hold_unlabelled=True).held == 1
    with pytest.raises(InputError, match="3 of 5 images"):
        data.ingest()


def test_a_named_yamls_list_may_take_a_few_of_many(data):
    data.yolo([f"clip{clip}/{n}" for clip in range(3) for n in range(3)]).write({"labels/clip0/9.txt": ROW})
    data.write({"few.txt": "images/clip0/0.jpg", "data.yaml": "train: few.txt\nnames: [cat]"})
    snapshot = data.ingest("data.yaml")
    assert (sizes(snapshot), snapshot.report.counts) == ({"train": 1}, {"unlisted-labels": 2, "orphan-labels": 1})


def test_a_labelled_folder_that_no_split_takes_is_a_loss(data):
    data.yolo("ab", "day/images", "day/labels").write({"data.yaml": "train: day/images\nnames: [cat]"})
    shutil.copytree(str(data.root / "day"), str(data.root / "before splitting"))
    assert sizes(data.ingest()) == {"train": 2}
    with pytest.raises(InputError, match=r"(?s)3 of 5 images.*no split takes.*night/images/c.jpg"):
        data.yolo("cde", "night/images", "night/labels").ingest()
    assert sizes(data.ingest("data.yaml")) == {"train": 2}


def test_a_list_for_validation_alone_leaves_the_rest_to_train(data):
    assert sizes(data.yolo("abc").write({"val.txt": "images/c.jpg"}).ingest()) == {"train": 2, "val": 1}


def test_an_image_labelled_in_another_format_is_no_background(data):
    data.yolo("ab").write({"images/c.jpg": None, "labels/c.xml": data.voc(CAT)})
    with pytest.raises(InputError, match=r"images/c.jpg: its boxes are in labels/c.xml"):
        data.ingest(layout="yolo")


def test_a_missing_image_is_lost_to_val_and_not_to_trainval(data):
    data.write(
        {f"JPEGImages/{n}.jpg": None for n in range(21)} | {f"Annotations/{n}.xml": data.voc(CAT) for n in range(22)}
    )
    lists = {"train": range(20), "val": range(20, 22), "trainval": range(22)}
    data.write({f"ImageSets/Main/{name}.txt": "\n".join(map(str, lines)) for name, lines in lists.items()})
    with pytest.raises(InputError, match="in `val`, 1 of 2 images"):
        data.ingest()


def subsets(data, layout, **members):
    """As CVAT exports them."""
    for name, stems in members.items():
        if layout == "voc":
            data.write(
                {f"JPEGImages/{stem}.jpg": None for stem in stems} | {f"ImageSets/Main/{name}.txt": "\n".join(stems)}
            )
            data.write({f"Annotations/{stem}.xml": data.voc(CAT) for stem in stems})
            continue
        images, labels = (f"images/{name}", f"labels/{name}") if layout == "yaml" else [f"obj_{name}_data"] * 2
        data.yolo(stems, images, labels).write(
            {f"{name}.txt": "\n".join(f"data/{images}/{stem}.jpg" for stem in stems)}
        )
    if layout == "yaml":
        data.write({"data.yaml": "path: .\nnames: [cat]\n" + "".join(f"{name}: {name}.txt\n" for name in members)})
    elif layout == "darknet":
        data.write({"obj.data": "names = obj.names\n" + "".join(f"{name} = data/{name}.txt\n" for name in members)})
    return data.write({"obj.names": "cat"})


@pytest.mark.parametrize("layout", ["voc", "yaml", "darknet", "lists"])
@pytest.mark.parametrize(
    ("members", "settings", "expected"),
    [
        ({"Train": "a", "night": "bcd", "Validation": "e"}, {}, {"train": 4, "val": 1}),
        ({"day": "ab", "night": "cd"}, {}, {"train": 4}),
        ({"train": "ab", "holdout": "c"}, {}, {"train": 2, "val": 1}),
        ({"train": "ab", "val": "c", "excluded": "d"}, {}, {"train": 2, "val": 1, "excluded": 1}),
        ({"train": "a", "day": "bc", "night": "d"}, {"val": "night"}, {"train": 3, "night": 1}),
        ({"train": "a", "day": "bc"}, {"train": "day"}, {"train": 1, "day": 2}),
    ],
)
def test_subsets_under_the_users_own_names(data, layout, members, settings, expected):
    snapshot = subsets(data, layout, **members).ingest(**settings)
    assert sizes(snapshot) == expected
    assert set(snapshot.split_names(DataSettings(**settings))) <= expected.keys()
    assert ("unused-subset" in snapshot.report.counts) == ("excluded" in members)


def test_a_lone_subset_and_one_that_repeats_others_keep_their_names(data):
    assert sizes(subsets(data / "lone", "voc", batch="ab").ingest()) == {"batch": 2}
    assert sizes(subsets(data / "repeating", "voc", train="ab", small="a").ingest()) == {"train": 2, "small": 1}


def test_a_folder_named_for_evaluation_is_not_trained_on(data):
    assert sizes(data.yolo(["day/a", "night/b", "eval/c"]).ingest()) == {"train": 2, "val": 1}


def test_a_subset_whose_images_are_gone_is_refused(data):
    subsets(data, "darknet", train="ab", night="ab")
    for name in "ab":
        (data.root / f"obj_night_data/{name}.jpg").delete()
    with pytest.raises(InputError, match="in `night`, 2 of 2 images"):
        data.ingest()


@pytest.mark.parametrize("named", ["", "data.yaml"])
def test_images_whose_labels_are_still_in_an_archive_are_no_background(data, named):
    data.yolo("a", "day/images", "day/labels").write({"night/images/b.jpg": None, "night/labels.zip": b"PK"})
    with pytest.raises(InputError, match=r"night/images has no label files, and night/labels\.zip"):
        data.write({"data.yaml": "train: [day/images, night/images]\nnames: [cat]"}).ingest(named)


def test_an_image_whose_label_file_has_a_longer_name_is_no_background(data):
    data.yolo("a").write({"images/b.jpg": None, "labels/b_label.txt": ROW})
    assert list(data.labels(max_unusable=0.5)["train"]) == ["images/a.jpg"]


def test_other_text_files_with_numbers_are_no_lost_labels(data):
    data.yolo("a").write({"classes.txt": "cat"})
    for folder, text in {"calib": "P0: 7.2 0 6.0 0 0", "truth": "cat 1 2 3 4", "out": f"{ROW} 0.87\n"}.items():
        data.write({f"{folder}/{number}.txt": text for number in range(20)})
    assert data.ingest().report.counts == {}


@pytest.mark.parametrize("named", ["", "data.yaml"])
def test_splits_that_the_yaml_omits_are_found_as_people_spell_them(data, named):
    data.yolo("a", "train/images", "train/labels").yolo("b", "Validation_Images", "Validation_Labels")
    data.yolo("c", "testing/images", "testing/labels").write({"data.yaml": "train: train/images\nnames: [cat]"})
    assert sizes(data.ingest(named)) == {"train": 1, "val": 1, "test": 1}


def test_a_lone_subset_is_trained_on_beside_another_source(data):
    sources = [subsets(data / "one", "voc", batch="ab").root, subsets(data / "two", "voc", train="c").root]
    assert sizes(ingest(list(map(str, sources)))) == {"train": 3}


def test_a_named_yaml_does_not_answer_for_the_labels_of_other_images(data):
    data.yolo(["day/a", "night/b", "night/c"]).write({f"annotations/day/{name}.txt": "1,2,3,4" for name in "a"})
    data.write({"images/day/empty.jpg": None, "data.yaml": "train: images/day\nnames: [cat]"})
    assert data.ingest("data.yaml").report.counts == {"missing-labels": 1, "unlisted-labels": 2}
