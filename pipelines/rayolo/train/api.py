"""The main job: a dataset becomes a registered detector."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from threading import Event
from typing import Any

from rayolo.config.gate import GateSettings
from rayolo.config.job import Job
from rayolo.datasets.snapshot import Snapshot
from rayolo.evaluate.caveats import caveats
from rayolo.ingest.api import ingest
from rayolo.registry.lineage import data_tags, origin_of
from rayolo.registry.references import ResolvedModel, resolve_model
from rayolo.registry.rules import fallen_classes
from rayolo.registry.tags import Tag
from rayolo.registry.tracking.store import check_store
from rayolo.registry.tracking.tracker import Tracker
from rayolo.registry.verdicts import ClassComparison, Verdict
from rayolo.runs.folder import RunFolder
from rayolo.runtime.cluster import connected, import_ray
from rayolo.runtime.code_version import code_version
from rayolo.runtime.lease import lease
from rayolo.runtime.outages import Outage, dispensable, patiently
from rayolo.runtime.progress import say
from rayolo.train.meter import time_report
from rayolo.train.setup import Replay, mosaic_picture, set_up
from rayolo.train.state import Progress, Setup, Stopped
from yolo_core.errors import RunError
from yolo_core.metrics import ClassScores

__all__ = ["Replay", "TrainResult", "train"]

PATIENCE_WITH_MLFLOW_SECONDS = 30


@dataclass(frozen=True)
class TrainResult:
    run_id: str
    model_uri: str
    version: int
    ap: float
    ap50: float
    verdict: Verdict
    snapshot: str
    folder: str
    seconds: dict[str, float]
    start_ap: float | None
    """The starting weights' AP on the same images; None if they know none of the classes."""
    notes: list[str]
    """What to know before trusting the AP."""
    per_class: dict[str, ClassScores]
    pictures: str
    """The folder with the curves, the confusion matrix and the worst images."""


def train(
    job: Job,
    *,
    snapshot: Snapshot | None = None,
    parent: ResolvedModel | None = None,
    replay: Replay | None = None,
) -> TrainResult:
    """Ingest, train, register and gate. The same job resumes an unfinished run, and reports a finished one.

    Args:
        job: What to train on, and how. `load_job` reads one from a file.
        snapshot: A dataset that is ingested already, in place of `job.source`.
        parent: Starting weights that are read already, in place of `job.weights`.
        replay: Makes an epoch the images that are new since `parent`, and a sample of the others.

    Returns:
        The registered version, its scores on the validation images, and the gate's verdict.
    """
    check_store()
    start = parent or (resolve_model(job.weights) if job.weights else None)
    snapshot = snapshot or ingest(job.source, job.data)
    if findings := snapshot.report.problems_text():
        say(findings)
    folder = RunFolder.of(job, snapshot.id, start.data if start else None, asdict(replay) if replay else None)
    origin = origin_of(start) if start else {}
    setup = set_up(job, snapshot, folder, start, origin, replay)
    notes = caveats(*(side.box_counts(snapshot.classes) for side in (setup.val, setup.train)))
    # Ray is left last: a driver that disconnects while its workers are still being ended can crash.
    with ExitStack() as ray_connection, lease(folder.lease) as lease_lost:
        folder = replace(folder, claim=lease_lost.claim)
        setup = replace(setup, folder=folder)
        result = folder.read("result")
        if result is None:
            import_ray()  # Before the tracker's thread imports MLflow, with which it shares libraries.
        tags = _tags(setup, snapshot, start, _begin(folder, job, snapshot))
        tags |= {Tag.PARENT_RUN: origin[Tag.RUN]} if Tag.RUN in origin else {}
        with _tracked(Tracker(folder, job.name, tags, training=result is None)) as tracker:
            typed = setup.job.model_dump(mode="json")
            typed["data"]["classes"] = str(job.data.classes or "") or None  # MLflow would refuse most names as keys.
            tracker.log_params(typed | {"snapshot": snapshot.id})
            tracker.log_files("dataset", lambda: {**snapshot.report_files(), "mosaic.jpg": mosaic_picture(setup)})
            if result is None:
                say("\n".join([*notes, "Starting Ray and the workers."]))  # While the data can still be mended.
                ray_connection.enter_context(connected())
                progress = _fit(setup, tracker, lease_lost)
                say("Registering the model, and putting it through the gate.")
            else:
                say("This job has been trained already. Change a setting, such as --seed, to train another.")
                progress = Progress(**result)
            _log_result(tracker, folder, progress)
        number, verdict = patiently(lambda: _register(job, tracker.run_id))
    if progress.start_ap is not None and progress.best_step == 0:
        notes.insert(0, _why_unchanged(progress, setup.val.box_counts(snapshot.classes), job.gate))
    return TrainResult(
        run_id=tracker.run_id,
        model_uri=f"models:/{job.name}/{number}",
        version=number,
        ap=progress.ap,
        ap50=progress.ap50,
        verdict=verdict,
        snapshot=snapshot.id,
        folder=str(folder.location),
        seconds=progress.seconds,
        start_ap=progress.start_ap,
        notes=notes,
        per_class={name: ClassScores(**each) for name, each in patiently(folder.class_scores).items()},
        pictures=str(folder.pictures),
    )


