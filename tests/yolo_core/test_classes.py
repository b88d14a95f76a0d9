import subprocess
import sys

from yolo_core.classes import class_positions


def test_a_name_gets_its_position_and_a_missing_one_minus_one():
    assert class_positions(["dog", "fish", "cat", "dog"], ["cat", "dog"]).tolist() == [1, -1, 0, 1]


def test_renumbering_imports_neither_torch_nor_the_scorer():
    program = "import sys, yolo_core.classes; print({'numpy', 'torch', 'hotcoco'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "{'numpy'}\n"
