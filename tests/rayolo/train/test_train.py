"""The `rayolo` command, from a dataset to a registered model, on real Ray, MLflow and S3."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from rayolo.cli.app import main
from rayolo.demo import draw_shapes
from rayolo.registry.references import all_versions, find_champion
from rayolo.registry.tracking.store import client
from rayolo.runtime.storage.roots import locate

RAYOLO = [sys.executable, "-m", "rayolo"]


def rayolo(*arguments):
    done = subprocess.run([*RAYOLO, *map(str, arguments), "--json"], capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_two_workers_train_from_a_bucket_and_register_what_they_reported(bucket, tmp_path, monkeypatch):
    import mlflow

    folder = draw_shapes(tmp_path / "shapes", train=160, val=101, size=(128, 96))
    for file in folder.rglob("*.*"):
        (locate(bucket) / f"data/{file.relative_to(folder)}").write(file.read_bytes())
    monkeypatch.setenv("RAYOLO_HOME", str(tmp_path / "home"))
    command = ["train", f"{bucket}/data", "--name", "shapes", "--image-size", 96, "--epochs", 16, "--workers", 2]
    result = rayolo(*command)
    assert result["ap50"] > 0.5
    assert find_champion("shapes").uri == result["model_uri"] == "models:/shapes/1"

    # One process scores each image once by construction; so the two ranks did, if they agree to the last digit.
    scored = rayolo("evaluate", result["model_uri"], f"{bucket}/data")
    assert (scored["images"], scored["ap"]) == (101, pytest.approx(result["ap"], abs=1e-6))

    run = client().get_run(result["run_id"])
    assert run.info.status == "FINISHED"
    assert (run.data.params["snapshot"], run.data.params["batch_size"]) == (result["snapshot"], "16")
    # 160 steps from scratch; 3 classes; 16 epochs, which is 0.2 of the way from 10 to 100.
    used = {"optimiser.rate": 0.05, "loss.class_gain": 1.2 * 3 / 80, "augment.strength": 0.522, "val_images": 101}
    assert {key: float(run.data.params[key]) for key in used} == pytest.approx(used, abs=0.001)
    assert result["per_class"] == {name: pytest.approx(each, abs=1e-6) for name, each in scored["per_class"].items()}
    assert (locate(result["pictures"]) / "confusion-matrix.png").exists()
    logged = {"loss/box", "loss/objectness", "loss/class", "learning_rate", "images_per_second", "data_wait_share"}
    assert logged | {"val/ap", "ap", "ap50"} <= run.data.metrics.keys()
    assert "dataset/mosaic.jpg" in [each.path for each in client().list_artifacts(run.info.run_id, "dataset")]

    image = folder / "images/val/00000.jpg"
    (found,) = mlflow.pyfunc.load_model("models:/shapes@champion").predict({"image": [image.read_bytes()]}).itertuples()
    assert len(found.boxes) == len(found.classes) == len(found.scores) > 0

    assert rayolo(*command) == result
    *table, _, _, pictures, last = subprocess.check_output([*RAYOLO, *map(str, command)], text=True).splitlines()
    assert [row.split()[0] for row in table] == ["class", "circle", "square", "triangle"]
    assert pictures.endswith(result["pictures"]) and last.startswith("Next: rayolo predict shapes/1 ")
    assert len(all_versions("shapes")) == len(client().search_runs([run.info.experiment_id])) == 1


def test_a_loss_that_stops_being_finite_ends_the_run_and_registers_nothing(home, shapes):
    options = "--name lost --image-size 64 --epochs 20 --set optimiser.rate=1e30 --set optimiser.recipe=sgd"
    done = subprocess.run([*RAYOLO, "train", shapes, *options.split()], capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert "stopped being finite" in done.stderr
    assert "Traceback" not in done.stderr
    assert "Restarting" not in done.stderr
    assert all_versions("lost") == []
    (run,) = client().search_runs([client().get_experiment_by_name("lost").experiment_id])
    assert run.info.status == "FAILED"


def test_a_run_on_one_core_takes_one_thread(home, shapes):
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *RAYOLO, "train", shapes, "--name", "pinned"]
    subprocess.run([*command, "--image-size", "64", "--epochs", "1"], check=True)
    (result,) = home.glob("runs/*/*/result.json")
    assert json.loads(result.read_text())["threads"] == 1


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_training_gives_up_a_thread_to_a_busy_process(home, shapes):
    two_cores = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))]
    command = [*two_cores, *RAYOLO, "train", shapes, "--name", "crowded", "--image-size", "64", "--epochs", "5000"]
    with (
        subprocess.Popen([*two_cores, sys.executable, "-c", "while True: pass"]) as busy,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process,
    ):
        try:
            said = next(line for line in process.stderr if line.startswith(("Training with", "Training:")))
        finally:
            busy.kill()
            process.terminate()
            process.stderr.read()
    assert "1 of 2 threads" in said


def test_ctrl_c_saves_a_checkpoint_and_leaves_no_process_behind(home, shapes):
    command = [*RAYOLO, "train", shapes, "--name", "stopped", "--image-size", "64", "--epochs", "5000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        next(line for line in process.stderr if line.startswith("Training:"))
        family = psutil.Process(process.pid).children(recursive=True)
        listening = {
            each.laddr.ip for member in family for each in member.net_connections() if each.status == psutil.CONN_LISTEN
        }
        os.killpg(process.pid, signal.SIGINT)
        assert "The same command resumes" in process.stderr.read()
    assert len(family) > 5
    _, alive = psutil.wait_procs(family, 10)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert list(home.glob("runs/stopped/*/checkpoints/*.safetensors"))
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{tmp}/nowhere", "nowhere"),
        ("s3://no-such-bucket/data", "no-such-bucket"),
        ("{tmp}/bare", "label"),
        ("{shapes} --model yolov9", "yolov9"),
        ("{shapes} --set colour=red", "colour is not a key"),
        ("{shapes} --imgsz 320", "no option --imgsz. Use --image-size."),
        ("{shapes} --batch-size 1 --workers 2", "shared by all 2 workers"),
        ("{shapes} --image-size 100", "multiple of"),
        ("{shapes} --weights {shapes}/data.yaml", "Cannot load"),
    ],
)
def test_bad_input_is_refused_before_any_run_begins(
    home, shapes, s3_server, tmp_path, monkeypatch, capsys, arguments, message
):
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/a.jpg").write_bytes((shapes / "images/val/00000.jpg").read_bytes())
    monkeypatch.setattr(
        sys, "argv", ["rayolo", "train", "--name", "bad", *arguments.format(tmp=tmp_path, shapes=shapes).split()]
    )
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == 2
    assert message in capsys.readouterr().err
    assert not (home / "runs").exists()


def test_help_imports_nothing_heavy():
    code = "import sys, rayolo, rayolo.cli.app; print({'torch', 'ray', 'mlflow', 'numpy', 'boto3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_every_public_name_exists():
    import rayolo as api

    assert all(callable(getattr(api, name)) for name in api.__all__)
