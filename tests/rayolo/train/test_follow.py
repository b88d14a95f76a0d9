"""Which faults are retried, and when retrying stops."""

import pytest

from rayolo.runtime.outages import Outage
from rayolo.train.follow import STORAGE_AWAY, follow
from rayolo.train.state import Advanced, Ended, Failed, Progress, Restarting, Started
from yolo_core.errors import InputError, RunError

END = Ended(Progress(8, 100, step=100), [])


def started(step):
    return Started(Progress(8, 100, step=step), 2, "CPU", 40)


def outcome(*events):
    return follow([*events, END], 2, lambda rows: None)


def test_lost_workers_are_retried_for_as_long_as_the_run_gets_further():
    assert outcome(*(event for step in range(10) for event in (started(step), Restarting("")))) is END


def test_restarts_that_reach_no_new_checkpoint_are_limited():
    assert outcome(*[started(5), Restarting("lost")] * 2) is END
    with pytest.raises(RunError, match="failed 3 times without a new checkpoint: lost"):
        outcome(*[started(5), Restarting("lost")] * 3)


def test_an_error_is_retried_once_and_not_when_it_repeats_at_the_same_step():
    on_both_ranks = [started(0), Failed(7, "ValueError: x", None), Failed(7, "ValueError: x", None), Restarting("x")]
    assert outcome(*on_both_ranks, started(0), Failed(9, "ValueError: x", None), Restarting("x")) is END
    with pytest.raises(RunError, match="twice in the same way at step 7"):
        outcome(*on_both_ranks, *on_both_ranks)


def test_a_users_mistake_is_never_retried():
    with pytest.raises(InputError, match="out of memory"):
        outcome(started(0), Failed(0, "", InputError("out of memory")))


def test_workers_that_storage_kept_from_starting_end_the_run_as_an_outage():
    with pytest.raises(Outage):
        outcome(*[Restarting(f"{STORAGE_AWAY}. s3://bucket: S3 failed 7 times in a row.")] * 3)


def test_epochs_are_whole_numbers_though_the_last_batch_runs_over(capsys):
    outcome(started(0), Advanced(100, [{"step": 100, "epoch": 40.2, "val/ap": 0.5, "val/ap50": 0.75}]))
    assert "Epoch 40 of 40: AP 0.500" in capsys.readouterr().err
