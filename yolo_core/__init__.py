"""The detector: models, loss, augmentation, one training step, metrics, weight files and prediction."""
