"""How ingest scales, on generated data. Each step runs in a process of its own, so its time and peak are its own.

python benchmarks/ingest.py FOLDER growth [--images N]   # a full ingest, an unchanged one, and 1% more
python benchmarks/ingest.py FOLDER plan                  # open an index of 1,000,000 images and plan a run
python benchmarks/ingest.py FOLDER coco                  # ingest a COCO JSON of 500 MB

FOLDER keeps the generated data for the next time. With --prepare it is only generated.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

BOXES_PER_IMAGE = 7  # COCO's average
CLASSES = 80
SIZE = (320, 240)


def place(number: int) -> str:
    return f"{'val' if number % 10 == 0 else 'train'}/{number // 1000}/{number}"


def write_images(folder: Path, numbers: range, with_labels: bool = True) -> None:
    for number in numbers:
        random = np.random.default_rng(number)
        image = folder / f"images/{place(number)}.jpg"
        label = folder / f"labels/{place(number)}.txt"
        if not image.exists():
            image.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(
                str(image),
                cv2.resize(random.integers(0, 255, (12, 16, 3), np.uint8), SIZE),
                [cv2.IMWRITE_JPEG_QUALITY, 75],
            )
        if with_labels and not label.exists():
            label.parent.mkdir(parents=True, exist_ok=True)
            boxes = random.uniform((0.2, 0.2, 0.05, 0.05), (0.8, 0.8, 0.4, 0.4), (BOXES_PER_IMAGE, 4)).round(6).tolist()
            label.write_text("".join(f"{random.integers(CLASSES)} {x} {y} {w} {h}\n" for x, y, w, h in boxes))


def growth(folder: Path, images: int, prepare: bool) -> None:
    data = folder / f"yolo-{images}"
    write_images(data, range(images))
    names = [f"class{number}" for number in range(CLASSES)]
    (data / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {names}")
    more = range(images, images + images // 100)
    for number in more:
        for path in (f"images/{place(number)}.jpg", f"labels/{place(number)}.txt"):
            (data / path).unlink(missing_ok=True)
    shutil.rmtree(folder / "home", ignore_errors=True)
    if not prepare:
        measure(f"{images:,} images", "ingest", data)
        measure("unchanged", "ingest", data)
        write_images(data, more)
        measure("1% more", "ingest", data)


def coco(folder: Path, images: int, prepare: bool) -> None:
    """Boxes without masks: the most annotations that 500 MB can hold, and so the most memory."""
    data = folder / "coco"
    write_images(data, range(images), with_labels=False)
    if not (data / "train.json").exists():
        width, height = SIZE
        listed = [{"id": n, "file_name": f"{place(n)}.jpg", "width": width, "height": height} for n in range(images)]
        categories = [{"id": number, "name": f"class{number}"} for number in range(CLASSES)]
        random, number = np.random.default_rng(0), 0
        with (data / "train.json").open("w") as file:
            file.write(json.dumps({"images": listed, "categories": categories})[:-1] + ', "annotations": [')
            while file.tell() < 500e6:
                for x, y, w, h in random.uniform(1, height / 2, (10_000, 4)).round(2).tolist():
                    file.write(
                        f'{"," if number else ""}{{"id":{number},"image_id":{number % images},'
                        f'"category_id":{number % CLASSES},"bbox":[{x},{y},{w},{h}],"area":{w * h:.2f},"iscrowd":0}}'
                    )
                    number += 1
            file.write("]}")
    shutil.rmtree(folder / "home", ignore_errors=True)
    if not prepare:
        measure(f"COCO JSON of {(data / 'train.json').stat().st_size / 1e6:.0f} MB", "ingest", data)


def plan(folder: Path, images: int, prepare: bool) -> None:
    """Planning reads no image, so the index names shards that are not there."""
    from rayolo.datasets.snapshot import write_snapshot
    from rayolo.datasets.split import Split
    from rayolo.runtime.storage.roots import home

    shutil.rmtree(folder / "home", ignore_errors=True)
    random, boxes = np.random.default_rng(0), images * BOXES_PER_IMAGE
    places, corners = random.permutation(images).astype(np.int32), random.random((boxes, 2), np.float32) * 120
    split = Split(
        phashes=random.integers(2**64, size=images, dtype=np.uint64),
        root=home(),
        shard_names=np.array([b"%024x" % number for number in range(images // 512 + 1)]),
        hashes=np.sort(np.frombuffer(random.bytes(16 * images).hex().encode(), "S32")),
        sizes=np.tile(np.array(SIZE, np.int32), (images, 1)),
        shards=places // 512,
        rows=places % 512,
        tiers=np.zeros(images, np.int8),
        path_offsets=np.arange(images + 1) * 32,
        path_bytes=np.frombuffer(b"".join(b"images/train/%015d.jpg" % n for n in range(images)), np.uint8),
        box_offsets=np.arange(images + 1) * BOXES_PER_IMAGE,
        boxes=np.hstack([corners, corners + 4 + random.random((boxes, 2), np.float32) * 100]),
        classes=random.integers(CLASSES, size=boxes, dtype=np.int32),
        ignored=np.zeros(boxes, np.bool_),
    )
    snapshot = write_snapshot(home(), [f"class{number}" for number in range(CLASSES)], {"train": split})
    if not prepare:
        measure(f"open an index of {images:,} images", "open", snapshot.id)
        measure("open, group, hold out validation, plan", "plan", snapshot.id)
        measure("the same, with the sides stored", "plan", snapshot.id)


def measure(title: str, step: str, subject: object) -> None:
    """Wall time from the start of the process, its peak memory, and the peak with Ray's processes counted in."""
    started, together = time.perf_counter(), 0
    with psutil.Popen(
        [sys.executable, __file__, "--step", step, str(subject)], stdout=subprocess.PIPE, text=True
    ) as child:
        while True:
            try:
                child.wait(2)
                break
            except psutil.TimeoutExpired:
                together = max(together, sum(map(proportional_memory, [child, *child.children(recursive=True)])))
        result = json.loads(child.stdout.read())
    print(
        f"{title}: {time.perf_counter() - started:.1f} s ({result['seconds']:.1f} s without imports), "
        f"peak {result['peak'] / 1e6:,.0f} MB ({max(together, result['peak']) / 1e6:,.0f} MB with Ray); "
        + result["outcome"]
    )


