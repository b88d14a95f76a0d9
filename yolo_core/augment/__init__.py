"""Training samples from decoded images, in NumPy and OpenCV alone so that Mosaic workers need no torch."""
