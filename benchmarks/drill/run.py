"""One training run on the stack, watched from outside through its checkpoints, its log and MLflow."""

import hashlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import safetensors.numpy
import yaml

from infra.local_stack import Stack
from rayolo.demo import draw_shapes
from rayolo.registry.references import all_versions, version_weights
from rayolo.registry.tracking.store import client
from rayolo.runs.folder import Row
from rayolo.runtime.storage.location import Entry
from rayolo.runtime.storage.roots import home, locate
from rayolo.train.checkpoints import Checkpoint

Value = TypeVar("Value")

SOURCE = "s3://rayolo/datasets/shapes"
IMAGES, BATCH = 320, 32  # With this batch a Mosaic task lasts eight steps, so one is soon at work at any time.
STEPS_PER_EPOCH = IMAGES // BATCH
PATIENCE_SECONDS = 240


class DrillFailed(Exception):
    """The run did not do what the drill expects of it."""


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise DrillFailed(complaint)


def wait_for(look: Callable[[], Value | None], what: str, pause: float = 0.1) -> Value:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        expect(time.monotonic() < deadline, f"Waited {PATIENCE_SECONDS} s for {what}.")
        time.sleep(pause)
    return found


class Saved(NamedTuple):
    """A checkpoint, and when it was first seen."""

    step: int
    time: float


@dataclass(frozen=True)
class Fingerprint:
    """Hashes of all that a fault must not change."""

    registered_weights: str
    last_weights: str
    last_average: str
    optimiser: str
    metrics: str


@dataclass
class Drill:
    stack: Stack
    folder: Path
    epochs: int
    checkpoint_seconds: float = 1
    step_seconds: float = 0
    unbroken: Fingerprint | None = None
    costs: list[tuple[str, float]] = field(default_factory=list)
    commands: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def upload_dataset(self) -> None:
        drawn = locate(draw_shapes(self.folder / "shapes", train=IMAGES, val=16, size=(96, 72)))
        for entry in drawn.list():
            (locate(SOURCE) / entry.path).write(entry.location.read())

    def end_commands(self) -> None:
        while self.commands:
            command = self.commands.pop()
            command.kill()
            command.wait()


