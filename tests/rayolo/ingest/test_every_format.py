"""What holds for all formats: one snapshot, and being told apart."""

import shutil

import pytest

from rayolo.datasets.export.api import export_snapshot
from tests.rayolo.ingest.tool_exports import (
    cvat_box,
    cvat_image,
    cvat_xml,
    every_format,
    kitti_row,
    labelme_json,
    labelme_shape,
)
from yolo_core.errors import InputError

DATASET = {
    "train": {
        "a.jpg": [("dog", 10.1, 20.37, 57.3, 99.99), ("cat", 0, 0, 200, 100)],
        "b.jpg": [],
        "c d.jpg": [("traffic light", 33.33, 7, 66.67, 29)],
    },
    "val": {"e.jpg": [("cat", 129, 57, 171, 58.5)]},
}
CAT = ("cat", 80, 30, 120, 70)
TABLE = "filename,class,xmin,ymin,xmax,ymax\n"


def test_one_dataset_in_every_format_is_one_snapshot(data):
    ids = {}
    for name, files in every_format(DATASET, data.picture).items():
        snapshot = (data / name).write(files).ingest()
        assert snapshot.report.problems == [], name
        shutil.make_archive(str(data.root / name), "zip", str(data.root), name)
        ids |= {name: snapshot.id, f"{name}.zip": data.ingest(f"{name}.zip").id}
    for name in ("coco", "yolo"):
        export_snapshot(snapshot, str(data.root / f"exported {name}"), name)
        ids[f"exported {name}"] = data.ingest(f"exported {name}").id
    assert ids == dict.fromkeys(ids, ids["voc"])
    found = data.labels_of(snapshot)
    assert {split: sorted(found[split].values()) for split in found} == {
        s: sorted(DATASET[s].values()) for s in DATASET
    }


def test_every_format_is_read_from_a_bucket(data_in_s3):
    formats = every_format(DATASET, data_in_s3.picture)
    names = "cvat for video", "labelme", "label studio", "kitti", "open images"
    assert len({(data_in_s3 / name).write(formats[name]).ingest().id for name in names}) == 1


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("coco", "annotations/instances_val.json"),
        ("cvat for video", "val/annotations.xml"),
        ("label studio", "val.json"),
        ("label studio min", "val.json"),
        ("roboflow", "val/_annotations.csv"),
        ("open images", "val-annotations-bbox.csv"),
    ],
)
def test_the_content_of_a_named_file_decides_its_format(data, name, file):
    found = data.write(every_format(DATASET, data.picture)[name]).labels(file)
    assert {split: list(images.values()) for split, images in found.items()} == {"val": [DATASET["val"]["e.jpg"]]}


@pytest.mark.parametrize(
    "stray",
    [
        {"labels.csv": TABLE + "a.jpg,dog,1,2,3,4"},
        {"labels.csv": TABLE + "elsewhere.jpg,dog,1,2,3,4"},
        {"results.csv": "filename,class,xmin,ymin,xmax,ymax,score\nb.jpg,dog,1,2,3,4,0.5"},
        {"sizes.csv": "filename,width,height\nb.jpg,200,100"},
        {"images/a.json": labelme_json("a.jpg", labelme_shape("dog", [[1, 2], [3, 4]]))},
        {"annotations.xml": cvat_xml(cvat_image("a.jpg", cvat_box("dog", 1, 2, 3, 4)) + cvat_image("b.jpg"))},
        {"via.json": {"_via_settings": {}}},
    ],
)
def test_what_a_dataset_was_converted_from_may_lie_beside_it(data, stray):
    data.yolo(["a"]).write({"images/b.jpg": None, "classes.txt": "cat"} | stray)
    assert data.labels() == {"train": {"images/a.jpg": [CAT], "images/b.jpg": []}}


def test_labels_that_were_not_converted_do_not_become_background(data):
    data.yolo(["a"]).write({"images/b.jpg": None, "labels.csv": TABLE + "a.jpg,dog,1,2,3,4\nb.jpg,dog,1,2,3,4"})
    with pytest.raises(InputError, match=r"as yolo .* and as csv .*data.layout=csv"):
        data.ingest()
    assert data.ingest(layout="csv").splits == {"train": {"images": 2, "boxes": 2}}


