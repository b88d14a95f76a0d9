import pytest

from yolo_core.errors import InputError

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
CAT = ("cat", 80.5, 30, 120, 70)


def row(name):
    return f"{name},200,100,cat,80.5,30,120,70\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + (HEADER + row("a b.jpg")).replace("\n", "\r\n"),
        "sep=;\nfilename;class;xmin;ymin;xmax;ymax\na b.jpg;cat;80,5;30;120;70\n;;;;;\n",
        'My boxes\n\n"Label", "X Max", "Y Max", "X Min", "Y Min", "Image"\n"cat", "120", "70", "80.5", "30", "a b.jpg"',
        ',image_path,x1,y1,x2,y2,class_name,notes\n0,C:\\set\\a b.jpg,80.5,30,120,70,cat,"on two\nlines"',
        "image\txmin\tymin\txmax\tymax\tlabel\na%20b.jpg\t80.5\t30\t120\t70\tcat",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,80.5,30,39.5,40,a b.jpg",
        "image,left,top,width,height,label\na b.png,80.5,30,39.5,40,cat",
        "image,xmin,ymin,xmax,ymax,label\na b.jpg,0.4025,0.3,0.6,0.7,cat",
        "\na b.jpg,80.5,30,120,70,cat",
        "My boxes,,,,,\na b.jpg,80.5,30,120,70,cat",
        row("a b.jpg"),
        HEADER + HEADER + row("a b"),
    ],
)
def test_a_table_as_people_save_it(data, text):
    snapshot = data.write({"images/a b.jpg": None, "boxes.csv": text}).ingest()
    assert data.labels_of(snapshot) == {"train": {"images/a b.jpg": [CAT]}}
    assert snapshot.report.problems == []


def test_open_images_groups_are_ignored_and_codes_get_their_names(data):
    text = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
    text += "00a1,xclick,/m/01,1,0.1,0.5,0.2,0.4,0\n00a1,xclick,/m/01,1,0,1,0,1,1\n00a1,xclick,/m/02,1,0,1,0,0.5,-1\n"
    data.write({"validation/data/00a1.jpg": None, "validation/labels/detections.csv": text})
    assert data.ingest().report.counts == {"unnamed-classes": 1}
    data.write({"validation/metadata/classes.csv": '/m/01,Zebra\n/m/02,"Cat, wild"\n/m/03,Dog\n'})
    assert data.labels()["val"]["validation/data/00a1.jpg"] == [
        ("Zebra", 20, 20, 100, 40),
        ("Zebra", 0, 0, 200, 100, "ignored"),
        ("Cat, wild", 0, 0, 200, 50),
    ]


def test_the_table_that_the_splits_were_cut_from_is_passed_over(data):
    data.write({"images/a.jpg": None, "images/b.jpg": None, "data/all.csv": HEADER + row("a.jpg") + row("b.jpg")})
    data.write({"data/train_labels.csv": HEADER + row("a.jpg"), "data/test_labels.csv": HEADER + row("b.jpg")})
    assert data.labels() == {"train": {"images/a.jpg": [CAT]}, "test": {"images/b.jpg": [CAT]}}
    with pytest.raises(InputError, match=r"both label images/a\.jpg"):
        data.write({"data/all.csv": HEADER + row("a.jpg").replace("cat", "dog")}).ingest()


def test_a_named_table_may_point_outside_its_folder(data):
    text = HEADER + row("../near/a.jpg") + row(data.root / "far/b.jpg")
    data.write({"near/a.jpg": None, "far/b.jpg": None, "tables/boxes.csv": text})
    assert data.labels("tables/boxes.csv") == {"train": {"../near/a.jpg": [CAT], "../far/b.jpg": [CAT]}}


def test_a_spreadsheets_total_is_no_image(data):
    snapshot = data.write({"a.jpg": None, "boxes.csv": HEADER + row("a.jpg") + "Total,200,100,,80,30,120,70"}).ingest()
    assert snapshot.report.counts == {"not-a-box": 1}


def test_one_table_may_cover_several_splits(data):
    data.write({"one/train/a.jpg": None, "one/valid/b.jpg": None, "one/all.csv": HEADER + row("a.jpg") + row("b.jpg")})
    assert data.labels("one") == {"train": {"train/a.jpg": [CAT]}, "val": {"valid/b.jpg": [CAT]}}
    text = f"split,{HEADER}Train,{row('a.jpg')}valid,{row('b.jpg')}"
    data.write({"two/a.jpg": None, "two/b.jpg": None, "two/all.csv": text})
    assert data.labels("two") == {"train": {"a.jpg": [CAT]}, "val": {"b.jpg": [CAT]}}


@pytest.mark.parametrize(
    "bad", ["b.jpg,200,100,cat,80,5,30,120,70", "b.jpg,200,100,cat,1,2,3", "b.jpg,200,100,,1,2,3,4"]
)
def test_a_bad_row_costs_its_image_and_has_its_line(data, bad):
    data.write({"a.jpg": None, "b.jpg": None, "boxes.csv": HEADER + row("a.jpg") + row("b.jpg") + bad})
    snapshot = data.ingest(max_unusable=0.7)
    assert [problem[:3] for problem in snapshot.report.problems] == [("unreadable-labels", "boxes.csv", 4)]
    assert data.labels_of(snapshot) == {"train": {"a.jpg": [CAT]}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((HEADER + row("a.jpg")).encode("utf-16"), "save it as UTF-8"),
        (HEADER + 'a.jpg,200,100,"cat,1,2,3,4\n' + row("a.jpg"), "quotation marks"),
        ("image,species,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,3,4", "if it is 'species', rename it"),
        ("image,x,y,w,h,label\na.jpg,1,2,3,4,cat", "corner or its centre"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(data, content, message):
    with pytest.raises(InputError, match=message):
        data.write({"a.jpg": None, "boxes.csv": content}).ingest()
