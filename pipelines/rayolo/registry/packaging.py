"""Weights as an MLflow model that runs where rayolo is not installed."""

import sys
import tempfile
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, DataType

import yolo_core
from rayolo.registry.references import WEIGHTS_FILE
from yolo_core.detections import PREDICTION
from yolo_core.drawing import encode_jpeg
from yolo_core.weights.description import read_config

LOADER = Path(__file__).with_name("rayolo_pyfunc.py")
REQUIREMENTS = ("mlflow", "numpy", "opencv-python-headless", "pandas", "pillow", "safetensors", "simplejpeg", "torch")


def save_model(weights: bytes, folder: Path, run_id: str, model_id: str) -> None:
    """Write the model into `folder`, which must not exist. Nothing is pickled, inferred or loaded."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, WEIGHTS_FILE)
        file.write_bytes(weights)
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=LOADER.stem,
            data_path=str(file),
            code_paths=[str(LOADER), str(Path(yolo_core.__file__).parent)],
            mlflow_model=Model(run_id=run_id, model_id=model_id),
            signature=_signature(read_config(weights).max_detections),
            input_example=_example(),
            # Not a local label such as +cu130: the model may be served on other hardware.
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS],
            # Else MLflow copies the lock file of any uv project in the working directory.
            uv_project_path=scratch,
        )


def prediction_failure(uri: str) -> str | None:
    """Load a registered model as its users do and predict one image. Returns what went wrong, if anything."""
    import_path = sys.path
    with tempfile.TemporaryDirectory() as scratch:
        # A download that fails says nothing about the model, so that is raised.
        folder = mlflow.artifacts.download_artifacts(uri, dst_path=scratch)
        try:
            mlflow.pyfunc.load_model(folder, suppress_warnings=True).predict(_example())
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        finally:
            sys.path = import_path
    return None


def _example() -> pd.DataFrame:
    """A grey picture: nobody's data goes into a model."""
    return pd.DataFrame({"image": [encode_jpeg(np.full((24, 32, 3), 128, np.uint8))]})


def _signature(max_detections: int) -> ModelSignature:
    defaults = asdict(PREDICTION.with_default_limit(max_detections))
    parameters = {"confidence": "double", "iou": "double", "max_detections": "long"}
    outputs = {
        "boxes": Array(Array(DataType.double)),
        "classes": Array(DataType.string),
        "class_ids": Array(DataType.long),
        "scores": Array(DataType.double),
    }
    return ModelSignature(
        inputs=Schema([ColSpec(DataType.binary, "image")]),
        outputs=Schema([ColSpec(kind, name) for name, kind in outputs.items()]),
        params=ParamSchema([ParamSpec(name, kind, defaults[name]) for name, kind in parameters.items()]),
    )
