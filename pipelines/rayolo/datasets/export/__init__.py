"""Labelled images as COCO or YOLO, for other tools."""
