"""Class names in any script: finding a font that has their characters, and setting them in it."""

import os
import re
import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, features

_IN_NO_FONT = "\uffff"
_NOT_PLAIN = re.compile("bold|italic|oblique|light|thin|black|serif|mono|condensed", re.IGNORECASE)


class Caption(NamedTuple):
    text: str
    font: Path | None = None
    """None for ASCII, which the usual font has."""
    numbered: bool = False


def class_caption(index: int, name: str) -> Caption:
    """The name and a font for it, or the class's number if no font on this machine can show the name."""
    text = " ".join(unicodedata.normalize("NFC", name).split())
    if text.isascii() and text.isprintable():
        return Caption(text)
    font = _font_for(text, _font_files(_font_folders()))
    return Caption(text, font) if font else Caption(f"class {index}", numbered=True)


@lru_cache(maxsize=4096)
def ink(caption: Caption, size: int) -> NDArray[np.uint8]:
    """How much of each pixel the caption covers, (height, width). Captions of one size have one height."""
    file = caption.font or _usual_font()
    font = ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
    margin = max(1, size // 6)
    image = Image.new("L", (round(font.getlength(caption.text)) + 2 * margin, round(1.3 * size)))
    ImageDraw.Draw(image).text((margin, size), caption.text, 255, font, anchor="ls")
    return np.asarray(image)


@lru_cache(maxsize=4096)
def _font_for(text: str, files: tuple[Path, ...]) -> Path | None:
    if not features.check("raqm") and any(unicodedata.bidirectional(each) in ("R", "AL") for each in text):
        return None  # Pillow would write it from left to right.
    visible = [each for each in text if unicodedata.category(each) not in ("Zs", "Cf")]
    return next((file for file in files if all(_has(file, each) for each in visible)), None)


@lru_cache(maxsize=1 << 16)
def _has(file: Path, character: str) -> bool:
    """A font draws every character that it lacks as one and the same placeholder."""
    with suppress(OSError, ValueError):  # It is damaged, or has bitmaps of other sizes only.
        font = ImageFont.truetype(file, 24, layout_engine=ImageFont.Layout.BASIC)
        drawn, placeholder = (bytes(font.getmask(each)) for each in (character, _IN_NO_FONT))
        return any(drawn) and drawn != placeholder
    return False


@cache
def _usual_font() -> Path | None:
    """DejaVu Sans, which comes with matplotlib, so that even a bare container has accents, Greek and Cyrillic."""
    package = find_spec("matplotlib")
    file = Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf" if package and package.origin else None
    return file if file and file.is_file() else None


def _font_folders() -> tuple[str, ...]:
    """Where Linux and macOS keep fonts."""
    own = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    shared = (os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":")
    others = ("~/.fonts", "~/Library/Fonts", "/Library/Fonts", "/System/Library/Fonts")
    return (*(f"{folder}/fonts" for folder in (own, *shared)), *others)


@cache
def _font_files(folders: tuple[str, ...]) -> tuple[Path, ...]:
    """The usual font, and then the installed ones, plain faces first."""
    files = [
        Path(parent, name)
        for folder in folders
        for parent, _, names in os.walk(os.path.expanduser(folder))
        for name in names
        # Last Resort has a placeholder for each script, which would pass for its letters.
        if name.lower().endswith((".ttf", ".otf", ".ttc")) and not name.startswith("LastResort")
    ]
    files.sort(key=lambda file: (bool(_NOT_PLAIN.search(file.name)), file.name))
    return tuple(filter(None, [_usual_font(), *files]))
