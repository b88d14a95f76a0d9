"""A model as a self-contained folder that works away from the registry."""
