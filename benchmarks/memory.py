"""Whether memory stays level through a long run, with nothing spilled: python -m benchmarks.memory DATASET [OPTION...]

The options are `rayolo train`'s. The cache of decoded images is off. Memory is the proportional set size of every
process added up, so that the object store's shared pages count once.
"""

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

OPTIONS = ["--name", "level", "--set", "resources.keep_decoded=false"]
SECONDS_BETWEEN_SAMPLES = 10
MOST_GROWTH = 1.05


def megabytes(process: psutil.Process) -> float:
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"RAYOLO_HOME": f"{scratch}/home", "RAY_TMPDIR": scratch}
        samples, start = [], time.monotonic()
        with psutil.Popen([*RAYOLO, "train", *sys.argv[1:], *OPTIONS], env=environment) as run:
            while run.poll() is None:
                samples.append(megabytes(run))
                time.sleep(SECONDS_BETWEEN_SAMPLES)
        raylet = Path(scratch, "ray/session_latest/logs/raylet.out").read_text()
    spills = re.findall(r"Spilled \d+ MiB", raylet)
    fifth = len(samples) // 5
    levels = [statistics.median(samples[part * fifth : (part + 1) * fifth]) for part in range(5)]
    print(f"Median MB by fifth of the run: {', '.join(f'{level:,.0f}' for level in levels)}. Peak {max(samples):,.0f}.")
    print(f"It took {(time.monotonic() - start) / 60:.0f} minutes. Spilled: {spills[-1] if spills else 'nothing'}.")
    if run.returncode or spills or levels[-1] > MOST_GROWTH * levels[1]:
        sys.exit("The check failed.")


if __name__ == "__main__":
    main()
