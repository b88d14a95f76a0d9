"""Retraining after 20% more data, beside a full new run on all of it. Each is a whole command, start-up included.

python -m benchmarks.retrain AQUARIUM yolov5n.pt
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.deliveries import argument_parser, class_names, deliver, read_photos
from pipelines.storage.roots import locate


def timed(home: Path, *arguments: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "pipelines", *arguments, "--json"]
    start = time.monotonic()
    printed = subprocess.check_output(command, env={**os.environ, "RAYOLO_HOME": str(home)})
    return {**json.loads(printed), "wall": time.monotonic() - start}


def main() -> None:
    parser = argument_parser(__doc__, image_size=320, epochs=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    names, train = class_names(options.dataset), read_photos(options.dataset, "train")
    first = round(len(train) / 1.2)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source, home, job = locate(folder / "source"), folder / "home", folder / "job.yaml"
        settings = {"image_size": options.image_size, "epochs": options.epochs, "seed": options.seed}
        job.write_text(
            json.dumps({"name": "fish", "source": "source", "weights": str(options.weights.absolute())} | settings)
        )

        deliver(source, "valid", read_photos(options.dataset, "valid"), names)
        deliver(source, "train", train[:first], names)
        champion = timed(home, "retrain", "--job", str(job))
        deliver(source, "train", train[first:], names)
        retrained = timed(home, "retrain", "--job", str(job))
        # In the same home, so that the full run finds the new images ingested, and with no champion to beat.
        full = timed(home, "train", "--job", str(job), "--name", "full")

    for title, result in (
        (f"champion, on {first} images", champion),
        (f"retraining, on {len(train)}", retrained),
        (f"full new run, on {len(train)}", full),
    ):
        print(f"{title:28} AP {result['ap']:.4f} in {result['wall']:4.0f} s")
    print(f"The gate: {retrained['outcome']}. {retrained['reason']}")
    print(f"Retraining: AP {retrained['ap'] - full['ap']:+.4f}, in {retrained['wall'] / full['wall']:.2f} of the time.")


if __name__ == "__main__":
    main()
