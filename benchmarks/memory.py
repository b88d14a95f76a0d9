"""Whether memory stays level through a long run, with nothing spilled: python -m benchmarks.memory DATASET

It trains with the cache of decoded images off, validates and saves as it goes, and adds up the proportional set size
of every process, so that the object store's shared pages count once.
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.stages import RAYOLO

OPTIONS = "--name level --image-size 320 --epochs 2000 --set validation.every_epochs=2 --set resources.keep_decoded=no"
SECONDS_BETWEEN_SAMPLES = 10
MOST_GROWTH = 1.05


def megabytes(process: psutil.Process) -> float:
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += member.memory_full_info().pss
    return total / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"RAYOLO_HOME": f"{scratch}/home", "RAY_TMPDIR": scratch}
        with psutil.Popen([*RAYOLO, "train", options.dataset, *OPTIONS.split()], env=environment) as run:
            samples, end = [], time.monotonic() + 60 * options.minutes
            while time.monotonic() < end:
                with suppress(psutil.TimeoutExpired):
                    sys.exit(f"The run ended early, with {run.wait(SECONDS_BETWEEN_SAMPLES)}.")
                samples.append(megabytes(run))
            run.terminate()
        raylet = Path(scratch, "ray/session_latest/logs/raylet.out").read_text()
    spills = re.findall(r"Spilled \d+ MiB", raylet)
    fifth = len(samples) // 5
    levels = [statistics.median(samples[part * fifth : (part + 1) * fifth]) for part in range(5)]
    print(f"Median MB by fifth of the run: {', '.join(f'{level:,.0f}' for level in levels)}. Peak {max(samples):,.0f}.")
    print(f"Spilled: {spills[-1] if spills else 'nothing'}.")
    if spills or levels[-1] > MOST_GROWTH * levels[1]:
        sys.exit("The check failed.")


if __name__ == "__main__":
    main()
