"""One way to time a step and to count CPU time, for rayolo and for the peers."""

import time
from collections.abc import Callable, Collection

import psutil
import torch

STEPS_AT_A_TIME = 4  # The peers update once in four steps of 16 images.


def cpu_seconds(excluded: Collection[psutil.Process] = ()) -> float:
    """The time of this process and of all below it."""
    family = {psutil.Process(), *psutil.Process().children(recursive=True)} - set(excluded)
    return sum(sum(process.cpu_times()[:4]) for process in family)


def steps_per_second(step: Callable[[int], object], seconds: float, device: str) -> float:
    """The rate over at least `seconds`, after eight steps of warm-up."""

    def run(first: int, count: int) -> None:
        for number in range(first, first + count):
            step(number)
        if device == "cuda":
            torch.cuda.synchronize()

    warm_up, chunk = 2 * STEPS_AT_A_TIME, STEPS_AT_A_TIME * (5 if device == "cuda" else 1)
    run(0, warm_up)
    start, done = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        run(warm_up + done, chunk)
        done += chunk
    return done / (time.perf_counter() - start)