def test_kitti_and_yolo_are_told_apart_by_their_rows(data):
    polygon = "0 .4 .3 .5 .3 .6 .3 .6 .5 .6 .7 .4 .7 .4 .5"  # As many columns as KITTI has.
    assert (data / "yolo").yolo("a", row=polygon).labels()["train"]["images/a.jpg"] == [("0", *CAT[1:])]
    for name in ("cat", "0"):
        kitti = (data / name).yolo("a", row=kitti_row(name, *CAT[1:]))
        assert kitti.labels()["train"]["images/a.jpg"] == [(name, *CAT[1:])]
    assert kitti.write({"data.yaml": "names: [dog]"}).ingest(layout="kitti").classes == ("0",)


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        ("DOTA", "labelTxt/a.txt", "imagesource:GoogleEarth\ngsd:0.1\n1 1 9 1 9 9 1 9 plane 0"),
        ("DOTA", "labels/a.txt", "1.0 1.0 9.0 1.0 9.0 9.0 1.0 9.0 small-vehicle 0"),
        ("VisDrone", "annotations/a.txt", "684,8,273,116,0,0,0,0\r\n406,119,265,70,1,4,0,0\r\n"),
        ("ICDAR", "a.txt", "\ufeff377,117,463,117,465,130,378,130,Genaxis"),
        ("OIDv4", "Label/a.txt", "Traffic light 0.0 22.4 140.8 95.36"),
        ("LabelMe's XML", "a.xml", "<annotation><object><polygon><pt><x>1</x></pt></polygon></object></annotation>"),
        ("MOT", "gt/gt.txt", "1,1,912,484,97,109,0,7,1\n"),
        ("KITTI's tracking", "label_02/0000.txt", "0 1 " + kitti_row(*CAT)),
        ("WIDER", "wider_face_train_bbx_gt.txt", "0--Parade/a.jpg\n1\n449 330 122 149 0 0 0 0 0 0 \n"),
        ("YOLO Keras", "_annotations.txt", "a.jpg 1,2,30,40,0 5,6,70,80,1"),
        ("CreateML", "all.json", [{"image": "a.jpg", "annotations": [{"label": "a", "coordinates": {"x": 1}}]}]),
        ("VIA", "via_region_data.json", {"a.jpg1": {"regions": [{"shape_attributes": {"name": "rect"}}]}}),
        ("VIA", "via.csv", "filename,file_size,file_attributes,region_shape_attributes\n"),
        ("Supervisely", "ann/a.jpg.json", {"objects": [{"classTitle": "cat", "points": {"exterior": []}}]}),
        ("Datumaro", "annotations/default.json", {"categories": {"label": {}}, "items": [{"annotations": []}]}),
        ("Scalabel", "det.json", [{"name": "a.jpg", "labels": [{"box2d": {"x1": 1}}]}]),
        ("Labelbox", "export.ndjson", '{"data_row": {"id": "x"}}'),
        ("SageMaker", "output.manifest", '{"source-ref": "s3://bucket/a.jpg"}'),
        ("VoTT's JSON", "1f-asset.json", {"asset": {"name": "a.jpg"}, "regions": []}),
        ("AutoML", "set.csv", "TRAIN,gs://bucket/a.jpg,cat,0.1,0.1,,,0.3,0.3,,"),
        ("TFRecord", "train.tfrecord", b"\1\2"),
        ("classification", "_classes.csv", "filename, cat, dog\na.jpg, 1, 0"),
    ],
)
def test_a_format_that_is_not_read_is_named(data, name, file, content):
    data.write({"a.jpg": None, file: content})
    for source in ("", file):
        with pytest.raises(InputError, match=f"{file} looks like .*{name}.*does not read"):
            data.ingest(source)


@pytest.mark.parametrize(
    ("content", "cause"), [("", "empty"), ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9", "LFS")]
)
def test_an_annotation_file_with_no_content_is_explained(data, content, cause):
    with pytest.raises(InputError, match=f"annotations.xml is .*{cause}"):
        data.write({"a.jpg": None, "annotations.xml": content}).ingest()


def test_folders_of_classes_or_masks_are_named(data):
    with pytest.raises(InputError, match="cat and dog look like a classification dataset"):
        (data / "one").write(dict.fromkeys(["train/cat/a.jpg", "train/dog/b.jpg"])).ingest()
    with pytest.raises(InputError, match="segmentation masks"):
        (data / "two").write(dict.fromkeys(["images/a.jpg", "masks/a.png"])).ingest()
