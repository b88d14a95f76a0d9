"""Detect objects with the model.onnx beside this file. Needs only onnxruntime and OpenCV.

Usage: python predict_onnx.py IMAGE...
"""

import json
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime


def detect(session: Any, path: str, confidence: float = 0.25, iou: float = 0.45) -> list[dict[str, Any]]:
    """The objects in an image file, best first, with boxes x1, y1, x2, y2 in its upright pixels."""
    model = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)  # OpenCV applies the EXIF orientation.
    if image is None:
        raise SystemExit(f"Cannot read {path} as an image.")
    stored = cv2.imread(path, cv2.IMREAD_UNCHANGED)
    if stored is not None and stored.shape == (*image.shape[:2], 4):  # What is transparent becomes white.
        opacity = stored[..., 3:] / np.iinfo(str(stored.dtype)).max
        image = np.round(image * opacity + 255 * (1 - opacity)).astype(np.uint8)

    size = np.array(image.shape[1::-1])
    scale = model["image_size"] / size.max()
    content = np.maximum(1, np.round(size * scale)).astype(int)
    resized = cv2.resize(image, content.tolist(), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    spare = -content % model["stride"]
    before, after = spare // 2, spare - spare // 2
    padded = np.pad(resized, [(before[1], after[1]), (before[0], after[0]), (0, 0)], constant_values=114)

    (boxes,), (class_scores,) = session.run(None, {"images": padded.transpose(2, 0, 1)[None].astype(np.float32) / 255})

    scores, classes = class_scores.max(1), class_scores.argmax(1)
    # OpenCV keeps classes apart only where no coordinate is negative.
    corner_and_size = np.hstack([boxes[:, :2] - boxes.min(), boxes[:, 2:] - boxes[:, :2]])
    kept = cv2.dnn.NMSBoxesBatched(corner_and_size.tolist(), scores.tolist(), classes.tolist(), confidence, iou)
    boxes = np.clip((boxes - np.tile(before, 2)) * np.tile(size / content, 2), 0, np.tile(size, 2))
    return [
        {"name": model["classes"][classes[index]], "score": float(scores[index]), "box": boxes[index].tolist()}
        for index in kept[: model["max_detections"]]
        if (boxes[index, 2:] > boxes[index, :2]).all()
    ]


if __name__ == "__main__":
    loaded = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"))
    print(json.dumps({path: detect(loaded, path) for path in sys.argv[1:]}, indent=1))
