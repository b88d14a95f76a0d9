"""One way to time a training step, for rayolo and for the peers."""

import time
from collections.abc import Callable

import torch

STEPS_AT_A_TIME = 4  # The peers update once in four steps of 16 images.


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
