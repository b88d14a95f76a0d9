import json
import os
import threading

import pytest
from typer.testing import CliRunner

from pipelines.cli.datasets import app
from pipelines.ingest import packing
from pipelines.ingest.exclusion import collecting
from pipelines.ingest.housekeeping import collect_garbage, list_snapshots
from pipelines.ingest.shards import stored_shards
from pipelines.lease import Busy
from pipelines.storage.documents import write_document
from pipelines.storage.roots import home as storage_home


@pytest.mark.parametrize("in_s3", [False, True])
def test_collection_keeps_what_runs_and_retraining_name(data, in_s3, request, monkeypatch):
    if in_s3:
        monkeypatch.setenv("RAYOLO_HOME", request.getfixturevalue("bucket"))
    root = storage_home()
    unused, trained = data.yolo("a").ingest(), data.yolo("b").ingest()
    retraining, other = data.yolo("c").ingest(), type(data)(data.root.parent / "other").yolo("z")
    abandoned = other.ingest()
    write_document(root / "runs/pets/key/run.json", "run", 1, {"snapshot": trained.id})
    write_document(root / "retrain/pets/pass.json", "pass", 1, {"snapshot": retraining.id})
    (root / "shards/notes.txt").write(b"not ours")
    assert collect_garbage().removed == []
    planned = collect_garbage(0, dry_run=True)
    assert len(list_snapshots()) == 4
    assert collect_garbage(0) == planned and planned.removed == sorted([unused.id, abandoned.id])
    assert list_snapshots() == [trained, retraining]
    assert stored_shards(root) == {*retraining.shard_names, "notes.txt"}
    assert len(set(retraining.split("train").read(range(3)))) == 3
    assert len({entry.path.partition("/")[0] for entry in (root / "catalogs").list()}) == 2  # One source, and memos.
    assert other.ingest().split("train").read([0]) == [(other.root / "images/z.jpg").read()]


def test_collection_removes_what_a_killed_writer_left_but_not_a_write_under_way(home):
    folder = home / "runs/pets/key/checkpoints"
    folder.mkdir(parents=True)
    old, new, lock = (folder / f".rayolo-{name}" for name in ("a" * 32, "b" * 32, "lock"))
    for file in (old, new, lock):
        file.touch()
    for file in (old, lock):
        os.utime(file, (0, 0))
    collect_garbage(0)
    assert set(folder.iterdir()) == {new, lock}


def test_ingesting_again_counts_as_use(data):
    snapshot = data.yolo("a").ingest()
    for entry in storage_home().list():
        os.utime(str(entry.location), (0, 0))
    assert collect_garbage(dry_run=True).removed == [snapshot.id]
    data.ingest()
    assert collect_garbage().recent == [snapshot.id] and snapshot.split("train").read([0])


def test_collection_frees_nothing_beside_a_running_ingest(data, monkeypatch):
    data.yolo("a").ingest()
    read_files, refusals = packing.read_files, []

    def collect_meanwhile(files, limit):
        with pytest.raises(Busy) as refusal:
            collect_garbage(0)
        refusals.append(refusal)
        return read_files(files, limit)

    monkeypatch.setattr(packing, "read_files", collect_meanwhile)
    assert len(data.yolo("b").ingest().split("train").read([0, 1])) == 2 and len(refusals) == 1


def test_an_ingest_waits_for_a_running_collection(data):
    ingesting = threading.Thread(target=data.yolo("a").ingest)
    with collecting(storage_home()):
        ingesting.start()
        ingesting.join(0.5)
        assert ingesting.is_alive() and not stored_shards(storage_home())
    ingesting.join()
    assert len(list_snapshots()) == 1


def test_the_commands(data):
    def run(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    data.write({"classes.txt": "[bold]cat"}).yolo(["train/a", "valid/b"]).yolo(["train/c"], row="0 .5 .5 0 0")
    first = run("ingest", str(data.root), "--json", "--set", "data.layout=yolo")
    assert first["classes"] == ["[bold]cat"]
    assert first["splits"] == {"train": {"images": 2, "boxes": 1}, "val": {"images": 1, "boxes": 1}}
    assert [(p["kind"], p["file"], p["line"]) for p in first["problems"]] == [("no-area", "labels/train/c.txt", 1)]
    text = run("ingest", str(data.yolo(["valid/d"]).root))
    assert (
        "[bold]cat" in text
        and "labels/train/c.txt, line 1" in text
        and os.path.exists(text.split("Samples: ")[1].strip())
    )
    ids = [snapshot["snapshot"] for snapshot in run("snapshots", "list", "--json")["snapshots"]]
    assert ids[0] == first["snapshot"] and ids[1] in run("snapshots", "list")
    assert run("snapshots", "diff", *ids, "--json")["splits"]["val"]["added"] == ["images/valid/d.jpg"]
    assert "added: images/valid/d.jpg" in run("snapshots", "diff", *ids)
    assert "Freed 2 snapshots" in run("snapshots", "gc", "--keep-hours", "0")
