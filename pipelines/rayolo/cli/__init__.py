"""The `rayolo` command: it parses, calls the Python API and prints."""
