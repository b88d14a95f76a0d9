"""The default recipe far from where it was tuned: python -m benchmarks.recipe DATA [--only CASE...] [--set KEY=VALUE]

Each case changes one thing about `rayolo train` of `yolov5n` on Aquarium at 320 pixels, batch 16 and 12 epochs, and
runs from scratch and from `yolov5n.pt`. The two runs share the machine, so only their accuracy means anything.
DATA is as for `python -m benchmarks`.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.data import write_drawn_dataset
from benchmarks.stages import RAYOLO

USUAL = "--name recipe --image-size 320 --batch-size 16 --epochs 12 --workers 1 --json"


def with_one_class(aquarium: Path, folder: Path) -> Path:
    shutil.copytree(aquarium, folder)
    for file in folder.glob("*/labels/*.txt"):
        file.write_text("".join(f"0 {line.partition(' ')[2]}\n" for line in file.read_text().splitlines()))
    (folder / "data.yaml").write_text("names: [animal]\n")
    return folder


def drawn(_: Path, folder: Path) -> Path:
    return write_drawn_dataset(folder, 448, 128)


# The options that differ, and what makes the data from Aquarium and a free path.
CASES: dict[str, tuple[str, Callable[[Path, Path], Path] | None]] = {
    "usual": ("", None),
    "112-steps": ("--epochs 4", None),
    "batch-8": ("--batch-size 8", None),
    "batch-64": ("--batch-size 64", None),
    "1-class": ("", with_one_class),
    "80-classes": ("", drawn),
    "640-pixels": ("--image-size 640", None),
    "5040-steps": ("--batch-size 8 --epochs 90", None),
}


def trained_ap(arguments: list[str]) -> float:
    with tempfile.TemporaryDirectory() as home:
        command, environment = [*RAYOLO, "train", *arguments], os.environ | {"RAYOLO_HOME": home}
        return float(json.loads(subprocess.check_output(command, env=environment))["ap"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recipe", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--set", action="append", default=[], help="passed on to every run")
    options = parser.parse_args()
    aquarium = options.data / "aquarium"
    starts = [[], ["--weights", str(options.data / "yolov5n/yolov5n.pt")]]
    threads = max(1, len(os.sched_getaffinity(0)) // len(starts))
    settings = [f"--set={each}" for each in (f"resources.threads={threads}", *options.set)]
    print("| case | from scratch | from `yolov5n.pt` |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(starts)) as pool:
        for name in options.only:
            changes, make_data = CASES[name]
            source = make_data(aquarium, Path(scratch, name)) if make_data else aquarium
            arguments = [str(source), *USUAL.split(), *changes.split(), *settings]
            aps = pool.map(trained_ap, [arguments + start for start in starts])
            print(f"| {name} | {' | '.join(f'{ap:.3f}' for ap in aps)} |", flush=True)


if __name__ == "__main__":
    main()
