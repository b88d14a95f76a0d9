"""Each stage beside the peers. A stage yields rows of the table."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import psutil
import torch

from benchmarks.data import export, validation_files
from benchmarks.peers import Peers
from benchmarks.steps import drawn_batch, new_step, our_rate, peer_rate
from benchmarks.timing import cpu_seconds
from rayolo.datasets.split import Split
from rayolo.ingest.api import ingest
from rayolo.runtime.cluster import connected
from rayolo.stream.mosaic_worker import Feed
from rayolo.stream.plan import EpochOrder, Plan
from yolo_core.detector import Detector
from yolo_core.precision import fast_dtype
from yolo_core.settings import Augmentation

RAYOLO = [sys.executable, "-m", "rayolo"]
ROUNDS = 3
TRAINING_SPLITS = {"bccd": ("trainval", "test"), "aquarium": ("train", "val")}


@dataclass(frozen=True)
class Result:
    work: str
    ours: str
    peer: str
    outcome: str
    target: str


@dataclass(frozen=True)
class Bench:
    data: Path
    peers: Peers
    scratch: Path

    def fresh_folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))

    def peer_copy(self, name: str, train: str, val: str) -> Path:
        return export(ingest(self.data / name), train, val, self.fresh_folder())


def faster(work: str, ours: float, peers: dict[str, float], target: float) -> Result:
    listed = ", ".join(f"{name} {rate:.0f}" for name, rate in peers.items())
    return Result(work, f"{ours:.0f}", listed, f"{ours / max(peers.values()):.2f}x", f"{target:g}x")


def in_turns(sides: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Each side's median over several rounds, so that a drift in the machine's speed falls on all alike."""
    rounds = [{side: measure() for side, measure in sides.items()} for _ in range(ROUNDS)]
    return {side: statistics.median(each[side] for each in rounds) for side in sides}


def step(bench: Bench) -> Iterator[Result]:
    batch = drawn_batch(16, 320, classes=3)
    ours = {
        str(dtype).removeprefix("torch."): partial(
            our_rate, new_step("yolov5n", 3, batch, "cpu", dtype=dtype), batch, 5
        )
        for dtype in (fast_dtype(torch.device("cpu")), torch.float32)
    }
    rates = in_turns({"YOLOv5": partial(peer_rate, bench.peers, "yolov5n", 3, batch, "cpu", 5), **ours})
    for name in ours:
        work = f"step, `yolov5n` 320, {name}, images/s"
        yield faster(work, rates[name], {"YOLOv5": rates["YOLOv5"]}, 1.5 if name == "float32" else 2.5)


def stream(bench: Bench) -> Iterator[Result]:
    """Ours from S3 through Ray Data, with all of Ray's processes counted, though not the S3 server."""
    from infra.local_stack import Stack

    copies = {name: bench.peer_copy(name, *splits) for name, splits in TRAINING_SPLITS.items()}
    with Stack(services=("s3",)) as stack, patch.dict(os.environ, RAYOLO_HOME="s3://rayolo/benchmark"):
        server = set(psutil.Process().children(recursive=True))
        os.environ.update({name: value for name, value in stack.environment.items() if name.startswith("AWS_")})
        splits = {name: ingest(bench.data / name).split(train) for name, (train, _) in TRAINING_SPLITS.items()}
        with connected():
            for name, cached in product(splits, (False, True)):
                loader = partial(bench.peers.stage, "loader", data=copies[name], size=640, cached=cached, seconds=6)
                peers = {peer: partial(loader, peer=peer.lower()) for peer in ("YOLOv5", "Ultralytics")}
                rates = in_turns({"ours": partial(_stream_rate, splits[name], cached, server), **peers})
                work = f"Mosaic 640 with colour, `{name}`, samples/CPU-s, both {'RAM-cached' if cached else 'uncached'}"
                yield faster(work, rates.pop("ours"), rates, 2 if cached else 3)


def _stream_rate(split: Split, cached: bool, server: set[psutil.Process]) -> float:
    """Over the middle of a stream, where as much has been made ahead at the end as at the start."""
    from rayolo.stream.dataset import stream_batches

    plan = Plan(EpochOrder.of(split.groups, 0), steps=320, batch_size=16, workers=1, plain_from=320)
    feed = Feed(split, plan, 0, 640, Augmentation(), keep_decoded=cached)
    batches = stream_batches(feed, 0, len(os.sched_getaffinity(0)))
    list(map(id, islice(batches, 80)))
    start = cpu_seconds(server)
    count = sum(len(batch.images) for batch in islice(batches, 192))
    seconds = cpu_seconds(server) - start
    list(map(id, batches))
    return count / seconds


def inference(bench: Bench) -> Iterator[Result]:
    from rayolo.evaluate.api import evaluate

    weights, (split,) = bench.data / "yolov5n/yolov5n.pt", ingest(bench.data / "coco-val129").splits
    data = bench.peer_copy("coco-val129", split, split)
    peer = bench.peers.stage("yolov5_validate", weights=weights, data=data, size=640)
    for _ in range(2):
        start = time.perf_counter()
        scores = evaluate(weights, bench.data / "coco-val129", image_size=640)
    work = f"validation, `yolov5n` 640, images/s (AP {scores.ap:.3f}, and {peer['ap']:.3f} by the peer's scorer)"
    yield faster(work, scores.images / (time.perf_counter() - start), {"YOLOv5": peer["rate"]}, 2)

    files = validation_files(data)[:64]
    ours = {
        name: partial(_prediction_rate, Detector.load(weights, fast=fast), files)
        for name, fast in (("float32", False), ("`fast`", True))
    }
    peer_side = partial(bench.peers.stage, "yolov5_predict", weights=weights, images=files, size=640)
    rates = in_turns({"YOLOv5": peer_side, **ours})
    for name in ours:
        yield faster(f"prediction, `yolov5n` 640, {name}, images/s", rates[name], {"YOLOv5": rates["YOLOv5"]}, 2)


def _prediction_rate(detector: Detector, files: list[str]) -> float:
    detector(files[:16])
    start = time.perf_counter()
    detector(files)
    return len(files) / (time.perf_counter() - start)


def start_up(bench: Bench) -> Iterator[Result]:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run([*RAYOLO, "--help"], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    yield Result("`rayolo --help`", f"{sorted(times)[2]:.2f} s", "", "", "0.3 s")
