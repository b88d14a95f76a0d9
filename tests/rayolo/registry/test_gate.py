from pathlib import Path

import pytest

from rayolo.config.gate import GateSettings
from rayolo.registry import gate as gate_module
from rayolo.registry import judging
from rayolo.registry.api import promote, rollback
from rayolo.registry.gate import gate
from rayolo.registry.references import find_version
from rayolo.registry.tracking.store import client
from rayolo.registry.versions import register_run

SWAPPED = ("bee", "ant", "cat")
SETTINGS = GateSettings(resamples=20)


def test_a_first_version_is_promoted_unless_it_learned_nothing(studio):
    data = studio.dataset()
    # Neither run logged an AP, so the gate has to measure it.
    verdict = studio.submit(data, studio.weights(blind_to=("ant", "bee", "cat")), ap=None)
    assert (verdict.promoted, studio.champion) == (False, None)
    assert "learned nothing" in verdict.reason

    assert studio.submit(data, studio.weights(), ap=None).promoted
    assert studio.champion == 2


def test_only_a_better_model_wins_and_the_evidence_is_on_the_version(studio):
    data = studio.dataset()
    studio.submit(data, studio.weights(blur=0.15))
    # What a run claims counts for nothing against a champion.
    assert not studio.submit(data, studio.weights(blur=0.15), ap=0.99).promoted
    assert studio.champion == 1

    verdict = studio.submit(data, studio.weights())

    assert (verdict.promoted, verdict.champion, studio.champion) == (True, 1, 3)
    assert verdict.current.images == 16
    assert verdict.current.challenger_ap > 0.95
    low, high = verdict.current.interval
    assert 0 < low < high
    entry = client().get_model_version(studio.name, "3")
    assert entry.tags["rayolo.verdict"] == "promoted"
    assert [float(end) for end in entry.tags["rayolo.gain_interval"].split()] == pytest.approx([low, high], abs=1e-4)
    assert all(f"| {name} |" in entry.description for name in ("ant", "bee", "cat"))
    assert gate(studio.name, 3, SETTINGS) == verdict


def test_a_better_average_does_not_excuse_a_class_that_fell(studio):
    data = studio.dataset()
    studio.submit(data, studio.weights(blur=0.2))

    verdict = studio.submit(data, studio.weights(blind_to=["bee"]))

    assert verdict.current.gain > 0.05
    assert not verdict.promoted
    assert "bee (" in verdict.reason


def test_a_new_class_is_promoted_if_the_old_ones_hold(studio):
    # As in a first delivery whose data.yaml already names every class.
    studio.submit(studio.dataset(without=["cat"]), studio.weights(blind_to=["cat"]))
    more = studio.dataset(train=range(12))
    assert not studio.submit(more, studio.weights(blind_to=["cat"])).promoted

    verdict = studio.submit(more, studio.weights())

    assert verdict.promoted
    assert "learned cat" in verdict.reason
    assert verdict.current.gain == pytest.approx(0, abs=0.005)
    assert {row.name: row.champion_ap is None for row in verdict.current.classes} == {
        "ant": False,
        "bee": False,
        "cat": True,
    }


def test_labels_swapped_in_every_split_fool_the_current_data_but_not_the_champions_own(studio):
    studio.submit(studio.dataset(), studio.weights())

    verdict = studio.submit(studio.dataset(names=SWAPPED), studio.weights(names=SWAPPED))

    assert verdict.current.gain > 0.3
    assert verdict.earlier.gain < -0.3
    assert (verdict.promoted, studio.champion) == (False, 1)
    assert "labels as they were" in verdict.reason
    promote(f"{studio.name}/2")
    assert studio.champion == 2


def test_a_lost_class_is_rejected_however_few_its_boxes(studio):
    studio.submit(studio.dataset(), studio.weights(blur=0.2))
    verdict = studio.submit(studio.dataset(without=["cat"]), studio.weights(), {"min_boxes": 10_000})
    assert not verdict.promoted
    assert "not trained on cat" in verdict.reason


def test_images_that_either_model_or_an_ancestor_was_trained_on_are_not_scored(studio):
    studio.submit(studio.dataset(train=[0, 1, 2, 3, 100], val=range(101, 108)), studio.weights(blur=0.2))
    second = studio.dataset(train=[0, 1, 2, 3, 101], val=range(102, 110))
    assert studio.submit(second, studio.weights(blur=0.1), parent=f"models:/{studio.name}/1").promoted

    verdict = studio.submit(studio.dataset(train=[0, 1, 2, 3, 109], val=range(100, 109)), studio.weights())

    assert verdict.current.images == 7  # Not 100, which the champion's parent saw, nor 101.
    assert verdict.earlier.images == 7  # Not 109.


