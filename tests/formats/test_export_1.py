"""A folder with the first version of an export's manifest, or of its note, can be exported into again."""

import os
import shutil
from pathlib import Path

import pytest

import rayolo


@pytest.mark.parametrize("sample, name", [("manifest", ".rayolo-export.json"), ("unfinished", "UNFINISHED-EXPORT")])
def test_an_earlier_export_is_replaced(home, shapes, tmp_path, sample, name):
    out = tmp_path / "out"
    (out / "labels/train").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("export-1") / f"{sample}.json", out / name)
    (out / "labels/train/a.txt").write_text("0 0.5 0.5 0.2 0.4\n")
    rayolo.export_snapshot(rayolo.ingest(shapes), out)
    assert sorted(os.listdir(out)) == [".rayolo-export.json", "annotations", "images"]
