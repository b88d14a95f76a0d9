import shutil
import unicodedata

import pytest

from rayolo.ingest.api import ingest
from yolo_core.errors import InputError

CAT = ("cat", 80, 30, 120, 70)
ROW = "0 0.5 0.5 0.2 0.4"


def members(data, named="", **settings):
    """split -> file names, once every image is seen to have its box."""
    found = data.labels(named, **settings)
    assert all(boxes == [CAT] for split in found.values() for boxes in split.values())
    return {name: sorted(path.rpartition("/")[2] for path in split) for name, split in found.items()}


@pytest.fixture
def roboflow(data):
    return data.yolo(["a", "b"], "train/images", "train/labels").yolo(["c"], "valid/images", "valid/labels")


@pytest.mark.parametrize("named", ["", "my set.yml"])
@pytest.mark.parametrize(
    "text",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 1\nnames: ['cat']",
        "train: /content/drive/test/set/train/images\nval: /content/set/valid/images/\nnames: {0: cat}",
        "train: C:\\Users\\ann\\set\\train\\images\nvalid: .\\valid\\images\nnames:\n  - cat",
        "path: ../datasets/set\ntrain: [train/images]\nval: val/images\ntest:\nnames:\n  0: cat",
        "\ufefftrain: train\r\nvalidation: valid\r\nnames: [cat]\r\n",
        "train: lists/train.txt\nval: [lists/val.txt]\nnames: [cat]",
        "train: train/images\nnames: [cat]",
        "names: [cat]",
    ],
)
def test_a_data_yaml_finds_its_images_from_any_folder(roboflow, text, named, monkeypatch, tmp_path):
    if "lists" in text:
        train = "/home/ann/set/train/images/a.jpg\r\n\r\nD:\\set\\train\\images\\B.JPG"
        roboflow.write({"lists/train.txt": train, "lists/val.txt": "./valid/images/c.jpg\n"})
    monkeypatch.chdir("/")
    assert members(roboflow.write({"my set.yml": text}), named) == {"train": ["a.jpg", "b.jpg"], "val": ["c.jpg"]}


def test_a_named_yaml_may_lie_apart_from_its_images(data):
    (data / "sets/pets").yolo(["one/a", "two/b", "val/c", "unused/d"])
    data.write(
        {"config/pets.yaml": "path: ../sets/pets\ntrain: [images/one, images/two]\nval: images/val\nnames: [cat]"}
    )
    assert members(data, "config/pets.yaml") == {"train": ["a.jpg", "b.jpg"], "val": ["c.jpg"]}
    (data / "sets/pets").yolo(["two/e"])
    assert members(data, "config/pets.yaml")["train"] == ["a.jpg", "b.jpg", "e.jpg"]


def test_a_path_that_fits_inside_and_outside_is_asked_about(data):
    data.yolo(["outer"], "train/images", "train/labels")
    inner = (data / "set").yolo(["inner"], "train/images", "train/labels")
    inner.write({"data.yaml": "train: ../train/images\nnames: [cat]"})
    with pytest.raises(InputError, match=r"could be .*set/train/images or .*data/train/images.*data.paths=inside"):
        inner.ingest()
    assert members(inner, paths="inside") == {"train": ["inner.jpg"]}
    assert members(inner, paths="as-written") == {"train": ["outer.jpg"]}


def test_a_missing_validation_folder_is_not_replaced_by_the_training_images(data):
    data.yolo(["a"]).write({"data.yaml": "train: images\nval: ../valid/images\nnames: [cat]"})
    with pytest.raises(InputError, match=r"`val` is \.\./valid/images, but no images are there"):
        data.ingest()


def test_names_are_words_and_a_map_is_read_by_its_keys(data):
    data.yolo(["a"], row="2 .5 .5 .2 .4").write({"data.yaml": "train: images\nnames: {2: no, 0: 010, 1: on}"})
    assert data.ingest().classes == ("010", "on", "no")
    assert data.labels()["train"]["images/a.jpg"] == [("no", *CAT[1:])]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": "train: images\nnc: 2\nnames: [cat]"}, "`nc` is 2, but 1 classes"),
        ({"data.yaml": "train: images\nnames: cat, dog"}, "must be a list"),
        ({"data.yaml": "train: images\nnames: [cat"}, "data.yaml, line 2: not valid YAML"),
        ({"classes.txt": "cat\n\ndog"}, "classes.txt, line 2: a blank line"),
        ({"classes.txt": "cat\ndog", "labels/classes.txt": "dog\ncat"}, "name different classes"),
        ({"a.yaml": "names: [cat]", "b.yaml": "names: [dog]"}, r"a.yaml.*b.yaml.*Give the file"),
        ({"images/a.txt": ROW}, r"two label files.*data.layout=darknet"),
    ],
)
def test_contradictions_are_refused(data, files, message):
    with pytest.raises(InputError, match=message):
        data.yolo(["a"]).write(files).ingest()


