"""What every stage stands on: storage, leases, progress, outages and the connection to Ray."""
