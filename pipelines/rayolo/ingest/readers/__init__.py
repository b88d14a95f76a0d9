"""Readers of the dataset layouts that labelling tools write."""
