"""Datasets as they lie in a project's folder: among originals, leftovers of conversions and a trainer's output."""

import pytest

from yolo_core.errors import InputError

CAT = ("cat", 80, 30, 120, 70)
ROW = "0 0.5 0.5 0.2 0.4"
NAMES = {"classes.txt": "cat"}
PHOTOS = [f"photo{n}" for n in range(4)]


def counts(data, named="", **settings):
    """split -> its number of images, once each is seen to have its box."""
    found = data.labels(named, **settings)
    assert all(boxes == [CAT] for split in found.values() for boxes in split.values())
    return {name: len(split) for name, split in found.items()}


@pytest.mark.parametrize("named", ["", "data.yaml"])
def test_a_hidden_folder_of_labels_is_read_and_other_hidden_folders_are_not(data, named):
    data.yolo("ab", "images/train", "labels/train").yolo("cd", "images/val", ".labels/val")
    data.yolo("e", "images/train/.ipynb_checkpoints", "labels/train/.ipynb_checkpoints")
    data.write({"data.yaml": "train: images/train\nval: images/val\nnames: [cat]", ".labels/val/._c.txt": "fork"})
    assert counts(data, named) == {"train": 2, "val": 2}


@pytest.mark.parametrize(
    ("folder", "text"),
    [("annotations", "80,30,40,40,1,4,0,0"), ("images", "a photo of a cat"), ("annotations", "1\n80 30 120 70")],
)
def test_of_two_text_files_the_one_with_yolo_rows_is_used(data, folder, text):
    data.yolo("abc").write(NAMES | {f"{folder}/{name}.txt": text for name in "abc"})
    assert counts(data) == {"train": 3}


def test_an_image_whose_labels_were_not_converted_is_no_background(data):
    data.yolo("ab").write({f"annotations/{name}.txt": "80,30,40,40,1,4,0,0" for name in "abc"})
    with pytest.raises(InputError, match=r"(?s)1 of 3 images.*annotations/c.txt"):
        data.write({"images/c.jpg": None, "data.yaml": "train: images\nnames: [cat]"}).ingest()


@pytest.mark.parametrize(("suffix", "text"), [("", ROW), (".rtf", rf"{{\rtf1 \f0 {ROW}}}"), (".txt.rtf", ROW)])
def test_a_label_file_that_an_editor_renamed_leaves_no_background(data, suffix, text):
    data.yolo("ab").write({"images/c.jpg": None, f"labels/c{suffix}": text})
    with pytest.raises(InputError, match=f"its boxes are in labels/c{suffix}, "):
        data.ingest()


def test_a_class_called_mask_is_no_by_product(data):
    (data / "a").yolo(PHOTOS[:2], "images/mask").yolo(PHOTOS[2:], "images/bare")
    (data / "b").yolo(PHOTOS[:2]).yolo(PHOTOS[2:], "images/more", "labels/face_mask")
    (data / "c").yolo(PHOTOS, "photos", "saved").write({f"mask/{name}.png": None for name in PHOTOS})
    for name in "abc":
        assert counts((data / name).write(NAMES)) == {"train": 4}


def test_an_image_among_by_products_is_not_said_to_be_absent(data):
    with pytest.raises(InputError, match=r"such as previews/c.jpg"):
        data.yolo("ab").yolo("cd", "previews").ingest()


def test_a_trainers_saved_predictions_are_not_trained_on(data):
    data.yolo("ab").write(NAMES).yolo("cd", "runs/detect/predict", "runs/detect/predict/labels", "0 .1 .1 .1 .1")
    assert counts(data) == {"train": 2}


def test_labelimgs_class_files_may_have_grown(data):
    data.yolo(["train/a", "val/b"]).write({"labels/train/classes.txt": "cat", "labels/val/classes.txt": "cat\ndog"})
    assert list(data.ingest().classes) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("folder", "spelling"), [("shots", "{}_jpg.rf.0a1b2c"), ("raw", "{}"), ("data/originals", "{}")]
)
def test_the_originals_of_a_prepared_dataset_are_no_loss(data, folder, spelling):
    data.yolo([spelling.format("a")], "train/images", "train/labels")
    data.write({f"{folder}/a.jpg": data.picture("a", (400, 200)), f"{folder}/a.txt": ROW})
    data.write({"data.yaml": "train: train/images\nnames: [cat]"})
    assert counts(data) == {"train": 1}
    with pytest.raises(InputError, match=rf"(?s)no split takes.*{folder}/new.jpg"):
        data.yolo(["new"], folder, folder).ingest()


@pytest.mark.parametrize("layout", ["yolo", "voc"])
def test_lists_may_omit_some_labelled_images_but_not_most(data, layout):
    def add(names):
        label = {"yolo": ("labels/{}.txt", ROW), "voc": ("Annotations/{}.xml", data.voc(CAT))}[layout]
        data.write({f"images/{n}.jpg": None for n in names} | {label[0].format(n): label[1] for n in names})

    lists = {"yolo": {"train.txt": "images/a.jpg\nimages/b.jpg"}, "voc": {"ImageSets/Main/train.txt": "a\nb"}}
    data.write(NAMES | lists[layout])
    add("abcd")
    assert counts(data) == {"train": 2}
    add("e")
    with pytest.raises(InputError, match=r"(?s)3 of 5 images.*no split takes.*images/c.jpg"):
        data.ingest()
    assert counts(data, max_unusable=0.9) == {"train": 2}