def _why_unchanged(progress: Progress, boxes: dict[str, int], limits: GateSettings) -> str:
    """The gate sees only the starting weights then, so the classes that training harmed are named here."""
    rows = [
        ClassComparison(name, boxes[name], progress.start_class_ap.get(name), after)
        for name, after in progress.last_class_ap.items()
    ]
    harm = f" It lowered AP for {fallen}, so check their labels." if (fallen := fallen_classes(rows, limits)) else ""
    return f"Training did not beat the starting weights, so they are what is registered.{harm}"


def _begin(folder: RunFolder, job: Job, snapshot: Snapshot) -> str:
    """The run's token, which ties its folder to its one MLflow run."""
    run = folder.read("run")
    if run is None:
        run = {"token": uuid.uuid4().hex, "snapshot": snapshot.id, "job": job.model_dump(mode="json")}
        folder.write("run", run)
    return str(run["token"])


def _tags(setup: Setup, snapshot: Snapshot, start: ResolvedModel | None, token: str) -> dict[str, str]:
    folder = setup.folder
    tags = {
        Tag.TOKEN: token,
        Tag.FOLDER: str(folder.location),
        Tag.WEIGHTS: str(folder.best_weights),
        Tag.SNAPSHOT: snapshot.id,
        Tag.CODE: code_version(),
        **data_tags(setup.job.data),
    }
    return tags | ({Tag.PARENT: start.name.removeprefix("run ")} if start else {})


@contextmanager
def _tracked(tracker: Tracker) -> Iterator[Tracker]:
    try:
        yield tracker
    except BaseException as error:
        with suppress(RunError):
            tracker.end("KILLED" if isinstance(error, Stopped | KeyboardInterrupt) else "FAILED", 3)
        raise
    try:
        tracker.end("FINISHED", PATIENCE_WITH_MLFLOW_SECONDS)
    except RunError as error:
        raise Outage(
            f"{error}\nTraining is finished and saved, and the same command will register the model."
        ) from None


def _fit(setup: Setup, tracker: Tracker, lease_lost: Event) -> Progress:
    from rayolo.train.launch import fit

    ended = fit(setup, tracker.log_rows, lease_lost)
    assert ended.detections is not None
    detections = ended.detections

    def store() -> None:
        with dispensable("The pictures"):
            from rayolo.evaluate.pictures import evaluation_files

            for name, data in evaluation_files(setup.val, detections, setup.config.classes):
                (setup.folder.pictures / name).write(data)
        setup.folder.write("result", asdict(ended.progress))

    patiently(store)
    say(time_report(ended.progress))
    return ended.progress


def _log_result(tracker: Tracker, folder: RunFolder, progress: Progress) -> None:
    tracker.log_rows(progress.history)
    summary: dict[str, Any] = {"step": progress.best_step, "time": progress.history[-1]["time"]}
    seconds = {f"seconds/{stage}": value for stage, value in progress.seconds.items()}
    summary |= {} if progress.start_ap is None else {"start_ap": progress.start_ap}
    tracker.log_summary(summary | {"ap": progress.ap, "ap50": progress.ap50} | seconds)
    tracker.log_files("validation", lambda: {entry.path: entry.location.read() for entry in folder.pictures.list()})


def _register(job: Job, run_id: str) -> tuple[int, Verdict]:
    from rayolo.registry.gate import gate
    from rayolo.registry.versions import register_run

    number = register_run(job.name, run_id)
    return number, gate(job.name, number, job.gate)
