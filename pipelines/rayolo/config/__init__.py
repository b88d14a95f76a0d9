"""The one typed job config behind flags, YAML and the Python API."""
