"""The Ray Train worker on a GPU: through a stop and a resume under DDP, then end to end beside YOLOv5.

    python -m benchmarks.gpu_job resume
    python -m benchmarks.gpu_job speed --peers .peers/bin/python

It needs Ray but not MLflow. The data is drawn: 640x480 JPEG files with seven boxes each, in 80 classes.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.data import write_drawn_dataset
from benchmarks.peers import Peers
from rayolo.config.job import Job
from rayolo.ingest.api import ingest
from rayolo.runs.folder import Row, RunFolder
from rayolo.runtime.cluster import connected
from rayolo.train.meter import time_report
from rayolo.train.setup import set_up
from rayolo.train.state import Progress, Stopped


def run(job: Job, on_rows: Callable[[list[Row]], None] = lambda rows: None) -> Progress:
    from rayolo.train.launch import fit

    snapshot = ingest(job.source, job.data)
    setup = set_up(job, snapshot, RunFolder.of(job, snapshot.id, None, None))
    return fit(setup, on_rows, threading.Event()).progress


def work_under_ddp(config: dict[str, Any]) -> None:
    """The worker, in a process group of its own even when it is alone."""
    from ray.train.torch import get_device

    from rayolo.train.ranks import start_process_group
    from rayolo.train.worker import work

    start_process_group(0, 1, get_device())
    work(config)


def resume(data: Path, compiled: bool) -> None:
    settings = {"resources": {"compile": compiled, "mosaic_workers": 3}, "optimiser": {"sync_batch_norm": not compiled}}
    job = Job.model_validate(
        {"name": "resume", "source": data, "image_size": 320, "epochs": 8, "workers": 1, **settings}
    )
    steps_seen: list[float] = []

    def stop_once(rows: list[Row]) -> None:
        if rows and not steps_seen:
            os.kill(os.getpid(), signal.SIGINT)
        steps_seen.extend(row["step"] for row in rows)

    with connected(), mock.patch("rayolo.train.launch.work", work_under_ddp):
        try:
            run(job, stop_once)
            sys.exit("The run ended before it could be stopped.")
        except Stopped as stopped:
            print(stopped)
        progress = run(job)
    logged = [row["step"] for row in progress.history]
    print(f"resumed to step {progress.step} with a batch of {progress.batch_size}, AP50 {progress.ap50:.3f}")
    print(time_report(progress))
    if logged != sorted(set(logged)) or not set(steps_seen) <= set(logged) or progress.ap50 < 0.1:
        sys.exit("The check failed.")


def our_speed(data: Path, epochs: int, compiled: bool) -> float:
    settings = {"model": "yolov5s", "epochs": epochs, "batch_size": 64, "seed": int(compiled)}
    job = Job.model_validate({"name": "speed", "source": data, "resources": {"compile": compiled}, **settings})
    with connected():
        progress = run(job)
    seconds = progress.seconds
    stepping = seconds["data"] + seconds["compute"]
    rate = (progress.steps - 1) * progress.batch_size / stepping
    print(f"rayolo, {'compiled' if compiled else 'uncompiled'}: {rate:.0f} images/s, AP {progress.ap:.3f}, ", end="")
    print(f"waiting for data {seconds['data'] / stepping:.1%} of the steps' time. {time_report(progress)}")
    return rate


def peer_speed(peers: Peers, data: Path, images: int) -> float:
    """Its best epoch, timed from the progress bars that it prints as each begins."""
    options = (
        f"--data {data} --cfg yolov5s.yaml --img 640 --batch-size 64 --epochs 4 --cache ram --workers 16 --device 0"
    )
    command = [
        str(peers.python),
        "-m",
        "yolov5.train",
        *options.split(),
        "--weights",
        "",
        "--noval",
        "--noplots",
        "--nosave",
    ]
    began: list[float] = []
    with subprocess.Popen(
        command, env=peers.environment(), cwd=peers.scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        assert process.stdout
        lines = []
        for line in process.stdout:
            lines.append(line)
            if re.search(r"Epoch\s+GPU_mem", line):
                began.append(time.perf_counter())
    if len(began) < 4:
        raise RuntimeError("".join(lines[-30:]))
    return images / min(end - start for start, end in pairwise(began[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["resume", "speed"])
    parser.add_argument("--peers", type=Path, default=Path(".peers/bin/python"), help="a Python that has yolov5")
    parser.add_argument("--compile", nargs="+", choices=["yes", "no"], default=["yes"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RAYOLO_HOME"] = f"{scratch}/home"
        images = 2048 if options.what == "resume" else 4096
        data = write_drawn_dataset(Path(scratch, "data"), images, 128)
        if options.what == "resume":
            for choice in options.compile:
                os.environ["RAYOLO_HOME"] = f"{scratch}/home-{choice}"
                resume(data, choice == "yes")
            return
        rates = [our_speed(data, 12, choice == "yes") for choice in options.compile]
        peer = peer_speed(Peers(options.peers.absolute(), Path(scratch)), data, images)
        print(f"YOLOv5: {peer:.0f} images/s. Ratios: {', '.join(f'{rate / peer:.2f}x' for rate in rates)}")


if __name__ == "__main__":
    main()
