"""The same images and labels for everyone: a snapshot's splits, written out in the peers' layout."""

from pathlib import Path

import numpy as np
import yaml

from pipelines.ingest.snapshot import Snapshot
from pipelines.ingest.split import Split
from pipelines.stream.validation import truths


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
