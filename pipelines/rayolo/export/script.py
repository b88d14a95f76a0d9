"""predict_onnx.py as one file that runs without rayolo, and still decodes, resizes and suppresses with its code."""

import re
from importlib.resources import files

_OUR_IMPORT = re.compile(r"^from yolo_core\.(\w+) import (?:\([^)]*\)|.*)\n", re.MULTILINE)


def standalone_script() -> bytes:
    """The script, with each module of `yolo_core` that it imports written out in place of the first such import."""
    included = set()

    def written_out(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        name = f"{match[1]}.py"
        source = _OUR_IMPORT.sub(written_out, files("yolo_core").joinpath(name).read_text("utf-8"))
        return f"\n# ---- Start of rayolo's yolo_core/{name}\n{source}# ---- End of yolo_core/{name}\n\n"

    return _OUR_IMPORT.sub(written_out, files("rayolo.export").joinpath("predict_onnx.py").read_text("utf-8")).encode()
