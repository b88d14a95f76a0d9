import pytest

from tests.rayolo.ingest.tool_exports import studio_annotation, studio_record, studio_task, studio_value
from yolo_core.errors import InputError

CAT, DOG = ("cat", 80, 30, 120, 70), ("dog", 1, 2, 3, 4)
DONE = studio_annotation(studio_value(*CAT))


def brush(*runs):
    """Each run is a number of pixels and their value."""
    bits = f"{4 * sum(pixels for pixels, _ in runs):032b}{7:05b}" + "".join(f"{n - 1:04b}" for n in (3, 4, 8, 16))
    bits += "".join(f"111{4 * pixels - 1:016b}{value:08b}" for pixels, value in runs)
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


@pytest.mark.parametrize("write", [studio_record, lambda url, *values: studio_task(url, studio_annotation(*values))])
def test_each_region_gives_the_box_around_it(data, write):
    bare = {"x": 5, "y": 10, "width": 10, "height": 10, "rotation": 0}
    values = [
        studio_value("turned", 100, 10, 180, 30, rotation=90),
        {"points": [[10, 10], [50, 20], [30, 80]], "closed": True, "polygonlabels": ["polygon"]},
        {"x": 50, "y": 50, "radiusX": 15, "radiusY": 10, "rotation": 90, "ellipselabels": ["ellipse"]},
        {"format": "rle", "rle": brush((405, 0), (3, 255), (198, 0), (4, 255), (90, 0)), "brushlabels": ["brush"]},
        bare,
        bare | {"labels": ["apart"]},
        bare | {"choices": ["blurred"]},
        {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["nose"]},
    ]
    snapshot = data.write({"a.jpg": None, "project-1.json": [write("a.jpg", *values)]}).ingest()
    assert data.labels_of(snapshot)["train"]["a.jpg"] == [
        ("turned", 80, 10, 100, 90),
        ("polygon", 20, 10, 100, 80),
        ("ellipse", 90, 20, 110, 80),
        ("brush", 5, 2, 10, 4),
        ("apart", 10, 10, 30, 20),
    ]
    assert snapshot.report.counts == {"polygon": 2, "mask": 1, "not-a-box": 1}


def test_only_finished_annotations_are_labels(data):
    dog = studio_value(*DOG)
    tasks = [
        studio_task("latest.jpg", DONE | {"updated_at": "2025-02-01"}, studio_annotation(dog, updated_at="2025-01-01")),
        studio_task("truth.jpg", DONE | {"ground_truth": True}, studio_annotation(dog, updated_at="2025-01-01")),
        studio_task("redone.jpg", DONE, studio_annotation(dog, was_cancelled=True)),
        studio_task("empty.jpg", studio_annotation(), predictions=[studio_annotation(dog)]),
        studio_task("skipped.jpg", studio_annotation(was_cancelled=True)),
        studio_task("waiting.jpg", predictions=[studio_annotation(dog)]),
    ]
    snapshot = data.write({task["data"]["image"]: None for task in tasks} | {"tasks.json": tasks}).ingest()
    expected = {"latest.jpg": [CAT], "truth.jpg": [CAT], "redone.jpg": [CAT], "empty.jpg": []}
    assert data.labels_of(snapshot) == {"train": expected}
    assert snapshot.report.counts == {"duplicate-image": 2, "empty-labels": 1, "unlisted-image": 2}


def test_a_record_with_no_annotation_is_not_background(data):
    records = [studio_record("a.jpg", studio_value(*CAT)), studio_record("b.jpg", annotation_id=None)]
    assert data.write({"a.jpg": None, "b.jpg": None, "min.json": records}).labels() == {"train": {"a.jpg": [CAT]}}


def test_predictions_alone_are_refused(data):
    with pytest.raises(InputError, match="no task has an annotation"):
        data.write({"a.jpg": None, "tasks.json": [studio_task("a.jpg", predictions=[DONE])]}).ingest()


@pytest.mark.parametrize(
    ("url", "file"),
    [
        ("/data/upload/3/8f2c41aa-my_cat_1.jpg", "images/my cat (1).jpg"),
        ("/data/upload/3/8f2c41aa-cat.jpg", "images/8f2c41aa-cat.jpg"),
        ("/data/local-files/?d=sets%5Cday%5Ccaf%C3%A9%201.jpg", "day/café 1.jpg"),
        ("s3://bucket/sets/day/cat.jpg", "day/cat.jpg"),
        ("https://example.invalid/day/my%20cat.jpg?signature=a.png", "my cat.jpg"),
        ("/data/local-files/?d=cat.jpg", "images/0a1b2c3d__cat.jpg"),
    ],
)
def test_an_address_leads_to_the_file_in_the_source(data, url, file):
    task = studio_task(url, DONE) | {"data": {"photo": url, "camera": "north"}}
    assert data.write({file: None, "export.json": [task]}).labels() == {"train": {file: [CAT]}}


def test_two_uploads_of_one_name_do_not_share_a_file(data):
    tasks = [studio_task(f"/data/upload/1/{name}.jpg", DONE) for name in ("11111111-a", "22222222-a", "33333333-b")]
    snapshot = data.write({"a.jpg": None, "b.jpg": None, "export.json": tasks}).ingest(max_unusable=1)
    assert data.labels_of(snapshot) == {"train": {"b.jpg": [CAT]}}
    assert snapshot.report.counts["missing-image"] == 2
