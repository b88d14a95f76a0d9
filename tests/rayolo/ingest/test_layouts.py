import sys

import pytest
from pydantic import ValidationError

import rayolo
from rayolo.config.data import LAYOUTS, DataSettings
from rayolo.ingest import readers
from yolo_core.errors import InputError

TOY_READER = """
from rayolo.ingest.dataset import Box, LabelFile, LabelFiles, Layout
from rayolo.ingest.readers.pairing import pair, paired_dataset, paired_labels, splits_by_folder
from rayolo.ingest.tree import images_among, with_suffix

def parse_toy(data):
    name, *corners = data.decode().split()
    return LabelFile([Box(name, tuple(map(float, corners)), 1)], [], (200, 100))

def read(tree, files, settings):
    images, labels = images_among(tree.under("")), with_suffix(tree.under(""), ".toy")
    pairs = pair(tree, images, labels)
    return paired_dataset(splits_by_folder(tree, images, pairs), pairs, LabelFiles(parse_toy, [], True), labels)

LAYOUT = Layout(
    lambda tree, paths: paired_labels(tree, paths, with_suffix(paths, ".toy")),
    "toy labels", read, (".toybox",), "a toy box",
)
"""
TOYS = {"train": {"a.jpg": [("ball", 10, 20, 30, 40)]}}


@pytest.fixture
def toy_layout(tmp_path, monkeypatch):
    """One new file, and one more name."""
    (tmp_path / "toy.py").write_text(TOY_READER)
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(tmp_path)])
    LAYOUTS.append("toy")
    yield
    LAYOUTS.remove("toy")
    sys.modules.pop("rayolo.ingest.readers.toy", None)


def test_a_new_layout_is_recognised_named_and_chosen(data, toy_layout):
    data.write({"a.jpg": None, "a.toy": "ball 10 20 30 40", "all.toybox": ""})
    assert data.labels_of(rayolo.ingest(str(data.root))) == TOYS
    data.write({"a.xml": data.voc(("cat", 1, 2, 3, 4))})
    with pytest.raises(InputError, match=r"as toy \(a\.toy\)\. Choose with .* or --set data\.layout=toy"):
        data.ingest()
    assert data.labels(layout="toy") == data.labels("all.toybox") == TOYS


def test_the_messages_offer_a_new_layout(data, toy_layout):
    data.write({"a.jpg": None})
    with pytest.raises(InputError, match=r"Expected YOLO .* or toy labels\."):
        data.ingest()
    with pytest.raises(InputError, match=r"a COCO \.json, .* or a toy box\."):
        data.ingest("a.jpg")
    with pytest.raises(ValidationError, match=r"voc, .*, toy"):
        DataSettings(layout="other")


def test_the_reference_lists_the_layouts():
    assert DataSettings.model_fields["layout"].description.endswith(f"{', '.join(LAYOUTS)}.")
