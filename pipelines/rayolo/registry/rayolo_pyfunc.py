"""The MLflow loader. It is copied into each model beside `yolo_core`, and may import nothing else of ours."""

import base64
import binascii
import re
from contextlib import suppress
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from yolo_core.detections import Thresholds
from yolo_core.detector import Detector
from yolo_core.errors import InputError
from yolo_core.letterbox import Letterboxed

_BATCH = 16
_BASE64 = re.compile(rb"[A-Za-z0-9+/=\s]+")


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
    """MLflow decodes base64 in only some request formats. Text is never taken for a path on the server."""
    if not isinstance(image, str | bytes | bytearray):
        raise InputError("send the bytes of an image file, or those bytes in base64.")
    data = image.encode() if isinstance(image, str) else bytes(image)
    # Every image format has bytes outside the base64 alphabet in its header.
    if _BASE64.fullmatch(data):
        with suppress(binascii.Error):
            return base64.b64decode(data)
    return data


def _load_pyfunc(weights_path: str) -> DetectorModel:
    return DetectorModel(Detector.load(weights_path))
