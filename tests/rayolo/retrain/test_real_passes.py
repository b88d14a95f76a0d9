"""Retraining with nothing replaced."""

import json
import re
import shutil

import pytest

from rayolo.config.job import Job
from rayolo.demo import draw_shapes
from rayolo.evaluate.api import evaluate
from rayolo.registry.references import find_version, resolve_model
from rayolo.registry.tracking.store import client
from rayolo.retrain.api import retrain
from rayolo.train.api import train
from yolo_core.weights.description import read_config


def deliver(delivery, source, rule_rows=""):
    for file in delivery.glob("*/train/*"):
        copy = shutil.copy(file, source / file.parent.relative_to(delivery) / f"new-{file.name}")
        if file.suffix == ".txt":
            copy.write_text(file.read_text().rstrip() + rule_rows)


def test_a_replay_pass_improves_its_champion_and_a_fine_tune_scores_only_what_is_new_to_it(home, tmp_path, ray_session):
    everything = draw_shapes(tmp_path / "all", train=160, val=32, size=(128, 96))
    source = shutil.copytree(everything, tmp_path / "source")
    for folder, dropped in ((source, range(96, 160)), (everything, range(96))):
        for file in (file for number in dropped for file in folder.glob(f"*/train/{number:05}.*")):
            file.unlink()
    job = Job(
        name="shapes",
        source=source,
        image_size=96,
        epochs=15,
        retrain={"epochs": 6},
        gate={"resamples": 20, "min_boxes": 10},
    )
    first = retrain(job)
    assert first.outcome == "promoted"
    # Boxes so flat that no anchor covers them.
    deliver(everything, source, "\n0 0.5 0.97 0.9 0.03")

    second = retrain(job)

    before, after = (read_config(resolve_model(each.model_uri).data) for each in (first, second))
    assert [level[:3] for level in after.head.anchors] == list(before.head.anchors)
    assert after.head.anchors_per_level == 4
    run = client().get_run(second.run_id)
    assert run.data.metrics["start_ap"] == pytest.approx(first.ap, abs=1e-3)
    assert (second.outcome, second.ap > first.ap) == ("promoted", True)
    assert find_version(second.model_uri).tags["rayolo.parent_run"] == first.run_id

    # A delivery that swaps two classes harms both, and the outcome says so.
    labels = {file: file.read_text() for file in source.glob("labels/train/*.txt")}
    for file, text in labels.items():
        file.write_text(re.sub("(?m)^[12]", lambda number: str(3 - int(number[0])), text))
    bad = retrain(job)
    assert (bad.outcome, bad.ap) == ("rejected", pytest.approx(second.ap, abs=1e-3))
    assert all(f"{name} (0." in bad.reason for name in before.classes[1:])
    for file, text in labels.items():
        file.write_text(text)

    # Five of these validation images are the first champion's training images.
    for file in source.glob("*/train/0000[0-4].*"):
        file.rename(file.parents[1] / f"val/old-{file.name}")
    (source / "data.yaml").write_text(json.dumps({"names": [*before.classes, "unused"]}))
    tuned = train(Job(name="tuned", source=source, weights="shapes", image_size=96, epochs=1))
    assert tuned.start_ap == pytest.approx(second.ap, abs=1e-3)
    assert tuned.ap >= tuned.start_ap
    assert any("no training boxes and are not scored: unused" in note for note in tuned.notes)
    scored = evaluate(tuned.model_uri, source)
    assert (scored.images, scored.left_out, scored.ap) == (32, 5, pytest.approx(tuned.ap, abs=1e-6))
