"""Jobs, schedules and the quick faults on real parts: a Ray head and two nodes, MLflow on PostgreSQL, SeaweedFS."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from benchmarks.drill import faults, scenarios
from benchmarks.drill.exposure import places_holding
from benchmarks.drill.run import Drill, variables, wait_for
from infra.local_stack import SERVICES, Stack
from rayolo.config.job import Job
from rayolo.jobs import api
from rayolo.jobs.records import record_files
from rayolo.runtime.storage.roots import home, locate
from rayolo.schedule.api import add_schedule, list_schedules, remove_schedule
from rayolo.schedule.server import serve_once

pytestmark = pytest.mark.skipif(
    not (shutil.which("weed") and shutil.which("postgres")), reason="needs SeaweedFS and PostgreSQL on PATH"
)
PLANTED = "planted-9f41c07be2"


@pytest.fixture(scope="module")
def drill(tmp_path_factory):
    """The tests play the schedule server, round by round."""
    services = [service for service in SERVICES if service != "scheduler"]
    with variables(MLFLOW_TRACKING_TOKEN=PLANTED), Stack(services=services) as stack, variables(**stack.environment):
        drill = Drill(stack, tmp_path_factory.mktemp("drill"), epochs=6, checkpoint_seconds=0.3)
        drill.upload_dataset()
        yield drill
        drill.end_commands()


@pytest.fixture(scope="module")
def unbroken(drill):
    scenarios.unbroken(drill)


def rayolo(*arguments, **environment):
    command = [sys.executable, "-m", "rayolo", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})


def test_a_submitted_job_trains_on_two_nodes_and_is_listed_with_its_result(drill, unbroken):
    (job,) = json.loads(rayolo("jobs", "list", "--json").stdout)["jobs"]
    assert (job["name"], job["command"], job["status"]) == ("unbroken", "train", "succeeded")
    assert api.job_status(job["id"]).result["model_uri"] == "models:/unbroken/1"
    assert "on 2 x CPU" in api.job_logs(job["id"])
    assert "Next: rayolo predict unbroken/1" in rayolo("jobs", "status", job["id"]).stdout


def test_killed_processes_and_a_damaged_checkpoint_change_nothing(drill, unbroken):
    scenarios.quick(drill)


def test_a_wrong_token_and_an_unknown_job_are_the_users_mistakes(drill):
    refused = rayolo("jobs", "list", RAY_AUTH_TOKEN="not-the-token")
    assert refused.returncode == 2 and "refused the token" in refused.stderr and "Traceback" not in refused.stderr
    for job_id in ("no-such-job", "a b/c"):
        with pytest.raises(api.InputError, match="rayolo jobs list"):
            api.stop_job(job_id)


def test_submit_refuses_gpus_that_the_cluster_lacks_and_starts_nothing(drill, tmp_path):
    (tmp_path / "job.yaml").write_text("name: greedy\nsource: s3://rayolo/none\nresources: {gpu: true}\n")
    refused = rayolo("submit", "--job", tmp_path / "job.yaml")
    assert refused.returncode == 2 and "can supply at most 0" in refused.stderr
    assert "greedy" not in [job.name for job in api.list_jobs()]


def test_missed_times_make_one_pass_which_outlives_its_driver(drill):
    # A source with no dataset in it: the pass ends without training.
    locate("s3://rayolo/early/notes.txt").write(b"")
    with variables(RAY_ADDRESS="", RAY_API_SERVER_ADDRESS=""):
        add_schedule(Job(name="early", source="s3://rayolo/early"), "0 3 * * *")
    now = datetime.now(UTC)
    assert not serve_once(now) and list_schedules()[0].running is None

    later = now + timedelta(days=5)
    assert not serve_once(later)
    (schedule,) = list_schedules()
    (driver,) = wait_for(lambda: faults.processes(drill.stack, "rayolo retrain --job", ("head",)), "the pass", 0.03)
    # Ray gives a job one thread, which the gate must not be held to.
    assert [each.environ().get("OMP_NUM_THREADS") for each in (driver.parent(), driver)] == ["1", None]
    driver.kill()

    def ended():
        assert not serve_once(later)
        return list_schedules()[0].last

    last = wait_for(ended, "the pass to end", 0.5)
    assert (last.job_id, last.outcome) == (f"{schedule.running}-try2", "failed")
    assert "s3://rayolo/early" in last.reason
    assert not serve_once(later)
    assert [job.status for job in api.list_jobs() if job.name == "early"] == ["died", "failed"]
    assert later < list_schedules()[0].next_time <= later + timedelta(days=1)
    assert list(record_files()) == []
    remove_schedule("early")


def test_a_job_and_a_schedule_that_the_first_release_stored_are_started_with_todays_code(drill):
    """The sample is that release's own `submit`, killed, and `schedule add`. Their source is not in this bucket."""
    with tarfile.open(Path(__file__).with_name("jobs-0.1.0.tar.xz")) as sample:
        for member in sample:
            data = sample.extractfile(member).read()
            if member.name.endswith(".json"):  # The only change: MLflow has another port in each stack.
                data = re.sub(rb"http://127.0.0.1:\d+", os.environ["MLFLOW_TRACKING_URI"].encode(), data)
            (home() / member.name).write(data)
    due = list_schedules()[0].next_time

    def ended():
        assert not serve_once(due)
        return not list(record_files()) and list_schedules()[0].last

    last = wait_for(ended, "both to end", 0.5)
    (again,) = (api.follow_job(job.id, len) for job in api.list_jobs() if job.name == "released")
    assert again.id.endswith("-try2") and again.exit_code == 2 and "s3://rayolo/shapes" in again.detail
    assert last.job_id == f"nightly-{due:%Y%m%d-%H%M%S}-pass" and "s3://rayolo/shapes" in last.reason
    remove_schedule("nightly")


def test_the_server_tells_the_webhook_of_a_pass_that_could_not_start(drill, webhook, tmp_path):
    job = Job(name="gone", source=tmp_path / "gone", retrain={"webhook_variable": "HOOK"})
    with variables(RAY_ADDRESS="", RAY_API_SERVER_ADDRESS=""):
        add_schedule(job, "0 3 * * *")
    assert not serve_once(datetime.now(UTC) + timedelta(days=1))
    remove_schedule("gone")
    (told,) = webhook.received
    assert (told["name"], told["outcome"]) == ("gone", "failed") and "no such folder" in told["reason"]


def test_no_secret_is_left_in_a_log_a_run_a_model_or_a_job_record(drill, unbroken):
    assert places_holding(drill, [PLANTED, *drill.stack.secrets.values()]) == []
    # The search does reach each kind of place.
    found = " ".join(places_holding(drill, ["unbroken"]))
    assert all(kind in found for kind in ("stderr.log", "job-driver", "s3://", "runs", "versions", "job records"))
