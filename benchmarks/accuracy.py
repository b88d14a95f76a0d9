"""Time to accuracy: each whole command, cold, until the AP at which the best peer ends. All scored by pycocotools."""

import csv
import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.data import pycocotools_ap, validation_files
from benchmarks.stages import RAYOLO, TRAINING_SPLITS, Bench, Result
from rayolo.ingest.api import ingest
from yolo_core.detections import VALIDATION
from yolo_core.detector import Detector

SIZE, BATCH = 320, 16


@dataclass(frozen=True)
class Race:
    """The peers run their epochs with their defaults. rayolo chooses its epochs and nothing else."""

    dataset: str
    weights: str | None
    peer_epochs: dict[str, int]
    our_epochs: int
    also_two_workers: bool = False


RACES = {
    "bccd": Race("bccd", None, {"YOLOv5": 60, "Ultralytics": 40}, our_epochs=9, also_two_workers=True),
    "aquarium": Race("aquarium", "yolov5n/yolov5n.pt", {"YOLOv5": 30}, our_epochs=7),
}


@dataclass
class Finish:
    seconds: float
    ap: float
    first_step: float = 0
    curve: list[float] = field(default_factory=list)
    """A peer's own AP after each epoch."""


def race(bench: Bench, entry: Race, seeds: int, plot: Path) -> Iterator[Result]:
    ours = [_ours(bench, entry, entry.our_epochs, seed) for seed in range(seeds)]
    peers = {peer: _peer(bench, entry, peer, epochs) for peer, epochs in entry.peer_epochs.items()}
    _plot(entry, ours, peers, plot)
    to_beat, soonest = max(each.ap for each in peers.values()), min(each.seconds for each in peers.values())
    seconds, reached = statistics.median(each.seconds for each in ours), sum(each.ap >= to_beat for each in ours)
    yield Result(
        f"time to accuracy, `{entry.dataset}` from {'`yolov5n.pt`' if entry.weights else 'scratch'}",
        f"{seconds:.0f} s, {entry.our_epochs} epochs, AP {', '.join(f'{each.ap:.3f}' for each in ours)}",
        "; ".join(f"{name} {each.seconds:.0f} s, AP {each.ap:.3f}" for name, each in peers.items()),
        f"{soonest / seconds:.2f}x, reached by {reached} of {seeds} seeds",
        "5x",
    )
    first_step = statistics.median(each.first_step for each in ours)
    yield Result(f"command to first step, `{entry.dataset}`", f"{first_step:.1f} s", "", "", "15 s")

    best = max(peers, key=lambda name: peers[name].ap)
    ap = _ours(bench, entry, entry.peer_epochs[best], 0).ap
    work = f"AP after {entry.peer_epochs[best]} epochs, `{entry.dataset}`"
    yield Result(work, f"{ap:.3f}", f"{best} {to_beat:.3f}", f"{ap - to_beat:+.3f}", "+0.03")

    if entry.also_two_workers:
        two = [_ours(bench, entry, entry.our_epochs, seed, workers=2).ap for seed in range(seeds)]
        gain = statistics.mean(two) - statistics.mean(each.ap for each in ours)
        work = f"AP with 2 workers, `{entry.dataset}`, {entry.our_epochs} epochs"
        yield Result(work, ", ".join(f"{ap:.3f}" for ap in two), "", f"{gain:+.3f} on one worker's mean", "no worse")


def _score(bench: Bench, entry: Race, detections: list[list[list[float]]]) -> float:
    snapshot = ingest(bench.data / entry.dataset)
    ap = pycocotools_ap(snapshot.split(TRAINING_SPLITS[entry.dataset][1]), len(snapshot.classes), detections)
    print(f"{entry.dataset}: AP {ap:.4f}", flush=True)
    return ap


def _ours(bench: Bench, entry: Race, epochs: int, seed: int, workers: int = 1) -> Finish:
    train, val = TRAINING_SPLITS[entry.dataset]
    options = f"--name race --image-size {SIZE} --batch-size {BATCH} --epochs {epochs} --seed {seed} --json"
    command = [*RAYOLO, "train", bench.data / entry.dataset, *options.split()]
    command += ["--workers", workers, "--set", f"data.train={train}", "--set", f"data.val={val}"]
    command += ["--weights", bench.data / entry.weights] if entry.weights else []
    cold = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    cold["RAYOLO_HOME"] = str(bench.fresh_folder())
    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), env=cold, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr and process.stdout
        log = [(time.perf_counter() - start, line) for line in process.stderr]
        output = process.stdout.read()
    seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError("".join(line for _, line in log))
    result = json.loads(output)
    first_step = next(when for when, line in log if line.startswith("Training for")) + result["seconds"]["starting"]

    split = ingest(bench.data / entry.dataset).split(val)
    found = Detector.load(Path(result["folder"], "best.safetensors"))(split.read(range(len(split))), VALIDATION)
    rows = [np.c_[each.boxes, each.scores, each.classes].tolist() for each in found]
    return Finish(seconds, _score(bench, entry, rows), first_step)


def _peer(bench: Bench, entry: Race, peer: str, epochs: int) -> Finish:
    data, runs = bench.peer_copy(entry.dataset, *TRAINING_SPLITS[entry.dataset]), bench.fresh_folder()
    start = time.perf_counter()
    if peer == "YOLOv5":
        weights = shutil.copy(bench.data / entry.weights, runs) if entry.weights else ""
        options = f"--img {SIZE} --batch-size {BATCH} --epochs {epochs} --cache ram --device cpu --noplots --name run"
        model = [] if entry.weights else ["--cfg", "yolov5n.yaml"]
        paths = ["--data", data, "--weights", weights, "--project", runs]
        bench.peers.run("-m", "yolov5.train", *paths, *model, *options.split())
    else:
        settings = {"imgsz": SIZE, "batch": BATCH, "epochs": epochs, "cache": "ram", "device": "cpu", "plots": False}
        bench.peers.stage("ultralytics_train", model="yolo26n.yaml", data=data, project=runs, name="run", **settings)
    seconds = time.perf_counter() - start
    best, images = runs / "run/weights/best.pt", validation_files(data)
    detections = bench.peers.stage("detect", peer=peer.lower(), weights=best, images=images, size=SIZE)
    rows = csv.DictReader((runs / "run/results.csv").read_text().splitlines(), skipinitialspace=True)
    curve = [float(row.get("metrics/mAP_0.5:0.95") or row["metrics/mAP50-95(B)"]) for row in rows]
    return Finish(seconds, _score(bench, entry, detections), curve=curve)


def _plot(entry: Race, ours: list[Finish], peers: dict[str, Finish], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, finish in peers.items():
        times = np.linspace(0, finish.seconds, len(finish.curve) + 1)[1:]
        (line,) = axes.plot(times, finish.curve, label=f"{name}: its own AP, epochs spaced evenly")
        axes.scatter([finish.seconds], [finish.ap], color=line.get_color())
    axes.scatter([each.seconds for each in ours], [each.ap for each in ours], color="crimson", label="rayolo, by seed")
    axes.set(title=entry.dataset, xlabel="wall time of the whole command (s)", ylabel="AP (dots: pycocotools)", xlim=0)
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=110)
