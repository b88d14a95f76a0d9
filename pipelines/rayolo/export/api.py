"""`rayolo pull`."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any

from rayolo.export.card import model_card, preprocessing
from rayolo.export.folder import check_replaceable, write_folder
from rayolo.export.formats import FORMATS
from rayolo.registry.lineage import data_settings
from rayolo.registry.references import WEIGHTS_FILE, ResolvedModel, resolve_model
from rayolo.registry.tags import Tag
from rayolo.runtime.progress import say
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError
from yolo_core.weights.description import read_config

# A pulled folder gets handed around, so it takes no tag that holds a path or a bucket's name.
_SHARED_TAGS = (
    "snapshot",
    "train_split",
    "val_split",
    "val_share",
    "val_max",
    "group_by",
    "parent",
    "code",
    "ap",
    "ap50",
)
_NUMBERS = {"val_share": float, "val_max": int, "ap": float, "ap50": float}


@dataclass(frozen=True)
class PullResult:
    output: str
    model: str
    classes: tuple[str, ...]
    files: dict[str, str]
    """The SHA-256 of each file."""


def pull(
    model: str | Path,
    output: str | Path,
    format: str = "safetensors",
    *,
    darknet_names: str | Path | None = None,
    darknet_cfg: str | Path | None = None,
) -> PullResult:
    """Write a model as a self-contained folder, and return what it holds.

    Args:
        model: NAME (its champion), NAME@alias, NAME/3, a models:/ URI, a run id, a pulled folder or a weights file.
        output: A local or s3:// folder that is new, empty or an earlier pull, which is replaced.
        format: "safetensors" for the weights alone, or a format to add to them, such as "onnx".
        darknet_names: The .names file that Darknet weights were trained with.
        darknet_cfg: The .cfg file that Darknet weights were trained with.
    """
    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. Choose {' or '.join(FORMATS)}.")
    chosen, folder = FORMATS[format], locate(output)
    if missing := [name for name in chosen.packages if find_spec(name) is None]:
        raise InputError(f"The format {format} needs more packages: pip install {' '.join(missing)}")
    check_replaceable(folder)
    resolved = resolve_model(model)
    weights = resolved.data
    # A version's file matches its checksum and needs no converting, so this spares the import of torch.
    if resolved.version is None or chosen.files or darknet_names or darknet_cfg:
        from rayolo.export.conversion import converted
        from yolo_core.weights.files import network_to_bytes

        network = converted(resolved, darknet_names, darknet_cfg)
        weights = network_to_bytes(network)
    config, source = read_config(weights), _source(resolved)
    files = {
        WEIGHTS_FILE: weights,
        "classes.txt": "".join(" ".join(name.splitlines()) + "\n" for name in config.classes).encode(),
        "README.md": model_card(config, source, chosen.card).encode(errors="replace"),
    }
    if chosen.files:
        say(f"Exporting to {format} and checking the result.")
        files |= chosen.files(network)
    description = {
        "preset": config.preset,
        "classes": config.classes,
        "preprocessing": preprocessing(config),
        "max_detections": config.max_detections,
        "source": source,
    }
    return PullResult(str(folder), resolved.name, config.classes, write_folder(folder, files, description))


def _source(resolved: ResolvedModel) -> dict[str, Any]:
    version = resolved.version
    if version is None:
        return {"from": PurePosixPath(resolved.name).name}
    tags = {name: version.tags[f"{Tag.PREFIX}{name}"] for name in _SHARED_TAGS if f"{Tag.PREFIX}{name}" in version.tags}
    if "parent" in tags and not tags["parent"].startswith("models:/"):
        tags["parent"] = PurePosixPath(tags["parent"]).name
    numbers = {name: kind(tags[name]) for name, kind in _NUMBERS.items() if name in tags}
    class_map = {"class_map": classes} if (classes := data_settings(version.tags).classes) else {}
    return {"from": version.uri, "run": version.run_id, **tags, **numbers, **class_map}
