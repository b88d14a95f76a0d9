"""What `submit` refuses, given what the nodes report. The probe itself runs in tests/infra."""

import socket
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from rayolo.config.job import Job
from rayolo.jobs.capacity import most_gpus, most_gpus_launched
from rayolo.jobs.checks import check_gpus, check_sources, check_versions, job_environment, with_device
from rayolo.jobs.probe import Facts, Node
from yolo_core.errors import InputError

PACKAGES = {"torch": "2.14.1+cu130", "pyarrow": "26.0.0", "ray": "2.61.0"}
HEAD, WORKER = Node("head", PACKAGES, []), Node("worker", PACKAGES, [])
BARE = Facts([HEAD, WORKER], 0, False, [], home_is_bucket=False, tracking_is_server=False)
CONFIGURED = replace(BARE, variables=["RAYOLO_HOME"], home_is_bucket=True, tracking_is_server=True)
THIS_MACHINE = replace(BARE, nodes=[replace(HEAD, host=socket.gethostname())])
BUCKET = {"RAYOLO_HOME": "s3://bucket/home"}


def job(**settings):
    return Job(name="cells", source="s3://bucket/cells", **settings)


@pytest.fixture
def environment_for(monkeypatch):
    def call(facts, home_is_shared=True, **variables):
        for name in ("RAYOLO_HOME", "MLFLOW_TRACKING_URI"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return job_environment(facts, home_is_shared)

    return call


def test_a_machine_with_no_settings_uses_the_clusters_own(environment_for):
    assert environment_for(CONFIGURED, home_is_shared=False) == {}


def test_a_bucket_and_a_server_travel_and_keys_do_not(environment_for):
    shared = {**BUCKET, "MLFLOW_TRACKING_URI": "https://mlflow.example"}
    assert environment_for(BARE, **shared, AWS_SECRET_ACCESS_KEY="hush", MLFLOW_TRACKING_TOKEN="hush") == shared


@pytest.mark.parametrize(
    "uri",
    [
        "http://127.0.0.1:5000",
        "http://localhost:5000",
        "https://me:hush@host",
        "postgresql://db/x?password=hush",
        "postgresql://me:hush/hush@db/x",
    ],
)
def test_a_tunnel_or_a_password_stays_here(environment_for, uri, capsys):
    assert environment_for(CONFIGURED, **BUCKET, MLFLOW_TRACKING_URI=uri) == BUCKET
    with pytest.raises(InputError, match="Set MLFLOW_TRACKING_URI on the cluster's nodes") as refusal:
        environment_for(BARE, **BUCKET, MLFLOW_TRACKING_URI=uri)
    assert "hush" not in str(refusal.value) + capsys.readouterr().err


@pytest.mark.parametrize("variables", [{}, {"RAYOLO_HOME": "/laptop/store"}])
def test_a_storage_folder_that_only_this_machine_has_is_refused(environment_for, variables):
    with pytest.raises(InputError, match="do not share with this machine"):
        environment_for(BARE, home_is_shared=False, **variables)


@pytest.mark.parametrize(
    ("facts", "variables", "message"),
    [
        (CONFIGURED, {"MLFLOW_TRACKING_URI": "sqlite:////laptop/mlflow.db"}, "only this machine"),
        (BARE, {"RAYOLO_HOME": "/nfs/store"}, "SQLite store serves only one machine"),
        (replace(THIS_MACHINE, may_grow=True), {"RAYOLO_HOME": "/nfs/store"}, "SQLite store serves only one machine"),
        (THIS_MACHINE, BUCKET, "names no server"),
        (THIS_MACHINE, {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}, "absolute path"),
    ],
)
def test_sqlite_is_refused_wherever_it_would_split_or_lose_the_record(environment_for, facts, variables, message):
    with pytest.raises(InputError, match=message):
        environment_for(facts, **variables)


def test_a_cluster_on_this_machine_needs_no_bucket_and_no_server(environment_for):
    assert environment_for(THIS_MACHINE, RAYOLO_HOME="/store") == {"RAYOLO_HOME": "/store"}


def test_a_source_that_one_node_lacks_is_refused():
    facts = replace(BARE, nodes=[replace(HEAD, paths=["/data/cells"]), WORKER])
    with pytest.raises(InputError, match="/data/cells is on this machine, but not on the node worker"):
        check_sources(facts, ["/data/cells"])


def test_missing_old_and_unequal_libraries_are_named():
    check_versions(replace(BARE, nodes=[replace(HEAD, packages={**PACKAGES, "torch": "2.14.1+cpu"}), WORKER]), [])
    with pytest.raises(InputError, match=r"ray>=2.62 \(it has 2.61.0\), cronsim \(it has none\) on the node head"):
        check_versions(BARE, [Requirement(text) for text in ("torch>=2.11", "ray>=2.62", "cronsim")])
    with pytest.raises(InputError, match=r"differ in torch: 2\.14\.1 on head and 2\.12\.0 on worker"):
        check_versions(replace(BARE, nodes=[HEAD, replace(WORKER, packages={**PACKAGES, "torch": "2.12.0"})]), [])


@pytest.mark.parametrize(("settings", "gpus"), [({"workers": 9}, 8), ({"resources": {"gpu": True}}, 0)])
def test_more_gpus_than_the_cluster_can_supply_are_refused(settings, gpus):
    with pytest.raises(InputError, match=f"needs {gpus + 1} GPUs?, and this cluster can supply at most {gpus}"):
        check_gpus(replace(BARE, most_gpus=gpus), job(**settings))


@pytest.mark.parametrize(
    ("settings", "gpus", "on_gpu"),
    [
        ({"workers": "2-16"}, 8, True),
        ({"workers": 9}, 0, None),
        ({"workers": 9, "resources": {"gpu": False}}, 8, False),
        ({"workers": 99, "resources": {"gpu": True}}, None, True),
    ],
)
def test_a_job_that_fits_is_given_the_gpus_that_the_cluster_can_grow(settings, gpus, on_gpu):
    facts = replace(BARE, most_gpus=gpus)
    check_gpus(facts, job(**settings))
    assert with_device(job(**settings), facts).resources.gpu is on_gpu


def test_an_autoscaled_cluster_counts_the_gpus_it_may_launch(tmp_path, monkeypatch):
    from ray.autoscaler._private.util import prepare_config

    settings = prepare_config(yaml.safe_load((Path(__file__).parents[3] / "ray_cluster.yaml").read_text()))
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(settings))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert most_gpus() == 8
    assert most_gpus_launched({**settings, "max_workers": 3}) == 3
    monkeypatch.setenv("RAYOLO_MAX_GPUS", "2")
    assert most_gpus() == 2
