"""`rayolo snapshots export`: the splits, the way back in, and the folder."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import rayolo
from rayolo.config.data import DataSettings
from rayolo.datasets import split as split_module
from rayolo.datasets.export.api import export_snapshot
from rayolo.datasets.export.folder import MANIFEST, UNFINISHED
from rayolo.ingest.api import ingest
from rayolo.runtime.storage.roots import locate
from tests.formats.version_1 import unpack
from yolo_core.errors import InputError, RunError

both_formats = pytest.mark.parametrize("format", ["coco", "yolo"])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def files_in(folder):
    return {entry.path: entry.location.read() for entry in locate(folder).list() if entry.path != MANIFEST}


def with_splits(data, **counts):
    """Names with no numbers in them, so that none are frames of one clip."""
    for split, count in counts.items():
        names = ["".join(chr(97 + int(digit)) for digit in str(7919 * (n + 1))) + split for n in range(count)]
        data.yolo(names, f"images/{split}", f"labels/{split}")
    return data.write({"classes.txt": "cat"}).ingest()


def images_of(split):
    return sorted(split.read(range(len(split))))


def exported_images(folder, split):
    return sorted(files_in(Path(folder, "images", split)).values())


@both_formats
def test_an_awkward_dataset_comes_back_as_the_same_snapshot_and_the_same_files(
    data, out, format, photo, tmp_path, monkeypatch
):
    boxes = [(7, 100.1, 1.4e-14, 99.9, 33.333), (3, 0, 0.001, 17, 99.999), (7, 1 / 3, 2 / 3, 1, 1)]
    train = {"one/a.jpg": boxes, "two/a.jpg": boxes[::-1], "two/A.png": boxes[:1], "two/classes.jpg": boxes[1:]}
    train |= {"one/empty.jpg": [], "one/turned.jpg": boxes, "one/twin.jpg": boxes, "two/twin.jpg": boxes[:1]}
    classes = {1: "no", 3: "1", 7: "a: b", 8: "None", 9: "猫"}
    for split, images in {"train": train, "val": {"v/b.jpg": boxes}, "test": {"t/c.jpg": []}}.items():
        data.write({**dict.fromkeys(images), f"instances_{split}.json": data.coco(images, classes)})
    data.write({"one/turned.jpg": photo(200, 100, orientation=6), "one/twin.jpg": photo(200, 100, seed=1)})
    snapshot = data.write({"two/twin.jpg": photo(200, 100, seed=1)}).ingest()
    result = export_snapshot(snapshot.id, out, format)
    assert (result.splits, result.images_left_out, result.notes) == (snapshot.splits, 0, [])
    assert (out / "images/train/one_turned.jpg").read_bytes() == photo(200, 100, orientation=6)

    monkeypatch.setenv("RAYOLO_HOME", str(tmp_path / "another-home"))
    again = ingest(out)
    assert again.id == snapshot.id
    export_snapshot(again, tmp_path / "again", format)
    assert files_in(tmp_path / "again") == files_in(out)


@both_formats
def test_an_unused_class_named_background_comes_back(data, out, format):
    with_splits(data, train=1, val=1)
    snapshot = data.write({"classes.txt": "cat\nbackground\nN/A"}).ingest()
    export_snapshot(snapshot, out, format)
    assert len(snapshot.classes) == 3 and ingest(out).id == snapshot.id


def test_coco_has_the_documented_layout_and_keeps_ignored_boxes_which_yolo_counts(data, out):
    for split in ("train", "val"):
        labels = data.voc(("cat", 1, 2, 30, 40), ("dog", 5, 5, 9, 9, "<difficult>1</difficult>"))
        data.write({f"{split}/a.jpg": None, f"{split}/a.xml": labels})
    snapshot = data.ingest()
    export_snapshot(snapshot, out)
    names = ["annotations/instances_train.json", "annotations/instances_val.json", "images/train/a.jpg"]
    assert sorted(files_in(out)) == [*names, "images/val/a.jpg"]
    document = json.loads((out / names[0]).read_text())
    assert document["images"] == [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}]
    rows = [(each["category_id"], each["bbox"], each["area"], each["iscrowd"]) for each in document["annotations"]]
    assert rows == [(1, [1, 2, 29, 38], 1102, 0), (2, [5, 5, 4, 4], 16, 1)]
    assert ingest(out).id == snapshot.id

    result = export_snapshot(snapshot, out, "yolo")
    assert (result.ignored_left_out, result.splits["val"]) == (2, {"images": 1, "boxes": 1})
    assert "--format coco keeps them" in result.notes[-1]


@pytest.mark.parametrize("names", [["cat"], ["cat", "dog", "eel"]])
def test_a_region_that_is_ignored_for_every_class_is_a_crowd_of_each_and_comes_back(data, out, names):
    for split in ("train", "val"):
        labels = data.voc(("DontCare", 50, 0, 90, 40), *((name, 1, 2, 30, 40) for name in names))
        data.write({f"{split}/a.jpg": None, f"{split}/a.xml": labels})
    snapshot = data.ingest(classes={"DontCare": "ignore"})
    export_snapshot(snapshot, out)
    annotations = json.loads((out / "annotations/instances_val.json").read_text())["annotations"]
    assert [each["category_id"] for each in annotations if each["iscrowd"]] == [1, 2, 3][: len(names)]
    assert ingest(out).id == snapshot.id


def test_frames_in_the_gap_beside_a_held_out_stretch_are_counted_and_not_written(data, out):
    snapshot = data.yolo([f"clip_frame_{number:04}" for number in range(200)]).ingest()
    result = export_snapshot(snapshot, out)
    train, val = ({int(name[-8:-4]) for name in os.listdir(out / "images" / side)} for side in ("train", "val"))
    assert result.images_left_out == 200 - len(train | val) > 0
    assert not {frame + step for frame in val for step in (-1, 0, 1)} & train


def test_a_format_that_other_tools_may_not_read_is_named(data, out):
    data.write({"images/train/a.gif": None, "labels/train/a.txt": "0 .5 .5 .2 .2"})
    assert "images/train/a.gif" in export_snapshot(with_splits(data, train=1, val=1), out, "yolo").notes[-1]


@both_formats
def test_sources_with_the_same_names_lose_no_image(data, data_in_s3, out, format):
    for source in (data, data_in_s3):
        source.write({"classes.txt": "cat"})
        for split in ("train", "val"):
            names = [f"images/{split}/{name}.jpg" for name in ("a", "x" * 240)]
            source.write({name: source.picture((str(source.root), name)) for name in names})
            source.write({f"labels/{split}/a.txt": "0 .5 .5 .2 .2", f"labels/{split}/{'x' * 240}.txt": ""})
    for seed, name in enumerate("\udcff\udcfe"):  # Not UTF-8.
        data.write({f"images/train/{name}.jpg": data.picture(seed), f"labels/train/{name}.txt": "0 .5 .5 .2 .2"})
    snapshot = ingest([str(data.root), str(data_in_s3.root)])
    export_snapshot(snapshot, out, format)
    assert sum(name.endswith("_a.jpg") for name in os.listdir(out / "images/train")) == 2
    assert ingest(out).id == snapshot.id


@pytest.mark.parametrize("only", ["train", "test"])
def test_a_lone_split_is_divided_as_training_divides_it(data, out, only, tmp_path):
    snapshot, settings = with_splits(data, **{only: 40}), DataSettings(val_share=0.4)
    result = export_snapshot(snapshot, out, settings=settings)
    train, val = snapshot.training_splits(settings)
    assert [exported_images(out, name) for name in result.splits] == [images_of(train), images_of(val)]
    assert list(result.splits) == ["train", "val"] and result.images_left_out == 40 - len(train) - len(val)
    export_snapshot(ingest(out), tmp_path / "again")
    assert files_in(tmp_path / "again") == files_in(out)


def test_a_val_that_is_train_is_divided(data, out):
    data.yolo("abcdefghijklmnopqrstuvwxyz").write({"data.yaml": "train: images\nval: images\nnames: [cat]"})
    export_snapshot(data.ingest(), out)
    train, val = (exported_images(out, name) for name in ("train", "val"))
    assert train and val and sorted(train + val) == exported_images(str(data.root), "")


def test_leaked_images_are_counted_and_test_has_no_copy_of_a_training_image(data, out):
    leak, copy = data.picture("leak"), data.picture("copy")
    for split, picture in (("train", leak), ("val", leak), ("train", copy), ("test", copy)):
        name = f"{split}/{'leak' if picture is leak else 'copy'}"
        data.write({f"images/{name}.jpg": picture, f"labels/{name}.txt": "0 .5 .5 .2 .2"})
    result = export_snapshot(with_splits(data, train=4, val=4, test=2), out)
    assert {name: counts["images"] for name, counts in result.splits.items()} == {"train": 5, "val": 4, "test": 2}
    assert result.images_left_out == 1 and result.notes[-1].startswith("1 of the snapshot's images")


@both_formats
def test_trainval_stays_beside_its_parts_unless_it_is_trained_on(data, out, format):
    for split in ("train", "val", "test"):
        data.yolo("ab", f"images/{split}", f"labels/{split}")
    lines = "train: images/train\nval: images/val\ntest: images/test\ntrainval: [images/train, images/val]"
    snapshot = data.write({"data.yaml": f"{lines}\nnames: [cat]"}).ingest()
    export_snapshot(snapshot, out, format)
    assert len(snapshot.splits) == 4 and ingest(out).id == snapshot.id

    result = export_snapshot(snapshot, out, format, DataSettings(train="trainval", val="test"))
    assert sorted(os.listdir(out / "images")) == ["train", "val"] and result.images_left_out == 0
    assert exported_images(out, "train") == images_of(snapshot.split("trainval"))
    assert exported_images(out, "val") == images_of(snapshot.split("test"))


@both_formats
@pytest.mark.parametrize("name", ["test_hard", "excluded"])
def test_a_split_with_a_name_of_the_users_stays_apart(data, out, format, name):
    splits = ["train", "val", "test", name]
    for split in splits:
        data.yolo("ab", f"images/{split}", f"labels/{split}")
    snapshot = data.write({"data.yaml": "".join(f"{s}: images/{s}\n" for s in splits) + "names: [cat]"}).ingest()
    assert list(export_snapshot(snapshot, out, format).splits) == splits
    assert ingest(out).id == snapshot.id


@both_formats
@pytest.mark.parametrize("counts", [{"train": 1}, {"val": 2, "test": 2}])
def test_what_training_would_refuse_is_written_as_the_source_has_it(data, out, format, counts):
    snapshot = with_splits(data, **counts)
    assert "as the source has them" in export_snapshot(snapshot, out, format).notes[0]
    assert ingest(out).id == snapshot.id


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"settings": DataSettings(classes={"cat": "dog"})}, "data.classes applies when a source is read"),
        ({"settings": DataSettings(layout="voc")}, "data.layout applies when a source is read"),
        ({"settings": DataSettings(val="tset")}, "no split 'tset'"),
        ({"format": "voc"}, "Choose coco or yolo"),
    ],
)
def test_a_mistaken_request_writes_nothing(data, out, arguments, message):
    with pytest.raises(InputError, match=message):
        export_snapshot(with_splits(data, train=2, val=2), out, **arguments)
    assert not out.exists()


def test_each_row_group_is_read_once_though_splits_share_it(data, out, monkeypatch):
    snapshot, reads, read_group = with_splits(data, train=100, val=30, test=9), Counter(), split_module.read_group

    def counted(shard, group, wanted):
        reads[shard, group] += 1
        return read_group(shard, group, wanted)

    monkeypatch.setattr(split_module, "read_group", counted)
    export_snapshot(snapshot, out)
    assert len(reads) > 8 and set(reads.values()) == {1}


@pytest.fixture(params=["local", "s3"])
def anywhere(request, out):
    return locate(out if request.param == "local" else f"{request.getfixturevalue('bucket')}/out")


def test_an_export_replaces_an_earlier_one_and_leaves_nothing_of_it(data, anywhere, out):
    export_snapshot(with_splits(data / "old", train=3, val=2, test=1), str(anywhere), "yolo")
    (anywhere / "labels/train.cache").write(b"Ultralytics has been here")
    snapshot = with_splits(data / "new", train=2, val=1)
    export_snapshot(snapshot, str(anywhere))
    export_snapshot(snapshot, out.with_name("fresh"))
    assert files_in(anywhere) == files_in(out.with_name("fresh")) and not (out / "labels").exists()
    assert ingest(str(anywhere)).id == snapshot.id


@pytest.mark.parametrize(
    "exported, path, message",
    [
        (False, "data.yaml", "holds data.yaml, which no export wrote"),
        (True, "images/train/mine.jpg", "holds images/train/mine.jpg, which no export wrote"),
        (True, "labels/val/hjbjval.txt", "hjbjval.txt was changed after it was exported"),
    ],
)
def test_a_users_files_and_corrections_are_never_touched(data, anywhere, exported, path, message):
    snapshot = with_splits(data, train=2, val=1)
    if exported:
        export_snapshot(snapshot, str(anywhere), "yolo")
    (anywhere / path).write(b"0 0.5 0.5 0.2 0.3\n")  # As long as the exported row.
    before = files_in(anywhere)
    with pytest.raises(InputError, match=message):
        export_snapshot(snapshot, str(anywhere), "yolo")
    assert files_in(anywhere) == before


def test_a_copy_of_an_export_can_be_replaced_but_no_file_and_nothing_through_a_link(data, out, tmp_path):
    snapshot = with_splits(data, train=2, val=1)
    export_snapshot(snapshot, tmp_path / "first")
    shutil.copytree(tmp_path / "first", out)
    os.utime(out / MANIFEST, (0, 0))
    export_snapshot(snapshot, out)
    with pytest.raises(InputError, match="is a file"):
        export_snapshot(snapshot, out / MANIFEST)
    (out / "images").rename(tmp_path / "elsewhere")
    (out / "images").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="is a link"):
        export_snapshot(snapshot, out)


@both_formats
def test_an_interrupted_export_says_so_and_can_be_run_again(data, anywhere, format, monkeypatch):
    snapshot, read_group, reads = with_splits(data, train=150, val=9), split_module.read_group, []
    export_snapshot(with_splits(data / "../old", train=1, val=1, test=1), str(anywhere), "yolo")

    def interrupted(*arguments):
        reads.append(arguments)
        if len(reads) > 8:
            raise KeyboardInterrupt
        return read_group(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(split_module, "read_group", interrupted)
        export_snapshot(snapshot, str(anywhere), format)
    left = files_in(anywhere)
    assert {path.partition("/")[0] for path in left} - {"labels"} == {"images", UNFINISHED}
    with pytest.raises(InputError, match="has not finished"):
        ingest(str(anywhere))
    export_snapshot(snapshot, str(anywhere), format)
    assert UNFINISHED not in files_in(anywhere) and ingest(str(anywhere)).id == snapshot.id


def test_a_missing_shard_is_named(data, out, home):
    snapshot = with_splits(data, train=2, val=1)
    shutil.rmtree(home / "shards")
    with pytest.raises(RunError, match="missing or damaged"):
        export_snapshot(snapshot, out)
    assert (out / UNFINISHED).exists()


@both_formats
def test_a_snapshot_that_the_first_release_stored_is_exported(home, tmp_path, out, format):
    stored = unpack(tmp_path)
    snapshot = rayolo.open_snapshot(stored.snapshot)
    export_snapshot(snapshot, out, format)
    assert ingest(out).id == stored.snapshot


def test_the_command_takes_settings_and_prints_one_document(data, out):
    snapshot = with_splits(data, train=3, val=2, test=1)
    command = [sys.executable, "-m", "rayolo", "snapshots", "export", snapshot.id, "--output", str(out)]
    done = subprocess.run([*command, "--set", "data.val=test", "--json"], capture_output=True, check=True)
    document = json.loads(done.stdout)
    assert (document["format"], document["output"], document["images_left_out"]) == ("coco", str(out), 2)
    assert document["splits"] == {"train": {"images": 3, "boxes": 3}, "val": {"images": 1, "boxes": 1}}


@both_formats
@pytest.mark.parametrize("name", ["bccd", "chess-sample", "coco-val129", "yolo-mark"])
def test_the_export_of_a_real_datasets_export_is_the_same(real_data, home, out, name, format, tmp_path):
    export_snapshot(ingest(real_data / name), out, format)
    export_snapshot(ingest(out), tmp_path / "again", format)
    assert files_in(tmp_path / "again") == files_in(out)
