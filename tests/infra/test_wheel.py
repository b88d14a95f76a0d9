"""The wheel, built from the files that the image's build gets, installed apart, and used inside somebody's project."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

import rayolo
from rayolo.runtime.code_version import source_files

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
USERS_FILES = ("pipelines/config.py", "config.py", "utils/__init__.py", "datasets/__init__.py", "tests/__init__.py")

TYPED_SCRIPT = """
import rayolo
import rayolo.predict.api
from rayolo import Detector, Job, demo, evaluate, ingest, predict, retrain, train

def use(job: Job) -> tuple[float, float, str, int, str, str, tuple[str, ...]]:
    scores = train(job).ap + rayolo.train(job).ap, evaluate("cells", "data").ap
    found = ingest("data").id, rayolo.predict("cells", "a.jpg").images, retrain(job).reason, demo().model_uri
    return *scores, *found, Detector.load("best.safetensors").classes

rayolo.train("job.yaml")  # wrong
train()  # wrong
predict("cells", "a.jpg", confidence="high")  # wrong
rayolo.predict("cells", "a.jpg", conf=0.5)  # wrong
rayolo.trian  # wrong
"""
TRAINING_SCRIPT = """
import sys, pipelines.config, rayolo
rayolo.train(rayolo.Job(name="shapes", source=sys.argv[1], image_size=64, epochs=1, batch_size=16))
assert pipelines.config.OWNER == "user" and rayolo.__file__.startswith(sys.prefix)
"""


def run(*command, cwd=None, exit_code=0):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in re.findall(r"^!(.+)", (ROOT / "infra/Dockerfile.dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    run(*PIP, "wheel", "--no-build-isolation", "--no-deps", "--no-index", "--wheel-dir", source, source)
    return source / f"rayolo-{rayolo.__version__}-py3-none-any.whl"


@pytest.fixture
def installed(wheel, tmp_path):
    """A virtual environment with nothing but the wheel."""
    venv.create(tmp_path / "venv", symlinks=True)
    run(*PIP, "--python", tmp_path / "venv/bin/python", "install", "--no-deps", "--no-index", "--no-compile", wheel)
    return tmp_path / "venv"


def test_the_wheel_adds_two_typed_packages_with_all_their_code(wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert {name.split("/")[0] for name in names} == {"rayolo", "yolo_core"}
    assert names == {*source_files(), "rayolo/py.typed", "yolo_core/py.typed"}


def test_mypy_sees_the_real_signatures_in_the_installed_wheel(installed, tmp_path):
    (tmp_path / "script.py").write_text(TYPED_SCRIPT)
    flags = ["--strict", "--python-executable", installed / "bin/python"]
    report = run(sys.executable, "-m", "mypy", *flags, "script.py", cwd=tmp_path, exit_code=1)
    wrong = {number for number, line in enumerate(TYPED_SCRIPT.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"script.py:(\d+): error", report))) == wrong, report


def test_it_trains_and_predicts_inside_a_project_that_has_the_same_names(installed, home, shapes, tmp_path):
    # A path in a .pth file lends the libraries, but not the editable rayolo, which is a .pth file itself.
    (next(installed.glob("lib/*/site-packages")) / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    project = tmp_path / "project"
    for name in (*USERS_FILES, "rayolo/pyproject.toml"):  # The last is a checkout.
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text('OWNER = "user"\n')
    run(installed / "bin/python", "-c", TRAINING_SCRIPT, shapes, cwd=project)

    (project / "pipelines/__init__.py").touch()
    found = run(
        installed / "bin/python", "-m", "rayolo", "predict", "shapes/1", shapes / "images/val", "--json", cwd=project
    )
    assert json.loads(found)["images"] == 16
    assert run(installed / "bin/rayolo", "--version", cwd=project) == f"rayolo {rayolo.__version__}\n"
