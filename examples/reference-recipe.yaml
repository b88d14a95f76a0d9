# YOLOv5's own recipe for COCO, on however many of 4 to 8 GPUs are there.
name: coco
source: s3://my-bucket/coco
model: yolov5s
epochs: 300
batch_size: 128
workers: 4-8
optimiser:
  recipe: sgd
