"""The package behind scripts/compare-lan."""
