"""The whole job, on a small dataset of drawn shapes."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from rayolo.config.job import Job
from rayolo.runtime.progress import say

SHAPES = ("circle", "square", "triangle")
TRAINING_IMAGES = 256
VALIDATION_IMAGES = 64


@dataclass(frozen=True)
class DemoResult:
    run_id: str
    model_uri: str
    ap: float
    ap50: float
    picture: Path


def demo(output: str | Path = "rayolo-demo") -> DemoResult:
    """Draw a dataset, train and register `demo` on it, and return the run, its scores and a picture's path.

    Args:
        output: The folder for that picture, which shows the model's detections.
    """
    from rayolo.registry.references import resolve_model
    from rayolo.train.api import train

    picture = Path(output, "detections.jpg").absolute()
    with tempfile.TemporaryDirectory() as scratch:
        say(f"Drawing {TRAINING_IMAGES + VALIDATION_IMAGES} images of circles, squares and triangles.")
        source = draw_shapes(Path(scratch), TRAINING_IMAGES, VALIDATION_IMAGES)
        result = train(Job(name="demo", source=(str(source),), image_size=160, epochs=20, batch_size=16))

        from yolo_core.detector import Detector
        from yolo_core.drawing import contact_sheet, draw_boxes, encode_jpeg
        from yolo_core.images import decode_image
        from yolo_core.weights.files import load_network

        images = [decode_image(file.read_bytes()) for file in sorted(source.glob("images/val/*"))[:12]]
    detector = Detector(load_network(resolve_model(result.model_uri).data, result.model_uri))
    drawn = [
        draw_boxes(image, found.boxes, found.classes, detector.classes, found.scores)
        for image, found in zip(images, detector(images), strict=True)
    ]
    picture.parent.mkdir(parents=True, exist_ok=True)
    picture.write_bytes(encode_jpeg(contact_sheet(drawn)))
    return DemoResult(result.run_id, result.model_uri, result.ap, result.ap50, picture)


def draw_shapes(folder: Path, train: int, val: int, size: tuple[int, int] = (320, 240), seed: int = 0) -> Path:
    """Write a YOLO dataset of `size` (width, height) images into `folder`, and return it."""
    for number, (split, count) in enumerate({"train": train, "val": val}.items()):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image, rows = _draw_image(*size, np.random.default_rng([seed, number, index]))
            (folder / f"images/{split}/{index:05}.jpg").write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
            (folder / f"labels/{split}/{index:05}.txt").write_text("".join(rows))
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: [{', '.join(SHAPES)}]\n")
    return folder


def _draw_image(width: int, height: int, rng: np.random.Generator) -> tuple[NDArray[np.uint8], list[str]]:
    """Two to five bright shapes on a dark blur, each in its own sixth of the image."""
    blur = rng.integers(0, 110, (4, 5, 3), np.uint8)
    image = np.asarray(cv2.resize(blur, (width, height), interpolation=cv2.INTER_CUBIC), np.uint8)
    cell_width, cell_height, rows = width // 3, height // 2, []
    for cell in rng.permutation(6)[: rng.integers(2, 6)].tolist():
        radius = int(rng.uniform(0.2, 0.45) * min(cell_width, cell_height))
        x = cell % 3 * cell_width + int(rng.integers(radius, cell_width - radius))
        y = cell // 3 * cell_height + int(rng.integers(radius, cell_height - radius))
        shape, colour = int(rng.integers(len(SHAPES))), rng.integers(130, 256, 3).tolist()
        if SHAPES[shape] == "circle":
            cv2.circle(image, (x, y), radius, colour, -1, cv2.LINE_AA)
        else:
            top = [(-1, -1), (1, -1)] if SHAPES[shape] == "square" else [(0, -1)]
            cv2.fillPoly(image, [np.array([*top, (1, 1), (-1, 1)]) * radius + (x, y)], colour, cv2.LINE_AA)
        side = 2 * radius + 1
        rows.append(
            f"{shape} {(x + 0.5) / width:.5f} {(y + 0.5) / height:.5f} {side / width:.5f} {side / height:.5f}\n"
        )
    return image, rows
