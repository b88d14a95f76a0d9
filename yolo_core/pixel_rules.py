"""The rules by which an image becomes 8-bit RGB. A model keeps the one that it was trained with.

They agree on 8-bit grey and colour, and on true transparency.
"""

FIRST_PIXEL_RULE = 1
"""The high byte of 16 bits, and any band that the file calls alpha as transparency."""
PIXEL_RULE = 2
"""Deep samples as in `yolo_core.depth`, and further bands as in `yolo_core.bands`."""
