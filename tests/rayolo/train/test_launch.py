import threading

import ray
from ray.data._internal.cluster_autoscaler.default_autoscaling_coordinator import get_or_create_autoscaling_coordinator

from rayolo.config.job import Job
from rayolo.ingest.api import ingest
from rayolo.runs.folder import RunFolder
from rayolo.train.launch import fit
from rayolo.train.setup import set_up


def test_a_run_stops_early_once_its_ap_stands_still_and_then_claims_nothing(ray_session, home, shapes):
    sections = {"optimiser": {"rate": 1e-9}, "validation": {"patience": 2, "every_epochs": 1}}
    job, snapshot = Job(name="stale", source=shapes, image_size=64, epochs=500, **sections), ingest(shapes)
    folder = RunFolder.of(job, snapshot.id, None, None)

    def claims():
        coordinator = get_or_create_autoscaling_coordinator()
        names = ray.get(coordinator.__ray_call__.remote(lambda self: list(self._ongoing_reqs)))
        return [name for name in names if name.startswith("train-")]

    meanwhile = []
    setup = set_up(job, snapshot, folder)
    progress = fit(setup, lambda rows: meanwhile.extend(claims()), threading.Event()).progress
    scores = [row["val/ap"] for row in progress.history if "val/ap" in row]
    assert progress.stopped_early and progress.ap == max(scores)
    assert len(scores) == scores.index(max(scores)) + 3
    assert folder.location.name in meanwhile[0] and claims() == []
    assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}
