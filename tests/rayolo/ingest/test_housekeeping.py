import json
import os
import threading
import time

import pytest
from typer.testing import CliRunner

from rayolo.cli.datasets import app
from rayolo.datasets import gc as housekeeping
from rayolo.datasets.exclusion import collecting
from rayolo.datasets.gc import collect_garbage, list_snapshots
from rayolo.datasets.shards import stored_shards
from rayolo.ingest import packing
from rayolo.runs.folder import RunFolder
from rayolo.runtime import lease
from rayolo.runtime.lease import Busy
from rayolo.runtime.storage.documents import Format
from rayolo.runtime.storage.roots import home as storage_home
from yolo_core.errors import InputError, RunError


@pytest.mark.parametrize("in_s3", [False, True])
def test_collection_keeps_what_runs_and_retraining_name(data, in_s3, request, monkeypatch):
    if in_s3:
        monkeypatch.setenv("RAYOLO_HOME", request.getfixturevalue("bucket"))
    root = storage_home()
    unused, trained = data.yolo("a").ingest(), data.yolo("b").ingest()
    retraining, other = data.yolo("c").ingest(), type(data)(data.root.parent / "other").yolo("z")
    abandoned = other.ingest()
    Format("run", 1).write(root / "runs/pets/key/run.json", {"snapshot": trained.id})
    Format("pass", 1).write(root / "retrain/pets/pass.json", {"snapshot": retraining.id})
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


DAMAGE = {
    "cut short": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "a key lost": lambda data: data.replace(b'"shards"', b'"shardz"').replace(b'"sources"', b'"sourcez"'),
    "no version": lambda data: data.replace(b"format_version", b"format_vermin"),
}


def damage(file, how="cut short"):
    file.write(DAMAGE[how](file.read()))


def command(*arguments):
    result = CliRunner().invoke(app, ["snapshots", *arguments], catch_exceptions=False)
    assert result.exit_code == 0
    return result


@pytest.fixture
def two(data):
    """A snapshot that a run uses, and one of other images that nothing does."""
    used, unused = (data / "one").yolo("a").ingest(), (data / "two").yolo("b").ingest()
    Format("run", 1).write(storage_home() / "runs/pets/key/run.json", {"snapshot": used.id})
    return used, unused


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_snapshot_that_nothing_uses_is_named_and_freed(two, how):
    used, unused = two
    damage(unused.folder / "manifest.json", how)
    damage(used.folder / "report.json", how)
    listed = command("list")
    assert used.id in listed.stdout and unused.id not in listed.stdout and unused.id in listed.stderr
    assert collect_garbage(0).removed == [unused.id]
    assert stored_shards(storage_home()) == set(used.shard_names)


@pytest.mark.parametrize("how", ["cut short", "deleted", "a shard's name garbled"])
def test_a_damaged_snapshot_in_use_keeps_its_shards_until_an_ingest_repairs_it(data, two, how):
    used, unused = two
    manifest = used.folder / "manifest.json"
    if how == "deleted":
        manifest.delete()
    elif how == "cut short":
        damage(manifest)
    else:
        manifest.write(manifest.read().replace(used.shard_names[0].encode(), b"0" * 24))
    assert f"{used.folder} is damaged" in command("gc", "--keep-hours", "0").stdout
    assert set(used.shard_names) <= stored_shards(storage_home()) and not (unused.folder / "manifest.json").exists()
    assert (data / "one").ingest().split("train").read([0]) == [(data.root / "one/images/a.jpg").read()]
    assert collect_garbage(0).damage == [] and stored_shards(storage_home()) == set(used.shard_names)


def test_a_snapshot_of_a_newer_format_is_neither_freed_nor_repaired(data, two):
    manifest = two[1].folder / "manifest.json"
    manifest.write(newer := manifest.read().replace(b'"format_version": 1', b'"format_version": 3'))
    for action in (lambda: collect_garbage(0), (data / "two").ingest):
        with pytest.raises(InputError, match="Upgrade rayolo"):
            action()
    assert manifest.read() == newer


def test_a_damaged_record_may_have_named_any_snapshot(two):
    record = storage_home() / "runs/pets/key/run.json"
    damage(record)
    assert f"{record} is damaged" in command("gc", "--keep-hours", "0").stdout
    assert list_snapshots() == list(two)
    record.delete()
    (storage_home() / f"models/pets/{two[0].id}.json").write(b"")
    assert collect_garbage(0).removed == [two[1].id]


def test_damaged_leases_and_caches_hold_nothing_up(data, two):
    collect_garbage()
    for name in ("leases/snapshots/ingests/old.json", "retrain/pets/lease.json", "models/pets/lease.json"):
        (storage_home() / name).write(b"{")
    for entry in [*(storage_home() / "leases").list(), *(storage_home() / "catalogs").list()]:
        damage(entry.location)
    assert (data / "one").ingest() == two[0] and collect_garbage(0).removed == [two[1].id]


def test_collection_frees_the_checkpoints_of_finished_runs_only(home):
    runs = {name: RunFolder(storage_home() / f"runs/pets/{name}") for name in ("done", "going", "no-best", "damaged")}
    for name, run in runs.items():
        (run.checkpoints / "step-0000000010.safetensors").write(bytes(1000))
        if name != "going":
            run.write("result", {"step": 10})
        if name != "no-best":
            run.best_weights.write(b"weights")
    damage(runs["damaged"].location / "result.json")
    assert collect_garbage(dry_run=True).freed_bytes == 1000
    assert "1 checkpoints of finished runs" in command("gc").stdout
    assert [name for name, run in runs.items() if not list(run.checkpoints.list())] == ["done"]
    assert runs["done"].best_weights.read() == b"weights" and runs["done"].read("result") == {"step": 10}


def test_an_ingest_whose_lease_lapsed_puts_back_what_a_collection_took(data, monkeypatch):
    data.yolo("a").ingest()
    read_files, now = packing.read_files, time.time

    def collect_meanwhile(files, limit):
        monkeypatch.setattr(packing, "read_files", read_files)
        monkeypatch.setattr(time, "time", lambda: now() + lease.EXPIRY_SECONDS + 1)
        assert collect_garbage(0).removed
        return read_files(files, limit)

    monkeypatch.setattr(lease, "RENEW_SECONDS", 600)
    monkeypatch.setattr(packing, "read_files", collect_meanwhile)
    assert len(set(data.yolo("b").ingest().split("train").read([0, 1]))) == 2


def test_a_collection_whose_lease_lapsed_deletes_no_more(two, monkeypatch):
    now = time.time

    def fall_behind(*_):
        monkeypatch.setattr(time, "time", lambda: now() + lease.EXPIRY_SECONDS + 1)
        return []

    monkeypatch.setattr(housekeeping, "_unused_catalogs", fall_behind)
    with pytest.raises(RunError, match="an ingest may have begun"):
        collect_garbage(0)
    assert list_snapshots() == list(two)
