import json
from contextlib import suppress
from xml.sax.saxutils import escape

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayolo.ingest.dataset import BadLabelsError
from rayolo.ingest.readers.coco_file import parse_coco
from rayolo.ingest.readers.voc import parse_annotation
from rayolo.ingest.readers.yolo_rows import parse_rows
from rayolo.runtime.storage.text import parse_yaml
from yolo_core.errors import InputError

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
fractions = st.floats(0, 1, allow_subnormal=False)
rows = st.lists(st.tuples(st.integers(0, 99), fractions, fractions, fractions, fractions), max_size=6)
marks = st.sampled_from(["", "\ufeff"])


@seeded
@given(
    rows,
    marks,
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
    st.sampled_from(["{}", "{:.9f}", "{:.9e}"]),
)
def test_yolo_rows_read_back_however_they_are_spelled(rows, mark, space, newline, number):
    text = mark + newline.join(space.join(number.format(value) for value in row) for row in rows)
    boxes = parse_rows(text.encode()).boxes
    assert [int(box.name) for box in boxes] == [row[0] for row in rows]
    for (_, (x1, y1, x2, y2), *_), row in zip(boxes, rows, strict=True):
        assert ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1) == pytest.approx(row[1:], abs=1e-8)


@seeded
@given(st.lists(st.tuples(fractions, fractions), min_size=3, max_size=9))
def test_a_polygons_box_is_the_least_that_holds_it(points):
    (box,) = parse_rows(" ".join(["0", *(f"{x} {y}" for x, y in points)]).encode()).boxes
    assert box.corners == (*np.min(points, axis=0), *np.max(points, axis=0))


@seeded
@given(
    rows,
    st.text("ab <&é猫", min_size=1).filter(str.strip),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.randoms(),
)
def test_voc_objects_read_back_in_any_order_of_tags(rows, name, encoding, random):
    objects = []
    for _, *corners in rows:
        tags = [f"<{tag}> {v} </{tag}>" for tag, v in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)]
        random.shuffle(tags)
        objects.append(f"<object><bndbox>{''.join(tags)}</bndbox><name>{escape(name)}</name></object>")
    boxes = parse_annotation(f"<annotation>{''.join(objects)}</annotation>".encode(encoding)).boxes
    assert [box[:2] for box in boxes] == [(" ".join(name.split()), row[1:]) for row in rows]


@seeded
@given(
    rows, st.lists(st.integers(0, 2**64 - 1) | st.text("abc-", min_size=1), min_size=3, max_size=3, unique=True), marks
)
def test_coco_boxes_stay_with_their_image_and_class(rows, ids, mark):
    document = {
        "annotations": [{"image_id": ids[n % 3], "category_id": ids[n % 2], "bbox": box} for n, *box in rows],
        "images": [{"id": value, "file_name": f"{value}.jpg"} for value in reversed(ids)],
        "categories": [{"id": value, "name": f"class {value}"} for value in ids],
    }
    coco = parse_coco((mark + json.dumps(document)).encode(), "file")
    assert [coco.file_names[image] for image in coco.images] == [f"{ids[row[0] % 3]}.jpg" for row in rows]
    assert [coco.class_names[number] for number in coco.classes] == [f"class {ids[row[0] % 2]}" for row in rows]
    assert coco.corners.tolist() == [[x, y, x + width, y + height] for _, x, y, width, height in rows]


READERS = {
    "yolo": (parse_rows, b"0 0.5 0.5 0.2 0.4\n1 .1 .1 .3 .2 .2 .5\n"),
    "voc": (
        parse_annotation,
        b'<?xml version="1.0" encoding="utf-8"?><annotation><object><name>a</name><bndbox><xmin>1</xmin><ymin>1</ymin>'
        b"<xmax>2</xmax><ymax>2</ymax></bndbox></object></annotation>",
    ),
    "coco": (
        lambda data: parse_coco(data, "file"),
        b'{"images":[{"id":1,"file_name":"a"}],"categories":[{"id":1,"name":"a"}],'
        b'"annotations":[{"image_id":1,"category_id":1,"bbox":[1,2,3,4]}]}',
    ),
    "yaml": (lambda data: parse_yaml(data, "file"), b"train: &a [x, y]\nval: *a\nnames: {0: cat}\nday: 2024-01-31\n"),
}


@pytest.mark.parametrize("reader", READERS)
@settings(seeded, max_examples=150)
@given(
    st.integers(0, 200),
    st.integers(0, 4),
    st.binary(max_size=3) | st.text('09-e.,:"[]{}<>/&*! \n', max_size=3).map(str.encode),
)
def test_a_damaged_file_is_read_or_explained_and_never_crashes(reader, start, length, insertion):
    parse, sound = READERS[reader]
    start %= len(sound)
    assert parse(sound)
    with suppress(BadLabelsError, InputError):
        parse(sound[:start] + insertion + sound[start + length :])
