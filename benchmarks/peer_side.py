"""Runs in the peers' environment and times one of their stages: `peer_side.py STAGE '{"argument": ...}'`.

The last line printed is the result, in JSON. The peers are only called; none of their code is part of rayolo.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from benchmarks.timing import cpu_seconds, steps_per_second


def yolov5_file(path: str) -> Path:
    import yolov5

    return Path(yolov5.__file__).parent / path


def yolov5_settings() -> dict[str, Any]:
    return dict(yaml.safe_load(yolov5_file("data/hyps/hyp.scratch-low.yaml").read_text()))


def use_every_core() -> None:
    torch.set_num_threads(len(os.sched_getaffinity(0)))


def yolov5_step(model: str, classes: int, batch: str, device: str, seconds: float) -> float:
    """Images a second: forward, loss and backward on every batch, and an update as often as its defaults have one."""
    from yolov5.models.yolo import DetectionModel
    from yolov5.utils.loss import ComputeLoss
    from yolov5.utils.torch_utils import ModelEMA, smart_optimizer

    use_every_core()
    arrays, on_gpu = np.load(batch), device == "cuda"
    images = torch.from_numpy(arrays["images"]).permute(0, 3, 1, 2).contiguous().to(device)
    boxes = torch.from_numpy(arrays["boxes"]).to(device)
    corners = boxes[:, 2:] / images.shape[-1]
    targets = torch.cat([boxes[:, :2], (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1)
    network = DetectionModel(str(yolov5_file(f"models/{model}.yaml")), nc=classes).to(device).train()
    network.hyp = yolov5_settings()
    loss, average = ComputeLoss(network), ModelEMA(network)
    optimiser = smart_optimizer(network, "SGD", 0.001, 0.937, 5e-4)
    scaler = torch.amp.GradScaler(enabled=on_gpu)
    torch.backends.cudnn.benchmark = True

    def step(number: int) -> None:
        with torch.autocast(device, enabled=on_gpu):
            total, _ = loss(network(images.float() / 255), targets)
        scaler.scale(total).backward()
        if (number + 1) % max(1, 64 // len(images)) == 0:
            scaler.unscale_(optimiser)
            torch.nn.utils.clip_grad_norm_(network.parameters(), 10)
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
            average.update(network)

    return len(images) * steps_per_second(step, seconds, device)


def loader(peer: str, data: str, size: int, cached: bool, seconds: float) -> float:
    """Mosaic samples a CPU-second through the peer's dataset and collation, with a worker on every core."""
    import cv2

    described = yaml.safe_load(Path(data).read_text())
    dataset: Any
    if peer == "yolov5":
        from yolov5.utils.dataloaders import LoadImagesAndLabels

        cache = "ram" if cached else False
        dataset = LoadImagesAndLabels(described["train"], size, augment=True, hyp=yolov5_settings(), cache_images=cache)
    else:
        from ultralytics.cfg import get_cfg
        from ultralytics.data import build_yolo_dataset
        from ultralytics.data.utils import check_det_dataset

        settings = get_cfg(overrides={"imgsz": size, "cache": "ram" if cached else False})
        dataset = build_yolo_dataset(settings, described["train"], 16, check_det_dataset(data))
    cv2.setNumThreads(1)
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=100_000)
    workers = len(os.sched_getaffinity(0))
    batches = iter(
        torch.utils.data.DataLoader(dataset, 16, sampler=sampler, num_workers=workers, collate_fn=dataset.collate_fn)
    )
    for _ in range(16):
        next(batches)
    start, count = cpu_seconds(), 0
    while cpu_seconds() - start < seconds:
        count += 16 * len([next(batches) for _ in range(4)])
    return count / (cpu_seconds() - start)


def yolov5_validate(weights: str, data: str, size: int) -> dict[str, float]:
    """Images a second through reading, the network, NMS and scoring, at the better of its default batch and of 4."""
    from yolov5 import val

    use_every_core()
    images, rates = len(list(Path(yaml.safe_load(Path(data).read_text())["val"]).iterdir())), []
    options = {"imgsz": size, "device": "cpu", "plots": False, "project": Path(data).parent}
    for batch in (4, 32, 4):  # The first also writes its cache of labels.
        start = time.perf_counter()
        scores = val.run(data=data, weights=weights, batch_size=batch, **options)
        rates.append(images / (time.perf_counter() - start))
    return {"rate": max(rates), "ap": float(scores[0][3])}


def yolov5_predict(weights: str, images: list[str], size: int) -> float:
    """Images a second from files to boxes, at the better of one and of eight a call."""
    import yolov5

    use_every_core()
    model, rates = yolov5.load(weights, device="cpu"), []
    model(images[:2], size=size)
    for batch in (1, 8):
        start = time.perf_counter()
        for first in range(0, len(images), batch):
            model(images[first : first + batch], size=size)
        rates.append(len(images) / (time.perf_counter() - start))
    return max(rates)


def ultralytics_train(**settings: Any) -> None:
    from ultralytics import YOLO
    from ultralytics.utils import torch_utils

    torch_utils.NUM_THREADS = len(os.sched_getaffinity(0))
    YOLO(settings.pop("model")).train(**settings)


def detect(peer: str, weights: str, images: list[str], size: int) -> list[list[list[float]]]:
    """For each image, rows of x1, y1, x2, y2, score and class, at the peer's own validation thresholds."""
    if peer == "yolov5":
        import yolov5

        model = yolov5.load(weights, device="cpu")
        model.conf, model.iou, model.multi_label, model.max_det = 0.001, 0.6, True, 300
        return [model(image, size=size).xyxy[0].tolist() for image in images]
    from ultralytics import YOLO

    detector = YOLO(weights)
    return [detector(image, imgsz=size, conf=0.001, verbose=False)[0].boxes.data.tolist() for image in images]


STAGES: dict[str, Callable[..., object]] = {
    stage.__name__: stage for stage in (yolov5_step, loader, yolov5_validate, yolov5_predict, ultralytics_train, detect)
}

if __name__ == "__main__":
    result = STAGES[sys.argv[1]](**json.loads(sys.argv[2]))
    print("\n" + json.dumps(result), flush=True)
