"""Cron times and stored schedules. The server runs on a real cluster in tests/infra."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayolo.config.job import Job
from rayolo.jobs.records import Record
from rayolo.runtime.storage.roots import locate
from rayolo.schedule import server
from rayolo.schedule.api import add_schedule, list_schedules, remove_schedule
from rayolo.schedule.store import note_server_alive, read_schedule, schedule_file
from rayolo.schedule.times import next_time
from yolo_core.errors import InputError

JOB = Job(name="cells", source="s3://bucket/cells")


@pytest.mark.parametrize(
    ("cron", "zone", "after", "expected"),
    [
        ("0 3 * * *", "UTC", "2026-01-10T03:00Z", "2026-01-11T03:00Z"),
        ("0 3 * * *", "Europe/Berlin", "2026-01-10T00:00Z", "2026-01-10T02:00Z"),
        ("0 3 * * *", "Europe/Berlin", "2026-07-10T00:00Z", "2026-07-10T01:00Z"),
        ("0 9 * * mon", "Asia/Kolkata", "2026-01-10T00:00Z", "2026-01-12T03:30Z"),
        # Berlin has no 02:30 on 29 March 2026, and two on 25 October: each day gets one pass.
        ("30 2 * * *", "Europe/Berlin", "2026-03-28T12:00Z", "2026-03-29T01:00Z"),
        ("30 2 * * *", "Europe/Berlin", "2026-10-25T00:30:05Z", "2026-10-26T01:30Z"),
        ("30 2 * * *", "Europe/Berlin", "2026-10-25T01:10Z", "2026-10-26T01:30Z"),
    ],
)
def test_times_follow_the_zones_wall_clock(cron, zone, after, expected):
    assert next_time(cron, zone, datetime.fromisoformat(after)) == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    ("cron", "zone", "message"),
    [
        ("0 3 * *", "UTC", "not a cron expression"),
        ("0 3 * * * *", "UTC", "has six fields"),
        ("61 * * * *", "UTC", "bad minute"),
        ("0 0 30 2 *", "UTC", "cron expression"),
        ("0 3 * * *", "Berlin", "not a time zone"),
        ("0 3 * * *", "Europe", "not a time zone"),
        ("0 3 * * *", "", "not a time zone"),
    ],
)
def test_a_bad_time_is_refused_and_nothing_is_stored(home, cron, zone, message):
    with pytest.raises(InputError, match=message):
        add_schedule(JOB, cron, zone)
    assert list_schedules() == []


@given(st.lists(st.text("0123*/,-#LW?²", min_size=1, max_size=4), min_size=5, max_size=5))
def test_any_expression_gives_a_later_time_or_a_refusal(fields):
    now = datetime(2026, 1, 1, tzinfo=UTC)
    try:
        assert next_time(" ".join(fields), "UTC", now) > now
    except InputError as refusal:
        assert "cron expression" in str(refusal)


def test_a_schedule_is_added_replaced_only_on_request_and_removed(home):
    add_schedule(JOB, "0 3 * * *")
    with pytest.raises(InputError, match="--replace"):
        add_schedule(JOB, "0 4 * * *")
    add_schedule(JOB, " 0  5 * * * ", "Asia/Tokyo", replace=True)
    (schedule,) = list_schedules()
    assert (schedule.cron, schedule.next_time.hour, Job(**schedule.job)) == ("0 5 * * *", 20, JOB)
    remove_schedule("cells")
    assert list_schedules() == []
    for name, message in (("cells", "no schedule for cells"), ("../cells", "cannot be a name")):
        with pytest.raises(InputError, match=message):
            remove_schedule(name)


def test_a_server_cannot_bring_back_a_removed_schedule(bucket, monkeypatch):
    monkeypatch.setenv("RAYOLO_HOME", bucket)
    add_schedule(JOB, "0 3 * * *")
    schedule, version = read_schedule(schedule_file("cells"))
    remove_schedule("cells")
    assert not schedule.write_if(version)
    assert list_schedules() == []


def test_local_weights_outlive_the_laptop(home, tmp_path):
    (tmp_path / "start.pt").write_bytes(b"weights")
    schedule = add_schedule(JOB.model_copy(update={"weights": str(tmp_path / "start.pt")}), "0 3 * * *")
    (tmp_path / "start.pt").unlink()
    assert locate(schedule.job["weights"]).read() == b"weights"


def test_add_says_when_no_server_is_running(home, capsys):
    def warned():
        add_schedule(JOB, "0 3 * * *", replace=True)
        return "No schedule server is running" in capsys.readouterr().err

    assert warned()
    note_server_alive()
    assert not warned()
    sign = home / "schedule-server.json"
    long_ago = (datetime.now(UTC) - timedelta(minutes=5)).isoformat()
    sign.write_text(json.dumps({**json.loads(sign.read_text()), "seen": long_ago}))
    assert warned()


def test_a_schedule_from_a_newer_rayolo_is_refused(home):
    add_schedule(JOB, "0 3 * * *")
    file = home / "schedules/cells.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "format_version": 2}))
    with pytest.raises(InputError, match="Upgrade rayolo"):
        list_schedules()


def test_a_version_1_schedule_and_job_record_still_read(home):
    last = {"outcome": "promoted", "reason": "Better.", "job_id": "cells-1", "ended": "2026-01-09T03:20:00+00:00"}
    schedule = {"name": "cells", "cron": "0 3 * * *", "timezone": "UTC", "job": {}, "running": None, "last": last}
    stamp = {"format": "schedule", "format_version": 1, "since": "2026-01-09T03:00:04+00:00"}
    schedule_file("cells").write(json.dumps(stamp | schedule).encode())
    (found,) = list_schedules()
    assert (found.last.outcome, found.next_time.isoformat()) == ("promoted", "2026-01-10T03:00:00+00:00")
    record = {"id": "cells-1", "name": "cells", "command": "retrain", "environment": {}, "attempt": 2, "ending": None}
    data = json.dumps({"format": "job-record", "format_version": 1} | record).encode()
    assert Record.decode(data, "the sample").attempt_id == "cells-1-try2"


def edit_stored(home, **changes):
    file = home / "schedules/cells.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_stored_schedule_of_six_fields_keeps_its_times_and_says_how_it_is_read(home, capsys):
    add_schedule(JOB, "0 3 * * *")
    edit_stored(home, cron="0 0 3 * * *", since="2026-01-10T00:00:00+00:00")
    assert [schedule.next_time.isoformat() for schedule in list_schedules()] == ["2026-01-10T03:00:00+00:00"]
    assert "is read as the second" in capsys.readouterr().err


@pytest.mark.parametrize("changes", [{"format": "?"}, {"since": "soon"}, {"cron": "0 3"}, {"last": 7}, {"job": None}])
def test_a_damaged_schedule_hides_no_other_and_can_be_replaced(home, capsys, changes):
    add_schedule(JOB, "0 3 * * *")
    add_schedule(JOB.model_copy(update={"name": "pets"}), "0 3 * * *")
    edit_stored(home, **changes)
    (home / "schedule-server.json").write_text("{")
    assert [schedule.name for schedule in list_schedules()] == ["pets"]
    assert "cells.json" in capsys.readouterr().err
    add_schedule(JOB, "0 4 * * *", replace=True)
    assert [schedule.cron for schedule in list_schedules()] == ["0 4 * * *", "0 3 * * *"]


def test_a_server_waits_for_a_bucket_that_is_away_at_its_start(bucket, gateway, monkeypatch):
    def interrupt(now):
        raise KeyboardInterrupt

    monkeypatch.setenv("RAYOLO_HOME", bucket)
    monkeypatch.setattr("rayolo.runtime.storage.s3_client.ATTEMPTS", 1)
    monkeypatch.setattr(server, "Connection", lambda: None)
    monkeypatch.setattr(server, "_show_life", lambda: None)
    monkeypatch.setattr(server, "serve_once", interrupt)
    gateway.refusal = lambda request: (503, "ServiceUnavailable")
    with pytest.raises(KeyboardInterrupt):
        server.serve()
