"""Scores a model on labelled images, and shows where it goes wrong."""
