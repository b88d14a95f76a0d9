"""Writes version-1.tar.xz with the first release: `python tests/formats/make_version_1.py CHECKOUT_OF_2b38806`.

The release ingests, trains, registers, retrains, is stopped, schedules and pulls for real. Trained weights do not
compress, so its own writers then replace them with ones that repeat a short pattern. Caches, pictures and spent
checkpoints are left out, and the folder's path becomes /srv/rayolo.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch

WRITTEN_IN = "/srv/rayolo"
JOB = "name: shapes\nsource: shapes\nimage_size: 64\nepochs: 4\nbatch_size: 4\ngate: {min_ap: 0}\n"
IMAGE = "shapes/images/val/00000.jpg"


def patterned(weights, seed):
    """A model file of the same network, whose output still depends on the image."""
    from yolo_core.weights.files import load_network, network_to_bytes

    def scale_to_input(norm, inputs):
        norm.running_mean.copy_(inputs[0].mean((0, 2, 3)).bfloat16())
        norm.running_var.fill_(inputs[0].var((0, 2, 3)).mean())

    network, random = load_network(weights, "the sample").eval(), np.random.default_rng(seed)
    pattern = random.normal(size=31).astype(np.float16)
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.reset_parameters()
                module.weight.fill_(0.5)
                module.register_forward_pre_hook(scale_to_input)
            elif isinstance(module, torch.nn.Conv2d):
                module.weight.copy_(torch.tensor(np.resize(pattern, module.weight.shape)) / 16)
                if module.bias is not None:
                    module.bias.zero_()
        network(torch.tensor(cv2.resize(cv2.imread(IMAGE), (64, 64))).permute(2, 0, 1)[None] / 255)
    return network_to_bytes(network)


def train_and_retrain():
    from pipelines.cluster import connected
    from pipelines.demo import draw_shapes

    import rayolo
    from pipelines import training

    fit, seeds = training._fit, iter(range(2))

    def fit_and_replace_weights(assignment, *others):
        progress, folder = fit(assignment, *others), assignment.folder
        folder.best_weights.write(patterned(folder.best_weights.read(), next(seeds)))
        shutil.rmtree(str(folder.checkpoints))
        return progress

    training._fit = fit_and_replace_weights
    draw_shapes(Path("shapes"), 4, 2, size=(64, 48))
    draw_shapes(Path("more-shapes"), 5, 2, size=(64, 48))
    Path("job.yaml").write_text(JOB)
    Path("retrain.yaml").write_text(JOB.replace("source: shapes", "source: more-shapes"))
    with connected():
        finished = rayolo.train(rayolo.load_job("job.yaml"))
        retrained = rayolo.retrain(rayolo.load_job("retrain.yaml"))
    assert (finished.verdict.outcome, retrained.outcome) == ("promoted", "rejected"), (finished, retrained)
    rayolo.add_schedule(rayolo.load_job("retrain.yaml"), "0 3 * * *", "Europe/Berlin")
    return {"snapshot": finished.snapshot, "finished_run": finished.run_id, "retraining_run": retrained.run_id}


def stop_part_way():
    from pipelines.tracking import client
    from pipelines.train.checkpoints import Checkpoint

    from yolo_core.training.optimiser import Optimiser
    from yolo_core.weights.files import load_network

    def checkpoints():
        return sorted(Path("home/runs").glob("*/*/checkpoints/step-*"))

    Path("stopped.yaml").write_text(JOB.replace("epochs: 4", "epochs: 40") + "checkpoint: {every_seconds: 1}\n")
    with subprocess.Popen([sys.executable, "-m", "pipelines", "train", "--job", "stopped.yaml"]) as run:
        while run.poll() is None and not checkpoints():
            time.sleep(0.05)
        run.terminate()
    *older, newest = checkpoints()
    for file in older:
        file.unlink()
    saved = Checkpoint.decode(newest.read_bytes(), newest.name)
    assert not saved.progress.finished
    weights = patterned(saved.network, 2)
    # A parameter's momentum tells its place among the sorted names, so a test can see who gets it back.
    network = load_network(weights, newest.name)
    optimiser = Optimiser(network, "muon", torch.float32)
    views = dict(zip(map(id, optimiser.parameters), optimiser.gradient_views, strict=True))
    for place, (_, parameter) in enumerate(sorted(network.named_parameters(), key=lambda pair: pair[0])):
        views[id(parameter)].fill_(place / 1024)
    state = {"momentum": optimiser.gradient.numpy(), "squares": np.ones_like(saved.optimiser["squares"])}
    saved = replace(saved, network=weights, average=weights, best=weights, optimiser={**saved.optimiser, **state})
    newest.write_bytes(saved.encode())
    (newest.parents[1] / "best.safetensors").write_bytes(weights)
    experiment = client().get_experiment_by_name("shapes").experiment_id
    (killed,) = client().search_runs([experiment], "attributes.status = 'KILLED'")
    return {"stopped_run": killed.info.run_id, "stopped_at": saved.progress.step}


def ingest_a_crowd():
    """A snapshot with what the shapes lack: an ignored box, and a problem in its report."""
    import rayolo

    splits = {
        "train": ("red.png", (0, 0, 255), [(1, [1, 2, 4, 4], 0), (2, [0, 0, 8, 4], 1), (1, [3, 3, 0, 2], 0)]),
        "val": ("blue.png", (255, 0, 0), [(2, [2.5, 1, 4.5, 2], 0)]),
    }
    for split, (name, colour, boxes) in splits.items():
        (folder := Path("colours", split)).mkdir(parents=True)
        cv2.imwrite(str(folder / name), np.full((6, 8, 3), colour, np.uint8))
        coco = {
            "images": [{"id": 1, "file_name": name, "width": 8, "height": 6}],
            "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
            "annotations": [{"image_id": 1, "category_id": c, "bbox": box, "iscrowd": i} for c, box, i in boxes],
        }
        (folder / "_annotations.coco.json").write_text(json.dumps(coco))
    return {"crowd_snapshot": rayolo.ingest("colours").id}


def pull_and_predict():
    import rayolo
    from yolo_core.detections import Thresholds

    rayolo.pull("shapes", "pulled")
    (found,) = rayolo.Detector.load("pulled")(IMAGE, Thresholds(max_detections=3))
    return {name: getattr(found, name).tolist() for name in ("boxes", "scores", "classes")}


def pack(folder, archive_file):
    with closing(sqlite3.connect("home/mlflow.db")) as database:
        Path("mlflow.sql").write_text("\n".join(database.iterdump()))
    left_out = ("home/mlflow.db*", "home/catalogs/**/*", "home/**/*.jpg", "home/**/*.png", "**/*.pyc", "**/.*")
    files = set(Path().rglob("*")).difference(*map(Path().glob, left_out))
    with tarfile.open(archive_file, "w:xz", preset=9) as archive:
        # Copies of one file are neighbours, so that they compress as one.
        for file in sorted(filter(Path.is_file, files), key=lambda file: (file.suffix, file.name, file)):
            if file.suffix not in (".parquet", ".safetensors"):
                file.write_bytes(file.read_bytes().replace(bytes(folder), WRITTEN_IN.encode()))
            entry = tarfile.TarInfo(str(file))
            entry.size = file.stat().st_size
            with file.open("rb") as content:
                archive.addfile(entry, content)


def main(release):
    archive_file = Path(__file__).resolve().with_name("version-1.tar.xz")
    sys.path.insert(0, release)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(folder := Path(scratch).resolve())
        os.environ.update(PYTHONPATH=release, RAYOLO_HOME=str(folder / "home"), LOGNAME="someone")
        recorded = train_and_retrain() | stop_part_way() | ingest_a_crowd() | pull_and_predict()
        Path("recorded.json").write_text(json.dumps(recorded, indent=1))
        pack(folder, archive_file)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()))
