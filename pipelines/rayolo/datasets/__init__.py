"""Snapshots, which every later stage reads: their splits, hold-out, diff and garbage collection."""
