"""Detect objects with the model.onnx beside this file. Needs only onnxruntime, OpenCV and Pillow.

Usage: python predict_onnx.py IMAGE... [--confidence 0.25] [--iou 0.45] [--max-detections N]
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from yolo_core.detections import PREDICTION, Detections, Thresholds
from yolo_core.errors import InputError
from yolo_core.images import read_image
from yolo_core.letterbox import letterbox
from yolo_core.survivors import best_survivors


def detect(
    session: Any,
    path: str,
    confidence: float = PREDICTION.confidence,
    iou: float = PREDICTION.iou,
    max_detections: int | None = None,
) -> list[dict[str, Any]]:
    """The objects in an image file, best first, with boxes x1, y1, x2, y2 in its upright pixels."""
    model = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    thresholds = Thresholds(confidence, iou, max_detections).with_default_limit(model["max_detections"])
    decoded = read_image(Path(path).read_bytes(), rule=model["pixel_rule"])
    if decoded.pages_note:
        print(f"{path}: {decoded.pages_note}", file=sys.stderr)
    image = letterbox(decoded.pixels, model["image_size"], model["stride"])
    batch = image.pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255
    (boxes,), (class_scores,) = session.run(None, {"images": batch})

    scores = class_scores.max(1)
    candidates = Detections(boxes, scores, class_scores.argmax(1)).take(np.argsort(-scores, kind="stable"))
    confident = int(np.count_nonzero(scores > confidence))
    found = image.restore(best_survivors(lambda count: candidates.take(slice(count)), confident, thresholds))
    return [
        {"name": model["classes"][index], "score": float(score), "box": box.tolist()}
        for box, score, index in zip(found.boxes, found.scores, found.classes, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the objects in each image as JSON.")
    parser.add_argument("images", nargs="+")
    parser.add_argument("--confidence", type=float, default=PREDICTION.confidence)
    parser.add_argument("--iou", type=float, default=PREDICTION.iou)
    parser.add_argument("--max-detections", type=int, help="the model's own limit by default")
    given = parser.parse_args()
    session = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"))
    found = {}
    for path in given.images:
        try:
            found[path] = detect(session, path, given.confidence, given.iou, given.max_detections)
        except (InputError, OSError) as error:
            print(f"{path}: {error}", file=sys.stderr)
    print(json.dumps(found, indent=1))
    sys.exit(0 if found.keys() == set(given.images) else 2)


if __name__ == "__main__":
    main()
