# COCO weights, fine-tuned on a bucket, with the backbone frozen and early stopping.
name: fish
source: s3://my-bucket/aquarium
weights: s3://my-bucket/weights/yolov5s.pt
epochs: 40
optimiser:
  freeze: 10
validation:
  patience: 10
