"""`rayolo pull`."""

from dataclasses import dataclass
from importlib.resources import files as package_files
from pathlib import Path, PurePosixPath
from typing import Any

from pipelines.ingest.layouts.class_names import tidy_name
from pipelines.progress import say
from pipelines.pull.card import model_card, preprocessing
from pipelines.pull.folder import check_replaceable, write_folder
from pipelines.pull.onnx_export import export_onnx
from pipelines.references import WEIGHTS_FILE, ResolvedModel, resolve_model
from pipelines.storage.roots import locate
from pipelines.storage.text import decode_text
from yolo_core.errors import InputError
from yolo_core.models.network import Network
from yolo_core.weights.darknet import is_darknet
from yolo_core.weights.files import load_network, network_to_bytes

FORMATS = ("safetensors", "onnx")
MAX_TEXT_BYTES = 1 << 20
# A pulled folder gets handed around, so it takes no tag that holds a path or a bucket's name.
_SHARED_TAGS = ("snapshot", "parent", "code", "ap", "ap50")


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
    network = _load(resolved, darknet_names, darknet_cfg)
    config, source = network.config, _source(resolved)
    files = {
        WEIGHTS_FILE: network_to_bytes(network),
        "classes.txt": "".join(" ".join(name.splitlines()) + "\n" for name in config.classes).encode(),
        "README.md": model_card(config, source, with_onnx=format == "onnx").encode(errors="replace"),
    }
    if format == "onnx":
        say("Exporting to ONNX and checking it against torch.")
        files["model.onnx"] = export_onnx(network)
        files["predict_onnx.py"] = package_files("pipelines.pull").joinpath("predict_onnx.py").read_bytes()
    description = {
        "preset": config.preset,
        "classes": config.classes,
        "preprocessing": preprocessing(config),
        "source": source,
    }
    return PullResult(str(folder), resolved.name, config.classes, write_folder(folder, files, description))


def _load(resolved: ResolvedModel, names_file: str | Path | None, cfg_file: str | Path | None) -> Network:
    if names_file is None and cfg_file is None:
        return load_network(resolved.data, resolved.name)
    if not is_darknet(resolved.data):
        raise InputError(f"{resolved.name} is not a Darknet file, so it needs no --darknet-names or --darknet-cfg.")
    if cfg_file is None:
        raise InputError("Give --darknet-cfg too: the anchors that the weights were trained with are only there.")
    names = None if names_file is None else _class_names(names_file)
    return load_network(resolved.data, resolved.name, classes=names, darknet_cfg=_read_text(cfg_file))


def _class_names(file: str | Path) -> tuple[str, ...]:
    names = tuple(map(tidy_name, _read_text(file).rstrip().splitlines()))
    if "" in names:
        raise InputError(f"{file}, line {names.index('') + 1} is empty. A class's number is its line, so remove it.")
    return names


def _read_text(file: str | Path) -> str:
    entry = locate(file).entry()
    if entry is None or entry.size > MAX_TEXT_BYTES:
        raise InputError(f"{file} is not a file of at most {MAX_TEXT_BYTES:,} bytes.")
    return decode_text(entry.location.read(), str(file))


def _source(resolved: ResolvedModel) -> dict[str, Any]:
    version = resolved.version
    if version is None:
        return {"from": PurePosixPath(resolved.name).name}
    tags = {name: version.tags[f"rayolo.{name}"] for name in _SHARED_TAGS if f"rayolo.{name}" in version.tags}
    return {"from": version.uri, "run": version.run_id, **tags}