@pytest.mark.parametrize("more", [" 80,30,120,70,0 1,2,3,4,0", "\tlabels/x.txt", " annotations/x.xml"])
def test_a_list_may_have_more_columns(data, more):
    data.yolo(["a b", "c.jpg d"]).write(NAMES | {"train.txt": f"images/a b.jpg{more}\nimages/c.jpg d.jpg"})
    assert counts(data) == {"train": 2}


def test_a_voc_list_may_flag_its_names(data):
    data.write({f"JPEGImages/{n}.jpg": None for n in "ab"} | {f"Annotations/{n}.xml": data.voc(CAT) for n in "ab"})
    data.write({"ImageSets/Main/train.txt": "a  1", "ImageSets/Main/val.txt": "b -1"})
    assert counts(data) == {"train": 1, "val": 1}


@pytest.mark.parametrize("prefix", ["8a3f12cd-", "01234567__"])
def test_label_studios_labels_pair_with_the_original_images(data, prefix):
    data.write(NAMES | {f"images/{n}.jpg": None for n in "ab"} | {f"labels/{prefix}{n}.txt": ROW for n in "ab"})
    assert counts(data) == {"train": 2}


BOX = "<bndbox><xmin>80</xmin><ymin>30</ymin><xmax>120</xmax><ymax>70</ymax></bndbox>"
TRIANGLE = "<polygon><x1>10</x1><y1>5</y1><x2>30</x2><y2>40</y2><x3>4</x3><y3>20</y3></polygon>"


@pytest.mark.parametrize(
    ("content", "boxes"),
    [
        (f"<name>cat</name>{BOX}{BOX.replace('80', '90')}", [CAT, ("cat", 90, 30, 120, 70)]),
        (f"<name>cat</name>{TRIANGLE}", [("cat", 4, 5, 30, 40)]),
        (f"<name>cat</name>{TRIANGLE}{BOX}", [CAT]),
        (" ", []),
        ("<name>cat</name>", None),
        ("<name>cat</name><polygon/>", None),
        (f"<name>cat</name>{TRIANGLE.replace('<y3>20</y3>', '')}", None),
    ],
)
def test_voc_objects_as_other_tools_write_them(data, content, boxes):
    data.write({"a.jpg": None, "a.xml": data.voc(CAT), "b.jpg": None})
    data.write({"b.xml": data.voc().replace("</annotation>", f"<object>{content}</object></annotation>")})
    assert data.labels(max_unusable=0.9)["train"].get("b.jpg") == boxes


def test_a_voc_box_outside_any_object_leaves_no_background(data):
    data.write({"a.jpg": None, "a.xml": data.voc(CAT), "b.jpg": None, "b.xml": data.voc(CAT).replace("object", "item")})
    with pytest.raises(InputError, match="a <bndbox> is in <item>"):
        data.ingest()


@pytest.mark.parametrize("spelling", ["gt_{}", "{} (1)", "{} "])
def test_a_label_file_with_more_in_its_name_leaves_no_background(data, spelling):
    data.yolo(range(12)).write(NAMES | {"images/a.jpg": None, f"labels/{spelling.format('a')}.txt": ROW})
    assert counts(data) == {"train": 12}


def test_a_list_does_not_excuse_orphans_while_its_images_lack_labels(data):
    data.yolo("ab").write({"images/c.jpg": None, "images/d.jpg": None} | {f"labels/{n}.txt": ROW for n in range(9)})
    with pytest.raises(InputError, match=r"2 of 6 images.*labels without their image"):
        data.write({"train.txt": "\n".join(f"images/{name}.jpg" for name in "abcd")}).ingest()


def test_a_named_yaml_finds_the_labels_of_part_of_a_folder(data):
    data.yolo("ab").yolo("cd", labels="lables").write({"data.yaml": "train: images\nnames: [cat]"})
    assert counts(data, "data.yaml") == {"train": 4}


def test_a_split_that_was_not_converted_is_no_background(data):
    data.yolo("ab", "images/train", "labels/train").write(
        {"images/val/photo.jpg": None, "xml/photo.xml": data.voc(CAT)}
    )
    with pytest.raises(InputError, match=r"its boxes are in xml/photo.xml"):
        data.write({"data.yaml": "train: images/train\nval: images/val\nnames: [cat]"}).ingest("data.yaml")


def test_images_that_only_trainval_names_are_trained_on(data):
    data.write({f"JPEGImages/{n}.jpg": None for n in "abc"} | {f"Annotations/{n}.xml": data.voc(CAT) for n in "abc"})
    lists = {"train": "a", "val": "b", "trainval": "a\nb\nc"}
    data.write({f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    assert counts(data) == {"train": 2, "val": 1, "trainval": 3}


@pytest.mark.parametrize("images", ["images/{}", "{}/obj_train_data"])
def test_cvats_default_folder_does_not_name_the_split(data, images):
    for split, names in (("train", "abc"), ("val", "ab")):
        data.yolo(names, images.format(split), f"{split}/obj_train_data")
    assert counts(data.write(NAMES)) == {"train": 3, "val": 2}


def test_xml_that_declares_utf8_with_no_hyphen_keeps_its_accents(data):
    text = "<?xml version='1.0' encoding='utf8'?>" + data.voc(("maçã", 1, 1, 9, 9))
    assert data.write({"a.jpg": None, "a.xml": text}).ingest().classes == ("maçã",)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels/b.txt": "0 .5 .5 .2 .4"}, "such as labels/b.txt and images such as images/a.jpg, but no label file"),
        ({"labels/a.txt": "1\n10 20 80 90\n"}, "looks like BBox-Label-Tool's text"),
    ],
)
def test_text_files_that_cannot_be_used_are_named(data, files, message):
    with pytest.raises(InputError, match=message):
        data.write({"images/a.jpg": None, **files}).ingest()
