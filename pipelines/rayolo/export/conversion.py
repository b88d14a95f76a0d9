"""Weights of any kind as a network, with the names and the .cfg that Darknet's need."""

from pathlib import Path

from rayolo.ingest.readers.class_names import parse_names
from rayolo.registry.references import ResolvedModel
from rayolo.runtime.storage.roots import locate
from rayolo.runtime.storage.text import decode_text, read_small_file
from yolo_core.errors import InputError
from yolo_core.models.network import Network
from yolo_core.weights.darknet import is_darknet
from yolo_core.weights.files import load_network


def converted(resolved: ResolvedModel, names_file: str | Path | None, cfg_file: str | Path | None) -> Network:
    if names_file is None and cfg_file is None:
        return load_network(resolved.data, resolved.name)
    if not is_darknet(resolved.data):
        raise InputError(f"{resolved.name} is not a Darknet file, so it needs no --darknet-names or --darknet-cfg.")
    if cfg_file is None:
        raise InputError("Give --darknet-cfg too: the anchors that the weights were trained with are only there.")
    names = None if names_file is None else parse_names(read_small_file(locate(names_file)), str(names_file))
    cfg = decode_text(read_small_file(locate(cfg_file)), str(cfg_file))
    return load_network(resolved.data, resolved.name, classes=names, darknet_cfg=cfg)