def test_two_layouts_in_one_folder_are_named_with_the_option_that_chooses(data):
    data.yolo(["a"]).write({"classes.txt": "cat", "Annotations/a.xml": data.voc(("dog", 1, 2, 3, 4))})
    with pytest.raises(InputError, match=r"yolo \(labels/a.txt\) and as voc \(Annotations/a.xml\).*data.layout=voc"):
        data.ingest()
    assert (data.ingest(layout="yolo").classes, data.ingest(layout="voc").classes) == (("cat",), ("dog",))


def exports(data):
    """The files that each tool writes for a.jpg in train and, where it knows splits, b.jpg in val."""
    xml = data.voc(CAT)

    def coco(name):
        return data.coco({name: [(1, 80, 30, 40, 40)]}, {1: "cat"})

    def beside(*stems):
        return {stem + suffix: content for stem in stems for suffix, content in ((".jpg", None), (".txt", ROW))}

    return {
        "roboflow darknet": beside("train/a", "valid/b")
        | {"train/_darknet.labels": "cat", "README.roboflow.txt": "Hi"},
        "roboflow yolo": {"train/images/a.jpg": None, "train/labels/a.txt": ROW}
        | {"valid/images/b.jpg": None, "valid/labels/b.txt": ROW}
        | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [cat]"},
        "roboflow coco": {"train/a.jpg": None, "train/_annotations.coco.json": coco("a.jpg")}
        | {"valid/b.jpg": None, "valid/_annotations.coco.json": coco("b.jpg")},
        "roboflow voc": {"train/a.jpg": None, "train/a.xml": xml, "valid/b.jpg": None, "valid/b.xml": xml},
        "cvat yolo": beside("obj_Train_data/a", "obj_Validation_data/b")
        | {
            "obj.names": "cat\n",
            "Train.txt": "data/obj_Train_data/a.jpg",
            "Validation.txt": "data/obj_Validation_data/b.jpg",
        }
        | {"obj.data": "classes = 1\nTrain = data/Train.txt\nValidation = data/Validation.txt\nnames = data/obj.names"},
        "cvat coco": {"images/Train/a.jpg": None, "annotations/instances_Train.json": coco("a.jpg")}
        | {"images/Validation/b.jpg": None, "annotations/instances_Validation.json": coco("b.jpg")},
        "cvat voc": {"JPEGImages/x/a.jpg": None, "Annotations/x/a.xml": xml, "ImageSets/Main/default.txt": "x/a\n"}
        | {"ImageSets/Main/cat_default.txt": "x/a  1\n", "labelmap.txt": "cat:::", "SegmentationClass/x/a.png": None},
        "label studio yolo": {"images/a.jpg": None, "labels/a.txt": ROW, "classes.txt": "cat\n"}
        | {"notes.json": {"categories": [{"id": 0, "name": "cat"}], "info": {}}},
        "label studio coco": {"images/a.jpg": None, "result.json": coco("../../label-studio/media/upload/1/a.jpg")},
        "label studio voc": {"images/a.jpg": None, "Annotations/a.xml": xml},
        "labelimg yolo": {"photos/a.jpg": None, "saved/a.txt": ROW, "saved/classes.txt": "cat\n"},
        "labelimg voc": {"a.jpg": None, "a.xml": xml},
        "darknet names only": beside("img/a") | {"pets.names": "cat"},
        "darknet lists only": beside("obj/a", "obj/b")
        | {"obj.names": "cat", "train.txt": "x/obj/a.jpg", "valid.txt": "x/obj/b.jpg"},
        "voc devkit": {f"VOC2007/JPEGImages/{name}.jpg": None for name in "ab"}
        | {f"VOC2007/Annotations/{name}.xml": xml for name in "ab"}
        | {"VOC2007/ImageSets/Main/train.txt": "\ufeffa\r\n", "VOC2007/ImageSets/Main/val.txt": "b.jpg"},
    }


def test_each_tools_export_is_read_as_a_folder_and_as_a_zip(data):
    for tool, files in exports(data).items():
        folder = (data / tool).write(files)
        expected = {"train": ["a.jpg"]} | ({"val": ["b.jpg"]} if any(f.endswith("b.jpg") for f in files) else {})
        assert members(folder) == expected, tool
        shutil.make_archive(str(folder.root), "zip", str(data.root), tool)
        assert data.ingest(f"{tool}.zip").id == folder.ingest().id, tool


