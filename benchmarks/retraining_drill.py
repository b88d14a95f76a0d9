"""The unattended loop, end to end: `aquarium` arrives in parts under a running schedule, on the local stack.

    python -m benchmarks.retraining_drill AQUARIUM yolov5n.pt

Exits 1 at the first outcome that is not the expected one. Needs what infra/local_stack.py needs.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.deliveries import argument_parser, class_names, deliver, read_photos
from infra.local_stack import BUCKET, Stack
from rayolo.registry.api import describe_version, model_history
from rayolo.runtime.storage.roots import locate
from rayolo.schedule.api import list_schedules

NAME = "aquarium"
NEW_CLASS = "penguin"
SWAP = {"fish": "jellyfish", "jellyfish": "fish"}
PASS_SECONDS = 400


def rayolo(*arguments: str) -> Any:
    return json.loads(subprocess.check_output([sys.executable, "-m", "rayolo", *arguments, "--json"]))


class Watcher:
    """Follows the schedule's passes, one after another."""

    def __init__(self) -> None:
        self._last_job: str | None = None
        self._start = time.monotonic()

    def expect(self, step: str, outcome: str, *, champion: int, versions: int, saying: str = "") -> None:
        deadline = time.monotonic() + PASS_SECONDS
        while (last := list_schedules()[0].last) is None or last.job_id == self._last_job:
            if time.monotonic() > deadline:
                sys.exit(f"{step}: no pass ended within {PASS_SECONDS} s.")
            time.sleep(0.5)
        self._last_job = last.job_id
        history = model_history(NAME)
        print(f"{time.monotonic() - self._start:4.0f} s  {step}: {last.outcome}. {last.reason}", flush=True)
        if last.outcome in ("promoted", "rejected") and (verdict := describe_version(f"{NAME}/latest").gate):
            for comparison in filter(None, (verdict.current, verdict.earlier)):
                print(f"        {comparison.summary}", flush=True)
        found = (last.outcome, history.champion, len(history.versions))
        if found != (outcome, champion, versions) or saying not in last.reason:
            sys.exit(f"Expected {(outcome, champion, versions)}, saying {saying!r}, but found {found}.")


def drill(stack: Stack, dataset: Path, weights: Path, settings: dict[str, int]) -> None:
    source, start = locate(f"s3://{BUCKET}/deliveries"), locate(f"s3://{BUCKET}/{weights.name}")
    start.write(weights.read_bytes())
    train, val = read_photos(dataset, "train"), read_photos(dataset, "valid")
    old_names = [name for name in class_names(dataset) if name != NEW_CLASS]
    names = [*old_names, NEW_CLASS]
    job = stack.folder / "job.yaml"
    job.write_text(json.dumps({"name": NAME, "source": str(source), "weights": str(start), **settings}))
    passes = Watcher()

    deliver(source, "train", [photo for photo in train[: len(train) // 2] if not photo.shows(NEW_CLASS)], old_names)
    deliver(source, "valid", [photo for photo in val if not photo.shows(NEW_CLASS)], old_names)
    rayolo("schedule", "add", "--job", str(job), "--cron", "* * * * *")
    passes.expect("the first part", "promoted", champion=1, versions=1)
    passes.expect("no change", "no-new-data", champion=1, versions=1)

    # No pass starts during an upload, so that each one sees a whole delivery and its outcome is known in advance.
    with stack.paused("scheduler"):
        deliver(source, "train", train, names)
        deliver(source, "valid", val, names)
    passes.expect("the rest, with a new class", "promoted", champion=2, versions=2)
    verdict = describe_version(NAME).gate
    assert verdict and verdict.current
    for row in verdict.current.classes:
        before = "  new" if row.champion_ap is None else f"{row.champion_ap:.3f}"
        print(f"        {row.name:10} {row.boxes:4} boxes  {before} -> {row.challenger_ap:.3f}")
    if not any(row.name == NEW_CLASS and row.challenger_ap >= 0.02 for row in verdict.current.classes):
        sys.exit(f"It did not learn {NEW_CLASS}.")

    stack.kill("scheduler", "head", "node-1")
    deliver(source, "train", train, names, SWAP)
    for service in ("head", "node-1", "scheduler"):
        stack.start(service)
    passes.expect("a restart, and classes swapped in training", "rejected", champion=2, versions=3, saying="fish (")

    with stack.paused("scheduler"):
        deliver(source, "valid", val, names, SWAP)
    passes.expect("classes swapped in every split", "rejected", champion=2, versions=4, saying="labels as they were")

    rayolo("models", "rollback", NAME)
    passes.expect("a rollback", "no-new-data", champion=1, versions=4)


def main() -> None:
    parser = argument_parser(__doc__, image_size=192, epochs=18)
    parser.add_argument("--folder", type=Path, help="Keep the stack's data and logs in this new folder.")
    options = parser.parse_args()
    with Stack(options.folder, ("s3", "postgres", "mlflow", "head", "node-1", "scheduler")) as stack:
        os.environ.update(stack.environment)
        drill(stack, options.dataset, options.weights, {"image_size": options.image_size, "epochs": options.epochs})
    print("Every outcome was the expected one.")


if __name__ == "__main__":
    main()
