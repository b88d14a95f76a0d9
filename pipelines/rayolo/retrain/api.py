"""`rayolo retrain`: one idempotent pass."""

import math
import traceback
from dataclasses import replace

from rayolo.config.job import Job
from rayolo.datasets.snapshot import Snapshot, open_snapshot
from rayolo.ingest.api import ingest
from rayolo.registry.champions import version_to_beat
from rayolo.registry.lineage import training_data
from rayolo.registry.references import Version, resolve_model
from rayolo.registry.tags import Tag
from rayolo.registry.tracking.store import check_store
from rayolo.retrain.attempts import Attempt, deciding_settings, read_attempt, retraining_folder, write_attempt
from rayolo.retrain.outcomes import Outcome, announce, webhook_url
from rayolo.retrain.readiness import reason_to_stop
from rayolo.runtime.lease import Busy, Lease, lease
from rayolo.runtime.outages import is_outage, patiently
from rayolo.runtime.progress import say
from rayolo.runtime.redaction import redact
from rayolo.runtime.tracking_errors import describe_failure
from rayolo.train.api import Replay, TrainResult, train
from rayolo.train.state import Stopped
from yolo_core.errors import InputError, RunError


def retrain(job: Job) -> Outcome:
    """Snapshot the job's source and, if it has changed, train from the champion and gate the result.

    An unfinished pass is resumed first. A failure is returned as an outcome, and goes to the webhook like any other.

    Args:
        job: The model's name and source, the settings to train with, and the `retrain` and `gate` sections.

    Returns:
        How the pass ended and why, with the run and the version if it trained.
    """
    url = None
    try:
        url = webhook_url(job.retrain.webhook_variable)
        check_store()
        with lease(retraining_folder(job.name) / "lease.json") as held:
            outcome = _one_pass(job, held)
    except Busy as error:
        outcome = Outcome("busy", str(error))
    except (InputError, RunError) as error:
        outcome = Outcome("failed", str(error), bad_input=isinstance(error, InputError), outage=is_outage(error))
    except Exception as error:
        outcome = Outcome("failed", describe_failure(error) or _unexpected(error), outage=is_outage(error))
    if url:
        announce(url, job.name, outcome)
    return outcome


def _unexpected(error: Exception) -> str:
    """Logs the error. Other libraries' messages may quote a URL with its password, so a webhook gets only the kind."""
    say(redact("".join(traceback.format_exception(error))))
    return f"An unexpected {type(error).__name__} ended the pass. Its log has the details."


def _one_pass(job: Job, held: Lease) -> Outcome:
    def record(attempt: Attempt) -> None:
        held.confirm()
        write_attempt(job.name, attempt)

    attempt = read_attempt(job.name)
    if attempt and attempt.status == "unfinished":
        say(f"Resuming the unfinished pass on snapshot {attempt.snapshot}.")
    else:
        champion = version_to_beat(job.name)
        # Images that the champion's data has as background are not waiting for labels.
        known = _snapshot_of(champion) if champion else None
        snapshot = ingest(job.source, job.data, hold_unlabelled=True, known=known)
        if stop := reason_to_stop(job, snapshot, attempt, champion):
            return stop
        attempt = Attempt(snapshot.id, champion.uri if champion else None)
        record(attempt)
    try:
        result = _train(job, attempt)
    except Exception as error:
        if isinstance(error, Busy | Stopped) or is_outage(error):
            raise
        # A snapshot that cannot be trained on must not keep its correction from being seen.
        hopeless = isinstance(error, InputError) or attempt.failures + 1 >= job.retrain.max_attempts
        status = "abandoned" if hopeless else attempt.status
        record(replace(attempt, failures=attempt.failures + 1, status=status))
        raise
    verdict = result.verdict
    patiently(lambda: record(replace(attempt, status=verdict.outcome, settings=deciding_settings(job))))
    reason = " ".join([f"{job.name}/{result.version}: {verdict.reason}", *result.notes])
    return Outcome(verdict.outcome, reason, attempt.snapshot, result.run_id, result.model_uri, result.ap)


def _snapshot_of(champion: Version) -> Snapshot:
    try:
        return open_snapshot(champion.tags.get(Tag.SNAPSHOT, ""))
    except InputError as error:
        raise InputError(
            f"A pass needs the snapshot that the champion, {champion.uri}, was trained on. {error}\n"
            "Restore it from a backup, or run `rayolo ingest` on the data as it was then. If that data is gone, make "
            "a version with `rayolo train`, and make it the champion with `rayolo models promote`."
        ) from error


def _train(job: Job, attempt: Attempt) -> TrainResult:
    snapshot = open_snapshot(attempt.snapshot)
    if attempt.parent is None:
        return train(job, snapshot=snapshot)
    parent = resolve_model(attempt.parent)
    assert parent.version is not None
    epochs = job.retrain.epochs or math.ceil(job.epochs / 3)
    # The architecture is the champion's, whatever the job first asked for.
    changes = {"weights": attempt.parent, "model": None, "epochs": epochs}
    earlier = training_data(parent.version.tags)
    labelled = snapshot.training_splits(job.data, lambda _: None, earlier.holdout)[0].labelled_classes(snapshot.classes)
    # A new class has to be learned from nothing, which takes the usual rate.
    known = set(labelled) <= set(earlier.train.labelled_classes(earlier.classes))
    optimiser = replace(job.optimiser, rate=job.retrain.rate) if known else job.optimiser
    follow_up = job.model_copy(update=changes | {"optimiser": optimiser})
    replay = Replay(earlier.snapshot, job.retrain.old_per_new)
    return train(follow_up, snapshot=snapshot, parent=parent, replay=replay)
