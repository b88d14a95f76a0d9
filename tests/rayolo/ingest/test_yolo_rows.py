import pytest

from yolo_core.errors import InputError

CAT, DOG = ("cat", 80, 30, 120, 70), ("dog", 20, 10, 60, 50)


def ingest_rows(data, rows, **settings):
    data.write({"classes.txt": "cat\ndog\n", "images/a.jpg": None, "labels/a.txt": rows}).yolo(["sound"])
    snapshot = data.ingest(**settings)
    problems = [(p.kind, p.line) for p in snapshot.report.findings if p.file == "labels/a.txt"]
    return data.labels_of(snapshot)["train"].get("images/a.jpg"), problems


@pytest.mark.parametrize(
    ("rows", "boxes", "problems"),
    [
        ("0 .5 .5 .2 .4\n1 .1 .1 .3 .2 .2 .5", [CAT, DOG], [("polygon", 2)]),
        ("1 .1 .1 .3 .1 .3 .5 .1 .5 0.9", [DOG], [("extra-column", 1), ("polygon", 1)]),
        ("0 .5 .5 .2 .4 0.87", [CAT], [("extra-column", 1)]),
        ("0 .5 .5 .2 .4 17", [CAT], [("extra-column", 1)]),
        ("0.0 5e-1 .5 .2 .4\n1.000000e+00 .2 .3 .2 .4", [CAT, DOG], []),
        ("0 .5 .5 .2 .4\n1 .5 .5 .2 .4\n0 0.50 .5 .2 .4", [CAT, ("dog", *CAT[1:])], [("duplicate-box", 3)]),
        ("0 .95 .1 .12 .22", [("cat", 178, 0, 200, 21)], [("clipped", 1)]),
        ("0 .5 .5 1.000001 1", [("cat", 0, 0, 200, 100)], []),
        ("0 .5 .5 0 .4\n0 .5 .5 .2 .4\n0 1.5 .5 .2 .2", [CAT], [("no-area", 1), ("no-area", 3)]),
        ("\ufeff0\t.5\t.5  .2 .4 \r\n\r\n# checked\r\n1 .2 .3 .2 .4\r\n", [CAT, DOG], []),
        (" \n", [], [("empty-labels", None)]),
    ],
)
def test_rows_as_tools_write_them(data, rows, boxes, problems):
    assert ingest_rows(data, rows) == (boxes, problems)


@pytest.mark.parametrize(
    "row",
    ["0 .5 .5 .2", "cat .5 .5 .2 .4", "0 0,5 0,5 0,2 0,4", "0.5 .5 .5 .2 .4", "0 nan .5 .2 .4", "0 .5 .5 .2 .4 37.5"],
)
def test_an_image_with_an_unreadable_row_is_left_out_not_half_labelled(data, row):
    assert ingest_rows(data, f"0 .5 .5 .2 .4\n{row}", max_unusable=0.5) == (None, [("unreadable-labels", 2)])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("\n0 100 50 40 40", r"labels/a.txt, line 2: 100 is not between 0 and 1. Are the coordinates in pixels"),
        ("1 .5 .5 .2 .4\n2 .5 .5 .2 .4", r"a.txt, line 2: class 2, but classes.txt names 2 classes \(0-1\).*from 1"),
        ("-1 .5 .5 .2 .4", "class -1"),
        ("\n".join(f"0 .{n} .8 .95 .99" for n in range(1, 9)), "reaches far outside.*centre and size"),
    ],
)
def test_a_fault_that_casts_doubt_on_all_labels_is_refused(data, rows, message):
    with pytest.raises(InputError, match=message):
        ingest_rows(data, rows, max_unusable=1)


def test_ids_that_may_count_from_one_are_reported(data):
    data.write({"classes.txt": "cat\ndog"}).yolo(["a"], row="1 .5 .5 .2 .4")
    assert data.ingest().report.counts == {"doubtful-classes": 1}


def test_empty_and_missing_label_files_are_counted_apart(data):
    data.yolo(["a"]).yolo(["b", "c"], row="").write({"images/d.jpg": None, "labels/e.txt": "", "classes.txt": "cat"})
    snapshot = data.ingest()
    assert snapshot.report.counts == {"empty-labels": 2, "missing-labels": 1, "orphan-labels": 1}
    assert snapshot.splits == {"train": {"images": 4, "boxes": 1}}
    holding = data.ingest(hold_unlabelled=True)
    assert (holding.held, sorted(data.labels_of(holding)["train"])) == (1, [f"images/{name}.jpg" for name in "abc"])


def test_an_image_already_known_as_background_is_not_held(data):
    known = data.yolo(["a"]).write({"images/old.jpg": None}).ingest()
    data.write({"images/new.jpg": None, "images/still uploading.jpg": data.picture(1)[:900]})
    snapshot = data.ingest(hold_unlabelled=True, known=known)
    assert (snapshot.id, snapshot.held) == (known.id, 2)
    assert data.ingest(hold_unlabelled=True).held == 3


def test_keypoints_are_not_taken_for_a_polygon(data):
    data.write({"pose.yaml": "train: images\nkpt_shape: [2, 2]\nnames: [cat]"})
    assert data.yolo(["a"], row="0 .5 .5 .2 .4 .1 .1 .9 .9").labels() == {"train": {"images/a.jpg": [CAT]}}
