"""Timings beside the peers, and drills. `python -m benchmarks --help` runs the CPU benchmark."""

from rayolo.runtime.defaults import set_defaults

set_defaults()
