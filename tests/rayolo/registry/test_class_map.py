"""Evaluation, the gate and fine-tuning follow `data.classes`."""

import numpy as np
import pytest

from rayolo.config.data import DataSettings
from rayolo.config.job import Job
from rayolo.datasets.class_changes import class_changes
from rayolo.evaluate.api import evaluate
from rayolo.export.api import pull
from rayolo.ingest.api import ingest
from rayolo.registry.lineage import data_settings, data_tags, origin_of
from rayolo.registry.references import resolve_model
from rayolo.runs.folder import RunFolder
from rayolo.train.setup import set_up
from yolo_core.classes import ANY_CLASS
from yolo_core.detections import Detections
from yolo_core.metrics import Truth, coco_metrics
from yolo_core.weights.files import load_network, network_to_bytes
from yolo_core.weights.transfer import transfer

RENAMED = ("emmet", "bee", "cat")


def test_evaluation_applies_the_models_map_unless_it_is_given_one(studio, tmp_path, monkeypatch):
    data = studio.dataset()
    studio.submit(data, studio.weights(names=RENAMED), classes={"ant": "emmet"})
    pull(studio.name, tmp_path / "pulled")
    for model in (studio.name, tmp_path / "pulled"):
        result = evaluate(model, data)
        assert set(result.per_class) == set(RENAMED) and result.ap > 0.95
    assert evaluate(studio.name, studio.dataset(names=RENAMED)).ap > 0.95
    ignoring = evaluate(studio.name, data, data=DataSettings(classes={"ant": "midge", "cat": "ignore"}))
    assert set(ignoring.per_class) == {"midge", "bee"} and ignoring.unknown_classes == [] and ignoring.ap > 0.95
    monkeypatch.setenv("RAYOLO_HOME", str(tmp_path / "elsewhere"))
    assert set(evaluate(tmp_path / "pulled", data).per_class) == set(RENAMED)


@pytest.mark.parametrize("fate", ["emmet", "drop", "ignore"])
def test_the_gate_promotes_an_equal_model_that_follows_a_new_map(studio, fate):
    data = studio.dataset()
    studio.submit(data, studio.weights())
    weights = studio.weights(names=RENAMED)
    if fate != "emmet":
        weights = network_to_bytes(transfer(load_network(weights, ""), RENAMED[1:], 128))
    verdict = studio.submit(data, weights, classes={"ant": fate})
    assert verdict.promoted and "follows data.classes for ant" in verdict.reason
    assert verdict.current.champion_ap > 0.95 and verdict.earlier.challenger_ap > 0.95


def test_a_new_map_does_not_excuse_a_worse_model(studio):
    data = studio.dataset()
    studio.submit(data, studio.weights())
    verdict = studio.submit(data, studio.weights(names=RENAMED, blind_to=["emmet"]), classes={"ant": "emmet"})
    assert not verdict.promoted and "emmet (" in verdict.reason


def test_a_champion_is_scored_on_merged_classes_with_both_of_its_own(studio):
    data = studio.dataset()
    studio.submit(data, studio.weights())
    only_ants = network_to_bytes(transfer(load_network(studio.weights(), ""), ("ant", "cat"), 128))
    verdict = studio.submit(data, only_ants, classes={"bee": "ant"})
    merged = {row.name: row for row in verdict.current.classes}["ant"]
    assert merged.champion_ap > 0.8 > merged.challenger_ap and not verdict.promoted


def test_a_fine_tune_starts_a_renamed_class_from_its_old_outputs(studio):
    data = studio.dataset()
    studio.submit(data, studio.weights())
    job = Job(name=studio.name, source=[str(data)], image_size=128, data=DataSettings(classes={"ant": "emmet"}))
    snapshot, parent = ingest(data, job.data), resolve_model(studio.name)
    setup = set_up(job, snapshot, RunFolder.of(job, snapshot.id, parent.data, None), parent, origin_of(parent))
    start, old = (load_network(weights, "") for weights in (setup.start.weights, parent.data))
    assert start.config.classes == RENAMED and setup.start.boxes_per_known_class
    assert (start.heads[0].weight == old.heads[0].weight).all()


@pytest.mark.parametrize(
    ("before", "now", "current", "expected"),
    [
        ({}, {"a": "x"}, "xb", {"a": "x"}),
        ({"p": "a"}, {"p": "x"}, "xb", {"a": "x"}),
        ({"p": "a"}, {}, "pb", {"a": "p"}),
        ({"p": "a", "q": "a"}, {}, "pqb", {}),
        ({}, {"a": "drop"}, "b", {"a": "drop"}),
        ({}, {}, "b", {}),
    ],
)
def test_a_class_follows_its_sources_names(before, now, current, expected):
    assert class_changes("ab", before, now, list(current)) == expected


def test_a_map_of_any_size_fits_in_tags():
    settings = DataSettings(classes={f"é{number}": "drop" for number in range(2000)}, group_by="folder")
    tags = data_tags(settings)
    assert max(map(len, tags.values())) <= 5000 and data_settings(tags) == settings


def test_a_detection_of_any_class_on_an_ignored_region_is_not_counted():
    boxes = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 99, 99]], np.float32)
    found = Detections(boxes[[2, 2, 0, 1]], np.array([0.9, 0.9, 0.5, 0.5], np.float32), np.array([0, 1, 0, 1]))
    ignoring = Truth(boxes, np.array([0, 1, ANY_CLASS]), np.array([False, False, True]))
    dropping = Truth(boxes[:2], np.array([0, 1]), np.zeros(2, bool))
    assert [coco_metrics([truth], [found], "ab").ap for truth in (ignoring, dropping)] == pytest.approx([1, 0.5])