def test_with_nothing_held_out_from_both_nothing_is_promoted(studio):
    studio.submit(studio.dataset(train=range(4), val=range(4, 8)), studio.weights(blur=0.2))
    verdict = studio.submit(studio.dataset(train=range(4, 8), val=range(4)), studio.weights())
    assert (verdict.promoted, studio.champion) == (False, 1)
    assert "either was trained on" in verdict.reason


def test_a_registered_model_that_cannot_be_loaded_is_not_promoted(studio):
    number = register_run(studio.name, studio.run(studio.dataset(), studio.weights()))
    folder = client().get_model_version_download_uri(studio.name, str(number)).removeprefix("file://")
    Path(folder, "data/model.safetensors").write_bytes(b"")

    verdict = gate(studio.name, number, SETTINGS)

    assert (verdict.promoted, studio.champion) == (False, None)
    assert "cannot predict" in verdict.reason


@pytest.mark.parametrize("step", ["move_champion", "mark_decided"])
def test_a_gate_that_is_cut_short_is_finished_by_the_next(studio, monkeypatch, step):
    data = studio.dataset()
    studio.submit(data, studio.weights(blur=0.2))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(gate_module, step, lambda *_: 1 / 0)
        studio.submit(data, studio.weights())

    verdict = gate(studio.name, 2, SETTINGS)

    assert (verdict.promoted, verdict.champion, studio.champion) == (True, 1, 2)
    assert find_version(f"{studio.name}/2").tags["rayolo.verdict"] == "promoted"
    rollback(studio.name)
    gate(studio.name, 2, SETTINGS)
    assert studio.champion == 1


def test_a_champion_that_arrives_during_judging_has_to_be_beaten_too(studio, monkeypatch):
    data = studio.dataset()
    studio.submit(data, studio.weights(blur=0.3))
    best = register_run(studio.name, studio.run(data, studio.weights()))
    judge = judging.judge

    def judge_while_somebody_promotes(*arguments):
        if studio.champion != best:
            promote(f"{studio.name}/{best}")
        return judge(*arguments)

    monkeypatch.setattr(judging, "judge", judge_while_somebody_promotes)
    verdict = studio.submit(data, studio.weights(blur=0.15))

    assert (verdict.promoted, verdict.champion, studio.champion) == (False, best, best)


def test_a_deleted_alias_leaves_the_last_champion_to_beat(studio):
    data = studio.dataset()
    studio.submit(data, studio.weights(blur=0.15))
    client().delete_registered_model_alias(studio.name, "champion")

    worse = studio.submit(data, studio.weights(blur=0.3))

    assert (worse.promoted, worse.champion, studio.champion) == (False, 1, None)
    assert (studio.submit(data, studio.weights()).promoted, studio.champion) == (True, 3)


def test_a_deleted_champion_leaves_the_one_before_to_beat_or_else_a_person_to_decide(studio):
    data = studio.dataset()
    studio.submit(data, studio.weights(blur=0.15))
    studio.submit(data, studio.weights())
    client().delete_model_version(studio.name, "2")
    worse = studio.submit(data, studio.weights(blur=0.3))
    assert (worse.promoted, worse.champion) == (False, 1)

    client().delete_model_version(studio.name, "1")
    alone = studio.submit(data, studio.weights(blur=0.3))
    assert (alone.promoted, studio.champion) == (False, None)
    assert "was deleted" in alone.reason


def test_a_rejected_version_is_judged_again_under_other_settings_unless_it_was_rolled_back(studio):
    data = studio.dataset()
    studio.submit(data, studio.weights(blur=0.15))
    assert not studio.submit(data, studio.weights(blur=0.1), {"margin": 0.9}).promoted
    assert (gate(studio.name, 2, SETTINGS).promoted, studio.champion) == (True, 2)

    assert not studio.submit(data, studio.weights(), {"margin": 0.9}).promoted
    promote(f"{studio.name}/3")
    rollback(studio.name)
    assert (gate(studio.name, 3, SETTINGS).promoted, studio.champion) == (False, 2)
