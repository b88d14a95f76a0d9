"""The checkpoint file, and its writer. That a resumed run equals an unbroken one is tested in tests/infra."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rayolo.runs.folder import RunFolder
from rayolo.runtime.lease import Claim, TakenOver, lease
from rayolo.runtime.storage.documents import Format
from rayolo.runtime.storage.local import LocalLocation
from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.runtime.storage.roots import locate
from rayolo.train import checkpoints
from rayolo.train.checkpoints import Checkpoint, CheckpointWriter, Damaged, newest_checkpoint
from rayolo.train.state import Progress
from yolo_core.errors import InputError, RunError

VERSION_1 = Path(__file__).with_name("checkpoint-version-1.safetensors")


def checkpoint(step, best=b"best"):
    progress = Progress(batch_size=8, steps=100, step=step, best_step=2, ap=0.25, history=[{"step": 2, "val/ap": 0.25}])
    return Checkpoint(progress, b"network", b"average", best, {"momentum": np.array([[1.5, -2]], np.float32)})


@pytest.fixture
def folder(tmp_path):
    return RunFolder(locate(tmp_path))


def steps_in(folder):
    return sorted(int(entry.path[5:15]) for entry in folder.checkpoints.list())


def write(folder, *steps):
    writer = CheckpointWriter(folder, 2, pytest.fail)
    for step in steps:
        writer.save(checkpoint(step, best=b"best at %d" % step))
        writer.flush()


def test_a_version_1_file_still_reads():
    found = Checkpoint.decode(VERSION_1.read_bytes(), "the sample")
    assert found.progress == checkpoint(7).progress
    assert (found.network, found.ema, found.best) == (b"network", b"average", b"best")
    assert found.optimiser["momentum"].tolist() == [[1.5, -2]]


def test_a_version_2_file_still_reads():
    found = Checkpoint.decode(VERSION_1.with_name("checkpoint-version-2.safetensors").read_bytes(), "the sample")
    by_class = {"start_class_ap": {"a": 0.125}, "last_class_ap": {"a": 0.25}}
    assert found.progress == replace(checkpoint(7).progress, start_ap=0.125, passed_over=[[3, 5]], **by_class)
    assert (found.network, found.ema, found.best) == (b"network", b"average", b"best")


def test_a_newer_version_is_refused_and_kept(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "_FORMAT", Format("checkpoint", 3))
        write(folder, 5)
    with pytest.raises(InputError, match="Upgrade rayolo"):
        newest_checkpoint(folder, pytest.fail)
    assert steps_in(folder) == [5]


def test_every_truncation_and_every_changed_byte_is_noticed():
    data = checkpoint(7).encode()
    for position in range(len(data)):
        for damaged in (data[:position], data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]):
            with pytest.raises(Damaged):
                Checkpoint.decode(damaged, "a file")


def test_the_newest_two_stay_and_the_best_weights_follow(folder):
    write(folder, 9, 10, 100)
    assert steps_in(folder) == [10, 100]
    assert folder.best_weights.read() == b"best at 100"


def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(folder):
    write(folder, 9, 10)
    (folder.checkpoints / "step-0000000010.safetensors").write(b"")
    notices = []
    assert newest_checkpoint(folder, notices.append).progress.step == 9
    assert len(notices) == 1 and "step-0000000010.safetensors is damaged" in notices[0]


def test_saving_goes_on_while_storage_is_away_and_the_newest_is_written_afterwards(folder, monkeypatch):
    def refuse(*_):
        raise StorageUnavailable("No space left on device")

    monkeypatch.setattr(checkpoints, "RETRY_SECONDS", 0.01)
    told = threading.Event()
    writer = CheckpointWriter(folder, 2, lambda _: told.set())
    with monkeypatch.context() as patch:
        patch.setattr(LocalLocation, "write", refuse)
        patch.setattr(checkpoints, "PATIENCE_SECONDS", 0.05)
        for step in (1, 2, 3):
            writer.save(checkpoint(step))
        assert told.wait(60)
        with pytest.raises(RunError, match=r"No checkpoint could be written.*No space left"):
            writer.flush()
    writer.flush()
    assert steps_in(folder)[-1] == 3


def test_a_worker_writes_nothing_once_another_process_holds_its_run(folder, monkeypatch):
    monkeypatch.setattr(checkpoints, "REMINDER_SECONDS", 0.01)
    monkeypatch.setattr(checkpoints, "RETRY_SECONDS", 600)
    with lease(folder.lease):
        writer = CheckpointWriter(RunFolder(folder.location, Claim(folder.lease, "lapsed")), 2, lambda _: None)
        writer.save(checkpoint(1))
        with pytest.raises(TakenOver):
            writer.flush()
    assert steps_in(folder) == []
