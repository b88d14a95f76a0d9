"""Exports as they lie in people's repositories: beside copies, conversions and other files."""

import base64

import pytest

from tests.rayolo.ingest.tool_exports import (
    cvat_image,
    cvat_track,
    cvat_xml,
    kitti_row,
    labelme_json,
    labelme_shape,
    studio_annotation,
    studio_record,
    studio_task,
    studio_value,
)
from yolo_core.errors import InputError

CAT = ("cat", 80, 30, 120, 70)
YAML = "train: images\nnames: [cat]\n"


def labelme(folder, names):
    shape = labelme_shape("cat", [[80, 30], [120, 70]])
    return {f"{folder}/{n}.jpg": None for n in names} | {f"{folder}/{n}.json": labelme_json("", shape) for n in names}


def kitti(names):
    images = {f"training/image_2/{name}.png": None for name in names}
    return images | {f"training/label_2/{name}.txt": kitti_row(*CAT) for name in names}


def table(*names):
    return "filename,class,xmin,ymin,xmax,ymax\n" + "".join(f"{name}.jpg,cat,80,30,120,70\n" for name in names)


def voc(data, folder, names):
    return {f"{folder}/{n}.jpg": None for n in names} | {f"{folder}/{n}.xml": data.voc(CAT) for n in names}


@pytest.mark.parametrize("original", [labelme("raw", "ab"), kitti("ab")], ids=["labelme", "kitti"])
def test_a_conversion_with_renamed_copies_is_read_as_it_is_alone(data, original):
    (data / "yolo").yolo("xy").write({"data.yaml": YAML})
    assert data.write(original).labels() == {"train": {f"yolo/images/{name}.jpg": [CAT] for name in "xy"}}


def test_a_conversion_of_a_few_images_does_not_hide_the_rest(data):
    (data / "yolo").yolo("a").write({"data.yaml": YAML})
    with pytest.raises(InputError, match="layout=labelme"):
        data.write(labelme("raw", "abc")).ingest()


def test_originals_are_told_by_name_unless_they_are_a_split_of_their_own(data):
    data.write(voc(data, "train", "ab") | labelme("raw", "ab"))
    assert sorted(data.labels()["train"]) == ["train/a.jpg", "train/b.jpg"]
    with pytest.raises(InputError, match="layout=labelme"):
        data.write(labelme("val", "ab")).ingest()


def test_kitti_is_read_beside_ground_planes_and_predictions(data):
    planes = {f"training/planes/{name}.txt": "# Plane\nWidth 4\nHeight 1\n-0.01 -0.99 0.0 1.6\n" for name in "ab"}
    results = {f"results/data/{name}.txt": kitti_row("dog", 1, 1, 9, 9).strip() + " 0.93" for name in "ab"}
    snapshot = data.write(kitti("ab") | planes | results).ingest()
    assert data.labels_of(snapshot) == {"train": {f"training/image_2/{name}.png": [CAT] for name in "ab"}}
    assert snapshot.report.counts == {"spare-labels": 2}


def test_kitti_is_recognised_whatever_ends_its_lines(data):
    rows = (kitti_row(*CAT) + kitti_row("dog", 1, 1, 9, 9)).replace("\n", "\r")
    assert data.write({"a.jpg": None, "a.txt": rows}).labels() == {"train": {"a.jpg": [CAT, ("dog", 1, 1, 9, 9)]}}


def test_copies_of_tables_are_passed_over(data):
    tables = {f"{folder}/{split}.csv": table(split[:2]) for folder in ("data", "images") for split in ("train", "test")}
    snapshot = data.write(tables | {"images/tr.jpg": None, "images/te.jpg": None}).ingest()
    assert data.labels_of(snapshot) == {split: {f"images/{split[:2]}.jpg": [CAT]} for split in ("train", "test")}
    assert snapshot.report.counts == {"duplicate-image": 2}


def test_a_split_is_not_passed_over_for_the_table_that_it_was_cut_from(data):
    data.write({"a.jpg": None, "b.jpg": None, "all.csv": table("a", "b"), "train.csv": table("a")})
    with pytest.raises(InputError, match="both label"):
        data.ingest()


def test_a_named_table_finds_the_images_beside_its_folder(data):
    data.write({"data/train.csv": table("a"), "images/a.jpg": None, "other/a.jpg": None})
    assert data.labels("data/train.csv") == {"train": {"../images/a.jpg": [CAT]}}


def test_label_studio_exported_in_both_forms_is_read_once(data):
    full, flat = studio_task("a.jpg", studio_annotation(studio_value(*CAT))), studio_record("a.jpg", studio_value(*CAT))
    assert data.write({"a.jpg": None, "full.json": [full], "min.json": [flat]}).labels() == {"train": {"a.jpg": [CAT]}}


