import hashlib
import json
from pathlib import Path

import pytest

from rayolo.registry.references import resolve_model
from rayolo.registry.tracking.store import client
from rayolo.registry.versions import register_run
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError, RunError


def test_every_way_to_name_a_registered_model_or_a_run(studio):
    name, data = studio.name, studio.dataset()
    one, two, three = (studio.weights(blur) for blur in (0.1, 0.2, 0.3))
    runs = [studio.run(data, content) for content in (one, two, three)]
    for run_id in runs:
        register_run(name, run_id)
    with pytest.raises(InputError, match=f"no @champion. Its newest version is {name}/3"):
        resolve_model(name)
    client().set_registered_model_alias(name, "champion", "2")
    client().set_registered_model_alias(name, "canary", "1")

    expected = {name: two, f"{name}@canary": one, f"{name}/3": three, f"{name}/latest": three}
    for reference, content in expected.items():
        assert resolve_model(reference).data == resolve_model(f"models:/{reference}").data == content
    assert resolve_model(name).version.uri == f"models:/{name}/2"
    assert resolve_model(runs[0]).data == one
    with pytest.raises(InputError, match="no version 4"):
        resolve_model(f"{name}/4")

    folder = client().get_model_version_download_uri(name, "2").removeprefix("file://")
    Path(folder, "data/model.safetensors").write_bytes(b"tampered")
    with pytest.raises(RunError, match="have changed"):
        resolve_model(name)


def test_a_dataset_folder_with_the_models_name_does_not_hide_the_model(studio, monkeypatch):
    monkeypatch.chdir(studio.folder)
    register_run(studio.name, studio.run(studio.dataset(folder=studio.folder / studio.name), studio.weights()))
    client().set_registered_model_alias(studio.name, "champion", "1")
    assert resolve_model(studio.name).data == studio.weights()


@pytest.mark.parametrize("on_s3", [False, True])
def test_files_and_pulled_folders(on_s3, tmp_path, request):
    folder = locate(request.getfixturevalue("bucket") if on_s3 else tmp_path) / "it's pulled"
    manifest = {"format": "pulled-model", "format_version": 1}
    manifest["files"] = {"model.safetensors": hashlib.sha256(b"weights").hexdigest()}
    (folder / "manifest.json").write(json.dumps(manifest).encode())
    (folder / "model.safetensors").write(b"weights")

    assert resolve_model(str(folder)).data == resolve_model(f"{folder}/model.safetensors").data == b"weights"
    (folder / "model.safetensors").write(b"weigh")
    with pytest.raises(InputError, match="does not match its checksum"):
        resolve_model(str(folder))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("yolov5n.pt", "neither a weights file"),
        ("runs/best", "neither a weights file"),
        ("nobody", "No model is registered"),
        ("0" * 32, "There is no run"),
        ("models:/a/b/c", "names no version"),
        ("x" * 5000, "cannot be a name"),
        (" ", "is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_what_names_no_model_is_explained(studio, reference, message):
    with pytest.raises(InputError, match=message):
        resolve_model(reference)
