"""What a kill would leave is what the folder holds after each call that changes it."""

import os
import sys

import pytest

from rayolo.export import folder as pulled_folder
from rayolo.export.api import pull
from rayolo.registry.references import resolve_model
from rayolo.runtime.storage.roots import locate
from yolo_core.weights.files import network_to_bytes


@pytest.fixture(scope="module")
def models(lively_network, tmp_path_factory):
    files = [tmp_path_factory.mktemp("weights") / "best.safetensors" for _ in range(2)]
    for file, name in zip(files, ("old", "new"), strict=True):
        file.write_bytes(network_to_bytes(lively_network(classes=[name])))
    return files


def contents(folder):
    return {entry.path: entry.location.read() for entry in locate(folder).list()}


def states_during_pull(model, folder):
    states = [contents(folder)]

    def look(frame, event, function):
        changed_on_disk = event == "c_return" and function in (os.rename, os.replace, os.unlink, os.rmdir)
        changed_in_store = event == "return" and frame.f_code.co_qualname in ("S3Location.write", "S3Location.delete")
        if (changed_on_disk or changed_in_store) and (state := contents(folder)) != states[-1]:
            states.append(state)

    sys.setprofile(look)
    try:
        pull(model, folder)
    finally:
        sys.setprofile(None)
    return states


def test_a_local_folder_goes_from_the_old_model_to_the_new_in_one_step(models, tmp_path):
    pull(models[0], tmp_path / "model")
    states = states_during_pull(models[1], tmp_path / "model")
    assert [state.get("classes.txt") for state in states] == [b"old\n", b"new\n"]
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("place", ["bucket", "working folder", "NFS"])
def test_a_folder_that_cannot_be_swapped_always_loads_and_can_be_pulled_again(
    models, place, tmp_path, monkeypatch, request
):
    folder = request.getfixturevalue("bucket") if place == "bucket" else tmp_path / "model"
    pull(models[0], folder)
    if place == "working folder":
        monkeypatch.chdir(folder)
    if place == "NFS":
        monkeypatch.setattr(pulled_folder, "_exchange", lambda *_: False)
    states = states_during_pull(models[1], folder)
    assert len(states) > 4
    for number, state in enumerate(states):
        left = locate(tmp_path / f"left-{number}")
        for name, data in state.items():
            (left / name).write(data)
        assert resolve_model(str(left)).data in [model.read_bytes() for model in models]
        pull(models[1], str(left))
        assert contents(str(left)) == states[-1]


def test_what_a_killed_pull_left_beside_the_folder_is_removed_once_it_is_old(models, tmp_path):
    for name in ("abandoned", "in-use"):
        (locate(tmp_path) / f".rayolo-pull-{name}/model.safetensors").write(b"half")
    os.utime(tmp_path / ".rayolo-pull-abandoned", (0, 0))
    pull(models[0], tmp_path / "model")
    assert sorted(os.listdir(tmp_path)) == [".rayolo-pull-in-use", "model"]