@pytest.mark.parametrize(
    ("path", "write"),
    [
        ("images/{}.json", lambda name, drawn: studio_task(name, drawn)),
        ("target/{}1.json", lambda name, drawn: drawn | {"task": {"data": {"image": f"s3://pets/images/{name}"}}}),
        ("completions/{}1.json", lambda name, drawn: {"completions": [drawn], "data": {"image": f"/data/{name}?d=x"}}),
    ],
    ids=["named like the image", "target storage", "before version 1"],
)
def test_label_studio_with_a_file_for_each_task_may_lack_an_image(data, path, write):
    tasks = {path.format(name): write(f"{name}.jpg", studio_annotation(studio_value(*CAT))) for name in "abc"}
    snapshot = data.write(tasks | {"images/a.jpg": None, "images/b.jpg": None}).ingest(max_unusable=0.5)
    assert data.labels_of(snapshot) == {"train": {"images/a.jpg": [CAT], "images/b.jpg": [CAT]}}
    assert snapshot.report.counts == {"missing-image": 1}


def test_a_labelme_image_that_is_only_embedded_is_read_as_its_file_would_be(data):
    picture, document = data.picture("b"), labelme("", "b")["/b.json"]
    embedded = document | {"imageData": base64.b64encode(picture).decode()}
    snapshot = data.write(labelme("train", "a") | {"train/b.json": embedded}).ingest()
    assert data.labels_of(snapshot) == {"train": {"train/a.jpg": [CAT], "train/b.jpg": [CAT]}}
    assert snapshot.report.counts == {}
    assert data.ingest().id == data.write({"train/b.jpg": picture}).ingest().id == snapshot.id


def test_kitti_beside_a_data_yaml_is_named(data):
    data.write({"data.yaml": YAML, "images/a.png": None, "labels/a.txt": kitti_row(*CAT)})
    with pytest.raises(InputError, match="layout=kitti"):
        data.ingest()
    assert data.labels(layout="kitti") == {"train": {"images/a.png": [CAT]}}


def test_labelme_may_give_its_colours_first(data):
    document = {"fillColor": [255, 0, 0, 128]} | labelme("", "a")["/a.json"]
    assert data.write({"a.jpg": None, "a.json": document}).labels() == {"train": {"a.jpg": [CAT]}}


def test_cvat_polygons_of_one_label_and_group_are_one_object(data):
    parts = [("cat", 1, "80,30;90,40;80,40"), ("dog", 1, "1,1;5,1;5,5"), ("cat", 1, "110,60;120,60;120,70")]
    parts += [("dog", 0, "2,2;6,2;6,6"), ("dog", 0, "3,3;7,3;7,7")]
    shapes = [f'<polygon label="{label}" group_id="{group}" points="{points}"/>' for label, group, points in parts]
    data.write({"a.jpg": None, "all.xml": cvat_xml(cvat_image("a.jpg", *shapes))})
    assert data.labels()["train"]["a.jpg"] == [CAT, *(("dog", n, n, n + 4, n + 4) for n in (1, 2, 3))]


def test_the_tracks_inside_a_cvat_skeleton_are_passed_over(data):
    skeleton = '<track label="dog"><skeleton frame="0"/><track label="1"><points frame="0"/></track></track>'
    data.write({"frame_000000.png": None, "all.xml": cvat_xml(skeleton + cvat_track("cat", (0, 0, *CAT[1:])))})
    assert data.labels() == {"train": {"frame_000000.png": [CAT]}}


def test_a_cvat_project_numbers_frames_on_from_task_to_task(data):
    frames = {"Train": (0, 1), "Validation": (2, 3)}
    tasks = "".join(f"<task><size>2</size><subset>{subset}</subset></task>" for subset in frames)
    tracks = "".join(cvat_track("cat", (own[1], 0, *CAT[1:]), more=f'subset="{s}"') for s, own in frames.items())
    images = {f"{subset}/frame_{n:06d}.PNG": [CAT] * (n % 2) for subset, own in frames.items() for n in own}
    xml = f"<annotations><meta><project><tasks>{tasks}</tasks></project></meta>{tracks}</annotations>"
    found = data.write(dict.fromkeys(images) | {"annotations.xml": xml}).labels()
    assert found["train"] | found["val"] == images


def test_frames_counted_from_one_are_never_a_frame_late(data):
    xml = cvat_xml(cvat_track("cat", (1, 0, *CAT[1:])), task="<size>2</size><mode>interpolation</mode>")
    data.write({"frame_0001.jpg": None, "frame_0002.jpg": None, "screenshot.png": None, "all.xml": xml})
    assert data.labels()["train"] == {"frame_0001.jpg": [], "frame_0002.jpg": [CAT]}
    with pytest.raises(InputError, match="gives frames by number"):
        data.write({"frame_0003.jpg": None}).ingest()
