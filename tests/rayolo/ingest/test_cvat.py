import pytest

from tests.rayolo.ingest.tool_exports import cvat_box, cvat_image, cvat_track, cvat_xml
from yolo_core.errors import InputError

CAT = ("cat", 80, 30, 120, 70)


def frames(names):
    return {f"images/{name}": None for name in names}


def test_each_shape_gives_the_box_around_it(data):
    shapes = [
        cvat_box("cat", 60, 40, 140, 60, 'rotation="90.00"'),
        '<polygon label="dog" points="10.00,20.00;50.50,5.00;30.00,40.00"/>',
        '<ellipse label="dog" cx="100" cy="50" rx="30" ry="10" rotation="90.00"/>',
        '<mask label="dog" rle="0, 12" left="5" top="6" width="4" height="3"/>',
        '<polyline label="dog" points="1,1;9,9"/><points label="dog" points="1,1"/><tag label="dog"/>',
        '<skeleton label="dog"><points label="nose" outside="0" points="1,1"/></skeleton>',
    ]
    snapshot = data.write({"a.jpg": None, "annotations.xml": cvat_xml(cvat_image("a.jpg", *shapes))}).ingest()
    assert data.labels_of(snapshot)["train"]["a.jpg"] == [
        ("cat", 90, 10, 110, 90),
        ("dog", 10, 5, 50.5, 40),
        ("dog", 90, 20, 110, 80),
        ("dog", 5, 6, 9, 9),
    ]
    assert snapshot.report.counts == {"polygon": 2, "mask": 1, "not-a-box": 4}


def test_classes_keep_the_order_of_the_task_without_those_for_tags(data):
    xml = cvat_xml(cvat_image("a.jpg", cvat_box(*CAT)), ["night", "zebra", "cat"]).replace("any", "tag", 1)
    assert data.write({"a.jpg": None, "all.xml": xml}).ingest().classes == ("zebra", "cat")


def test_subsets_have_their_own_folders_and_namesakes(data):
    subsets = {"Train": 5, "train night": 2, "day_1": 3, "Validation": 4}
    body = "".join(cvat_image("x/1.jpg", cvat_box("cat", 0, 0, n, n), more=f'subset="{s}"') for s, n in subsets.items())
    found = data.write(frames(f"{name}/x/1.jpg" for name in subsets) | {"annotations.xml": cvat_xml(body)}).labels()
    expected = {f"images/{name}/x/1.jpg": [("cat", 0, 0, n, n)] for name, n in subsets.items()}
    assert list(found["val"]) == ["images/Validation/x/1.jpg"]
    assert found["train"] | found["val"] == expected


def test_a_bad_shape_costs_its_image_and_has_its_line(data):
    body = cvat_image("a.jpg", cvat_box(*CAT)) + cvat_image("b.jpg", cvat_box(*CAT).replace("80.00", "80,5"))
    snapshot = data.write({"a.jpg": None, "b.jpg": None, "all.xml": cvat_xml(body)}).ingest(max_unusable=0.5)
    assert [problem[:3] for problem in snapshot.report.problems] == [("unreadable-labels", "all.xml", 8)]
    assert data.labels_of(snapshot) == {"train": {"a.jpg": [CAT]}}


@pytest.mark.parametrize(
    "names",
    [
        [f"frame_{n:06d}.PNG" for n in range(5)],
        [f"frame_{n:06d}.jpg" for n in range(1, 6)],  # ffmpeg counts from 1.
        [f"{n}.jpg" for n in range(8, 13)],
    ],
)
def test_a_track_is_followed_between_keyframes_until_it_is_outside(data, names):
    track = cvat_track("cat", (1, 0, 0, 0, 10, 10), (3, 0, 20, 0, 30, 20), (4, 1, 20, 0, 30, 20))
    xml = cvat_xml(track, task="<size>5</size><mode>interpolation</mode>")
    snapshot = data.write(frames(names) | {"annotations.xml": xml}).ingest()
    boxes = [[], [("cat", 0, 0, 10, 10)], [("cat", 10, 0, 20, 15)], [("cat", 20, 0, 30, 20)], []]
    assert data.labels_of(snapshot)["train"] == dict(zip(frames(names), boxes, strict=True))
    assert snapshot.report.problems == []


def test_frames_that_the_task_skips_are_not_background(data):
    task = "<size>2</size><start_frame>2</start_frame><stop_frame>4</stop_frame><frame_filter>step=2</frame_filter>"
    xml = cvat_xml(cvat_track("cat", (2, 0, *CAT[1:]), (4, 1, *CAT[1:])), task=task)
    found = data.write(frames(f"frame_{n:06d}.png" for n in range(6)) | {"annotations.xml": xml}).labels(max_unusable=1)
    assert found == {"train": {"images/frame_000002.png": [CAT], "images/frame_000004.png": []}}


def test_a_projects_tracks_go_to_their_subsets(data):
    tasks = "".join(f"<task><size>1</size><subset>{name}</subset></task>" for name in ("Train", "Test"))
    tracks = cvat_track("cat", (0, 0, *CAT[1:]), more='task_id="1" subset="Train"')
    xml = f"<annotations><meta><project><tasks>{tasks}</tasks></project></meta>{tracks}</annotations>"
    data.write(frames(["Train/frame_000000.PNG", "Test/frame_000000.PNG"]) | {"annotations.xml": xml})
    assert data.labels() == {
        "train": {"images/Train/frame_000000.PNG": [CAT]},
        "test": {"images/Test/frame_000000.PNG": []},
    }


def test_tracks_over_images_of_unknown_order_are_refused(data):
    xml = cvat_xml(cvat_track("cat", (0, 0, *CAT[1:])), task="<size>2</size><mode>annotation</mode>")
    with pytest.raises(InputError, match=r"frames by number.*CVAT for images"):
        data.write(frames(["9.jpg", "10.jpg"]) | {"annotations.xml": xml}).ingest()


def test_a_video_tasks_images_are_named_without_a_suffix(data):
    xml = cvat_xml(cvat_image("frame_000007", cvat_box(*CAT)))
    assert data.write(frames(["frame_000007.PNG"]) | {"a.xml": xml}).labels() == {
        "train": {"images/frame_000007.PNG": [CAT]}
    }
