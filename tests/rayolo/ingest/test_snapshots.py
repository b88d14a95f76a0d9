import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rayolo.config.data import DataSettings
from rayolo.datasets import index
from rayolo.datasets.snapshot import open_snapshot
from yolo_core.errors import InputError, RunError
from yolo_core.images import decode_image, image_size


def paths(split):
    return {split.path(image) for image in range(len(split))}


def test_a_newer_or_unknown_snapshot_is_refused(data):
    snapshot = data.yolo("a").ingest()
    manifest = snapshot.folder / "manifest.json"
    manifest.write(json.dumps(json.loads(manifest.read()) | {"format_version": 3}).encode())
    with pytest.raises(InputError, match=r"version 3.*Upgrade"):
        open_snapshot(snapshot.id)
    with pytest.raises(InputError, match="no snapshot"):
        open_snapshot(f"../snapshots/{snapshot.id}")


def test_reading_gives_the_original_or_the_smallest_copy_that_is_enough(data):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.effect_noise((500, 400), 50).save(noise := io.BytesIO(), "PNG")
    files = {"photo.jpg": data.picture(1, (2000, 1000), exif=exif), "hd.jpg": data.picture(2, (1280, 720))}
    files |= {"small.jpg": data.picture(3, (700, 300)), "slow.png": noise.getvalue()}
    split = data.write(files | {"hd.txt": "0 .5 .5 .2 .4"}).ingest().split("train")
    order = [[split.path(image) for image in range(4)].index(name) for name in files]
    assert split.read(order) == split.read(order, 1281) == list(files.values())
    assert list(map(image_size, split.read(order, 641))) == [(640, 1280), (1280, 720), (700, 300), (500, 400)]
    copies = split.read(order, 320)
    assert list(map(image_size, copies)) == [(320, 640), (640, 360), (700, 300), (500, 400)]
    assert all(copy.startswith(b"\xff\xd8") for copy in copies)
    expected = np.asarray(Image.fromarray(decode_image(files["photo.jpg"])).resize((320, 640)))
    assert np.abs(decode_image(copies[0]).astype(int) - expected).mean() < 2


def test_images_keep_their_boxes_through_row_groups_and_take(data, monkeypatch):
    monkeypatch.setattr(index, "_GROUP_ROWS", 7)
    for number in range(40):
        data.yolo([number], row="\n".join(f"{number} .5 .5 .{box + 1} .4" for box in range(number % 3)))
    split = data.ingest().split("train")
    assert sorted(np.unique(split.groups, return_counts=True)[1]) == [8, 16, 16]
    taken = pickle.loads(pickle.dumps(split.take([39, 3, 3, 17, *range(20)]).take(range(23, -1, -1))))
    for image, file in enumerate(taken.read(range(24))):
        number = int(Path(taken.path(image)).stem)
        assert file == (data.root / taken.path(image)).read()
        assert taken.classes[slice(*taken.box_offsets[image : image + 2])].tolist() == [number] * (number % 3)
    assert split.take([]).read([]) == []


def test_a_damaged_shard_or_index_is_noticed(data):
    snapshot = data.yolo("a").ingest()
    shard = snapshot.root / f"shards/{snapshot.shard_names[0]}.parquet"
    shard.write(shard.read().replace(b"JFIF", b"JFIX"))
    with pytest.raises(RunError, match="missing or damaged"):
        snapshot.split("train").read([0])
    (snapshot.folder / snapshot.indexes["train"]).write(b"PAR1")
    with pytest.raises(RunError, match="damaged or gone"):
        snapshot.split("train")


