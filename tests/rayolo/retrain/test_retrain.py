"""Passes over real storage, MLflow and the gate. Only the fitting is replaced, by weights of a chosen quality."""

import json

import pytest
from typer.testing import CliRunner

from rayolo.cli.retrain import app
from rayolo.config.job import Job
from rayolo.ingest.api import ingest
from rayolo.registry.api import rollback
from rayolo.registry.tracking.store import client
from rayolo.retrain import api
from rayolo.retrain.api import retrain
from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.runtime.storage.roots import home
from rayolo.train.api import TrainResult
from yolo_core.errors import RunError


class Loop:
    def __init__(self, studio):
        self.studio = studio
        self.source = studio.dataset()
        self.trained = []
        self.blur = 0.3
        self.while_training = lambda: None

    def deliver(self, train=(), val=()):
        self.studio.dataset(train, val, folder=self.source)

    def __call__(self, job=None, **settings):
        job = {"name": self.studio.name, "source": self.source, "gate": {"resamples": 20}, **(job or {})}
        return retrain(Job(**job, retrain=settings))

    def train(self, job, *, snapshot, parent=None, replay=None):
        self.trained.append((snapshot.id, parent and parent.name, replay and replay.parent_snapshot_id))
        self.job = job
        self.while_training()
        verdict = self.studio.submit(snapshot, self.studio.weights(self.blur), parent=parent and parent.name)
        return TrainResult("run", "uri", 0, 0.5, 0.5, verdict, snapshot.id, "", {}, None, [], {}, "")


@pytest.fixture
def loop(studio, monkeypatch):
    loop = Loop(studio)
    monkeypatch.setattr(api, "train", loop.train)
    return loop


def failing_with(error):
    def fail():
        raise error

    return fail


def test_each_change_is_trained_on_once_from_the_champion(loop, studio):
    first = loop()
    assert (first.outcome, loop().outcome) == ("promoted", "no-new-data")

    loop.deliver(train=[8])
    rejected = loop()
    assert (rejected.outcome, loop().outcome) == ("rejected", "no-new-data")

    loop.deliver(train=[9])
    loop.blur = 0
    better = loop()
    assert (better.outcome, studio.champion) == ("promoted", 3)
    rollback(studio.name)
    assert (loop().outcome, studio.champion) == ("no-new-data", 1)

    parent = (f"models:/{studio.name}/1", first.snapshot)
    assert loop.trained == [(first.snapshot, None, None), (rejected.snapshot, *parent), (better.snapshot, *parent)]


def test_rejected_data_is_tried_again_once_the_job_has_changed(loop):
    loop()
    loop.deliver(train=[8])
    assert (loop().outcome, loop({"workers": 1}, max_attempts=5).outcome) == ("rejected", "no-new-data")
    assert (loop(rate=0.001).outcome, loop(rate=0.001).outcome) == ("rejected", "no-new-data")
    loop.blur = 0
    assert loop({"head": {"fit_anchors": False}}, rate=0.001).outcome == "promoted"
    assert loop().outcome == "no-new-data"


def test_a_class_that_was_named_before_it_had_boxes_is_learned_at_the_usual_rate(loop, studio):
    studio.submit(studio.dataset(without=["cat"]), studio.weights(blind_to=["cat"]))
    loop.blur = 0
    assert (loop().outcome, loop.job.optimiser.rate) == ("promoted", None)
    loop.deliver(train=[8])
    loop()
    assert loop.job.optimiser.rate == 0.002


def test_a_pass_starts_from_the_last_champion_when_the_alias_has_been_deleted(loop, studio):
    loop()
    client().delete_registered_model_alias(studio.name, "champion")
    loop.deliver(train=[8])
    assert (loop().outcome, loop.trained[-1][1]) == ("rejected", f"models:/{studio.name}/1")


def test_small_changes_wait_until_they_add_up(loop, studio):
    # As by `rayolo train`, before any pass, which takes an image with no label file for background.
    (loop.source / "labels/train/7.txt").unlink()
    studio.submit(loop.source, studio.weights(0.3))
    assert loop().outcome == "no-new-data"
    loop.deliver(val=[120])
    assert "not trained on" in loop().reason

    loop.deliver(train=[8])
    assert loop(min_changes=3).outcome == "waiting"
    assert not loop.trained
    (loop.source / "labels/train/0.txt").write_text("1 0.5 0.5 0.2 0.2")
    assert loop(min_changes=3).outcome == "rejected"


