"""One training step: its recipe, the optimiser and the EMA."""