def proportional_memory(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().pss)
    except psutil.Error:
        return 0


def run_step(step: str, subject: str) -> None:
    from rayolo.config.data import DataSettings
    from rayolo.datasets.snapshot import open_snapshot
    from rayolo.ingest.api import ingest
    from rayolo.stream.plan import EpochOrder, Plan

    started = time.perf_counter()
    if step == "ingest":
        outcome = str(ingest(subject).splits)
    elif step == "open":
        outcome = f"{len(open_snapshot(subject).split('train').boxes):,} boxes"
    else:
        train, _ = open_snapshot(subject).training_splits(DataSettings())
        order = EpochOrder.of(train.groups, seed=0)
        run = Plan(order, steps=300 * len(train) // 256, batch_size=256, workers=8, plain_from=0)
        outcome = f"{run.steps:,} steps; {run.leaders(run.windows()[-1], 7).size} images in rank 7's last window"
    seconds = time.perf_counter() - started
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    print(json.dumps({"seconds": seconds, "peak": peak, "outcome": outcome}))


def main() -> None:
    cases = {"growth": (growth, 100_000), "plan": (plan, 1_000_000), "coco": (coco, 10_000)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--images", type=int)
    parser.add_argument("--prepare", action="store_true")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute() / "ingest-benchmark"
    os.environ["RAYOLO_HOME"] = str(folder / "home")
    case, images = cases[arguments.case]
    case(folder, arguments.images or images, arguments.prepare)


if __name__ == "__main__":
    run_step(*sys.argv[2:]) if sys.argv[1:2] == ["--step"] else main()
