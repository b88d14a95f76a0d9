"""What `import rayolo` offers, and what it leaves alone. tests/infra/test_wheel.py checks its types."""

import inspect
import os
import pickle
import pydoc
import subprocess
import sys
import threading
from importlib import import_module

import pytest

import rayolo
from rayolo.runtime.defaults import library_defaults

HOST_STATE = """
import gc, logging, os, pathlib, signal, sys, warnings

def state():
    loggers = {"root": logging.root, **logging.root.manager.loggerDict}
    return {
        "environment": dict(os.environ),
        "logging": {
            name: (each.level, each.handlers[:], each.propagate)
            for name, each in loggers.items()
            if isinstance(each, logging.Logger) and (each.level or each.handlers or not each.propagate)
        },
        "warnings": warnings.filters[:],
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "path": sys.path[:],
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "backend": "matplotlib" in sys.modules and sys.modules["matplotlib"].get_backend(auto_select=False),
        "files": sorted(pathlib.Path().rglob("*")),
    }

def assert_as(before):
    changes = {key: (before[key], value) for key, value in state().items() if value != before[key]}
    assert not changes, changes
"""


def in_new_process(folder, code):
    """With none of rayolo's defaults, and with `folder` as the working, the user's and the temporary folder."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "OPENCV_", "XDG_"))
    }
    variables |= {"HOME": str(folder), "TMPDIR": str(folder), "PYTHONPATH": os.pathsep.join(sys.path)}
    variables["DO_NOT_TRACK"] = "true"  # Even a failing test must send nothing.
    command = [sys.executable, "-c", HOST_STATE + inspect.cleandoc(code)]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", rayolo.__all__)
def test_a_public_name_is_one_object_that_can_be_pickled(name):
    found = getattr(rayolo, name)
    assert found.__name__ == name and found is getattr(rayolo, name) is pickle.loads(pickle.dumps(found))


def test_a_function_that_shares_a_subpackages_name_keeps_its_signature_and_help():
    import_module("rayolo.predict.worker")
    assert list(inspect.signature(rayolo.predict).parameters)[:3] == ["model", "inputs", "output"]
    assert "Take each nth frame" in pydoc.render_doc(rayolo.predict)
    assert {"train", "Job", "Detector", "InputError"} < set(dir(rayolo))


def test_the_command_prints_the_version():
    done = subprocess.run([sys.executable, "-m", "rayolo", "--version"], capture_output=True, text=True, check=True)
    assert done.stdout == f"rayolo {rayolo.__version__}\n"


def test_importing_rayolo_or_any_part_of_it_changes_nothing_in_its_host(tmp_path):
    """The libraries come before rayolo's modules, since what their own imports change is not rayolo's doing."""
    code = """
        before = state()
        import rayolo, yolo_core
        assert_as(before)
        assert not {"numpy", "torch", "ray", "mlflow", "pydantic"} & set(sys.modules)

        import ast, importlib
        folders = [pathlib.Path(package.__file__).parent for package in (rayolo, yolo_core)]
        files = {file: file.relative_to(folder.parent) for folder in folders for file in folder.rglob("*.py")}
        for node in (node for file in files for node in ast.parse(file.read_bytes()).body):
            if isinstance(node, ast.Import | ast.ImportFrom) and not any(map(ast.unparse(node).count, OURS)):
                exec(ast.unparse(node), {})
        before = state()
        for name in rayolo.__all__:
            getattr(rayolo, name)
        for path in files.values():
            if path.stem != "__main__":
                importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
        assert_as(before)
    """
    in_new_process(tmp_path, code.replace("OURS", "('rayolo', 'yolo_core')"))


@pytest.mark.parametrize("first", ["pass", "import mlflow"])
def test_a_call_has_the_defaults_and_takes_them_away_again(tmp_path, first):
    code = f"""
        {first}
        import rayolo
        os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "7"
        before = {{name: value for name, value in os.environ.items() if "MLFLOW_" in name}}
        seen = []

        class Folder:
            def __fspath__(self):
                import mlflow.environment_variables as read
                names = "DISABLE_TELEMETRY", "HTTP_REQUEST_MAX_RETRIES", "HTTP_REQUEST_TIMEOUT"
                variables = [getattr(read, "MLFLOW_" + name) for name in names]
                seen.extend([*(each.get() for each in variables), logging.getLogger("mlflow").level])
                raise KeyboardInterrupt

        try:
            rayolo.demo(Folder())
        except KeyboardInterrupt:
            pass
        assert seen == [True, 2, 7, logging.CRITICAL], seen
        assert {{name: value for name, value in os.environ.items() if "MLFLOW_" in name}} == before
        assert logging.getLogger("mlflow").level == logging.INFO
    """
    in_new_process(tmp_path, code)


def test_the_defaults_hold_until_the_last_of_two_overlapping_calls_has_ended(monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    began, may_end = threading.Event(), threading.Event()
    second = threading.Thread(target=library_defaults()(lambda: (began.set(), may_end.wait(60))))
    with library_defaults():
        second.start()
        began.wait(60)
    during = os.environ.get("MLFLOW_DISABLE_TELEMETRY")
    may_end.set()
    second.join()
    assert (during, os.environ.get("MLFLOW_DISABLE_TELEMETRY")) == ("true", None)
