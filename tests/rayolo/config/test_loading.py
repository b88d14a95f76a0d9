from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayolo.config.job import Job
from rayolo.config.loading import load_job
from rayolo.runs.folder import RunFolder
from yolo_core.errors import InputError


def job_file(tmp_path, text):
    (tmp_path / "job.yaml").write_text(text)
    return tmp_path / "job.yaml"


def test_flags_beat_overrides_which_beat_the_file(tmp_path):
    file = job_file(tmp_path, "name: a\nsource: s3://b/c\nepochs: 1\nseed: 1\naugment: {mixup: 0.1, cutmix: 0.2}\n")
    job = load_job(file, ["epochs=2", "seed=2", "augment.mixup=0.3"], epochs=3, model=None)
    assert (job.epochs, job.seed, job.augment.mixup, job.augment.cutmix) == (3, 2, 0.3, 0.2)


def test_values_mean_what_their_key_says(tmp_path):
    text = "name: 010\nsource: x\nseed: 010\nworkers: 2-4\nweights:\n"
    text += "optimiser:\n  rate: 1e-3\nresources:\n  gpu: no\nloss:\n"
    job = load_job(job_file(tmp_path, text))
    assert (job.name, job.seed, job.workers, job.weights) == ("010", 10, (2, 4), None)
    assert (job.optimiser.rate, job.resources.gpu) == (0.001, False)


def test_relative_paths_start_from_the_job_file(tmp_path):
    (tmp_path / "w.pt").touch()
    job = load_job(job_file(tmp_path, "name: a\nsource: [data, s3://b/c]\nweights: w.pt\n"))
    assert (job.source, job.weights) == ((f"{tmp_path}/data", "s3://b/c"), f"{tmp_path}/w.pt")
    assert load_job(job_file(tmp_path, "name: a\nsource: data\nweights: cells@champion\n")).weights == "cells@champion"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("epoch=3", "epoch is not a key of a job. Did you mean epochs"),
        ("mixup=0.1", "Use augment.mixup"),
        ("augment.mosiac=1", "Did you mean augment.mosaic"),
        ("augment.mixup=2", "augment.mixup is 2.0, but must be between 0 and 1"),
        ("augment=1", "augment is a section"),
        ("model=yolov8n", "yolov8n"),
        ("image_size=100", "multiple of .* 32"),
        ("epochs=many", "epochs is 'many', but it should be a valid integer"),
        ("workers=5", "batch size, 4, is shared by all 5 workers"),
        ("workers=3-2", "smaller number first"),
        ("workers=two", "workers is 'two'"),
        ("loss.box=eiou", "'iou', 'giou', 'diou' or 'ciou'"),
        ("optimiser.rate=nan", "optimiser.rate"),
        ("data.layout=dota", "data.layout is 'dota', but it should be one of auto, yolo, darknet, coco, voc"),
        ("name=a b", "cannot be a name"),
        ("name=", "The job has no name"),
        ("epochs", "section.key=value"),
    ],
)
def test_a_mistake_names_its_key_and_fix(override, message):
    with pytest.raises(InputError, match=message):
        load_job(None, ["name=a", "source=x", "batch_size=4", override])


@given(st.sampled_from(Job.dotted_keys()), st.text(max_size=12))
def test_any_value_gives_a_job_that_round_trips_or_a_message(key, text):
    try:
        job = load_job(None, ["name=a", "source=x", f"{key}={text}"])
    except InputError as error:
        assert str(error)
    else:
        assert Job.model_validate(job.model_dump(mode="json")) == job


@pytest.mark.parametrize("file", sorted(Path(__file__).parents[3].glob("examples/*.yaml")), ids=lambda file: file.name)
def test_every_example_loads(file):
    assert load_job(file).source


def test_only_what_shapes_the_result_identifies_a_run(home):
    def key(*overrides, snapshot="s", weights=None):
        return RunFolder.of(load_job(None, ["name=a", "source=x", *overrides]), snapshot, weights, None)

    same = ["workers=3", "source=y", "checkpoint.keep=5", "resources.threads=1", "model=yolov5n", "augment.mosaic=1"]
    assert {key(each) for each in same} == {key()}
    other = ["seed=1", "epochs=2", "model=yolov5s", "augment.mosaic=0", "loss.box=iou", "data.val=test", "name=b"]
    keys = [key(), key(snapshot="t"), key(weights=b"1"), key(weights=b"2"), *map(key, other)]
    assert len(set(keys)) == len(keys)
    assert key(snapshot="s").location.name == "b66009b15b19bcbe"  # Pinned: a later release must find unfinished runs.