def test_an_image_waits_for_its_label_file(loop):
    first = loop()
    loop.deliver(train=[8])
    label = loop.source / "labels/train/8.txt"
    late = label.rename(loop.source.parent / "late.txt")

    waiting = loop()
    assert (waiting.outcome, waiting.snapshot, len(loop.trained)) == ("waiting", first.snapshot, 1)

    late.rename(label)
    assert loop().snapshot != first.snapshot
    assert len(loop.trained) == 2


def test_an_interrupted_pass_keeps_its_snapshot_and_parent_though_more_has_arrived(loop, studio):
    loop()
    loop.deliver(train=[8])
    loop.while_training = failing_with(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        loop()
    loop.deliver(train=[9])
    studio.submit(studio.dataset(), studio.weights(0.1))
    loop.while_training = lambda: None

    loop()
    loop()

    _, interrupted, resumed, following = loop.trained
    assert resumed == interrupted
    assert following[0] != resumed[0]
    assert (resumed[1], following[1]) == (f"models:/{studio.name}/1", f"models:/{studio.name}/2")


def test_a_snapshot_that_keeps_failing_gives_way_to_newer_data(loop):
    loop.while_training = failing_with(RunError("The loss is not finite."))
    assert loop(max_attempts=2).outcome == "failed"
    loop.deliver(train=[8])
    assert loop(max_attempts=2).reason == "The loss is not finite."
    loop.while_training = lambda: None

    assert loop(max_attempts=2).outcome == "promoted"
    assert loop.trained[0] == loop.trained[1] != loop.trained[2]


def test_two_passes_at_once_train_once(loop):
    others = []
    loop.while_training = lambda: others.append(loop().outcome)
    assert (loop().outcome, others, len(loop.trained)) == ("promoted", ["busy"], 1)


def test_the_webhook_hears_every_outcome_and_its_url_is_never_shown(loop, webhook, capsys):
    loop.while_training = failing_with(ValueError("postgresql://user:secret-password@host/db"))
    loop(webhook_variable="HOOK")
    loop.while_training = failing_with(RunError("<!channel>"))
    loop(webhook_variable="HOOK")
    loop.while_training = lambda: None
    loop(webhook_variable="HOOK")
    assert [each["outcome"] for each in webhook.received] == ["failed", "failed", "promoted"]
    assert webhook.received[1]["text"].endswith("&lt;!channel&gt;")

    webhook.status = 500
    assert loop(webhook_variable="HOOK").outcome == "no-new-data"

    log = capsys.readouterr().err
    assert "HTTP 500" in log
    assert "secret" not in log + json.dumps(webhook.received)
    assert "set UNSET to a URL" in loop(webhook_variable="UNSET").reason


def test_the_command_prints_the_outcome_and_fails_only_when_the_pass_does(loop, studio):
    file = studio.folder / "job.yaml"
    file.write_text(f"name: {studio.name}\nsource: {loop.source.name}\n")

    def run(*options):
        result = CliRunner().invoke(app, ["--job", str(file), "--json", *options], catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout)["outcome"]

    assert run("--set", "source=missing") == (2, "failed")
    loop.while_training = failing_with(RunError("No workers."))
    assert run() == (1, "failed")
    loop.while_training = lambda: None
    assert run() == (0, "promoted")


def test_an_outage_does_not_count_against_a_snapshot(loop):
    loop.while_training = failing_with(StorageUnavailable("S3 is away."))
    assert loop(max_attempts=1).outcome == "failed"
    loop.deliver(train=[8])
    loop.while_training = lambda: None
    assert loop(max_attempts=1).outcome == "promoted"
    assert loop.trained[0] == loop.trained[1]


def test_a_damaged_snapshot_stops_passes_only_if_it_is_the_champions_and_the_advice_mends_that(loop, studio):
    first = loop()
    loop.deliver(train=[8])
    rejected = loop()
    for outcome in (first, rejected):
        (home() / f"snapshots/{outcome.snapshot}/manifest.json").write(b"{")
    loop.deliver(train=[9])
    reason = loop().reason
    assert all(part in reason for part in (f"models:/{studio.name}/1", "manifest.json is damaged", "rayolo ingest"))
    ingest(studio.dataset())
    assert loop().outcome == "rejected"
