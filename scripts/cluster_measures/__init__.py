"""The package behind scripts/compare-cluster."""
