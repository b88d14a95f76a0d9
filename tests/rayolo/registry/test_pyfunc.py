"""The registered model, through MLflow alone, in an environment that has only what its requirements.txt asks for."""

import base64
import io
import json
import os
import signal
import socket
import subprocess
import sysconfig
import venv
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import mlflow
import numpy as np
import requests
from packaging.requirements import Requirement
from PIL import Image
from tenacity import Retrying, stop_after_delay, wait_fixed

from rayolo.registry.versions import register_run
from yolo_core.detector import Detector

PREDICT = """
import importlib.util, sys
assert not any(importlib.util.find_spec(name) for name in ("rayolo", "yolo_core", "ray", "hotcoco"))
import mlflow.pyfunc, pandas
images = [open(path, "rb").read() for path in sys.argv[2:]]
found = mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.DataFrame({"image": images}))
print(found.to_json(orient="records"))
"""


def environment_with(requirements, folder):
    """A virtual environment of links to these installed packages and what they depend on, and to nothing else."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    pending, seen = [Requirement(line) for line in requirements], set()
    while pending:
        wanted = pending.pop()
        if (key := (wanted.name, frozenset(wanted.extras))) in seen:
            continue
        seen.add(key)
        try:
            package = distribution(wanted.name)
        except PackageNotFoundError:
            continue
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
        for each in map(Requirement, package.requires or ()):
            if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
                pending.append(each)
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "RAYOLO", "VIRTUAL"))}
    return kept | {"PATH": f"{folder}/bin:/usr/bin:/bin"}


def photos(source):
    """A wide and a tall picture, and the tall one stored on its side with an EXIF orientation."""
    wide = Image.open(source).resize((400, 250))
    tall = wide.transpose(Image.Transpose.ROTATE_90)
    turned = Image.Exif()
    turned[0x0112] = 8
    for image, options in ((wide, {"format": "JPEG"}), (tall, {}), (wide, {"exif": turned})):
        file = io.BytesIO()
        image.save(file, **{"format": "PNG", **options})
        yield file.getvalue()


def assert_same(rows, expected, names):
    assert len(rows) == len(expected)
    for row, found in zip(rows, expected, strict=True):
        assert len(found) > 0
        np.testing.assert_allclose(row["boxes"], found.boxes, atol=0.01)
        np.testing.assert_allclose(row["scores"], found.scores, atol=1e-4)
        assert row["classes"] == [names[index] for index in found.classes]


def test_plain_mlflow_loads_and_serves_the_boxes_that_the_detector_finds(studio, tmp_path):
    data = studio.dataset()
    number = register_run(studio.name, studio.run(data, studio.weights()))
    model = Path(mlflow.artifacts.download_artifacts(f"models:/{studio.name}/{number}", dst_path=tmp_path / "model"))
    assert not list(model.rglob("*.pkl"))
    environment = environment_with((model / "requirements.txt").read_text().split(), tmp_path / "clean")
    (tmp_path / "clean/bin/uvicorn").write_text('#!/bin/sh\nexec python -m uvicorn "$@"\n')
    (tmp_path / "clean/bin/uvicorn").chmod(0o755)
    files = list(photos(data / "images/val/100.png"))
    paths = [tmp_path / f"photo-{index}" for index in range(3)]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    detector = Detector.load(model / "data")
    expected = detector([files[0], files[1], files[1]])
    assert expected[2].boxes[:, 3].max() > 250  # Only the upright picture is that tall.

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = ["python", "-m", "mlflow", "models", "serve", "-m", model, "--env-manager=local", f"--port={port}"]
    server = subprocess.Popen(serve, env=environment, cwd=tmp_path, start_new_session=True)

    def post(**body):
        return requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=60)

    try:
        loaded = subprocess.check_output(["python", "-c", PREDICT, model, *paths], env=environment, cwd=tmp_path)
        assert_same(json.loads(loaded), expected, detector.classes)

        encoded = [base64.b64encode(file).decode() for file in files]
        patiently = Retrying(stop=stop_after_delay(120), wait=wait_fixed(0.3), reraise=True)
        for body in (
            {"dataframe_records": [{"image": text} for text in encoded]},
            {"dataframe_split": {"columns": ["image"], "data": [[text] for text in encoded]}},
            {"inputs": {"image": encoded}},
        ):
            response = patiently(post, **body)
            assert response.ok, response.text
            assert_same(response.json()["predictions"], expected, detector.classes)

        strict = post(dataframe_records=[{"image": encoded[0]}], params={"confidence": 1.0})
        assert strict.json()["predictions"] == [{"boxes": [], "classes": [], "class_ids": [], "scores": []}]
        broken = post(dataframe_records=[{"image": encoded[0]}, {"image": base64.b64encode(b"text").decode()}])
        assert broken.status_code == 400
        assert "The image in row 1 cannot be read" in broken.json()["message"]
        assert post(inputs={"image": [str(paths[0])]}).status_code == 400
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
