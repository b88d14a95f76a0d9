"""`evaluate` scores no image that the model has been trained on, and says what its AP rests on."""

import shutil

import cv2
import pytest
from typer.testing import CliRunner

from rayolo.cli.models import app
from rayolo.config.data import DataSettings
from rayolo.evaluate.api import evaluate
from rayolo.evaluate.caveats import caveats
from rayolo.export.api import pull
from rayolo.ingest.api import ingest
from rayolo.registry.tracking.store import client
from rayolo.registry.versions import register_run
from yolo_core.errors import InputError


def trained(studio, data, **run):
    """A version with weights of its own, since a file is traced by its checksum."""
    weights = studio.weights(blur=len(client().search_model_versions()) / 10_000)
    return f"models:/{studio.name}/{register_run(studio.name, studio.run(data, weights, **run))}"


@pytest.mark.parametrize(("folders", "split"), [({"train": range(30), "val": ()}, None), ({"train": ()}, "val")])
def test_a_source_with_one_split_is_scored_on_the_images_that_were_held_out(studio, folders, split):
    data = studio.dataset(**folders)
    model = trained(studio, data)
    train, val = ingest(data).training_splits(DataSettings())

    result = evaluate(model, data, split=split)

    assert (result.images, result.left_out) == (len(val), len(train))
    assert evaluate(model, data, split=split, include_trained=True).images == len(train) + len(val)


def test_copies_of_training_images_are_left_out_however_the_model_is_named(studio, tmp_path, monkeypatch):
    data = studio.dataset()
    model = trained(studio, data)
    copies = studio.dataset(train=(), val=[0, 1, 2, 100, 101, 102, 103])
    original = copies / "images/val/0.png"
    cv2.imwrite(str(original), cv2.resize(cv2.imread(str(original)), None, fx=2, fy=2))
    pull(model, tmp_path / "pulled")
    file = shutil.copy(tmp_path / "pulled/model.safetensors", tmp_path / "renamed.safetensors")
    run_id = client().get_model_version(studio.name, "1").run_id

    for name in (model, run_id, tmp_path / "pulled", file):
        result = evaluate(name, copies)
        assert (result.images, result.left_out) == (4, 3)
    assert "3 of the 7 images were left out" in CliRunner().invoke(app, ["evaluate", model, str(copies)]).stdout
    with pytest.raises(InputError, match="trained on all 3"):
        evaluate(model, studio.dataset(train=(), val=range(3)))

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://127.0.0.1:1/away")
    assert evaluate(tmp_path / "pulled", copies).left_out == 3
    assert "does not know what" in evaluate(file, copies).notes[0]


def test_the_images_of_a_grandparent_are_left_out_too(studio):
    model = None
    for first in (0, 4, 8):
        model = trained(studio, studio.dataset(train=range(first, first + 4)), parent=model)
    result = evaluate(model, studio.dataset(train=(), val=[0, 4, 8, 100, 101]))
    assert (result.images, result.left_out) == (2, 3)


def test_a_class_that_was_never_trained_on_is_named(studio):
    model = trained(studio, studio.dataset(without=["cat"]))
    assert any("no training boxes: cat" in note for note in evaluate(model, studio.dataset()).notes)


def test_each_kind_of_thin_class_gets_its_own_sentence():
    scored = {"common": 500, "rare": 3, "late": 40, "unscored": 0, "unused": 0, "enough": 10}
    trained = {"common": 900, "rare": 20, "late": 0, "unscored": 30, "unused": 0, "enough": 5}
    notes = caveats(scored, trained)
    assert [note.rpartition(": ")[2] for note in notes] == ["rare (3).", "late.", "unscored.", "unused."]
    assert notes[0].startswith("25% of the AP")
    assert caveats({"common": 500}, {"common": 900}) == []


def test_a_subset_under_the_users_own_name_is_scored_if_it_is_asked_for_or_was_validated_on(studio):
    data = studio.dataset()
    for kind in ("images", "labels"):
        (data / kind / "val").rename(data / kind / "night")
    (data / "data.yaml").write_text("train: images/train\nnight: images/night\nnames: [ant, bee, cat]")
    (file := data.parent / "model.safetensors").write_bytes(studio.weights(blur=-0.001))
    assert evaluate(file, data, split="night").images == 16
    assert evaluate(trained(studio, data, val="night"), data).images == 16
