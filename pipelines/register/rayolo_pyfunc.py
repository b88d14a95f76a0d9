"""The MLflow loader. It is copied into each registered model beside `yolo_core`, and may import nothing else of ours."""

import base64
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from yolo_core.detections import Thresholds
from yolo_core.detector import Detector
from yolo_core.errors import InputError
from yolo_core.letterbox import Letterboxed

_BATCH = 16


class DetectorModel:
    """A column `image` of image files in; a row of `boxes`, `classes`, `class_ids` and `scores` for each out."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector

    def get_raw_model(self) -> Detector:
        return self._detector

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            thresholds = Thresholds(**(params or {}))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        images = model_input["image"].tolist()
        rows = []
        for start in range(0, len(images), _BATCH):
            batch = [self._prepare(image, row) for row, image in enumerate(images[start : start + _BATCH], start)]
            for found in self._detector.detect(batch, thresholds):
                names = [self._detector.classes[index] for index in found.classes]
                rows.append((found.boxes.tolist(), names, found.classes.tolist(), found.scores.tolist()))
        return pd.DataFrame(rows, columns=["boxes", "classes", "class_ids", "scores"], index=model_input.index)

    def _prepare(self, image: object, row: int) -> Letterboxed:
        try:
            return self._detector.prepare(_file_bytes(image))
        except InputError as error:
            # MLflow's server passes on the message of this one kind of exception.
            raise MlflowException.invalid_parameter_value(f"The image in row {row} cannot be read: {error}") from None


def _file_bytes(image: object) -> bytes:
    """Text is base64, which MLflow decodes in only some request formats. It is never a path on the server."""
    if isinstance(image, bytes | bytearray | np.bytes_):
        return bytes(image)
    if isinstance(image, str):
        try:
            return base64.b64decode("".join(image.split()), validate=True)
        except ValueError:
            pass
    raise InputError("send the bytes of an image file, or those bytes in base64.")


def _load_pyfunc(weights_path: str) -> DetectorModel:
    return DetectorModel(Detector.load(weights_path))
