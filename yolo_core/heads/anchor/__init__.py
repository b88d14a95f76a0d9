"""The anchor-based head of YOLOv4 and YOLOv5."""
