"""Model names, which end up in storage paths, MLflow searches and `NAME@alias` or `NAME/3` references."""

import re

from yolo_core.errors import InputError

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot be a name. Use up to 100 letters, digits, '_', '-' and '.', "
            "starting with a letter or a digit."
        )
    return name
