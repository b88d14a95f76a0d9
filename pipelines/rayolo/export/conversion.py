"""Weights of any kind as a network, with the names and the .cfg that Darknet's need."""

from pathlib import Path

from rayolo.ingest.readers.class_names import tidy_name
from rayolo.registry.references import ResolvedModel
from rayolo.runtime.storage.roots import locate
from rayolo.runtime.storage.text import decode_text
from yolo_core.errors import InputError
from yolo_core.models.network import Network
from yolo_core.weights.darknet import is_darknet
from yolo_core.weights.files import load_network

MAX_TEXT_BYTES = 1 << 20


def converted(resolved: ResolvedModel, names_file: str | Path | None, cfg_file: str | Path | None) -> Network:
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
