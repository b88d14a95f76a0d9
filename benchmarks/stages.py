"""Each stage beside the peers. A stage yields rows of the table."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from tempfile import mkdtemp

import psutil
import torch

from benchmarks.data import export, validation_files
from benchmarks.peers import Peers
from benchmarks.steps import drawn_batch, new_step, our_rate, peer_rate
from benchmarks.timing import cpu_seconds
from pipelines.allocator import ALLOCATOR
from pipelines.cluster import connected
from pipelines.ingest.api import ingest
from pipelines.stream.mosaic_worker import Feed
from pipelines.stream.plan import EpochOrder, Plan
from yolo_core.recipe import Augmentation

RAYOLO = [sys.executable, "-m", "pipelines"]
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


def step(bench: Bench) -> Iterator[Result]:
    batch = drawn_batch(16, 320, classes=3)
    peer = {"YOLOv5": peer_rate(bench.peers, "yolov5n", 3, batch, "cpu", 8)}
    ours = new_step("yolov5n", 3, batch, "cpu")
    yield faster(f"step, `yolov5n` 320, {_type_name(ours.dtype)}, images/s", our_rate(ours, batch, 8), peer, 2.5)
    plain = new_step("yolov5n", 3, batch, "cpu", dtype=torch.float32)
    yield faster("step, `yolov5n` 320, float32, images/s", our_rate(plain, batch, 5), peer, 1.5)


def _type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def stream(bench: Bench) -> Iterator[Result]:
    """Ours from S3 through Ray Data, with all of Ray's processes counted, though not the S3 server."""
    from infra.local_stack import Stack

    copies = {name: bench.peer_copy(name, *splits) for name, splits in TRAINING_SPLITS.items()}
    ours, before = {}, dict(os.environ)
    with Stack(services=("s3",)) as stack:
        server = set(psutil.Process().children(recursive=True))
        os.environ.update({name: value for name, value in stack.environment.items() if name.startswith("AWS_")})
        os.environ.update(ALLOCATOR, RAYOLO_HOME="s3://rayolo/benchmark")
        splits = {name: ingest(bench.data / name).split(train) for name, (train, _) in TRAINING_SPLITS.items()}
        with connected():
            from pipelines.stream.dataset import stream_batches

            for (name, split), cached in product(splits.items(), (False, True)):
                plan = Plan(EpochOrder.of(split.groups, 0), steps=320, batch_size=16, workers=1, plain_from=320)
                batches = stream_batches(
                    Feed(split, plan, 0, 640, Augmentation(), keep_decoded=cached), 0, len(os.sched_getaffinity(0))
                )
                list(map(id, islice(batches, 80)))
                start = cpu_seconds(server)
                count = sum(len(batch.images) for batch in islice(batches, 192))
                ours[name, cached] = count / (cpu_seconds(server) - start)
                list(map(id, batches))
    os.environ.clear()
    os.environ.update(before)
    for name, data in copies.items():
        for cached, target in ((False, 3), (True, 2)):
            peers = {
                peer: bench.peers.stage("loader", peer=peer.lower(), data=data, size=640, cached=cached, seconds=6)
                for peer in ("YOLOv5", "Ultralytics")
            }
            kind = "RAM-cached" if cached else "uncached"
            yield faster(
                f"Mosaic 640 with colour, `{name}`, samples/CPU-s, both {kind}", ours[name, cached], peers, target
            )


def inference(bench: Bench) -> Iterator[Result]:
    from pipelines.evaluate.api import evaluate
    from yolo_core.detector import Detector

    weights, (split,) = bench.data / "yolov5n/yolov5n.pt", ingest(bench.data / "coco-val129").splits
    data = bench.peer_copy("coco-val129", split, split)
    peer = bench.peers.stage("yolov5_validate", weights=weights, data=data, size=640)
    for _ in range(2):
        start = time.perf_counter()
        scores = evaluate(weights, bench.data / "coco-val129", image_size=640)
    work = f"validation, `yolov5n` 640, images/s (AP {scores.ap:.3f}, and {peer['ap']:.3f} by the peer's scorer)"
    yield faster(work, scores.images / (time.perf_counter() - start), {"YOLOv5": peer["rate"]}, 2)

    files = validation_files(data)[:64]
    peers = {"YOLOv5": bench.peers.stage("yolov5_predict", weights=weights, images=files, size=640)}
    for fast in (False, True):
        detector = Detector.load(weights, fast=fast)
        detector(files[:16])
        start = time.perf_counter()
        detector(files)
        work = f"prediction, `yolov5n` 640, {'`fast`' if fast else 'float32'}, images/s"
        yield faster(work, len(files) / (time.perf_counter() - start), peers, 2)


def start_up(bench: Bench) -> Iterator[Result]:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run([*RAYOLO, "--help"], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    yield Result("`rayolo --help`", f"{sorted(times)[2]:.2f} s", "", "", "0.3 s")
