"""The default recipe beside YOLOv5's reference one, far from where it was tuned: python -m benchmarks.recipe DATA

Each case changes one thing about `yolov5n` on Aquarium at 320 pixels, batch 16 and 18 epochs. The runs share one
device and use no Ray, so only their accuracy means anything. DATA is as for `python -m benchmarks`.
"""

import argparse
import math
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import cv2
import torch

from benchmarks.data import write_drawn_dataset
from pipelines.config.job import Job
from pipelines.ingest.api import ingest
from pipelines.references import resolve_model
from pipelines.stream.mosaic_worker import Feed
from pipelines.stream.plan import Plan
from pipelines.stream.validation import ValidationImages, truths
from pipelines.train.assignment import assign
from pipelines.train.folder import RunFolder
from yolo_core.detector import Detector
from yolo_core.metrics import coco_metrics
from yolo_core.models.network import Network
from yolo_core.recipe import RunShape
from yolo_core.training.cuda import on_device
from yolo_core.training.step import TrainingStep
from yolo_core.weights.files import load_network


def last_ap(job: Job) -> float:
    """The AP of the averaged weights after the last step."""
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    torch.manual_seed(job.seed)
    device, snapshot = torch.device("cuda:0" if torch.cuda.is_available() else "cpu"), ingest(job.source)
    start = resolve_model(job.weights) if job.weights else None
    work = assign(job, snapshot, RunFolder.of(job, snapshot.id, None, None), start, None)
    network = load_network(work.first_weights, "the weights") if work.first_weights else Network(work.config)
    network.config, batch_size = work.config, job.batch_size or 16
    shape = RunShape(math.ceil(job.epochs * work.order.size / batch_size), batch_size, work.order.size, bool(start))
    step = TrainingStep(network, job.loss, job.optimiser, shape, device)
    plan = Plan(work.order, shape.steps, batch_size, 1, round(shape.steps * (1 - (work.augment.plain_ending or 0))))
    feed = Feed(work.train, plan, 0, job.image_size, work.augment, device.type == "cuda")
    for number, batch in enumerate(on_device(chain.from_iterable(map(feed.batches, plan.windows())), device)):
        step(batch, number)
    found = ValidationImages(work.val).detect(Detector(step.average, device, fast=True))
    return coco_metrics(truths(work.val), found, work.config.classes).ap


def with_one_class(dataset: Path, folder: Path) -> Path:
    shutil.copytree(dataset, folder)
    for file in folder.glob("*/labels/*.txt"):
        file.write_text("".join(f"0 {line.partition(' ')[2]}\n" for line in file.read_text().splitlines()))
    (folder / "data.yaml").write_text("names: [animal]\n")
    return folder


def cases(data: Path, scratch: Path) -> dict[str, dict[str, Any]]:
    """The longest come first, so that they end with the others."""
    return {
        "5,012 steps": {"epochs": 179},
        "80 classes, drawn": {"source": write_drawn_dataset(scratch / "drawn", 2048, 256), "epochs": 8},
        "640 pixels": {"image_size": 640},
        "batch 8": {"batch_size": 8},
        "batch 64": {"batch_size": 64},
        "1 class": {"source": with_one_class(data / "aquarium", scratch / "one")},
        "none (504 steps)": {},
        "112 steps": {"epochs": 4},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data.absolute()
    usual = {"name": "recipe", "source": data / "aquarium", "image_size": 320, "batch_size": 16, "epochs": 18}
    starts = (None, data / "yolov5n/yolov5n.pt")
    columns = [{"weights": start, "optimiser": {"recipe": recipe}} for start in starts for recipe in ("muon", "sgd")]
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        os.environ["RAYOLO_HOME"] = f"{scratch}/home"
        rows = {}
        for name, changes in cases(data, Path(scratch)).items():
            jobs = [Job.model_validate(usual | changes | column) for column in columns]
            ingest(jobs[0].source)
            rows[name] = [pool.submit(last_ap, job) for job in jobs]
        print("| change | from scratch | with `sgd` | from `yolov5n.pt` | with `sgd` |\n|---|---|---|---|---|")
        for name, runs in reversed(rows.items()):
            print(f"| {name} | {' | '.join(f'{run.result():.3f}' for run in runs)} |", flush=True)


if __name__ == "__main__":
    main()
