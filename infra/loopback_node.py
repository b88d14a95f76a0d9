"""A Ray worker node that listens on loopback only: `python loopback_node.py GCS_ADDRESS NAME CPUS FOLDER`."""

import signal
import sys

from rayolo.runtime.ray_internals import start_loopback_node

if __name__ == "__main__":
    address, name, cpus, folder = sys.argv[1:]
    start_loopback_node(address, name, int(cpus), folder)
    signal.pause()
