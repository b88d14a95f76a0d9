"""Which head each kind of config builds."""

from typing import Any

from yolo_core.heads.anchor.config import AnchorConfig
from yolo_core.heads.anchor.head import AnchorHead
from yolo_core.heads.config import HeadConfig
from yolo_core.heads.head import Head

HEADS: dict[type[HeadConfig], type[Head[Any]]] = {AnchorConfig: AnchorHead}
