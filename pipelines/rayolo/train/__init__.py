"""From batches to checkpoints: data-parallel training on Ray Train."""
