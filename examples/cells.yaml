# The BCCD blood cells, from scratch: rayolo train --job examples/cells.yaml
name: cells
source: ~/datasets/bccd
model: yolov5n
image_size: 320
epochs: 30
batch_size: 16
