"""The same images and labels for everyone: a snapshot's splits, written out in the peers' layout."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import yaml

from benchmarks.steps import drawn_samples
from rayolo.datasets.snapshot import Snapshot
from rayolo.datasets.split import Split
from rayolo.stream.validation import truths

DRAWN_CLASSES = 80


def export(snapshot: Snapshot, train: str, val: str, folder: Path) -> Path:
    """A fresh copy, since the peers write caches into a dataset. Returns its data.yaml."""
    for side, name in {"train": train, "val": val}.items():
        split = snapshot.split(name)
        for kind in ("images", "labels"):
            (folder / kind / side).mkdir(parents=True)
        for index, (file, truth) in enumerate(zip(split.read(range(len(split))), truths(split), strict=True)):
            (folder / f"images/{side}/{index:06}.jpg").write_bytes(file)
            corners = truth.boxes / np.tile(split.sizes[index], 2)
            rows = np.c_[truth.classes, (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]
            np.savetxt(folder / f"labels/{side}/{index:06}.txt", rows[~truth.ignored], "%d %.6f %.6f %.6f %.6f")
    described = {side: str(folder / "images" / side) for side in ("train", "val")}
    names = {"nc": len(snapshot.classes), "names": list(snapshot.classes)}
    (folder / "data.yaml").write_text(yaml.safe_dump(described | names))
    return folder / "data.yaml"


def write_drawn_dataset(folder: Path, train: int, val: int) -> Path:
    """640x480 JPEG files with seven boxes each, in 80 classes. Returns its data.yaml."""
    samples = drawn_samples(train + val, DRAWN_CLASSES)
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)

    def write(index: int) -> None:
        sample, split = samples[index], "train" if index < train else "val"
        cv2.imwrite(str(folder / f"images/{split}/{index}.jpg"), sample.image, [cv2.IMWRITE_JPEG_QUALITY, 90])
        rows = [
            f"{kind:.0f} {(x1 + x2) / 1280} {(y1 + y2) / 960} {(x2 - x1) / 640} {(y2 - y1) / 480}\n"
            for kind, x1, y1, x2, y2 in sample.labels.tolist()
        ]
        (folder / f"labels/{split}/{index}.txt").write_text("".join(rows))

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, range(len(samples))))
    names = [f"c{number}" for number in range(DRAWN_CLASSES)]
    (folder / "data.yaml").write_text(
        f"train: {folder}/images/train\nval: {folder}/images/val\nnc: {DRAWN_CLASSES}\nnames: {names}\n"
    )
    return folder / "data.yaml"


def validation_files(data: Path) -> list[str]:
    return sorted(map(str, data.parent.glob("images/val/*")))


def pycocotools_ap(split: Split, classes: int, detections: list[list[list[float]]]) -> float:
    """`detections`: for each image, rows of x1, y1, x2, y2, score and class."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def entry(image: int, kind: float, x1: float, y1: float, x2: float, y2: float) -> dict[str, object]:
        area = (x2 - x1) * (y2 - y1)
        return {"image_id": image, "category_id": int(kind), "bbox": [x1, y1, x2 - x1, y2 - y1], "area": area}

    labels = [
        entry(image, kind, *box) | {"iscrowd": int(ignored)}
        for image, truth in enumerate(truths(split))
        for box, kind, ignored in zip(truth.boxes.tolist(), truth.classes, truth.ignored, strict=True)
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(split))],
        "categories": [{"id": kind} for kind in range(classes)],
        "annotations": [label | {"id": number} for number, label in enumerate(labels, 1)],
    }
    truth.createIndex()
    found = [
        entry(image, row[5], *row[:4]) | {"score": row[4]} for image, rows in enumerate(detections) for row in rows
    ]
    scorer = COCOeval(truth, truth.loadRes(found), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return float(scorer.stats[0])
