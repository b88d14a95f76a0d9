"""The YOLOv4 and YOLOv5 networks: architectures as data, and the torch modules built from them."""
