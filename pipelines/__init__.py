"""The service around the detector: one subpackage for each stage that data passes through."""
