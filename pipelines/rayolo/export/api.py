"""`rayolo pull`."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from rayolo.export.card import model_card, preprocessing
from rayolo.export.folder import check_replaceable, write_folder
from rayolo.export.script import standalone_script
from rayolo.registry.references import WEIGHTS_FILE, ResolvedModel, resolve_model
from rayolo.runtime.progress import say
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError
from yolo_core.weights.description import read_config

FORMATS = ("safetensors", "onnx")
# A pulled folder gets handed around, so it takes no tag that holds a path or a bucket's name.
_SHARED_TAGS = ("snapshot", "train_split", "val_split", "val_share", "parent", "code", "ap", "ap50")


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
    """Write `model` to the folder `output`, which must be new, empty or an earlier pull.

    `darknet_names` and `darknet_cfg` are the files that a Darknet `.weights` was trained with.
    """
    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. Choose {' or '.join(FORMATS)}.")
    folder = locate(output)
    check_replaceable(folder)
    resolved = resolve_model(model)
    weights = resolved.data
    # A version's file matches its checksum and needs no converting, so this spares the import of torch.
    if resolved.version is None or format == "onnx" or darknet_names or darknet_cfg:
        from rayolo.export.conversion import converted
        from yolo_core.weights.files import network_to_bytes

        network = converted(resolved, darknet_names, darknet_cfg)
        weights = network_to_bytes(network)
    config, source = read_config(weights), _source(resolved)
    files = {
        WEIGHTS_FILE: weights,
        "classes.txt": "".join(" ".join(name.splitlines()) + "\n" for name in config.classes).encode(),
        "README.md": model_card(config, source, with_onnx=format == "onnx").encode(errors="replace"),
    }
    if format == "onnx":
        from rayolo.export.onnx_export import export_onnx

        say("Exporting to ONNX and checking it against torch.")
        files["model.onnx"] = export_onnx(network)
        files["predict_onnx.py"] = standalone_script()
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
    tags = {name: version.tags[f"rayolo.{name}"] for name in _SHARED_TAGS if f"rayolo.{name}" in version.tags}
    if "parent" in tags and not tags["parent"].startswith("models:/"):
        tags["parent"] = PurePosixPath(tags["parent"]).name
    return {"from": version.uri, "run": version.run_id, **tags}
