import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rayolo.datasets.diff import diff_snapshots
from rayolo.datasets.gc import list_snapshots
from rayolo.datasets.shards import stored_shards
from rayolo.ingest import packing, workers
from rayolo.runtime.storage.roots import home as storage_home
from yolo_core.errors import InputError


@pytest.fixture(params=["data", "data_in_s3"])
def watched(request, monkeypatch):
    """A dataset of six images, and a log of what is asked of it."""
    data = (
        request.getfixturevalue(request.param).yolo("abcdef").write({"data.yaml": "train: images\nnames: [cat, dog]"})
    )
    calls = []
    for method in ("read", "read_range", "list"):

        def logged(self, *arguments, method=method, real=getattr(type(data.root), method)):  # noqa: B008
            if str(self).startswith(str(data.root)):
                calls.append((method, str(self).removeprefix(str(data.root))))
            return real(self, *arguments)

        monkeypatch.setattr(type(data.root), method, logged)
    return data, calls


def test_only_what_changed_is_read(watched):
    data, calls = watched
    first = data.ingest()
    calls.clear()
    assert data.ingest() == first
    assert calls == [("list", "")]
    data.yolo("g").write({"labels/a.txt": "1 0.5 0.5 0.2 0.4"})
    (data.root / "images/b.jpg").delete()
    calls.clear()
    second = data.ingest()
    assert {path for _, path in calls} == {"", "/data.yaml", "/images/g.jpg", "/labels/g.txt", "/labels/a.txt"}
    assert set(first.shard_names) < set(second.shard_names) and len(second.shard_names) == 2
    diff = diff_snapshots(first.id, second)
    assert (diff.added, diff.removed, diff.relabelled) == (["images/g.jpg"], ["images/b.jpg"], ["images/a.jpg"])
    assert data.labels_of(first)["train"]["images/a.jpg"][0][0] == "cat"


def test_an_edit_that_keeps_length_and_date_is_noticed(data):
    data.yolo("a").ingest()
    label = Path(str(data.root / "labels/a.txt"))
    before = label.stat()
    label.write_text("0 0.6 0.5 0.2 0.4")
    os.utime(label, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert data.labels()["train"]["images/a.jpg"] == [("0", 100, 30, 140, 70)]


def test_the_id_depends_on_content_alone(data, data_in_s3, tmp_path, monkeypatch):
    data.yolo("ab").ingest()
    grown = data.yolo("c").ingest()
    monkeypatch.setenv("RAYOLO_HOME", str(data_in_s3.root.parent / "home"))
    data_in_s3.write({entry.path.replace("/a.", "/z."): entry.location.read() for entry in data.root.list()})
    in_s3 = data_in_s3.ingest()
    assert in_s3.id == grown.id
    assert in_s3.split("train").read([2, 0, 1]) == grown.split("train").read([2, 0, 1])


def test_a_store_inside_the_source_is_no_part_of_it(data, monkeypatch):
    monkeypatch.setenv("RAYOLO_HOME", str(data.root / "store"))
    first = data.yolo("a").ingest()
    for name, content in first.report_files().items():
        (first.folder / name).write(content)
    assert data.ingest().report == first.report


def test_touched_images_are_not_stored_again(data):
    first = data.yolo("ab").ingest()
    data.yolo("abc").ingest()
    assert len(stored_shards(storage_home())) == 2 and set(first.shard_names) < set(data.ingest().shard_names)


def test_reordered_classes_and_rows_are_no_relabelling(data):
    first = data.yolo("a", row="0 .5 .5 .2 .4\n1 .1 .1 .1 .1").write({"classes.txt": "cat\ndog"}).ingest()
    second = data.write({"labels/a.txt": "0 .1 .1 .1 .1\n1 .5 .5 .2 .4", "classes.txt": "dog\ncat\nemu"}).ingest()
    diff = diff_snapshots(first, second)
    assert (len(diff), diff.added_classes, diff.removed_classes) == (0, ["emu"], [])


def test_an_interrupted_ingest_shows_nothing_and_keeps_its_work(data, monkeypatch):
    data.yolo(range(40))
    monkeypatch.setattr(packing, "_SMALL_SHARD", 2)
    batches, read_files = [], packing.read_files

    def read_until_stopped(files, limit):
        batches.append(files)
        if len(batches) > stop_after:
            raise KeyboardInterrupt
        return read_files(files, limit)

    monkeypatch.setattr(packing, "read_files", read_until_stopped)
    stop_after = 12
    with pytest.raises(KeyboardInterrupt):
        data.ingest()
    assert list_snapshots() == []
    finished = len(stored_shards(storage_home()))
    batches.clear()
    stop_after = 20
    assert data.ingest().splits["train"]["images"] == 40
    assert finished > 0 and len(batches) == 20 - finished
    batches.clear()
    assert data.yolo([40]).ingest().splits["train"]["images"] == 41  # By now the catalog's parts have been merged.
    assert len(batches) == 1


def test_lost_shards_and_catalogs_are_made_again(data):
    first = data.yolo("ab").ingest()
    shutil.rmtree(str(storage_home() / "shards"))
    for entry in (storage_home() / "catalogs").list():
        if "parse_rows" in entry.path:
            entry.location.write(b"damaged")
    again = data.ingest()
    assert again.id == first.id and len(again.split("train").read([0, 1])) == 2


def test_ingests_may_run_at_once(data):
    data.yolo(range(20))
    with ThreadPoolExecutor(3) as pool:
        snapshots = list(pool.map(lambda _: data.ingest(), range(3)))
    assert len({snapshot.id for snapshot in snapshots}) == len(list_snapshots()) == 1
    assert len(set(snapshots[0].split("train").read(range(20)))) == 20


def test_ray_data_gives_what_threads_give(data, ray_session, monkeypatch, tmp_path):
    on_threads = data.yolo(range(70)).ingest()
    monkeypatch.setenv("RAYOLO_HOME", str(tmp_path / "second home"))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(workers, "RAY_FROM_FILES", 1)
    monkeypatch.setattr(workers.Workers, "_on_threads", lambda self, work, batches: pytest.fail("not on Ray"))
    on_ray = data.ingest()
    assert (on_ray.id, on_ray.shard_names) == (on_threads.id, on_threads.shard_names)
    with pytest.raises(InputError, match=r"^\S+/labels/3.txt, line 1: 100 is not between"):
        data.write({"labels/3.txt": "0 100 50 40 40"}).ingest()
