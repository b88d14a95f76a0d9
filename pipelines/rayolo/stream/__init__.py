"""From a snapshot to finished batches."""
