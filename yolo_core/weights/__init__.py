"""Weight files: our own safetensors, YOLOv5 checkpoints and Darknet weights."""