def test_one_dataset_in_four_layouts_is_one_snapshot(data):
    boxes = {"train": [(1, 25, 12.5, 50, 25), (0, 100, 50, 75, 37.5)], "val": [(1, 0, 0, 200, 100)]}
    for split, rows in boxes.items():
        image = data.picture(split)
        text = "\n".join(f"{c} {(x + w / 2) / 200} {(y + h / 2) / 100} {w / 200} {h / 100}" for c, x, y, w, h in rows)
        xml = data.voc(*[(("cat", "dog")[c], x, y, x + w, y + h) for c, x, y, w, h in rows])
        document = data.coco({f"{split}.jpg": rows}, {0: "cat", 1: "dog"})
        data.write({f"yolo/images/{split}/a.jpg": image, f"yolo/labels/{split}/a.txt": text})
        data.write(
            {f"darknet/{split}1.jpg": image, f"darknet/{split}1.txt": text, f"darknet/{split}.txt": f"{split}1.jpg"}
        )
        data.write({f"coco/images/{split}.jpg": image, f"coco/{split}.json": document})
        data.write({f"voc/JPEGImages/{split}.jpg": image, f"voc/Annotations/{split}.xml": xml})
        data.write({f"voc/ImageSets/Main/{split}.txt": split})
    data.write(
        {"yolo/data.yaml": "train: images/train\nval: images/val\nnames: [cat, dog]", "darknet/obj.names": "cat\ndog"}
    )
    data.write({"darknet/obj.data": "train=train.txt\nvalid=val.txt\nnames=obj.names"})
    assert len({data.ingest(layout).id for layout in ("yolo", "darknet", "coco", "voc")}) == 1
    assert data.labels("voc")["train"] == {
        "images/train/a.jpg": [("dog", 25, 12.5, 75, 37.5), ("cat", 100, 50, 175, 87.5)]
    }


@pytest.mark.parametrize("where", ["data", "data_in_s3"])
def test_file_names_as_people_have_them(where, request):
    data = request.getfixturevalue(where)
    names = ["a b+c.JPG", "100%.png", "x%20y.webp", "v1.2.bmp", "one/same.tiff", "two/same.tif", "été.jpeg"]
    for number, name in enumerate(names):
        label = unicodedata.normalize("NFD", name.rpartition(".")[0])
        data.write({f"images/{name}": None, f"labels/{label}.txt": f"{number} .5 .5 .2 .4"})
    data.write(
        dict.fromkeys(["__MACOSX/images/x.jpg", "images/._x.jpg", "labels/._x.txt", "images/.cache/x.jpg"], b"\0\5")
    )
    snapshot = data.ingest()
    expected = {f"images/{name}": [(str(number), *CAT[1:])] for number, name in enumerate(names)}
    assert data.labels_of(snapshot) == {"train": expected}
    assert snapshot.report.counts == {"unnamed-classes": 1}


def test_an_image_does_not_borrow_the_labels_of_its_namesake(data):
    data.yolo(["train/b", "val/a"]).write(
        {"images/train/a.jpg": None, "images/masks/b.png": None, "classes.txt": "cat"}
    )
    assert data.labels()["train"] == {"images/train/a.jpg": [], "images/train/b.jpg": [CAT]}
    assert data.ingest().report.counts == {"missing-labels": 1, "unlisted-image": 1}


def test_sources_are_merged_by_class_name(data):
    data.write({"one/classes.txt": "cat\ndog"}).yolo(["a"], "one/images", "one/labels")
    data.write({"two/val/b.jpg": None, "two/val/b.xml": data.voc(("Cat", 1, 2, 3, 4), ("dog", 5, 6, 7, 8))})
    snapshot = ingest([str(data.root / "one"), str(data.root / "two")])
    assert snapshot.classes == ("cat", "dog", "Cat")
    assert data.labels_of(snapshot) == {
        "train": {f"{data.root}/one/images/a.jpg": [CAT]},
        "val": {f"{data.root}/two/val/b.jpg": [("Cat", 1, 2, 3, 4), ("dog", 5, 6, 7, 8)]},
    }
    assert snapshot.split("val").read([0]) == [(data.root / "two/val/b.jpg").read()]
    assert snapshot.report.counts == {"doubtful-classes": 1}


@pytest.mark.parametrize(
    ("files", "named", "message"),
    [
        ({}, "", "does not exist"),
        ({"a.jpg": None}, "", "1 images but no labels"),
        ({"a.jpg": None, "a.txt": ""}, "", "has no labels"),
        ({"a.jpg": None, "a.xml": ""}, "", "a.xml, line 1: not valid"),
        ({"a.jpg": None, "_annotations.coco.json": ""}, "", "coco.json, line 1"),
        ({"a.jpg": None, "tasks.json": "[]"}, "", "tasks.json is none of these"),
        ({"a.jpg": None}, "a.jpg", "is not a dataset"),
        ({"set.zip": b"PK"}, "", "give it as the source"),
        ({"set.zip": b"PK"}, "set.zip", "not a complete zip"),
    ],
)
def test_what_is_no_dataset_is_explained(data, files, named, message):
    with pytest.raises(InputError, match=message):
        data.write(files).ingest(named)
