"""Whether a snapshot is worth a training run."""

from contextlib import suppress

import numpy as np

from rayolo.config.job import Job
from rayolo.datasets.diff import diff_snapshots, unchanged_images
from rayolo.datasets.snapshot import Snapshot, open_snapshot
from rayolo.registry.lineage import training_data
from rayolo.registry.references import Version
from rayolo.retrain.attempts import Attempt
from rayolo.retrain.outcomes import Outcome
from yolo_core.errors import InputError


def reason_to_stop(job: Job, snapshot: Snapshot, last: Attempt | None, champion: Version | None) -> Outcome | None:
    """None if the snapshot differs enough both from what was last judged and from what the champion was trained on."""
    baselines = {}
    if last and last.stands_for(job):
        with suppress(InputError):  # A damaged snapshot is not this one, which has just been ingested.
            baselines["the last attempt"] = open_snapshot(last.snapshot).id
    if champion:
        theirs = training_data(champion.tags)
        baselines[f"{champion.uri} was trained"] = theirs.snapshot
    held = f" {snapshot.held:,} images are waiting for their label files." if snapshot.held else ""

    def idle(reason: str) -> Outcome:
        return Outcome("waiting" if held else "no-new-data", reason + held, snapshot.id)

    for since, baseline in baselines.items():
        changes = _changed_images(baseline, snapshot)
        if changes == 0:
            return idle(f"Nothing has changed since {since}.")
        if changes < job.retrain.min_changes:
            reason = f"{changes:,} images have changed since {since}; retrain.min_changes is {job.retrain.min_changes}."
            return Outcome("waiting", reason + held, snapshot.id)
    if champion:
        train, _ = snapshot.training_splits(job.data, lambda _: None, theirs.holdout)
        nothing_removed = np.isin(theirs.train.hashes, train.hashes).all()
        if nothing_removed and unchanged_images(train, snapshot.classes, theirs.train, theirs.classes).all():
            return idle(f"Only images that are not trained on have changed since {champion.uri} was trained.")
    return None


def _changed_images(baseline: str, snapshot: Snapshot) -> int:
    if baseline == snapshot.id:
        return 0
    diff = diff_snapshots(baseline, snapshot)
    # An image that moved from one split to another is a change in each of them, but none overall.
    return max(len(diff), *map(len, diff.splits.values()))
