import pytest

from rayolo.config.loading import load_job
from rayolo.datasets.diff import diff_snapshots
from yolo_core.classes import ANY_CLASS
from yolo_core.errors import InputError

NAMES = ("car", "DontCare", "lorry", "person", "tree")


@pytest.fixture
def street(data):
    boxes = [(name, 10 * number, 10, 10 * number + 30, 50) for number, name in enumerate(NAMES)]
    return data.write({"a.jpg": None, "a.xml": data.voc(*boxes), "b.jpg": None, "b.xml": data.voc(boxes[-1])})


def test_classes_are_renamed_merged_dropped_and_ignored_with_no_change_to_the_source(street):
    before = street.ingest()
    snapshot = street.ingest(classes={"car": "vehicle", "lorry": "vehicle", "tree": "Drop", "DontCare": "ignore"})
    split = snapshot.split("train")
    assert snapshot.classes == ("vehicle", "person") and len(split) == 2
    assert list(zip(split.classes.tolist(), split.boxes[:, 0].tolist(), split.ignored.tolist(), strict=True)) == [
        (0, 0, False),
        (ANY_CLASS, 10, True),
        (0, 20, False),
        (1, 30, False),
    ]
    assert "4 boxes, of which 1 are ignored for every class" in snapshot.report_files()["report.txt"].decode()
    assert diff_snapshots(before, snapshot).relabelled == ["a.jpg", "b.jpg"]
    assert street.ingest().id == before.id


def test_a_map_is_applied_once_and_to_every_source(street):
    from rayolo import DataSettings, ingest

    other = (street / "../other").write(
        {"c.jpg": None, "c.xml": street.voc(("bus", 1, 1, 9, 9), ("DontCare", 2, 2, 8, 8))}
    )
    fates = {"car": "lorry", "lorry": "car", "bus": "lorry", "DontCare": "ignore"}
    snapshot = ingest([str(other.root), str(street.root)], DataSettings(classes=fates))
    split = snapshot.split("train")
    assert split.box_counts(snapshot.classes) == {"lorry": 2, "car": 1, "person": 1, "tree": 2}
    assert split.classes[split.ignored].tolist() == [ANY_CLASS] * 2


def test_a_crowd_region_for_each_class_is_one_region_for_all(data):
    mapped = (data / "voc").write({"a.jpg": data.picture(1)})
    mapped.write({"a.xml": data.voc(("a", 0, 0, 9, 9), ("x", 20, 20, 50, 50), ("b", 5, 5, 9, 9))})
    coco = data.coco(
        {"a.jpg": [(1, 0, 0, 9, 9), (1, 20, 20, 30, 30), (2, 20, 20, 30, 30), (2, 5, 5, 4, 4)]}, {1: "a", 2: "b"}
    )
    for crowd in coco["annotations"][1:3]:
        crowd["iscrowd"] = 1
    assert (data / "coco").write({"a.jpg": data.picture(1), "c.json": coco}).ingest().id == mapped.ingest(
        classes={"x": "ignore"}
    ).id


@pytest.mark.parametrize(
    ("fates", "message"),
    [
        ({"dontcare": "ignore"}, "'dontcare', which is not a class of the dataset. Did you mean 'DontCare'"),
        ({"zebra": "drop"}, "It has 'DontCare', 'car'"),
        (dict.fromkeys(NAMES, "drop"), "leaves none of the classes"),
    ],
)
def test_a_map_that_cannot_be_meant_is_refused(street, fates, message):
    with pytest.raises(InputError, match=message):
        street.ingest(classes=fates)


def test_a_map_can_be_typed_in_a_job_file_or_with_set(tmp_path):
    (file := tmp_path / "job.yaml").write_text("name: a\nsource: .\ndata:\n  classes: {no: 010, ' a  b': IGNORE}")
    job = load_job(file, ["data.classes.st. bernard=[dog]", "data.classes={1: drop}", "data.group_by=[^_]+"])
    assert job.data.classes == {"no": "010", "a b": "ignore", "st. bernard": "[dog]", "1": "drop"}
    assert job.data.group_by == "[^_]+"
    for typed, message in [
        ("data.classes={car: }", "gives nothing for 'car'"),
        ("data.classes=[car]", "must map a source's names"),
        ("data.classes={a: [b]}", "must map a source's names"),
        ("data.group_by=clip(", "not auto, folder, none or a regular expression"),
    ]:
        with pytest.raises(InputError, match=message):
            load_job(None, [typed], name="a", source=["."])


@pytest.mark.parametrize("spelling", ["CAT", "cat.", "\uff43\uff41\uff54"])
def test_names_that_look_like_one_class_are_reported(data, spelling):
    data.write({"a.jpg": None, "a.xml": data.voc(("cat", 1, 1, 9, 9), (spelling, 2, 2, 8, 8))})
    assert "data.classes merges them" in data.ingest().report.problems[0].message
    assert data.ingest(classes={spelling: "cat"}).report.problems == []