def test_reading_imports_nothing_heavy(data):
    script = f"""
import sys
from rayolo.datasets.snapshot import open_snapshot
open_snapshot({data.yolo("ab").ingest().id!r}).split("train").take([1]).read([0], 640)
print(sorted({{"pandas", "torch", "ray", "boto3", "pydantic"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_a_source_with_no_validation_split_is_cut_by_hash_and_no_image_changes_side(data):
    before = data.yolo(range(40)).ingest().training_splits(DataSettings())
    snapshot = data.yolo(range(40, 80)).ingest()
    train, val = map(paths, snapshot.training_splits(DataSettings()))
    assert paths(before[0]) < train and paths(before[1]) < val
    assert not train & val and len(train | val) == 80 and 6 <= len(val) <= 28
    assert len(snapshot.evaluation_split()) == 80


def test_a_validation_split_that_repeats_training_is_cut_the_same_way(data):
    alone = data.yolo(range(20)).ingest().training_splits(DataSettings())
    snapshot = data.write({"data.yaml": "train: images\nval: images\nnames: [cat]"}).ingest()
    assert list(map(paths, snapshot.training_splits(DataSettings()))) == list(map(paths, alone))
    assert paths(snapshot.evaluation_split()) == paths(alone[1])
    assert snapshot.report.counts == {"shared-image": 20}


def test_a_leak_is_reported_and_never_scored(data):
    data.yolo(["train/a", "train/b", "train/c", "val/copy", "val/resaved", "val/own"]).write({"classes.txt": "cat"})
    data.write({"images/train/a.jpg": data.picture(1), "images/val/copy.jpg": data.picture(1)})
    data.write(
        {"images/train/b.jpg": data.picture(2), "images/val/resaved.jpg": data.picture(2, (400, 200), quality=90)}
    )
    snapshot = data.ingest()
    assert {p[:2] for p in snapshot.report.problems} == {
        ("shared-image", "images/val/copy.jpg"),
        ("look-alike", "images/val/resaved.jpg"),
    }
    train, val = snapshot.training_splits(DataSettings())
    assert paths(train) == {"images/train/b.jpg", "images/train/c.jpg"}
    assert paths(val) == paths(snapshot.evaluation_split("valid")) == {"images/val/own.jpg"}


def test_copies_of_training_images_are_not_scored_in_a_test_split_either(data):
    data.yolo(["train/a", "train/b", "val/c", "test/copy", "test/resaved", "test/own"])
    data.write({"images/train/a.jpg": data.picture(1), "images/test/copy.jpg": data.picture(1)})
    data.write({"images/train/b.jpg": data.picture(2), "images/test/resaved.jpg": data.picture(2, quality=60)})
    assert paths(data.ingest().evaluation_split("test")) == {"images/test/own.jpg"}


@pytest.mark.parametrize(("frames", "scored"), [(8, False), (9, True)])
def test_a_phash_that_many_training_images_share_is_a_scene_and_no_copy(data, frames, scored):
    names = [*(f"train/{frame}" for frame in range(frames)), "val/frame"]
    data.yolo(names).write({f"images/{name}.jpg": data.picture(2, quality=80 + n) for n, name in enumerate(names)})
    if scored:
        assert paths(data.ingest().evaluation_split()) == {"images/val/frame.jpg"}
    else:
        with pytest.raises(InputError, match="All 1 held-out images are copies"):
            data.ingest().evaluation_split()


@pytest.mark.parametrize(
    ("splits", "chosen", "names"),
    [
        (["train", "val", "test"], {}, ("train", "val")),
        (["train", "val", "test"], {"train": "Validation", "val": "testing"}, ("val", "test")),
        (["train", "test"], {}, ("train", "train")),
        (["test", "trainval"], {}, ("trainval", "trainval")),
        (["test"], {}, ("test", "test")),
    ],
)
def test_the_names_of_the_splits_that_training_uses(data, splits, chosen, names):
    snapshot = data.yolo([f"{split}/a" for split in splits]).ingest()
    assert snapshot.split_names(DataSettings(**chosen)) == names


def test_splits_that_cannot_train_are_explained(data):
    snapshot = data.yolo(["train/a"]).yolo(["val/b"], row="").ingest()
    with pytest.raises(InputError, match="1 validation images have no boxes"):
        snapshot.training_splits(DataSettings())
    with pytest.raises(InputError, match="no split 'test', only train, val"):
        snapshot.training_splits(DataSettings(val="test"))


def test_the_report_counts_by_class_and_size_and_shows_samples(data):
    data.write({"classes.txt": "cat\n\x1b[2Jdog"}).yolo("a", row="0 .5 .5 .1 .1\n0 .5 .5 1 1").yolo("b")
    files = data.ingest().report_files()
    cats = {"images": 2, "boxes": 3, "ignored": 0, "small": 1, "medium": 1, "large": 1}
    assert json.loads(files["report.json"])["splits"]["train"]["classes"]["cat"] == cats
    assert b"train: 2 images (smallest 200x100" in files["report.txt"] and b"\x1b" not in files["report.txt"]
    assert image_size(files["samples.jpg"])[0] >= 2 * 480


def test_background_images_are_facts_and_not_problems(data):
    data.write({"classes.txt": "cat", "images/bare.jpg": None}).yolo("ab").yolo("cd", row="")
    report = data.ingest().report
    assert report.problems == [] and "roblem" not in report.text()
    assert sorted(report.problems_text().splitlines()) == [
        "Background images, labelled with no boxes: 2",
        "Background images, with no label file: 1",
    ]
    assert "images/bare.jpg" in report.text(examples=None)
    report = data.yolo("e", row="0 .5 .5 0 0\n0 .5 .5 .1 .1").ingest().report
    assert [problem.kind for problem in report.problems] == ["no-area"]
    assert "\nProblems: 1\n  no-area: 1\n    labels/e.txt, line 1" in report.text()
