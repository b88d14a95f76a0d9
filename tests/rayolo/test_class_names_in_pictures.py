"""With a font of the test's own, in which two Chinese characters are a solid block, and no other installed font."""

import json

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from rayolo.evaluate.pictures import evaluation_files
from rayolo.ingest.api import ingest
from rayolo.stream.validation import truths
from yolo_core.detections import Detections
from yolo_core.drawing import draw_boxes
from yolo_core.images import decode_image


@pytest.fixture(autouse=True)
def block_font(tmp_path, monkeypatch):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, 800), (1000, 800), (1000, 0)):
        pen.lineTo(corner)
    pen.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "block"])
    font.setupCharacterMap(dict.fromkeys(map(ord, "安全"), "block"))
    font.setupGlyf({"block": pen.glyph(), ".notdef": TTGlyphPen(None).glyph()})
    font.setupHorizontalMetrics({".notdef": (500, 0), "block": (1000, 0)})
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": f"Blocks {tmp_path.name}", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    (tmp_path / "share/fonts").mkdir(parents=True)
    font.save(tmp_path / "share/fonts/blocks.ttf")
    (tmp_path / "share/fonts/a damaged one.ttf").write_bytes(b"")
    for name in ("XDG_DATA_HOME", "XDG_DATA_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / "share"))


def drawn(name):
    return draw_boxes(np.full((100, 200, 3), 255, np.uint8), [[20, 40, 120, 90]], [1], ["cat", name], [0.5])


def has_blocks(picture):
    """No letter, line or shade has a black patch of 7 x 7 pixels."""
    black = picture.max(2) < 5
    return np.lib.stride_tricks.sliding_window_view(black, (7, 7)).all((2, 3)).any()


def test_a_box_shows_the_name_in_a_font_that_has_it_or_else_the_number():
    assert has_blocks(drawn("安全")) and not has_blocks(drawn("dog"))
    assert (drawn("고양이") == drawn("class 1")).all()
    assert (drawn("安全帽") == drawn("class 1")).all(), "the font lacks the last character"


def test_accents_greek_and_cyrillic_need_no_installed_font():
    names = ["class 1", "cafe", "café", "cafè", "γάτα", "кошка"]
    assert len({drawn(name).tobytes() for name in names}) == len(names)
    assert (drawn("cafe\u0301") == drawn("café")).all()


@pytest.mark.filterwarnings("error:Glyph")
def test_the_charts_do_the_same(shapes, home):
    split = ingest(shapes).split("val")
    found = [Detections(each.boxes, np.ones(len(each.boxes), np.float32), each.classes) for each in truths(split)]
    files = dict(evaluation_files(split, found, ["安全", "고양이", "cat"]))
    numbered = dict(evaluation_files(split, found, ["安全", "class 1", "cat"]))
    for name in ("precision-recall.png", "confusion-matrix.png"):
        assert has_blocks(decode_image(files[name]))
        assert files[name] == numbered[name]
    assert list(json.loads(files["scores.json"])["per_class"]) == ["安全", "고양이", "cat"]
