"""Jobs on a Ray cluster: check, ship, follow, stop, and start again when a driver dies."""
