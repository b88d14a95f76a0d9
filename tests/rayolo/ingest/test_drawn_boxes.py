"""Boxes are what was drawn: in order, turned, and in the frame that their tool showed."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from rayolo.datasets.problems import Problem
from rayolo.ingest.readers.yolo_rows import parse_rows, reconsider_polygons
from yolo_core.errors import InputError

CAT, DOG = ("cat", 80, 30, 120, 70), ("dog", 20, 10, 60, 50)
seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def test_negative_sizes_and_swapped_corners_are_repaired_before_clipping(data):
    data.write({"a.jpg": None, "a.txt": "0 .5 .5 -.2 .4\n1 .2 .3 -.2 -.4\n0 .95 .5 -.2 .2", "classes.txt": "cat\ndog"})
    data.write({"a.xml": data.voc(("cat", 120, 30, 80, 70), ("dog", 60, 50, 20, 10), ("cat", 210, 40, 170, 60))})
    for layout in ("yolo", "voc"):
        assert data.labels(layout=layout)["train"]["a.jpg"] == [CAT, DOG, ("cat", 170, 40, 200, 60)]
        assert data.ingest(layout=layout).report.counts == {"swapped-corners": 3, "clipped": 1}


def test_sizes_in_the_place_of_corners_are_not_put_in_order(data):
    data.write({"a.jpg": None, "a.xml": data.voc(*[("cat", x, x // 3, 20, 30) for x in range(0, 180, 10)])})
    with pytest.raises(InputError, match="a width and a height"):
        data.ingest()


def test_one_voc_file_in_fractions_is_unreadable(data):
    data.write({"a.jpg": None, "a.xml": data.voc(CAT), "b.jpg": None, "b.xml": data.voc(("cat", 0.1, 0.1, 0.5, 0.5))})
    with pytest.raises(InputError, match=r"b\.jpg has its boxes in fractions"):
        data.ingest()


@pytest.mark.parametrize(
    ("value", "box"),
    [
        ("90.0", (90, 10, 110, 90)),
        ("0.0", (60, 40, 140, 60)),
        ("330", (60.36, 21.34, 139.64, 78.66)),
        ("left", (60, 40, 140, 60)),
    ],
)
def test_cvats_rotation_in_voc(data, value, box):
    attributes = "".join(
        f"<attribute><name>{name}</name><value>{text}</value></attribute>"
        for name, text in (("track_id", 45), ("rotation", value))
    )
    data.write({"a.jpg": None, "a.xml": data.voc(("cat", 60, 40, 140, 60, f"<attributes>{attributes}</attributes>"))})
    assert data.labels()["train"]["a.jpg"] == [("cat", *box)]


def test_rolabelimgs_box(data):
    frame = f"<robndbox><cx>100</cx><cy>50</cy><w>80</w><h>20</h><angle>{np.pi / 2:.6f}</angle></robndbox>"
    data.write({"a.jpg": None, "a.xml": f"<annotation><object><name>cat</name>{frame}</object></annotation>"})
    assert data.labels()["train"]["a.jpg"] == [("cat", 90, 10, 110, 90)]


@pytest.mark.parametrize(
    ("rows", "boxes"),
    [
        ("0 .5 .5 .2 .4 1 .2 .3 .2 .4", [CAT, DOG]),
        ("0 .5 .5 .2 .4 1 .2 .3 .2 .4 0 .9 .9 .1 .1", [CAT, DOG, ("cat", 170, 85, 190, 95)]),
        ("0 .5 .5 .2 .4 .9 1 .2 .3 .2 .4 .8", [CAT, DOG]),
        ("0 .5 .5 .2 .4 .45 .4 2 .55 .6 1", [CAT]),
        ("0 .5 .5 .2 .4 .45 .4 1 0 0 0", [CAT]),
        ("0 .5 .5 .2 .4 .45 .4 2", [CAT]),
        ("0 .5 .5 .2 .4 .45 .4 .55 .6 .5 .35", [CAT]),
        ("0 .5 .5 .2 .4 .45 .4 .98 .55 .6 .71", [CAT]),
        ("0 .5 .5 .2 .4 .45 .4 2 .55 .6 2 1 .2 .3 .2 .4 .2 .2 2 .25 .3 2", None),
        ("0 .5 .3 .6 .5 .5 .7 .4 .5", [CAT]),
        ("0 .4 .3 .6 .3 .6 .7 .4 .7 12", [CAT]),
        ("0 0 0 1 0 1 1 0 1 0 0", [("cat", 0, 0, 200, 100)]),
        ("0 0.500000 0.500000 0.200000 0.4000001 0.200000 0.300000 0.200000 0.400000", None),
        ("0 0.5 0.5 0.2 0.41 0.2 0.3 0.2 0.4", None),
        ("0 0.4 0.3 0.6 0.35 0.6 0.7 0.4 0.6", [CAT]),
        ("0 0.75 0.5 0.2 0.41 0.6 0.7 0.1 0.2", None),
        ("0 .4 .3 .6 .3 .5 .7 1 .1 .1 .3 .1 .2 .5", None),
        ("0 .4 .3 .6 .3 .5 .7 7 .1 .1 .3 .1 .2 .5", None),
    ],
)
def test_long_rows(data, rows, boxes):
    data.yolo("a", row=rows).yolo("b").write({"classes.txt": "cat\ndog"})
    assert data.labels(max_unusable=0.5)["train"].get("images/a.jpg") == boxes


def test_poses_that_ran_together_are_cut_apart(data):
    data.yolo("a", row="0 .5 .5 .2 .4 .45 .4 2 .55 .6 2 1 .2 .3 .2 .4 .2 .2 2 .25 .3 2")
    data.write({"data.yaml": "train: images\nkpt_shape: [2, 3]\nnames: [cat, dog]"})
    assert data.labels()["train"]["images/a.jpg"] == [CAT, DOG]


def test_the_other_rows_decide_one_that_could_be_either(data):
    either, outline = "0 .5 .5 .2 .4 .45 .4 .55 .6 .5 .35", "0 .1 .1 .3 .1 .2 .5"
    data.yolo("a", row=either).write({"classes.txt": "cat"})
    assert data.labels()["train"]["images/a.jpg"] == [CAT]
    assert "images/a.jpg" not in data.yolo("b", row=either).yolo("c", row=outline).labels(max_unusable=1)["train"]
    assert data.yolo("de", row=outline).labels()["train"]["images/a.jpg"] == [("cat", 40, 35, 110, 60)]


def read_as_dataset(rows):
    data = "\n".join(" ".join(["0", *(f"{value:g}" for value in row)]) for row in rows).encode()
    again = reconsider_polygons([Problem(kind, "a.txt", line, text) for kind, line, text in parse_rows(data).notes])
    return np.array([box.corners for box in next(iter(again), parse_rows)(data).boxes])


def random_boxes(random, count=30):
    sizes = random.uniform(0.05, 0.8, (count, 2))
    return random.uniform(sizes / 2, 1 - sizes / 2), sizes


@seeded
@given(st.integers(0, 1000), st.integers(2, 21), st.booleans())
def test_poses_give_their_boxes(seed, keypoints, with_visibility):
    random = np.random.default_rng(seed)
    centres, sizes = random_boxes(random)
    points = centres[:, None] + sizes[:, None] * random.uniform(-0.5, 0.5, (len(sizes), keypoints, 2))
    if with_visibility:
        points = np.dstack([points, random.integers(1, 3, points.shape[:2])])
    points *= random.random((len(sizes), keypoints, 1)) > 0.1
    found = read_as_dataset(np.hstack([centres, sizes, points.reshape(len(sizes), -1)]))
    assert found == pytest.approx(np.hstack([centres - sizes / 2, centres + sizes / 2]), abs=1e-5)


@seeded
@given(st.integers(0, 1000), st.integers(3, 21), st.sampled_from([1, 1.5]))
def test_outlines_give_the_box_around_them(seed, corners, reach):
    random = np.random.default_rng(seed)
    centres, sizes = random_boxes(random)
    angles = (np.arange(corners) + random.random((len(sizes), corners)) / 2) * 2 * np.pi / corners
    angles += random.uniform(0, 7, (len(sizes), 1))
    rays = np.dstack([np.cos(angles), np.sin(angles)]) * random.uniform(0.3, 0.5, (len(sizes), corners, 1))
    points = np.clip(centres[:, None] + reach * sizes[:, None] * rays, 0, 1)
    found = read_as_dataset(points.reshape(len(sizes), -1))
    assert found == pytest.approx(np.hstack([points.min(axis=1), points.max(axis=1)]), abs=1e-5)


def photo(data, path, orientation, upright, size=(200, 100)):
    """Write a photo of one object, labelled on the upright or the stored pixels. Returns its true box."""
    stored = Image.new("RGB", size)
    stored.paste("white", (16, 8, 64, 32))
    stored.getexif()[0x0112] = orientation
    stored.save(file := io.BytesIO(), "JPEG", exif=stored.getexif(), comment=path)
    seen = ImageOps.exif_transpose(stored) if upright else stored
    data.write({f"{path}.jpg": file.getvalue(), f"{path}.xml": data.voc(("cat", *seen.getbbox()), size=seen.size)})
    return {f"{path}.jpg": [("cat", *ImageOps.exif_transpose(stored).getbbox())]}


def test_quarter_turns_show_how_each_folder_was_labelled(data):
    expected = {}
    for folder, upright in (("old", False), ("new", True)):
        for orientation in range(1, 9):
            expected |= photo(data, f"{folder}/{orientation}", orientation, upright)
        expected |= photo(data, f"{folder}/square", 6, upright, size=(100, 100))
    assert data.labels()["train"] == expected


def test_a_half_turn_is_left_out_where_the_quarter_turns_disagree(data):
    half = photo(data, "more/a", 3, upright=False)
    expected = photo(data, "b", 6, upright=False)
    assert data.labels()["train"] == expected | half
    expected |= photo(data, "c", 8, upright=True)
    assert data.labels(max_unusable=0.5)["train"] == expected
    with pytest.raises(InputError, match=r"more/a\.jpg has an EXIF rotation, and some photos"):
        data.ingest()
