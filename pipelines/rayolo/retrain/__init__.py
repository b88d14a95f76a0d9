"""One unattended pass: train if the data changed, then gate."""
