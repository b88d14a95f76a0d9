import json

import numpy as np
import pytest
from typer.testing import CliRunner

from rayolo.cli.models import app
from rayolo.datasets.split import Split
from rayolo.evaluate.api import detect_split, evaluate
from rayolo.evaluate.pictures import evaluation_files
from rayolo.ingest.api import ingest
from rayolo.registry.tracking.store import client
from rayolo.registry.versions import register_run
from rayolo.runtime import outages
from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.stream import validation
from rayolo.stream.validation import ValidationImages, truths
from yolo_core.detections import Detections
from yolo_core.detector import Detector
from yolo_core.errors import InputError
from yolo_core.images import decode_image


@pytest.fixture
def teacher(studio):
    file = studio.folder / "teacher.safetensors"
    file.write_bytes(studio.weights())
    return file


def test_the_model_that_made_the_labels_finds_them_again(studio, teacher):
    arguments = ["evaluate", str(teacher), str(studio.dataset())]
    result = json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)
    assert result["images"] == 16
    assert result["ap"] > 0.95
    assert list(result["per_class"]) == ["ant", "bee", "cat"]
    assert "on 8 images at 64 px" in CliRunner().invoke(app, [*arguments, "--split=train", "--image-size=64"]).stdout


def test_classes_are_matched_by_name_not_by_number(studio, teacher):
    data = studio.dataset()
    straight = evaluate(teacher, data)
    for label in data.glob("labels/*/*.txt"):
        lines = label.read_text().splitlines()
        label.write_text("\n".join(f"{3 - int(line[0])}{line[1:]}" for line in lines))
    (data / "data.yaml").write_text("names: [unused, cat, bee, ant]")
    assert evaluate(teacher, data).per_class == straight.per_class

    partly = evaluate(teacher, studio.dataset(names=("ant", "bee", "dog")))
    assert (partly.unknown_classes, partly.per_class["dog"].ap) == (["dog"], 0)
    with pytest.raises(InputError, match="none of the dataset's classes"):
        evaluate(teacher, studio.dataset(names=("x", "y", "z")))


def test_a_version_is_scored_on_the_split_that_its_run_held_out(studio):
    data = studio.dataset()
    run_id = studio.run(data, studio.weights())
    client().set_tag(run_id, "rayolo.train_split", "val")
    client().set_tag(run_id, "rayolo.val_split", "train")
    register_run(studio.name, run_id)
    assert evaluate(f"{studio.name}/1", data).images == 8


@pytest.mark.parametrize(("cache_bytes", "later_reads"), [(1 << 30, 0), (0, 70)])
def test_validation_keeps_the_splits_order_and_reads_again_only_past_its_budget(
    studio, teacher, monkeypatch, cache_bytes, later_reads
):
    order = np.random.default_rng(0).permutation(70)
    split = ingest(studio.dataset(val=range(100, 170))).split("val").take(order)
    monkeypatch.setattr(validation, "CHUNK_IMAGES", 8)
    images, detector = ValidationImages(split, cache_bytes), Detector.load(teacher)
    one_by_one = detector(split.read(range(70)))
    images.detect(detector)
    read, reads = Split.read, []
    monkeypatch.setattr(Split, "read", lambda self, indices: reads.extend(indices) or read(self, indices))

    found = images.detect(detector)

    assert len(set(reads)) == len(reads) == later_reads
    for ours, expected in zip(found, one_by_one, strict=True):
        assert ours.scores[0] == pytest.approx(expected.scores[0], abs=1e-4)
    assert len(images.detect(Detector.load(teacher, image_size=64))) == 70
    assert len(reads) == later_reads + 70


def test_the_runs_files_point_at_the_image_that_went_wrong(studio, teacher):
    names = ("$\\oops$", "_bee", "c" * 200)
    split = ingest(studio.dataset(names=names)).split("val")
    found = detect_split(Detector.load(teacher, fast=True), split, "")
    found[5] = found[5].take(slice(0))

    files = dict(evaluation_files(split, found, names))

    scores = json.loads(files.pop("scores.json"))
    assert scores["worst_images"][0] == {"path": split.path(5), "mistakes": len(truths(split)[5].boxes)}
    assert scores["best_threshold"]["confidence"] == pytest.approx(0.4, abs=0.02)  # Where the labels were cut.
    assert set(files) == {"precision-recall.png", "confusion-matrix.png", "worst-images.jpg"}
    assert all(decode_image(picture).std() > 10 for picture in files.values())


def test_a_model_that_finds_nothing_still_gets_its_pictures(studio):
    split = ingest(studio.dataset()).split("val")
    nothing = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))
    files = dict(evaluation_files(split, [nothing] * len(split), ("ant", "bee", "cat")))
    assert json.loads(files["scores.json"])["ap"] == 0


def test_official_weights_score_on_coco_what_yolov5_itself_scores(studio, real_data):
    result = evaluate(real_data / "yolov5n/yolov5n.pt", real_data / "coco-val129", image_size=640, square=True)
    assert result.images == 129
    assert result.ap == pytest.approx(0.3153, abs=0.005)


def test_scoring_waits_for_storage_that_is_away(studio, teacher, monkeypatch):
    split, read, faults = ingest(studio.dataset()).split("val"), Split.read, [StorageUnavailable("Away.")] * 2

    def read_after_faults(*arguments):
        if faults:
            raise faults.pop()
        return read(*arguments)

    monkeypatch.setattr(outages, "RETRY_SECONDS", 0)
    monkeypatch.setattr(Split, "read", read_after_faults)
    assert (len(detect_split(Detector.load(teacher), split, "")), faults) == (16, [])
