"""One training step: matching, loss, optimiser and weight average."""
