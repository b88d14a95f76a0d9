"""Turns labelled datasets into immutable snapshots."""