class Run:
    """Runs differ only in name, so that each is a run of its own and all should end with the same weights."""

    def __init__(self, drill: Drill, name: str) -> None:
        self.drill, self.stack, self.name = drill, drill.stack, name
        self.folder = drill.folder / name
        self.folder.mkdir()
        self.log = self.folder / "stderr.log"
        self.faults: list[tuple[str, float, int]] = []
        job = {"name": name, "source": SOURCE, "image_size": 64, "epochs": drill.epochs, "batch_size": BATCH}
        sections = {
            "checkpoint": {"every_seconds": drill.checkpoint_seconds},
            "resources": {"threads": 1, "keep_decoded": False},
        }
        (self.folder / "job.yaml").write_text(yaml.safe_dump({**job, "workers": 2, **sections}))

    def command(self, *arguments: str) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            command = [sys.executable, "-X", "faulthandler", "-m", "rayolo", *arguments, "--json"]
            self.drill.commands.append(subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=log))
        return self.drill.commands[-1]

    def start(self, verb: str = "train", *options: str) -> "Run":
        self.process = self.command(verb, "--job", "job.yaml", *options)
        return self

    def result(self, process: subprocess.Popen[bytes] | None = None, exit_code: int = 0) -> dict[str, Any]:
        process = process or self.process
        output = process.communicate(timeout=3 * PATIENCE_SECONDS)[0]
        with self.log.open("ab") as log:
            log.write(output)
        expect(process.returncode == exit_code, f"Exit code {process.returncode}:\n{self.log.read_text()[-3000:]}")
        return dict(json.loads(output or "{}"))

    def said(self, text: str) -> int:
        return self.log.read_text().count(text)

    def checkpoints(self) -> list[Entry]:
        """Oldest first."""
        entries = (home() / "runs" / self.name).list()
        return sorted((entry for entry in entries if "checkpoints/step-" in entry.path), key=lambda entry: entry.path)

    def step(self) -> int:
        """That of the newest checkpoint."""
        return max((int(Path(entry.path).stem.removeprefix("step-")) for entry in self.checkpoints()), default=0)

    def wait_for(self, look: Callable[[], Value | None], what: str, pause: float = 0.1) -> Value:
        """Give up at once if the command has ended."""

        def look_while_running() -> Value | None:
            over = self.process.poll() is not None and "--detach" not in str(self.process.args)
            if not (found := look()) and over:
                raise DrillFailed(f"The run ended before {what}:\n{self.log.read_text()[-3000:]}")
            return found

        return wait_for(look_while_running, what, pause)

    def checkpoint_after(self, step: int) -> Saved:
        def look() -> Saved | None:
            newest = self.step()
            return Saved(newest, time.monotonic()) if newest > step else None

        return self.wait_for(look, f"a checkpoint after step {step}", pause=0.2)

    def in_warm_up(self) -> Saved:
        saved = self.checkpoint_after(0)
        expect(saved.step < 0.05 * self.drill.epochs * STEPS_PER_EPOCH, f"Step {saved.step} is past the warm-up.")
        return saved

    def in_mid_epoch(self) -> Saved:
        saved = self.checkpoint_after(self.step())
        return saved if saved.step % STEPS_PER_EPOCH else self.in_mid_epoch()

    @contextmanager
    def costing(self, fault: str, before: Saved) -> Iterator[None]:
        """Around a fault: times the span from the checkpoint before it to one after the run is going again."""
        yield
        # The first checkpoint to arrive may have been on its way before the fault.
        after = self.checkpoint_after(self.checkpoint_after(max(before.step, self.step())).step)
        self.faults.append((fault, after.time - before.time, after.step - before.step))

    def _add_costs(self, history: list[Row]) -> None:
        """A fault costs the time that it spanned, less what the steps made meanwhile take at this run's usual pace."""
        pace = statistics.median((b["time"] - a["time"]) / (b["step"] - a["step"]) for a, b in pairwise(history))
        for fault, seconds, steps in self.faults:
            self.drill.costs.append((fault, max(0, seconds - steps * pace)))
            print(f"  {fault}: {seconds:.1f} s for {steps} steps of {pace:.2f} s", file=sys.stderr, flush=True)

    def verify(self) -> None:
        """One finished MLflow run, one version, and the unbroken run's weights and metrics, bit for bit."""
        found = self.fingerprint()
        differing = [part for part, value in vars(found).items() if value != getattr(self.drill.unbroken, part)]
        expect(not differing, f"{self.name} differs from the unbroken run in: {', '.join(differing)}.")

    def only_run(self) -> Any:
        experiment = client().get_experiment_by_name(self.name)
        runs = client().search_runs([experiment.experiment_id]) if experiment else []
        expect(len(runs) == 1, f"{self.name} has {len(runs)} MLflow runs.")
        return runs[0]

    def fingerprint(self) -> Fingerprint:
        run, versions = self.only_run(), all_versions(self.name)
        expect(run.info.status == "FINISHED", f"The MLflow run is {run.info.status}.")
        expect([version.run_id for version in versions] == [run.info.run_id], f"There are {len(versions)} versions.")
        expect(len(self.checkpoints()) == 2, f"{len(self.checkpoints())} checkpoints were kept.")
        last = Checkpoint.decode(self.checkpoints()[-1].location.read(), "the last checkpoint")
        self._add_costs(last.progress.history)
        keys = sorted(key for key in run.data.metrics if key.startswith(("loss/", "val/")))
        expect(len(keys) >= 5, f"MLflow has only the metrics {keys}.")
        history = [sorted((m.step, m.value) for m in client().get_metric_history(run.info.run_id, k)) for k in keys]
        # A logged loss is a mean since the last row or restart; the steps logged and the scores must be the same.
        steps = [
            [step if key.startswith("loss/") else (step, value) for step, value in rows]
            for key, rows in zip(keys, history, strict=True)
        ]
        models = (version_weights(versions[0]), last.network, last.ema)
        registered, network, average = (hash_arrays(safetensors.numpy.load(data)) for data in models)
        metrics = hashlib.sha256(repr(steps).encode()).hexdigest()
        return Fingerprint(registered, network, average, hash_arrays(dict(last.optimiser)), metrics)


def hash_arrays(arrays: dict[str, Any]) -> str:
    return hashlib.sha256(b"".join(name.encode() + arrays[name].tobytes() for name in sorted(arrays))).hexdigest()


@contextmanager
def variables(**values: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
