"""Retraining after 20% more data, beside a full new run on all of it. Each is a whole command, start-up included.

python -m benchmarks.retrain AQUARIUM yolov5n.pt
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.deliveries import argument_parser, class_names, deliver, read_photos
from rayolo.runtime.storage.roots import locate

# The full run has a name of its own, so it has no champion to beat, and it finds the images ingested already.
COMMANDS = {"champion": ["retrain"], "retraining": ["retrain"], "full": ["train", "--name", "full"]}


def run_step(step: str, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Deliver the step's data and time its command."""
    source, job = locate(folder / "source"), folder / "job.yaml"
    names, train = class_names(options.dataset), read_photos(options.dataset, "train")
    train = train[: round(len(train) / 1.2)] if step == "champion" else train
    deliver(source, "train", train, names)
    deliver(source, "valid", read_photos(options.dataset, "valid"), names)
    settings = {"weights": str(options.weights.absolute()), "image_size": options.image_size, "epochs": options.epochs}
    job.write_text(json.dumps({"name": "aquarium", "source": "source", **settings}))

    command = [sys.executable, "-m", "rayolo", *COMMANDS[step], "--job", str(job), "--json"]
    start = time.monotonic()
    printed = subprocess.check_output(command, env={**os.environ, "RAYOLO_HOME": str(folder / "home")})
    return {**json.loads(printed), "images": len(train), "wall": time.monotonic() - start}


def main() -> None:
    parser = argument_parser(__doc__, image_size=320, epochs=20)
    parser.add_argument("--folder", type=Path, help="Keep each step's result here, and skip the steps that have one.")
    parser.add_argument("--until", choices=COMMANDS, help="Stop after this step.")
    options = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        for step in COMMANDS:
            kept = folder / f"{step}.json"
            if not kept.exists():
                kept.write_text(json.dumps(run_step(step, folder, options)))
            result = results[step] = json.loads(kept.read_text())
            print(f"{step:10} {result['images']} images  AP {result['ap']:.4f}  {result['wall']:4.0f} s", flush=True)
            if step == options.until:
                break
    if "full" in results:
        retrained, full = results["retraining"], results["full"]
        print(f"The gate: {retrained['outcome']}. {retrained['reason']}")
        print(
            f"Retraining: AP {retrained['ap'] - full['ap']:+.4f} in {retrained['wall'] / full['wall']:.2f} of the time."
        )


if __name__ == "__main__":
    main()
