"""YOLOv5 and Ultralytics, installed apart and run as other programs."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PACKAGES = [
    "torch==2.14.1",
    "torchvision==0.29.1",
    "yolov5==7.0.14",
    "ultralytics==8.4.190",
    "numpy<2.3",
    "setuptools<80",
    "huggingface_hub<0.25",
]
ROOT = Path(__file__).parent.parent


def install(folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *PACKAGES], check=True)


@dataclass(frozen=True)
class Peers:
    python: Path
    scratch: Path

    def stage(self, name: str, /, **arguments: Any) -> Any:
        """The result of a function in `peer_side.py`."""
        output = self.run("-m", "benchmarks.peer_side", name, json.dumps(arguments, default=str))
        return json.loads(output.splitlines()[-1])

    def run(self, *arguments: object) -> str:
        done = subprocess.run(
            [self.python, *map(str, arguments)],
            env=self.environment(),
            cwd=self.scratch,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"The peer failed:\n{done.stderr[-3000:]}")
        return done.stdout

    def environment(self) -> dict[str, str]:
        """Offline, on every core, with the C library's defaults, and with a font so that neither fetches one."""
        import matplotlib

        settings = self.scratch / "Ultralytics"
        settings.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), settings / "Arial.ttf")
        return {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"} | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            "YOLOV5_CONFIG_DIR": str(settings),
            "YOLO_CONFIG_DIR": str(self.scratch),
            "YOLO_OFFLINE": "true",
            "YOLOv5_AUTOINSTALL": "false",
            "YOLO_AUTOINSTALL": "false",
            "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
            "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))),
        }
