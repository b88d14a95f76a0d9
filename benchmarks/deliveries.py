"""A Roboflow YOLO dataset, handed over in parts."""

import argparse
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import yaml

from rayolo.runtime.storage.location import Location


@dataclass(frozen=True)
class Photo:
    file: Path
    labels: tuple[tuple[str, str], ...]
    """Each box's class name, and the rest of its line."""

    def shows(self, name: str) -> bool:
        return any(label == name for label, _ in self.labels)


def class_names(dataset: Path) -> list[str]:
    return list(yaml.safe_load((dataset / "data.yaml").read_text())["names"])


def read_photos(dataset: Path, split: str) -> list[Photo]:
    """In an order that has nothing to do with when or where they were taken."""
    names, photos = class_names(dataset), []
    for file in (dataset / split / "images").iterdir():
        lines = (dataset / split / "labels" / f"{file.stem}.txt").read_text().splitlines()
        fields = (line.split(maxsplit=1) for line in lines)
        photos.append(Photo(file, tuple((names[int(index)], box) for index, box in fields)))
    return sorted(photos, key=lambda photo: hashlib.sha256(photo.file.name.encode()).digest())


def deliver(
    source: Location,
    split: str,
    photos: Iterable[Photo],
    names: Sequence[str],
    mislabel: Mapping[str, str] | None = None,
) -> None:
    """Add photos to `source`, or replace their labels. `mislabel` maps true class names to those written."""
    numbers = {name: names.index((mislabel or {}).get(name, name)) for name in names}

    def send(photo: Photo) -> None:
        image = source / f"{split}/images/{photo.file.name}"
        if not image.exists():
            image.write(photo.file.read_bytes())
        text = "".join(f"{numbers[name]} {box}\n" for name, box in photo.labels)
        (source / f"{split}/labels/{photo.file.stem}.txt").write(text.encode())

    (source / "data.yaml").write(json.dumps({"names": list(names)}).encode())
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(send, photos))


def argument_parser(description: str | None, image_size: int, epochs: int) -> argparse.ArgumentParser:
    """What to train on, from which weights, and for how long."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--image-size", type=int, default=image_size)
    parser.add_argument("--epochs", type=int, default=epochs)
    return parser
