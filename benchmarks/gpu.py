"""Check the compiled step against the eager float32 one, then time the step and the data path beside YOLOv5.

    python -m benchmarks.gpu --peers .peers/bin/python

It needs only `yolo_core`, torch and OpenCV. The whole of `rayolo train` on a GPU is timed by `gpu_job.py`.
"""

import argparse
import functools
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.peers import Peers
from benchmarks.steps import drawn_batch, drawn_samples, new_step, our_rate, peer_rate
from yolo_core.augment.batches import make_batch
from yolo_core.augment.sample import Batch, Sample
from yolo_core.images import decode_image
from yolo_core.settings import Augmentation
from yolo_core.training.cuda import on_device
from yolo_core.training.step import TrainingStep

CLASSES, SIZE, BATCH, SECONDS = 80, 640, 64, 4


def first_gradient(step: TrainingStep, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """The losses, and the gradient of the heads' kernels: deeper ones of an untrained network are mostly rounding."""
    (ready,) = on_device([batch], step.device)
    losses, optimiser = step.backward(*ready), step.optimiser
    gradient = optimiser.gradient[optimiser.hidden_size : optimiser.kernels_size] / step.loss_scale
    optimiser.gradient.zero_()
    return losses, gradient


def learning_curve(step: TrainingStep, batch: Batch) -> float:
    """The share of the loss on one batch that is left after 40 steps at the peak rate."""
    (ready,) = on_device([batch], step.device)
    totals = [step(ready, 5000 + number).sum() for number in range(40)]
    return float(totals[-1] / totals[0])


def check(name: str, step: TrainingStep, model: str, batch: Batch) -> None:
    reference = new_step(model, CLASSES, batch, "cuda", dtype=torch.float32)
    (losses, gradient), (true_losses, true_gradient) = first_gradient(step, batch), first_gradient(reference, batch)
    loss_error = float(((losses - true_losses) / true_losses).abs().max())
    gradient_error = float((gradient - true_gradient).norm() / true_gradient.norm())
    left, true_left = learning_curve(step, batch), learning_curve(reference, batch)
    print(
        f"{name} against eager float32: losses within {loss_error:.2%}, head gradient within {gradient_error:.1%}, "
        f"loss left after 40 steps {left:.3f} and {true_left:.3f}",
        flush=True,
    )
    if not (loss_error < 0.01 and gradient_error < 0.2 and abs(left - true_left) < 0.05 and left < 0.9):
        sys.exit("The check failed.")


def mosaic_rate(seconds: float) -> float:
    """Samples a second from JPEG files, in one process."""
    cv2.setNumThreads(1)
    files = [
        (cv2.imencode(".jpg", sample.image)[1].tobytes(), sample.labels) for sample in drawn_samples(BATCH, CLASSES)
    ]
    rng, start, count = np.random.default_rng(0), time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        pool = [Sample(decode_image(file, SIZE), labels) for file, labels in files]
        count += len(make_batch(pool, pool, SIZE, Augmentation(), rng, colour_on_device=True).images)
    return count / (time.perf_counter() - start)


@functools.cache
def compiled_step(model: str) -> tuple[TrainingStep, Batch]:
    batch = drawn_batch(BATCH, SIZE, CLASSES, colour_on_device=True)
    return new_step(model, CLASSES, batch, "cuda", compiled=True), batch


def prepare(model: str, checked: bool) -> None:
    start, (step, batch) = time.perf_counter(), compiled_step(model)
    first_gradient(step, batch)
    print(f"{model} compiled in {time.perf_counter() - start:.0f} s", flush=True)
    if checked:
        check("compiled", step, model, batch)


def check_float16(model: str) -> None:
    batch = drawn_batch(BATCH // 4, SIZE, CLASSES, colour_on_device=True)
    check("float16", new_step(model, CLASSES, batch, "cuda", dtype=torch.float16), model, batch)


def compiled_rate(model: str) -> float:
    return our_rate(*compiled_step(model), SECONDS)


def our_rates(models: list[str]) -> list[float]:
    """Each model in a process of its own: they compile side by side, and are then timed one at a time."""
    with ExitStack() as stack:
        first, *others = (
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in range(len(models) + 1)
        )
        ready = [first.submit(check_float16, models[0])]
        ready += [
            process.submit(prepare, model, model == models[0]) for process, model in zip(others, models, strict=True)
        ]
        for each in ready:
            each.result()
        return timed_in_turn(others, models)


def timed_in_turn(processes: list[ProcessPoolExecutor], models: list[str]) -> list[float]:
    return [process.submit(compiled_rate, model).result() for process, model in zip(processes, models, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path(".peers/bin/python"), help="a Python that has yolov5")
    parser.add_argument("--models", nargs="+", default=["yolov5s", "yolov5l"])
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, batch {BATCH} at {SIZE}, {CLASSES} classes")
    batch = drawn_batch(BATCH, SIZE, CLASSES)
    with tempfile.TemporaryDirectory() as scratch:
        for model, ours in zip(options.models, our_rates(options.models), strict=True):
            print(f"{model} step: rayolo {ours:.0f} images/s, ", end="", flush=True)
            peer = peer_rate(Peers(options.peers.absolute(), Path(scratch)), model, CLASSES, batch, "cuda", SECONDS)
            print(f"YOLOv5 with mixed precision {peer:.0f}: {ours / peer:.2f}x", flush=True)
    workers = max(1, len(os.sched_getaffinity(0)) - 2)
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        print(
            f"Mosaic from JPEG in {workers} processes: {sum(pool.map(mosaic_rate, [SECONDS] * workers)):.0f} images/s"
        )


if __name__ == "__main__":
    main()
