"""Timings beside the peers, and drills. `python -m benchmarks --help` runs the CPU benchmark."""
