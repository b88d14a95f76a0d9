"""A Ray worker node that listens on loopback only: `python loopback_node.py GCS_ADDRESS NAME CPUS FOLDER`.

`ray start --address` cannot make one. It swaps 127.0.0.1 for the LAN address, and with the variable that stops the
swap it takes the machine for a Mac and joins no cluster. So this starts the node as `ray.cluster_utils` does.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    address, name, cpus, folder = sys.argv[1:]
    settings = RayParams(
        gcs_address=address,
        node_ip_address="127.0.0.1",
        node_name=name,
        temp_dir=folder,  # In a shared one, each node would replace the code that the others are running.
        num_cpus=int(cpus),
        object_store_memory=2**30,
        # Nodes that share a machine cannot share Ray's fixed ports; 0 asks the system for one.
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    Node(settings, head=False)
    signal.pause()
