"""Time rayolo beside YOLOv5 and Ultralytics on this machine's CPUs, and write the rows into docs/performance.md.

DATA holds the public datasets `bccd`, `aquarium` and `coco-val129`, and `yolov5n/yolov5n.pt`. The peers are installed
into their own environment on first use; `--only` with no name does just that. Five seeds take 104 minutes on two cores.
"""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import astuple
from functools import partial
from pathlib import Path

from benchmarks import accuracy, stages
from benchmarks.peers import ROOT, Peers, install
from rayolo.runtime.allocator import ALLOCATOR

PAGE = ROOT / "docs/performance.md"
HEADER = "| work | rayolo | peers | outcome | target |\n|---|---|---|---|---|\n"


def parts(seeds: int) -> dict[str, Callable[[stages.Bench], Iterator[stages.Result]]]:
    found: dict[str, Callable[[stages.Bench], Iterator[stages.Result]]]
    found = {stage.__name__: stage for stage in (stages.step, stages.stream, stages.inference, stages.start_up)}
    for name, race in accuracy.RACES.items():
        found[name] = partial(accuracy.race, entry=race, seeds=seeds, plot=PAGE.with_name(f"time-to-ap-{name}.png"))
    return found


def write_rows(part: str, rows: list[stages.Result]) -> None:
    """Replace a part's table, which lies between two comments that name it."""
    table = HEADER + "".join(f"| {' | '.join(astuple(row))} |\n" for row in rows)
    print(table, flush=True)
    place = rf"(?s)(<!-- {part} -->\n).*?(<!-- /{part} -->)"
    PAGE.write_text(re.sub(place, lambda match: f"{match[1]}\n{table}\n{match[2]}", PAGE.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", choices=parts(1), default=list(parts(1)))
    parser.add_argument("--peers", type=Path, default=ROOT / ".peers", help="the peers' virtual environment")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if not ALLOCATOR.items() <= os.environ.items():  # The step is timed in this process, as in a training worker.
        os.execve(sys.executable, sys.orig_argv, os.environ | ALLOCATOR)
    if not options.peers.exists():
        install(options.peers)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RAYOLO_HOME"] = f"{scratch}/home"
        peers = Peers(options.peers.absolute() / "bin/python", Path(scratch))
        bench = stages.Bench(options.data.absolute(), peers, Path(scratch))
        for name in options.only:
            with redirect_stdout(sys.stderr):
                rows = list(parts(options.seeds)[name](bench))
            write_rows(name, rows)


if __name__ == "__main__":
    main()
